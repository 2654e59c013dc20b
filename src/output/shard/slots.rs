//! Which unit lies in which slot of a shard.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Entry;
use crate::array::Grid;
use crate::output::Column;

/// A committed unit, with all that is needed to read it from its shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredUnit {
    pub unit: usize,
    pub slot: u32,
    /// A unit's part of the status is at most 4 GiB.
    pub positions: u32,
    /// How many indices of the grid the earlier slots cover.
    pub indices_before: usize,
    pub entry: Entry,
}

impl StoredUnit {
    /// Where its box starts in a column's flat dataset, in elements.
    pub(crate) fn first_element(&self, column: &Column) -> usize {
        column.elements(self.slot as usize, self.indices_before)
    }
}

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
