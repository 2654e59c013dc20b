//! The shape, type and storage properties that every reader needs of its dataset.

use hdf5::Dataset;
use hdf5::plist::DatasetCreate;

use crate::array::leading_box;
use crate::error::{Error, Result};
use crate::h5::ElementType;
use crate::source::storage::flat::Fixup;

/// Data with no chunks of its own is converted in pieces of about this size.
const PIECE_BYTES: usize = 256 << 10;

/// A dataset and what has been found out about it.
pub(super) struct DatasetFacts {
    pub dataset: Dataset,
    pub properties: DatasetCreate,
    pub element: ElementType,
    /// Without the axes of an element that is itself an array.
    pub shape: Vec<usize>,
}

impl DatasetFacts {
    /// A shape in the dataset's own axes, followed by those of its elements.
    pub(super) fn with_element_axes(&self, shape: &[usize]) -> Vec<usize> {
        [shape, &self.element.axes].concat()
    }

    /// The shape of a run of elements, in C order, that is converted at once.
    pub(super) fn piece(&self) -> Vec<usize> {
        leading_box(self.shape.iter().copied(), PIECE_BYTES / self.element.conversion_size().max(1))
    }

    pub(super) fn fill(&self) -> Result<Vec<u8>> {
        let dtype = self.element.dtype;
        let Some(mut value) = self.element.fill_value(&self.properties)? else {
            return Ok(vec![0; dtype.size()]);
        };
        Fixup::new(dtype, false).apply(&mut value);
        let first = &value[..dtype.size()];
        if value.chunks(dtype.size()).any(|other| other != first) {
            return Err(Error::input("its fill value is an array of different numbers"));
        }
        Ok(first.to_vec())
    }
}
