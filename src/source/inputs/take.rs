//! Which positions a job takes: those of `--take`, and of these the ones that its process wants.

use std::sync::Arc;

use log::Level;

use super::alignment::{ExpectedAxes, tie};
use super::beside::Beside;
use super::reads::Notes;
use super::{Holes, Inputs, MaskParts};
use crate::array::{Picking, Picks, Region, c_strides, shape_text};
use crate::error::{Context, Error, Result};
use crate::option::names::{SELECT, SIGNAL_AXES, TAKE};
use crate::source::description::axes::as_in_results;
use crate::source::views::Meeting;
use crate::source::views::taken::indices_name;
use crate::source::{ArrayLabels, ArrayPath, AxisSlice, AxisValues, Selection, Source, Take};

/// A job's manifest has a bit for each.
const MAX_POSITIONS: usize = 1 << 32;

impl Inputs {
    /// What `main` is to take, unless that is all. `wanted` has a flag for each position in its file.
    pub(super) fn take_of(
        &self,
        main: &Selection,
        wanted: Option<&[bool]>,
        notes: &mut Notes,
    ) -> Result<Option<Take>> {
        let given = self.options.take.as_ref().map(|path| self.given_take(main, path, notes));
        let given = given.transpose().context(TAKE)?;
        // A take whose axes have all been dropped has kept its one position.
        let given = given.filter(|it| !it.axes.is_empty());
        let Some(wanted) = wanted else { return Ok(given) };
        let shape = main.position_shape();
        let mut picking = self.picking(shape.clone())?;
        let axes = Vec::from_iter(main.position_axes.iter().map(|&axis| main.stored_axes[axis]));
        let (stored_axes, stored_shape) = (main.stored_position_axes(), &main.source.info().shape);
        let stored_lengths = Vec::from_iter(stored_axes.iter().map(|&axis| stored_shape[axis]));
        let strides = c_strides(&stored_lengths, 1);
        let stride_of =
            |axis| strides[stored_axes.binary_search(&axis).expect("it is one of them")];
        let dropped = stored_axes.iter().filter(|&&axis| main.slices[axis].dropped);
        let first: usize = dropped.map(|&axis| main.slices[axis].first * stride_of(axis)).sum();
        // Each axis has a stride among the flags, and one among the given picks.
        let steps = Vec::from_iter(axes.iter().map(|&axis| {
            let in_given = given
                .as_ref()
                .and_then(|take| Some(c_strides(take.picks.shape(), 1)[take.place_of(axis)?]));
            (main.slices[axis], stride_of(axis), in_given.unwrap_or(0))
        }));
        let (mut index, mut is_all) = (vec![0; shape.len()], true);
        picking.extend((0..shape.iter().product()).map(|_: usize| {
            let (mut in_file, mut in_given) = (first, 0);
            for (&at, (slice, file_stride, given_stride)) in index.iter().zip(&steps) {
                in_file += slice.stored(at) * file_stride;
                in_given += at * given_stride;
            }
            for (at, &len) in index.iter_mut().zip(&shape).rev() {
                *at = if *at + 1 < len { *at + 1 } else { 0 };
                if *at > 0 {
                    break;
                }
            }
            is_all &= wanted[in_file];
            wanted[in_file] && given.as_ref().is_none_or(|it| it.picks.contains(in_given))
        }));
        let picks = picking.finish();
        match picks.count() {
            _ if is_all => Ok(given),
            0 => Err(Error::input(format!(
                "{SELECT} and {TAKE} leave none of the positions that the process works on"
            ))),
            _ => Ok(Some(Take { picks, axes: axes.into_iter().map(Some).collect() })),
        }
    }

    fn picking(&self, shape: Vec<usize>) -> Result<Picking> {
        let len = shape.iter().product();
        if len > MAX_POSITIONS {
            return Err(Error::input(format!(
                "there are {len} positions to take from, and the limit is {MAX_POSITIONS}; use {SELECT}"
            )));
        }
        self.budget.check("the list of taken positions", Picks::bytes_for(len), 0)?;
        self.budget.keep(Picks::bytes_for(len));
        Ok(Picking::new(shape))
    }

    fn given_take(&self, main: &Selection, path: &ArrayPath, notes: &mut Notes) -> Result<Take> {
        let mut beside = Beside::new(self, path)?;
        beside.cut_if_along_first(main)?;
        let axes = axes_of_take(main, &*beside.open(None, notes)?)?;
        let ties = Vec::from_iter(axes.iter().map(|&axis| Some(axis as isize)));
        let layout = match axes == main.stored_position_axes() {
            true => ExpectedAxes::Positions,
            false => ExpectedAxes::Tied(&ties),
        };
        let source = beside.meet_as_mask(main, layout, notes)?;
        let stored_shape = &main.source.info().shape;
        if !source.info().shape.iter().eq(axes.iter().map(|&axis| &stored_shape[axis])) {
            return Err(misfit(main, &*source));
        }
        let (path, array) = (source.info().path.clone(), tie(main, source, &ties)?);
        let mut picking = self.picking(array.shape.clone())?;
        notes.remarks.extend(self.check_presence(&array, Holes::RefusedUnlessZero)?);
        let flags = MaskParts::given(Some(array.clone()))?.combined(&array)?;
        self.budget.scan_mask(&flags.expect("it was given"), |flags| {
            picking.extend(flags.iter().copied());
            true
        })?;
        let (picks, len) = (picking.finish(), array.shape.iter().product::<usize>());
        if picks.count() == 0 {
            let selected = if self.options.select.is_some() { "selected " } else { "" };
            return Err(self.unless_early(Error::input(format!(
                "{path} is 0 or missing at every {selected}position, so nothing would be taken"
            ))));
        }
        notes.remarks.push((Level::Info, format!("{path}: taking {} of {len}", picks.count())));
        let axes = axes.into_iter().filter(|&axis| !main.slices[axis].dropped);
        Ok(Take { picks, axes: axes.map(Some).collect() })
    }
}

