//! Committed units, and tables of them. A job may have millions, so each is a row of a few words.

use serde::{Deserialize, Serialize};

use super::LedgerRow;
use crate::output::{Column, ResultLayout};

const FIXED_WORDS: usize = 10;
/// In the word that has the shard's number. A row without it is empty.
const PRESENT: u32 = 1 << 31;
const CONTRIBUTED: u32 = 1 << 30;

/// A committed unit, with all that is needed to read it from its shard.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredUnit<'a> {
    pub unit: usize,
    /// The shard's number in a survey.
    pub shard: usize,
    pub slot: usize,
    /// A unit's part of the status is at most 4 GiB.
    pub positions: u32,
    /// How many indices of the grid the earlier slots cover.
    pub indices_before: usize,
    pub entry: LedgerRow<&'a [u32]>,
}

impl<'a> StoredUnit<'a> {
    /// Where its box starts in a column's flat dataset, in elements.
    pub(crate) fn first_element(&self, column: &Column) -> usize {
        column.elements(self.slot, self.indices_before)
    }

    fn write(&self, row: &mut [u32]) {
        let LedgerRow { failed, masked, contributed, reasons_checksum, ragged_checksum, checksums } =
            self.entry;
        let before = self.indices_before as u64;
        row[..FIXED_WORDS].copy_from_slice(&[
            self.unit as u32,
            self.shard as u32 | PRESENT | if contributed { CONTRIBUTED } else { 0 },
            self.slot as u32,
            self.positions,
            before as u32,
            (before >> 32) as u32,
            failed,
            masked,
            reasons_checksum,
            ragged_checksum,
        ]);
        row[FIXED_WORDS..].copy_from_slice(checksums);
    }

    fn read(row: &'a [u32]) -> Option<Self> {
        let (
            &[
                unit,
                shard,
                slot,
                positions,
                low,
                high,
                failed,
                masked,
                reasons_checksum,
                ragged_checksum,
            ],
            checksums,
        ) = row.split_first_chunk()?;
        let contributed = shard & CONTRIBUTED != 0;
        (shard & PRESENT != 0).then_some(Self {
            unit: unit as usize,
            shard: (shard & !(PRESENT | CONTRIBUTED)) as usize,
            slot: slot as usize,
            positions,
            indices_before: (u64::from(high) << 32 | u64::from(low)) as usize,
            entry: LedgerRow {
                failed,
                masked,
                contributed,
                reasons_checksum,
                ragged_checksum,
                checksums,
            },
        })
    }
}

/// Units in the order in which they were added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UnitList {
    width: usize,
    rows: Vec<u32>,
}

impl UnitList {
    pub(crate) fn with_capacity(layout: &ResultLayout, units: usize) -> Self {
        let width = FIXED_WORDS + layout.columns.len();
        Self { width, rows: Vec::with_capacity(units * width) }
    }

    pub(crate) fn push(&mut self, stored: StoredUnit<'_>) {
        let end = self.rows.len();
        self.width = FIXED_WORDS + stored.entry.checksums.len();
        self.rows.resize(end + self.width, 0);
        stored.write(&mut self.rows[end..]);
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len().checked_div(self.width).unwrap_or(0)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(crate) fn at(&self, index: usize) -> StoredUnit<'_> {
        StoredUnit::read(&self.rows[index * self.width..][..self.width]).expect("no row is empty")
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = StoredUnit<'_>> {
        (0..self.len()).map(|index| self.at(index))
    }

    /// For a list in rising order.
    pub(crate) fn find(&self, unit: usize) -> Option<StoredUnit<'_>> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.at(middle) {
                stored if stored.unit == unit => return Some(stored),
                stored if stored.unit < unit => low = middle + 1,
                _ => high = middle,
            }
        }
        None
    }
}

impl<'a> FromIterator<StoredUnit<'a>> for UnitList {
    fn from_iter<I: IntoIterator<Item = StoredUnit<'a>>>(units: I) -> Self {
        let mut list = Self::default();
        units.into_iter().for_each(|stored| list.push(stored));
        list
    }
}

/// Room for every unit of a job. It takes no memory until one is put in.
pub(crate) struct UnitTable {
    units: usize,
    width: usize,
    rows: Vec<u32>,
    filled: usize,
}

impl UnitTable {
    pub(crate) fn new(layout: &ResultLayout) -> Self {
        let (units, width) = (layout.grid.unit_count(), FIXED_WORDS + layout.columns.len());
        Self { units, width, rows: Vec::new(), filled: 0 }
    }

    pub(crate) fn get(&self, unit: usize) -> Option<StoredUnit<'_>> {
        StoredUnit::read(self.rows.get(unit * self.width..(unit + 1) * self.width)?)
    }

    pub(crate) fn has(&self, unit: usize) -> bool {
        self.get(unit).is_some()
    }

    pub(crate) fn set(&mut self, stored: StoredUnit<'_>) {
        if self.rows.is_empty() {
            self.rows = vec![0; self.units * self.width];
        }
        self.filled += usize::from(!self.has(stored.unit));
        stored.write(&mut self.rows[stored.unit * self.width..][..self.width]);
    }

    pub(crate) fn set_if_absent(&mut self, stored: StoredUnit<'_>) {
        if !self.has(stored.unit) {
            self.set(stored);
        }
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(StoredUnit<'_>) -> bool) {
        for row in self.rows.chunks_mut(self.width) {
            if StoredUnit::read(row).is_some_and(|stored| !keep(stored)) {
                row.fill(0);
                self.filled -= 1;
            }
        }
        if self.filled == 0 {
            self.rows = Vec::new();
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.filled == self.units
    }

    /// In rising order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = StoredUnit<'_>> {
        self.rows.chunks(self.width).filter_map(StoredUnit::read)
    }

    /// The numbers of the units that `wanted` picks, shard by shard, so that a reader opens each
    /// shard once.
    pub(crate) fn by_shard(&self, wanted: impl Fn(&StoredUnit<'_>) -> bool) -> Vec<u32> {
        let mut units: Vec<_> = self.iter().filter(wanted).map(|it| it.unit as u32).collect();
        units.sort_by_key(|&unit| self.get(unit as usize).map(|stored| stored.shard));
        units
    }
}
