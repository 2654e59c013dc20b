//! Looking at the input as its file has it.

use std::sync::Arc;

use super::Plan;
use crate::array::{LazyArray, Region, bytes_of};
use crate::error::{Context, Error, Result};
use crate::option::names::SELECT;
use crate::source::{ArrayPath, AxisSlice, AxisValues, AxisVariable, Seen, Sight};

/// An axis of the input in its file, and what `--select` takes of it; see [`Plan::stored_axes`].
#[derive(Clone, Copy, Debug)]
pub struct StoredAxis {
    len: usize,
    is_signal: bool,
    slice: AxisSlice,
}

impl StoredAxis {
    /// Its length in the file.
    pub fn stored_len(&self) -> usize {
        self.len
    }

    /// Whether it is a signal axis.
    pub fn is_signal(&self) -> bool {
        self.is_signal
    }

    /// Whether a bare index in `--select` has removed it, so that the hook does not see it.
    pub fn is_dropped(&self) -> bool {
        self.slice.dropped
    }

    /// The selected indices, in the order in which the hook sees them. Along a position axis,
    /// `--take` may leave out some; see [`Input::stored_indices`](crate::Input::stored_indices).
    pub fn selected(&self) -> impl ExactSizeIterator<Item = usize> + DoubleEndedIterator + use<> {
        let slice = self.slice;
        (0..slice.len).map(move |index| slice.stored(index))
    }

    /// The distance from one selected index to the next, which is negative for a reversal.
    pub fn step(&self) -> isize {
        self.slice.step
    }
}

/// Numbers that the input's file has along one axis; see [`Plan::stored_coordinates`].
pub struct StoredCoordinate {
    name: String,
    units: Option<String>,
    numbers: LazyArray,
    seen: Arc<Seen>,
}

impl StoredCoordinate {
    /// Its name, such as `"energy"`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its units, as the file spells them.
    pub fn units(&self) -> Option<&str> {
        self.units.as_deref()
    }

    /// Reads a number for each index in the file, whatever `--select` cuts.
    pub fn read(&self) -> Result<Vec<f64>> {
        let numbers = self.numbers.read_floats(&Region::whole(&self.numbers.shape))?;
        self.seen.note_values(&format!("the coordinate {}", self.name), bytes_of(&numbers));
        Ok(numbers)
    }
}

