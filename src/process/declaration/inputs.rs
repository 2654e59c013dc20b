//! The arrays that a hook reads.

use serde::Serialize;

use crate::array::{DType, Region};
use crate::source::Selection;

#[derive(Clone, Serialize)]
pub(crate) struct InputSpec {
    #[serde(skip)]
    pub selection: Selection,
    /// The type that the hook sees.
    pub dtype: DType,
    pub role: InputRole,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum InputRole {
    /// It is read, and has this in place of a missing value.
    Values(Blank),
    /// It is not read, but tells which elements of that input are missing.
    MissingOf(usize),
    /// It is `--flags`, which the hook never sees.
    UserFlags,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum Blank {
    /// Or 0, for integers.
    Nan,
    Zero,
}

impl InputSpec {
    pub(crate) fn flags_of(&self) -> Option<usize> {
        if let InputRole::MissingOf(input) = self.role { Some(input) } else { None }
    }

    /// Whether the hook gets NaN for a missing value.
    pub(crate) fn has_nan_for_missing(&self) -> bool {
        self.role == InputRole::Values(Blank::Nan) && self.dtype.part().is_float()
    }

    /// The type that a batch holds it in.
    pub(crate) fn held_type(&self) -> DType {
        if self.flags_of().is_some() { DType::Bool } else { self.selection.dtype() }
    }

    /// The bytes of an element that is not yet unpacked. Flags are only made after that.
    pub(crate) fn raw_size(&self) -> usize {
        if self.flags_of().is_some() { 0 } else { self.selection.stored_size() }
    }

    /// Whether there is nothing to unpack or to blank.
    pub(crate) fn is_ready_as_stored(&self) -> bool {
        self.selection.missing.is_none() && self.selection.source.unpacker().is_none()
    }

    /// The bytes of an element as stored or as converted, whichever is more.
    pub(crate) fn widest_element(&self) -> usize {
        self.dtype.size().max(self.held_type().size())
    }

    /// The elements that the hook gets beside a block whose shape, with its halo, is `block`.
    pub(crate) fn elements_per_block(&self, block: &[usize]) -> usize {
        self.selection.beside(Region::whole(block)).len()
    }
}
