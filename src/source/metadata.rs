//! Asking an input's format what it says about its axes.

use super::axes::or_warn;
use super::{InputAxis, InputMetadata, Selection, hdf5, zarr};
use crate::error::Error;

/// The work of a job bounds the length of its axes, unless its input is empty.
const MAX_AXIS_OF_EMPTY_INPUT: usize = 1 << 24;

impl InputMetadata {
    pub(crate) fn read(input: &Selection) -> Self {
        let path = &input.source.info().path;
        let longest = input.shape.iter().copied().max().unwrap_or(0);
        let found = if input.shape.contains(&0) && longest > MAX_AXIS_OF_EMPTY_INPUT {
            Err(Error::input(format!("it is empty, and yet has an axis of length {longest}")))
        } else if path.file().is_dir() {
            zarr::axes(input)
        } else {
            hdf5::axes(input)
        };
        let mut found = or_warn(path, "metadata", found).unwrap_or_default();
        found.axes.resize(input.slices.len(), InputAxis::default());
        found
    }
}
