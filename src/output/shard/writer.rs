//! Filling a new shard, in the commit order: data, sync, status, sync.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::tail::Tail;
use super::{
    ACTIVITY, Activity, LedgerRow, Reasons, Slots, TableOffsets, dataset_name, places, preallocate,
    reasons,
};
use crate::array::{DType, Ranges, bytes_of};
use crate::error::{Context, Result};
use crate::output::bulk_writes::BulkWrites;
use crate::output::placed::{DraftWriter, Placing, UnitPlacer};
use crate::output::publish::{Draft, cannot_write};
use crate::output::syncing::sync_data;
use crate::output::updates::InputNote;
use crate::output::{Manifest, OutputPaths, checked_json};

/// Any number of threads may store units at once; none needs libhdf5's lock.
pub(crate) struct ShardWriter<'m> {
    manifest: &'m Manifest,
    path: PathBuf,
    file: File,
    writes: BulkWrites,
    slots: Slots,
    tables: TableOffsets,
    column_offsets: Vec<u64>,
    /// With the offset of the table of places.
    placed: Option<(UnitPlacer<'m>, u64)>,
    placing: Option<&'m Placing>,
    tail: Tail,
    committed: Mutex<Committed>,
    pub activity: Activity,
}

/// What the file's bookkeeping holds.
struct Committed {
    status: Vec<u8>,
    ledger: Vec<u32>,
    places: Vec<u64>,
}

