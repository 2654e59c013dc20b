//! A shard's row of counts and checksums for each unit.

use serde::{Deserialize, Serialize};

use crate::array::bytes_of;
use crate::output::{Manifest, ResultLayout};

const FIXED_WORDS: usize = 5;

/// Units with a failed position add to sums of their own, which a retry can drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum UnitClass {
    Clean,
    WithFailures,
}

impl UnitClass {
    pub(crate) const BOTH: [Self; 2] = [Self::Clean, Self::WithFailures];

    pub(crate) fn of(failed_positions: u32) -> Self {
        if failed_positions == 0 { Self::Clean } else { Self::WithFailures }
    }
}

/// What is known of a finished unit without reading its data.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LedgerRow<Checksums = Box<[u32]>> {
    pub failed: u32,
    pub masked: u32,
    /// Whether it added to this shard's accumulators. A unit redone only for its outputs does not.
    pub contributed: bool,
    pub reasons_checksum: u32,
    /// Stands for its rows of the ragged results. It is stored only in a job that has some.
    pub ragged_checksum: u32,
    /// The CRC-32 of the unit's box of each column.
    pub checksums: Checksums,
}

impl LedgerRow {
    pub(super) fn words(layout: &ResultLayout) -> usize {
        FIXED_WORDS + layout.columns.len() + usize::from(!layout.ragged.is_empty())
    }
}

impl<Checksums: AsRef<[u32]>> LedgerRow<Checksums> {
    /// A unit that was redone with other parameters has them even if nothing failed.
    pub(crate) fn has_reasons(&self) -> bool {
        self.failed > 0 || self.reasons_checksum != 0
    }

    pub(super) fn status(&self) -> u8 {
        if self.failed == 0 { super::COMMITTED } else { super::COMMITTED_WITH_FAILURES }
    }

    /// The row's last word checks the rest, and ties it to its unit and generation.
    pub(super) fn to_row(&self, manifest: &Manifest, unit: usize) -> Vec<u32> {
        let mut row =
            vec![self.failed, self.masked, self.contributed.into(), self.reasons_checksum];
        row.extend(self.checksums.as_ref());
        if !manifest.layout.ragged.is_empty() {
            row.push(self.ragged_checksum);
        }
        row.push(row_checksum(&manifest.generation, unit, &row));
        row
    }
}

impl<'a> LedgerRow<&'a [u32]> {
    pub(super) fn from_row(manifest: &Manifest, unit: usize, row: &'a [u32]) -> Option<Self> {
        let (&checksum, words) = row.split_last()?;
        let (&[failed, masked, contributed, reasons_checksum], checksums) =
            words.split_first_chunk()?;
        let (checksums, of_ragged) = checksums.split_at_checked(manifest.layout.columns.len())?;
        (checksum == row_checksum(&manifest.generation, unit, words)).then_some(Self {
            failed,
            masked,
            contributed: contributed != 0,
            reasons_checksum,
            ragged_checksum: of_ragged.first().copied().unwrap_or(0),
            checksums,
        })
    }
}

fn row_checksum(generation: &str, unit: usize, words: &[u32]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(generation.as_bytes());
    hasher.update(&(unit as u64).to_le_bytes());
    hasher.update(bytes_of(words));
    hasher.finalize()
}
