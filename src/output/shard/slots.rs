//! Which unit lies in which slot of a shard.

use std::ops::Range;

use crate::array::Grid;
use crate::output::Column;

/// A shard's units in rising order. In an unsealed shard their boxes lie end to end.
pub(super) struct Slots {
    units: Vec<usize>,
    /// For each slot and for the end, how many indices of the grid the earlier slots cover.
    indices_before: Vec<usize>,
}

impl Slots {
    pub(crate) fn new(grid: &Grid, units: Vec<usize>) -> Self {
        let mut indices_before = vec![0; units.len() + 1];
        for (slot, len) in grid.lengths(units.iter().copied()).enumerate() {
            indices_before[slot + 1] = indices_before[slot] + len;
        }
        Self { units, indices_before }
    }

    pub(crate) fn units(&self) -> &[usize] {
        &self.units
    }

    pub(crate) fn slot_of(&self, unit: usize) -> usize {
        self.units.binary_search(&unit).expect("a unit of this shard")
    }

    /// The elements of a column's flat dataset that belong to a slot.
    pub(crate) fn elements(&self, column: &Column, slot: usize) -> Range<usize> {
        self.elements_before(column, slot)..self.elements_before(column, slot + 1)
    }

    /// The length of a column's flat dataset.
    pub(crate) fn flat_len(&self, column: &Column) -> usize {
        self.elements_before(column, self.units.len())
    }

    fn elements_before(&self, column: &Column, slot: usize) -> usize {
        column.elements(slot, self.indices_before[slot])
    }
}