impl<'m> ShardWriter<'m> {
    /// Makes a shard with a slot for each of `units`, all pending. Its folder must be synced before
    /// the first commit.
    pub(crate) fn create(
        path: &Path,
        manifest: &'m Manifest,
        (parameter_set, placing): (usize, Option<&'m Placing>),
        units: &Ranges,
        threads: usize,
    ) -> Result<Self> {
        let layout = &manifest.layout;
        let slots = Slots::new(&layout.grid, units.iter().collect());
        let draft = Draft::new(path)?;
        let placement = placing.map(|it| &it.draft.placement);
        let (placed_columns, mut placed) = (placement.map_or(0, |it| it.columns.len()), None);
        let (tables, activity, column_offsets) = draft.write_hdf5(|file| {
            let tables = TableOffsets::create(file, manifest, parameter_set, slots.units())?;
            let activity =
                preallocate(file, ACTIVITY, DType::U8, &[Activity::dataset_bytes(threads)])?;
            if let Some(placing) = placing {
                let bytes = checked_json::encode(&placing.draft, manifest.format);
                file.write(places::DRAFT, DType::U8, &[bytes.len()], &bytes)?;
                let shape = [units.len(), placed_columns];
                let table = preallocate(file, places::TABLE, DType::U64, &shape)?;
                let writer = DraftWriter::new(OutputPaths::of_shard(path), layout, placing)?;
                placed = Some((UnitPlacer::new(writer), table));
            }
            let offsets = layout.columns.iter().enumerate().map(|(index, column)| {
                let is_placed = placement.is_some_and(|it| it.number_of(index).is_some());
                let len = if is_placed { 0 } else { slots.flat_len(column) };
                preallocate(file, &dataset_name(column, false), column.dtype, &[len])
            });
            Ok((tables, activity, offsets.collect::<Result<_>>()?))
        })?;
        let committed = Mutex::new(Committed {
            status: vec![0; units.len()],
            ledger: vec![0; units.len() * LedgerRow::words(layout)],
            places: vec![0; units.len() * placed_columns],
        });
        let failed = || cannot_write(path);
        let tail = Tail::of(draft.file()).with_context(failed)?;
        let activity = Activity::map(draft.file(), activity, threads).with_context(failed)?;
        let (file, path) = (draft.put_in_place().with_context(failed)?, path.to_owned());
        Ok(Self {
            manifest,
            path,
            writes: BulkWrites::for_file(&file),
            file,
            slots,
            tables,
            column_offsets,
            placed,
            placing,
            tail,
            committed,
            activity,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a unit's box of every column and its rows of every ragged result, and returns what a
    /// commit needs to vouch for them.
    pub(crate) fn store(
        &self,
        unit: usize,
        columns: &[&[u8]],
        ragged: &[Vec<u8>],
        masked: usize,
        reasons: Reasons,
    ) -> Result<LedgerRow> {
        let slot = self.slots.slot_of(unit);
        let failed: usize = reasons.summary.iter().map(|failure| failure.positions).sum();
        let checksums = columns.iter().map(|bytes| crc32fast::hash(bytes)).collect();
        let mut entry = LedgerRow {
            failed: failed as u32,
            masked: masked as u32,
            checksums,
            ..LedgerRow::default()
        };
        for (index, (column, bytes)) in self.manifest.layout.columns.iter().zip(columns).enumerate()
        {
            let (elements, size) = (self.slots.elements(column, slot), column.dtype.size());
            assert_eq!(bytes.len(), elements.len() * size, "a unit fills its slot exactly");
            let number = self.placing.and_then(|it| it.draft.placement.number_of(index));
            match self.placed.as_ref().zip(number) {
                Some(((placer, _), number)) => {
                    placer.store((unit, number), bytes, &|bytes| self.add_to_tail(bytes))?
                }
                None => {
                    self.write(bytes, self.column_offsets[index] + (elements.start * size) as u64)?
                }
            }
        }
        if !ragged.is_empty() {
            let table = self.tables.ragged_table(&self.file, &self.manifest.layout);
            entry.ragged_checksum =
                table.write(&self.tail, slot, ragged).with_context(|| cannot_write(&self.path))?;
        }
        if failed > 0 || reasons.details.is_some() {
            entry.reasons_checksum =
                reasons::write(&self.file, self.tables.reasons, &self.tail, slot, reasons)
                    .with_context(|| cannot_write(&self.path))?;
        }
        Ok(entry)
    }

    /// For a unit that is stored and not yet committed, in a job that keeps such notes.
    pub(crate) fn note_input(&self, unit: usize, note: InputNote) -> Result<()> {
        let Some(table) = self.tables.inputs else { return Ok(()) };
        let offset = table + (self.slots.slot_of(unit) * size_of::<InputNote>()) as u64;
        let written = self.file.write_all_at(bytemuck::bytes_of(&note), offset);
        written.with_context(|| cannot_write(&self.path))
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.writes.write(&self.file, bytes, offset).with_context(|| cannot_write(&self.path))
    }

    fn add_to_tail(&self, bytes: &[u8]) -> Result<u64> {
        let offset = self.tail.reserve(bytes.len() as u64);
        self.write(bytes, offset).map(|()| offset)
    }

    /// Syncs some of what the next commit would, if much is waiting.
    pub(crate) fn sync_early(&self) -> Result<()> {
        self.placed.iter().try_for_each(|(placer, _)| placer.draft.sync_early())
    }

    /// Makes stored units count. No status reaches the disk before what it vouches for. It must not
    /// be called again after an error: the kernel may have dropped the data, and would then succeed.
    pub(crate) fn commit(&self, finished: &[(usize, LedgerRow)]) -> Result<()> {
        let slots = || finished.iter().map(|&(unit, _)| self.slots.slot_of(unit));
        let (Some(first), Some(last)) = (slots().min(), slots().max()) else { return Ok(()) };
        let words = LedgerRow::words(&self.manifest.layout);
        let mut committed = self.committed.lock().expect("never poisoned");
        for (slot, (unit, entry)) in slots().zip(finished) {
            let row = entry.to_row(self.manifest, *unit);
            committed.ledger[slot * words..][..words].copy_from_slice(&row);
            committed.status[slot] = entry.status();
        }
        if let Some((placer, table)) = &self.placed {
            let mut all = Vec::new();
            for &(unit, _) in finished {
                all.extend(placer.take_places(unit, &|bytes| self.add_to_tail(bytes))?);
            }
            let entries = places::entries(&self.file, &self.tail, &all);
            let entries = entries.with_context(|| cannot_write(&self.path))?;
            let width = entries.len() / finished.len();
            for (slot, row) in slots().zip(entries.chunks(width)) {
                committed.places[slot * width..][..width].copy_from_slice(row);
            }
            let rows = bytes_of(&committed.places[first * width..(last + 1) * width]);
            self.write(rows, table + (first * width * 8) as u64)?;
            placer.draft.sync()?;
        }
        let write_synced = |bytes: &[u8], offset| {
            let written = self.file.write_all_at(bytes, offset);
            written.and_then(|()| sync_data(&self.file)).with_context(|| cannot_write(&self.path))
        };
        // Rows in between are written again as they were, which a torn write cannot harm.
        let rows = bytes_of(&committed.ledger[first * words..(last + 1) * words]);
        write_synced(rows, self.tables.ledger + (first * words * 4) as u64)?;
        write_synced(&committed.status[first..=last], self.tables.status + first as u64)
    }
}
