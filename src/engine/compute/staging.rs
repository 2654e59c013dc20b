//! From a batch, as it is stored, to the view that the hook gets.

use std::borrow::Cow;

use super::unit_geometry::UnitGeometry;
use super::{Batch, halo};
use crate::array::{
    Buffer, bytes_of, constant_bytes, convert, copy_region, permute_region, ravel, unravel,
};
use crate::engine::Prepared;
use crate::error::Result;
use crate::process::{Edge, InputRole};
use crate::schedule::input_region;
use crate::source::{Selection, set_nan};

/// Bytes on their way to the hook. They stay in the batch until a step has to change them.
struct Staged<'b, 's> {
    in_batch: Option<&'b [u8]>,
    buffers: &'s mut [Buffer; 2],
}

impl Staged<'_, '_> {
    fn step<T>(&mut self, len: usize, change: impl FnOnce(&[u8], &mut [u8]) -> T) -> T {
        if self.in_batch.is_none() {
            self.buffers.swap(0, 1);
        }
        let [current, previous] = &mut *self.buffers;
        change(self.in_batch.take().unwrap_or(previous), current.reuse(len))
    }
}

/// Returns each input that the hook can get straight from the batch. `staging` has two buffers for each.
pub(super) fn stage_all<'b>(
    job: &Prepared<'_>,
    batch: &'b Batch,
    geometry: &UnitGeometry,
    staging: &mut [[Buffer; 2]],
) -> Result<Vec<Option<&'b [u8]>>> {
    batch.error.clone().map_or(Ok(()), Err)?;
    let in_batch: Vec<_> = (staging.iter_mut().enumerate())
        .map(|(index, buffers)| stage_input(job, index, batch, geometry, buffers))
        .collect::<Result<_>>()?;
    mark_missing(job, &in_batch, staging);
    Ok(in_batch)
}

pub(super) fn staged_inputs<'w>(
    in_batch: &[Option<&'w [u8]>],
    staging: &'w [[Buffer; 2]],
) -> Vec<&'w [u8]> {
    in_batch.iter().zip(staging).map(|(bytes, buffers)| bytes.unwrap_or(&buffers[0])).collect()
}

/// Returns the hook's bytes if they lie in the batch. Otherwise they are the first of `buffers`.
fn stage_input<'b>(
    job: &Prepared<'_>,
    index: usize,
    batch: &'b Batch,
    geometry: &UnitGeometry,
    buffers: &mut [Buffer; 2],
) -> Result<Option<&'b [u8]>> {
    let (spec, (held, bytes)) = (&job.declared.inputs[index], &batch.inputs[index]);
    let (input, stored) = (&spec.selection, spec.held_type());
    let part = input_region(&job.declared, input, &geometry.region);
    let (mut len, size) = (part.len(), stored.size());
    if len == 0 || spec.role == InputRole::UserFlags {
        return Ok(Some(bytes_of::<u8>(&[])));
    }
    let mut staged = Staged { in_batch: Some(bytes), buffers };
    if geometry.block.is_none() && !input.is_in_hook_order() {
        let order = input.hook_order();
        staged.step(len * size, |from, to| permute_region(&part, (from, held), &order, to, size));
    } else if part.run_len(held) == len {
        staged.in_batch = Some(&bytes[part.offset_in(held) * size..][..len * size]);
    } else {
        staged.step(len * size, |from, to| copy_region(&part, (from, held), (to, &part), size));
    }
    if let Some(places) = rows_to_pick(job, input, geometry) {
        let row = input.signal_len() * size;
        len = places.len() * input.signal_len();
        staged.step(len * size, |from, to| {
            for (to, place) in to.chunks_mut(row).zip(places.iter()) {
                to.copy_from_slice(&from[place * row..][..row]);
            }
        });
    }
    if stored != spec.dtype {
        let converted =
            staged.step(len * spec.dtype.size(), |from, to| convert(stored, from, spec.dtype, to));
        converted.map_err(|error| error.within(&input.source.info().path))?;
    }
    if let (Some(block), Some(edge)) = (&geometry.block, job.declared.edge()) {
        let tied = input.ties.as_ref().map(|ties| block.beside(&ties.selected, &input.shape));
        let block = tied.as_ref().unwrap_or(block);
        let padded: usize = block.shape_with_halo().iter().product();
        let constant = match (edge, spec.flags_of()) {
            (Edge::Constant(value), None) => constant_bytes(value, spec.dtype)?,
            _ => Buffer::zeroed(spec.dtype.size()),
        };
        if padded > len {
            staged.step(padded * spec.dtype.size(), |from, to| {
                halo::pad(block, edge, &constant, (from, &part), to)
            });
        }
    }
    Ok(staged.in_batch)
}

/// Missing integers are 0 in the batch, and become NaN where the hook gets them as floats.
fn mark_missing(job: &Prepared<'_>, in_batch: &[Option<&[u8]>], buffers: &mut [[Buffer; 2]]) {
    for (at, flags) in job.declared.inputs.iter().enumerate() {
        let Some((index, input)) = flags.flags_of().map(|it| (it, &job.declared.inputs[it])) else {
            continue;
        };
        if input.has_nan_for_missing()
            && !input.held_type().part().is_float()
            && in_batch[index].is_none()
        {
            let [[values, _], [own, _]] =
                buffers.get_disjoint_mut([index, at]).expect("they are two inputs");
            set_nan(input.dtype, values, in_batch[at].unwrap_or(own));
        }
    }
}

/// For each of the hook's rows, its place among those that the unit has of `input`, unless the
/// rows are right as they are. An input that lacks a position axis repeats along it.
fn rows_to_pick<'s>(
    job: &Prepared<'_>,
    input: &Selection,
    geometry: &'s UnitGeometry,
) -> Option<Cow<'s, [usize]>> {
    let (Some(ties), None) = (&input.ties, &geometry.block) else {
        return geometry.unmasked.as_deref().map(Cow::Borrowed);
    };
    let (main, shape) = (job.declared.main()?, &geometry.region.shape);
    let in_grid = |&axis: &usize| {
        let tie = ties.selected[axis].expect("only tied axes are position axes");
        main.position_axes.binary_search(&tie).expect("it is tied to a position axis")
    };
    let axes: Vec<_> = input.position_axes.iter().map(in_grid).collect();
    let place = |row| {
        let index = unravel(geometry.place_of(row), shape);
        ravel(axes.iter().map(|&axis| (index[axis], shape[axis])))
    };
    Some((0..geometry.rows).map(place).collect())
}
