//! Results that have any number of rows at each position.

use std::marker::PhantomData;

use bytesize::ByteSize;
use ndarray::{Dimension, IxDyn};

use super::handles::{check_shape, rows_dim};
use super::{Unit, Values};
use crate::array::{Element, bytes_of};
use crate::error::{Error, Result};
use crate::option::names::UNIT_SIZE;

/// A result with any number of rows at each position; see [`Plan::ragged`](super::Plan::ragged).
#[derive(Clone, Debug)]
pub struct RaggedOutput<T, D = IxDyn> {
    pub(super) index: usize,
    pub(super) name: String,
    pub(super) row_shape: Vec<usize>,
    pub(super) types: PhantomData<fn() -> (T, D)>,
}

/// What the hook has appended in one unit.
#[derive(Default)]
pub(crate) struct Appended {
    /// By result, and then by the unit's row.
    pub bytes: Vec<Vec<Vec<u8>>>,
    pub(super) limit: usize,
    /// What is left of the limit.
    pub(super) room: usize,
}

impl Appended {
    /// The unit has `kept` bytes already, from before a retry.
    pub(crate) fn new(results: usize, rows: usize, limit: usize, kept: usize) -> Self {
        let bytes = (0..results).map(|_| vec![Vec::new(); rows]).collect();
        Self { bytes, limit, room: limit.saturating_sub(kept) }
    }
}

impl Unit<'_> {
    /// Appends to what a ragged result has at the position of `row`. The first axis of `values`
    /// counts the new rows, and may have length 0. Any number of times, and in any order.
    ///
    /// It is an error to pass the unit's [limit](super::Plan::ragged_limit).
    ///
    /// # Panics
    /// If there is no such row.
    pub fn append<T: Element, D: Dimension>(
        &mut self,
        ragged: &RaggedOutput<T, D>,
        row: usize,
        values: impl Values<T, D>,
    ) -> Result<()> {
        let values = values.viewed();
        let count = values.shape().first().copied().unwrap_or(1);
        let dim: D = rows_dim(count, &ragged.row_shape)?;
        check_shape(&ragged.name, values.shape(), dim.slice())?;
        let target = self.reserve_rows(ragged.index, row, values.len() * size_of::<T>())?;
        match values.as_slice() {
            Some(values) => target.extend_from_slice(bytes_of(values)),
            None => values.iter().for_each(|&value| target.extend_from_slice(bytes_of(&[value]))),
        }
        Ok(())
    }

    /// Counts `len` bytes against the limit, and returns what to append them to.
    pub(super) fn reserve_rows(
        &mut self,
        result: usize,
        row: usize,
        len: usize,
    ) -> Result<&mut Vec<u8>> {
        self.check_row(row);
        let Some(room) = self.appended.room.checked_sub(len) else {
            return Err(Error::new(format!(
                "the ragged results of one unit would pass their limit of {}. Raise it with \
                 Plan::ragged_limit, or start again with a smaller {UNIT_SIZE}",
                ByteSize(self.appended.limit as u64)
            )));
        };
        self.appended.room = room;
        Ok(&mut self.appended.bytes[result][row])
    }
}
