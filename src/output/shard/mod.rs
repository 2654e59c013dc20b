//! Shards: the HDF5 files that ranks write, one slot per unit.
//!
//! HDF5 has no journal, so a shard is published with all its metadata final, and from then on
//! only raw bytes are written, at known offsets. `docs/output-format.md` lists its datasets.

mod activity;
mod ledger;
mod old_sums;
mod places;
mod ragged;
mod reader;
mod reasons;
mod seal;
mod slots;
mod stored_unit;
mod tail;
mod writer;

use std::fs::File;

pub(crate) use activity::{Activity, Call, Event, OpenCall, ThreadActivity};
pub(crate) use ledger::{LedgerRow, UnitClass};
pub(crate) use old_sums::OldRecord;
pub(crate) use ragged::ROWS_PIECE_BYTES;
use ragged::RaggedTable;
pub(crate) use reader::{ShardReader, shard_identity};
pub(crate) use reasons::Reasons;
pub(crate) use seal::seal;
use slots::Slots;
pub(crate) use stored_unit::{StoredUnit, UnitList, UnitTable};
pub(crate) use writer::ShardWriter;

use super::format::{FORMAT_OF_SUMS_IN_FILES, write_format};
use super::{Build, Column, Manifest, ResultLayout};
use crate::array::{DType, bytes_of};
use crate::error::{Error, Result};
use crate::h5::{Layout, NewFile, write_attribute, write_tag};
use crate::reduce::Accumulator;

/// The values of a shard's `status`, which commits a slot. Zero, as preallocated, is pending.
const COMMITTED: u8 = 1;
const COMMITTED_WITH_FAILURES: u8 = 2;
const ACTIVITY: &str = "activity";

/// A sealed shard has other dataset names, so that a mapping meant for one kind cannot misread the other.
pub(crate) fn dataset_name(column: &Column, sealed: bool) -> String {
    format!("{}/{}", if sealed { "sealed" } else { "data" }, column.path)
}

/// Where the bookkeeping datasets lie in the file.
#[derive(Clone, Copy)]
struct TableOffsets {
    status: u64,
    ledger: u64,
    reasons: u64,
    /// Only in a job with ragged results.
    ragged: u64,
    /// Only in a job that notes its units' inputs.
    inputs: Option<u64>,
}

impl TableOffsets {
    fn locate(
        manifest: &Manifest,
        slots: usize,
        mut offset: impl FnMut(&str, DType, &[usize]) -> Result<u64>,
    ) -> Result<Self> {
        let layout = &manifest.layout;
        Ok(Self {
            status: offset("status", DType::U8, &[slots])?,
            ledger: offset("ledger", DType::U32, &[slots, LedgerRow::words(layout)])?,
            reasons: offset("reasons", DType::U8, &[slots, reasons::SUMMARY_BYTES])?,
            ragged: match layout.ragged.len() {
                0 => 0,
                results => offset("ragged", DType::U64, &[slots, results, ragged::EXTENT_WORDS])?,
            },
            inputs: manifest
                .notes_inputs()
                .then(|| offset("inputs", DType::U64, &[slots, 2]))
                .transpose()?,
        })
    }

    fn ragged_table<'f>(&self, file: &'f File, layout: &ResultLayout) -> RaggedTable<'f> {
        RaggedTable { file, offset: self.ragged, results: layout.ragged.len() }
    }

    /// Writes what every shard starts with.
    fn create(
        file: &mut NewFile,
        manifest: &Manifest,
        parameter_set: usize,
        units: &[usize],
    ) -> Result<Self> {
        let units: Vec<u64> = units.iter().map(|&unit| unit as u64).collect();
        write_format(file, manifest.format)?;
        if manifest.format < FORMAT_OF_SUMS_IN_FILES {
            preallocate(file, old_sums::DATASET, DType::U8, &[2, 2, 0])?;
        }
        write_tag(file.root(), "generation", &manifest.generation)?;
        write_tag(file.root(), "fingerprint", &manifest.digest_of_set(parameter_set))?;
        write_tag(file.root(), "build", Build::this_id())?;
        write_attribute(file.root(), "units_checksum", &crc32fast::hash(bytes_of(&units)))?;
        file.write("units", DType::U64, &[units.len()], bytes_of(&units))?;
        Self::locate(manifest, units.len(), |name, dtype, shape| {
            preallocate(file, name, dtype, shape)
        })
    }
}

/// Returns the new dataset's offset, which means nothing if it is empty.
fn preallocate(file: &mut NewFile, name: &str, dtype: DType, shape: &[usize]) -> Result<u64> {
    crate::h5::offset_of(&file.dataset(name, dtype, shape, Layout::Preallocated)?)
}

/// The bytes that shards of `units` units in all take besides their results, at most.
pub(crate) fn overhead_bytes(layout: &ResultLayout, units: usize, shards: usize) -> u64 {
    let per_shard = (40 << 10) + 2 * Accumulator::memory_bytes(&layout.reductions);
    let per_unit =
        9 + 4 * LedgerRow::words(layout) + 8 * ragged::EXTENT_WORDS * layout.ragged.len();
    (units * per_unit) as u64 + per_shard as u64 * shards as u64
}

fn check(bytes: &[u8], checksum: u32) -> Result<()> {
    if crc32fast::hash(bytes) == checksum { Ok(()) } else { Err(Error::io("wrong checksum")) }
}
