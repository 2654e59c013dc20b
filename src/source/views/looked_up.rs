//! An array with a row for each label, seen as one with a row for each index that has a label.

use std::collections::HashMap;
use std::sync::Arc;

use ndarray::{ArrayD, Dimension, Slice};

use super::turned::{Turn, turn};
use crate::array::{Buffer, Region, bytes_of, c_strides};
use crate::error::Result;
use crate::source::input::{OpenArray, Reader, check_shape};
use crate::source::storage::access::ChunkAccess;
use crate::source::storage::window::{CopyLoop, Window, reach};
use crate::source::{DeclaredMask, Span, View};

/// One axis of an array gives way to the axes of a table of its indices.
#[derive(Clone)]
pub(crate) struct LookUp {
    pub axis: usize,
    pub rows: Arc<ArrayD<u32>>,
    /// For each axis of the outcome, which of the table's and the array's others it is. Those are
    /// numbered with the table's in the place of `axis`.
    pub order: Vec<usize>,
}

pub(in crate::source) fn look_up(mut input: OpenArray, how: Option<&LookUp>) -> Result<OpenArray> {
    let Some(how @ LookUp { rows, order, .. }) = how else { return Ok(input) };
    let shape = how.replacing(&input.info.shape, rows.shape());
    check_shape(&shape, input.info.dtype.size())?;
    let masks = &input.about.description.values.masks;
    let masks = masks.iter().map(|mask| how.mask(mask, input.info.shape.len())).collect();
    let own = Vec::from_iter((0..input.info.shape.len()).map(Some));
    let view = View::Rearranged(how.replacing(&own, &vec![None; rows.ndim()]));
    let (inner, size) = (input.reader, input.info.dtype.size());
    input.reader = Box::new(LookedUp { inner, how: how.clone(), size });
    input = input.seen_as(view, shape);
    input.about.description.values.masks = masks;
    let hash = xxhash_rust::xxh3::xxh3_64(bytes_of(rows.as_slice().expect("C order")));
    let earlier = input.about.rearranged.take().map_or(String::new(), |it| it + ", then ");
    input.about.rearranged = Some(format!("{earlier}rows chosen by labels with hash {hash:016x}"));
    let turned = Turn { order: order.clone(), reversed: Vec::new() };
    Ok(turn(input, (!order.is_sorted()).then_some(&turned)))
}

impl LookUp {
    /// Puts what the table's axes have in the place of what `axis` has.
    fn replacing<T: Clone>(&self, of_array: &[T], of_table: &[T]) -> Vec<T> {
        [&of_array[..self.axis], of_table, &of_array[self.axis + 1..]].concat()
    }

    /// What a mask of the array, which has `count` axes, becomes.
    fn mask(&self, mask: &DeclaredMask, count: usize) -> DeclaredMask {
        let own = Vec::from_iter((0..count).map(Some));
        let origins = self.replacing(&own, &vec![Some(self.axis); self.rows.ndim()]);
        let is_along = |new: &usize| origins[*new].is_some_and(|old| mask.axes.contains(&old));
        let axes = Vec::from_iter((0..origins.len()).filter(is_along));
        let place = mask.axes.iter().position(|&axis| axis == self.axis);
        let (how, old) = (place.map(|axis| Self { axis, ..self.clone() }), mask.clone());
        let mut new = DeclaredMask::new(mask.name.clone(), axes, move || {
            let (flags, Some(how)) = (old.open()?, how.clone()) else { return old.open() };
            let (shape, size) = (how.replacing(&flags.shape, how.rows.shape()), flags.dtype.size());
            Ok(flags.derive(None, shape, move |flags, region, bytes| {
                let target = Window { bytes, strides: &c_strides(&region.shape, size) };
                how.read(&Span::all_of(region), target, size, |spans, row| {
                    let part =
                        Region::from_iter(spans.iter().map(|it| it.start..it.start + it.len));
                    let mut dense = Buffer::zeroed(part.len() * size);
                    flags.read(&part, &mut dense)?;
                    row.copy_from(&part.shape, &dense, size);
                    Ok(())
                })
            }))
        });
        (new.is_of_positions, new.is_of_holes) = (mask.is_of_positions, mask.is_of_holes);
        new
    }

    /// Has `read` fill the first place of each row, and copies that to the others.
    fn read(
        &self,
        spans: &[Span],
        mut target: Window<'_>,
        size: usize,
        mut read: impl FnMut(&[Span], Window<'_>) -> Result<()>,
    ) -> Result<()> {
        let table = self.axis..self.axis + self.rows.ndim();
        let rows = self.rows.slice_each_axis(|axis| {
            let Span { start, step, len } = spans[table.start + axis.axis.index()];
            Slice::from(start..=start + (len - 1) * step).step_by(step as isize)
        });
        let (mut own, mut strides) = (spans.to_vec(), target.strides.to_vec());
        own.splice(table.clone(), [Span { start: 0, step: 1, len: 1 }]);
        strides.splice(table.clone(), [0]);
        // A reader may count on the strides of a window that holds its spans.
        strides[self.axis] = reach(&loops(&own, &strides), size);
        let (loops, mut first) = (loops(&own, &strides), HashMap::new());
        for (index, &row) in rows.indexed_iter() {
            let steps = index.slice().iter().zip(&target.strides[table.clone()]);
            let place: usize = steps.map(|(index, stride)| index * stride).sum();
            if let Some(&from) = first.get(&row) {
                copy_within(target.bytes, &loops, size, from, place);
                continue;
            }
            own[self.axis].start = row as usize;
            read(&own, Window { strides: &strides, ..target.at(place) })?;
            first.insert(row, place);
        }
        Ok(())
    }
}

fn loops(spans: &[Span], strides: &[usize]) -> Vec<CopyLoop> {
    let axes = spans.iter().zip(strides).filter(|(span, _)| span.len > 1);
    axes.map(|(span, &to)| CopyLoop { len: span.len, from: to, to }).collect()
}

fn copy_within(bytes: &mut [u8], loops: &[CopyLoop], size: usize, from: usize, to: usize) {
    match loops {
        [] => bytes.copy_within(from..from + size, to),
        [last] if last.to == size => bytes.copy_within(from..from + last.len * size, to),
        [outer, inner @ ..] => (0..outer.len).map(|turn| turn * outer.to).for_each(|offset| {
            copy_within(bytes, inner, size, from + offset, to + offset);
        }),
    }
}

struct LookedUp {
    inner: Box<dyn Reader>,
    how: LookUp,
    size: usize,
}

impl Reader for LookedUp {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        self.how.read(spans, target, self.size, |spans, row| self.inner.read(spans, row, threads))
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        Some(self.how.replacing(&self.inner.chunk()?, &vec![1; self.how.rows.ndim()]))
    }

    fn access(&self) -> ChunkAccess {
        self.inner.access()
    }

    fn scratch_bytes(&self) -> usize {
        self.inner.scratch_bytes()
    }
}