/// The input as its file has it.
impl Plan<'_> {
    /// The input's axes, numbered as in the file. It may be called before the input is declared.
    pub fn stored_axes(&self) -> Result<Vec<StoredAxis>> {
        self.seen().note(Sight::Extent);
        let stored = self.reading.stored()?;
        let axes = self.reading.slices()?.into_iter().zip(&stored.source.info().shape);
        let axis = |((slice, &len), &is_signal)| StoredAxis { len, is_signal, slice };
        Ok(axes.zip(&stored.is_signal).map(axis).collect())
    }

    /// The number among the [stored axes](Plan::stored_axes) of the one with this name, as
    /// [`Plan::side_along`] takes it. The error lists the names that there are.
    pub fn stored_axis_named(&self, name: &str) -> Result<isize> {
        let source = &self.reading.stored()?.source;
        let (labels, info) = (source.description(), source.info());
        let axis = labels.axis_number(&name.into(), info.shape.len());
        let found = format!("{:?}", axis.as_ref().ok());
        self.seen().note_values(&format!("the axis {name}"), found.as_bytes());
        axis.context(&info.path)
    }

    /// The names of the input's axes after `--select` and `--take`, which are those of
    /// [`Input::shape`](crate::Input::shape). One that the file does not name is `dim_N`.
    pub fn dims(&self) -> Result<Vec<String>> {
        let input = self.reading.selected()?;
        let labels = input.source.description().labels();
        let names = Vec::from_iter(input.stored_axes.iter().map(|&axis| labels.axis_name(axis)));
        self.seen().note_values("the names of the axes", format!("{names:?}").as_bytes());
        Ok(names)
    }

    /// The number in [`Input::shape`](crate::Input::shape) of the input's axis of this name.
    pub fn axis(&self, name: &str) -> Result<usize> {
        let (stored, input) = (self.stored_axis_named(name)?, self.reading.selected()?);
        let kept = input.stored_axes.iter().position(|&axis| axis as isize == stored);
        kept.ok_or_else(|| Error::usage(format!("{SELECT} has dropped the axis '{name}'")))
    }

    /// The numeric coordinates along one of the [stored axes](Plan::stored_axes). The one that the
    /// axis is named after comes first.
    ///
    /// They are not in the fingerprint, so pass what you derive from them to [`Plan::depends_on`].
    pub fn stored_coordinates(&self, axis: usize) -> Result<Vec<StoredCoordinate>> {
        let main = self.reading.main()?;
        if main.is_signal.get(axis) == Some(&false) || self.declared.has_blocks() {
            self.seen().note(Sight::Extent);
        }
        let labels = main.source.description().labels();
        let along = labels.coordinates.iter().filter(|(axes, _)| *axes == [axis]);
        let numeric = along.filter_map(|(_, AxisVariable { name, attributes, values })| {
            let AxisValues::Numbers(numbers) = values else { return None };
            let units = attributes.get("units").cloned();
            let seen = self.seen().clone();
            Some(StoredCoordinate { name: name.clone(), units, numbers: numbers.clone(), seen })
        });
        let mut coordinates = Vec::from_iter(numeric);
        coordinates.sort_by_key(|it| labels.names.get(&axis) != Some(&it.name));
        let names = Vec::from_iter(coordinates.iter().map(|it| (&it.name, &it.units)));
        self.seen().note_values(&format!("along axis {axis}"), format!("{names:?}").as_bytes());
        Ok(coordinates)
    }

    /// The signal axes among the [stored axes](Plan::stored_axes), each with its number. Unlike
    /// those, they tell nothing of the scan, so `--update` can keep the units when that grows.
    pub fn stored_signal_axes(&self) -> Result<Vec<(usize, StoredAxis)>> {
        let axes = self.glance(Self::stored_axes)?.into_iter().enumerate();
        let axes = Vec::from_iter(axes.filter(|(_, axis)| axis.is_signal));
        self.seen().note_values("the stored signal axes", format!("{axes:?}").as_bytes());
        Ok(axes)
    }

    /// Where the input's own file has an NXtomo `image_key` for its frames, if it has one.
    pub fn image_key(&self) -> Option<ArrayPath> {
        self.reading.inputs.image_key()
    }

    /// Keeps only the positions that are `wanted`, as `--take` does, and together with that. There is
    /// a flag for each position in the file, selected or not, in C order. Call it once, before asking
    /// for the input, its type or its groups. If all selected positions are wanted, nothing changes.
    ///
    /// ```
    /// # use shardwise::prelude::*;
    /// # fn setup(plan: &mut Plan<'_>, path: &ArrayPath) -> Result<()> {
    /// let shutter: ArcArray<u8, Ix1> = plan.side(path)?;
    /// plan.take(&Vec::from_iter(shutter.iter().map(|&state| state == 1)))?;
    /// let open_frames: Input<f32, Ix3> = plan.positions()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn take(&mut self, wanted: &[bool]) -> Result<()> {
        self.reading.take(wanted)
    }

    /// Leaves out the indices at both ends of the first stored axis for which `is_wanted` is false,
    /// as `--select` would. It gets indices in the file. Call it before asking for the input or its type.
    ///
    /// Nothing is left out if no index is wanted, or if the user has chosen positions with `--mask`
    /// or `--absent skip`.
    pub fn trim_first_axis(&mut self, is_wanted: impl Fn(usize) -> bool) -> Result<()> {
        let Some(&slice) = self.reading.slices()?.first() else {
            return Err(Error::input("the input is a single value, and has no first axis"));
        };
        self.seen().note(Sight::Extent);
        let mut wanted = (0..slice.len).filter(|&index| is_wanted(slice.stored(index)));
        match wanted.next() {
            Some(first) if !self.reading.inputs.has_chosen_positions() => {
                let len = wanted.next_back().unwrap_or(first) + 1 - first;
                self.reading.narrow_first_axis(AxisSlice {
                    first: slice.stored(first),
                    len,
                    ..slice
                })
            }
            _ => Ok(()),
        }
    }
}