/// The stored position axes that an array lies along, rising. Its names decide. Without any, it
/// lies along the first ones as in NumPy, or else along the only one of its length.
fn axes_of_take(main: &Selection, array: &dyn Source) -> Result<Vec<usize>> {
    let (positions, shape) = (main.stored_position_axes(), &array.info().shape);
    let stored_shape = &main.source.info().shape;
    if shape.is_empty() && !positions.is_empty() {
        return Err(misfit(main, array));
    }
    if shape.len() == positions.len() || ExpectedAxes::Positions.scan_shape(main, shape).is_some() {
        return Ok(positions);
    }
    let namesakes = Meeting::new(array, &*main.source, String::new()).and_then(|meeting| {
        let namesake = |axis| meeting.namesake(axis, positions.iter().copied());
        (0..shape.len()).map(namesake).collect::<Option<Vec<_>>>()
    });
    if let Some(mut axes) = namesakes {
        axes.sort_unstable();
        return Ok(axes);
    }
    let lengths = Vec::from_iter(positions.iter().map(|&axis| stored_shape[axis]));
    if lengths.starts_with(shape) {
        return Ok(positions[..shape.len()].to_vec());
    }
    match Vec::from_iter(positions.into_iter().filter(|&axis| *shape == [stored_shape[axis]])) {
        only if only.len() == 1 => Ok(only),
        _ => Err(misfit(main, array)),
    }
}

fn misfit(main: &Selection, array: &dyn Source) -> Error {
    let (info, whole) = (array.info(), &main.source.info().shape);
    let positions = Vec::from_iter(main.stored_position_axes().into_iter().map(|it| whole[it]));
    Error::input(format!(
        "{} has shape {}, but must have the input's position shape before {SELECT}, {}, or lie \
         along one of those axes that its name or its length tells. {SIGNAL_AXES} says which axes \
         are no positions. It has a flag for each position, and is no list of indices",
        info.path,
        shape_text(&info.shape),
        shape_text(&positions)
    ))
}

/// A flag for each position in the file of `input`, if `result` has come of it and its coordinates
/// say which of those the steps between have taken.
pub(super) fn taken_on_the_way(input: &Selection, result: &Selection) -> Result<Option<Vec<bool>>> {
    let (own, later) = (input.source.description().labels(), result.description());
    let (mut flat, mut count) = (Vec::new(), 1);
    for axis in input.stored_position_axes() {
        let (len, slice) = (input.source.info().shape[axis], input.slices[axis]);
        let name = as_in_results(&indices_name(&own.axis_name(axis)));
        let named = |labels: &ArrayLabels| {
            let mut all = labels.coordinates.iter().map(|(_, it)| it);
            all.find(|it| as_in_results(&it.name) == name).map(|it| it.values.clone())
        };
        let indices = match (named(own), named(later.labels())) {
            _ if slice.dropped => vec![slice.first as f64],
            (None, Some(AxisValues::Numbers(it))) => it.read_floats(&Region::whole(&it.shape))?,
            _ => return Ok(None),
        };
        if flat.len() <= 1 {
            flat = vec![flat.first().copied().unwrap_or(0); indices.len()];
        }
        let along = flat.iter_mut().zip(indices.iter().cycle());
        along.for_each(|(flat, &index)| *flat = *flat * len + index as usize);
        count *= len;
    }
    let mut flags = vec![false; count];
    flat.iter().filter(|&&it| it < count).for_each(|&it| flags[it] = true);
    Ok((!flat.is_empty()).then_some(flags))
}

/// The positions that the steps on an input have kept of those that the user has selected.
#[derive(Clone, Default)]
pub(crate) struct Narrowing {
    pub(super) first_axis: Option<AxisSlice>,
    /// A flag for each position in the file, and their digest.
    pub(super) wanted: Option<(Arc<[bool]>, u128)>,
    /// One of the steps needs physical values, so a copy among them has those too.
    pub unpacks_copies: bool,
}

impl Narrowing {
    /// Equal for those that keep the same positions.
    pub(crate) fn key(&self) -> String {
        format!("{:?} of {:?}", self.wanted.as_ref().map(|it| it.1), self.first_axis)
    }
}
