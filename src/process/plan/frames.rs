//! What the built-in processes for detectors ask of the input's frames.

use ndarray::ArrayD;

use super::Plan;
use crate::array::shape_text;
use crate::error::{Error, Result};
use crate::source::{ArrayPath, AxisSlice, AxisVariable, Preference, Reading, Selection};

impl Plan<'_> {
    /// For each signal axis as it is stored, its length and what is selected of it.
    pub(crate) fn signal_slices(&self) -> Result<Vec<(usize, AxisSlice)>> {
        let main = self.reading.main()?;
        let axes = (0..main.slices.len()).filter(|&axis| main.is_signal[axis]);
        Ok(axes.map(|axis| (main.source.info().shape[axis], main.slices[axis])).collect())
    }

    /// The coordinates along only the last signal axis, its own first, before `--select` cuts them.
    pub(crate) fn coordinates_of_last_signal_axis(&self) -> Result<Vec<AxisVariable>> {
        let main = self.reading.main()?;
        let is_kept = |&axis: &usize| main.is_signal[axis] && !main.slices[axis].dropped;
        let Some(axis) = (0..main.slices.len()).rfind(is_kept) else { return Ok(Vec::new()) };
        let labels = main.source.description().labels();
        let along = labels.coordinates.iter().filter(|(axes, _)| *axes == [axis]);
        let mut variables = Vec::from_iter(along.map(|(_, variable)| variable.clone()));
        variables.sort_by_key(|it| labels.names.get(&axis) != Some(&it.name));
        Ok(variables)
    }

    /// The mean of a stack's frames, cut as the input's are. Without `path`, they are the input's own.
    pub(crate) fn mean_of_frames(
        &mut self,
        path: Option<&ArrayPath>,
        wanted: Option<&[bool]>,
    ) -> Result<ArrayD<f64>> {
        let shape: Vec<_> = self.signal_slices()?.into_iter().map(|(len, _)| len).collect();
        let mean = self.reading.mean_of_frames(path, &shape, wanted)?;
        let cut = self.reading.main()?.cut_like_signal(mean.view())?;
        self.reserve_memory(cut.len() * size_of::<f64>());
        Ok(cut.to_owned())
    }

    /// The NXtomo key that the input's own file has for its frames.
    pub(crate) fn own_image_key(&self) -> Option<ArrayPath> {
        self.reading.inputs.image_key()
    }

    /// The key at `path` and its values at the selected frames, unless it does not fit the input.
    /// This look is no part of the job's identity.
    pub(crate) fn peek_at_key(&self, path: &ArrayPath) -> Result<Option<[Vec<i64>; 2]>> {
        let (reading, stored) = (Reading::new(self.reading.inputs), &self.reading.inputs.stored);
        reading.prefer(Preference::Physical)?;
        let key = reading.side::<i64>(path, None)?;
        let Some(stored) = stored.as_ref().filter(|it| has_frames(it, key.len())) else {
            return Ok(None);
        };
        let (key, slice) = (Vec::from_iter(key.iter().copied()), stored.slices[0]);
        let selected = (0..slice.len).map(|index| key[slice.stored(index)]).collect();
        Ok(Some([key, selected]))
    }

    /// Narrows the selection of an input of `count` frames to the least run that has all the wanted
    /// ones, unless a mask speaks of the frames. Call it before anything looks at the input.
    pub(crate) fn keep_frames_around(
        &mut self,
        count: usize,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let Some(stored) = &self.reading.inputs.stored else {
            return self.reading.main().map(drop);
        };
        let shape = &stored.source.info().shape;
        if !has_frames(stored, count) {
            return Err(Error::input(format!(
                "it speaks of {count} frames along a first axis, and the input has shape {}; see --signal-axes",
                shape_text(shape)
            )));
        }
        let slice = stored.slices[0];
        let mut wanted = (0..slice.len).filter(|&index| is_wanted(slice.stored(index)));
        let first =
            wanted.next().ok_or_else(|| Error::input("no selected frame is a projection"))?;
        let len = wanted.next_back().unwrap_or(first) + 1 - first;
        if !self.reading.inputs.has_chosen_positions() {
            self.reading.narrow_first_axis(AxisSlice { first: slice.stored(first), len, ..slice });
        }
        Ok(())
    }
}

/// Whether it has so many frames along its first axis, and no other position axis.
fn has_frames(input: &Selection, count: usize) -> bool {
    input.source.info().shape.first() == Some(&count)
        && input.is_signal.iter().position(|&is| is) == Some(1)
        && !input.is_signal[1..].contains(&false)
}
