//! Replacing a finished shard by a compressed copy, in the chunks of the monolithic file. The copy
//! also has the results that were placed in a draft.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::tail::Tail;
use super::{LedgerRow, ShardReader, StoredUnit, TableOffsets, dataset_name, preallocate, reasons};
use crate::array::{Buffer, DType, bytes_of};
use crate::error::{Context, Result};
use crate::h5::{self, Layout};
use crate::output::chunk_encoder::ChunkEncoder;
use crate::output::placed::PlacedDraft;
use crate::output::publish::{Draft, cannot_write};
use crate::output::{Compression, Manifest, MergePool, OutputPaths};

/// If the pool is stopped, the shard stays as it is, which a merge accepts too. A unit that fails
/// its checksum is left out, and so becomes pending again.
pub(crate) fn seal(
    path: &Path,
    manifest: &Manifest,
    compression: Compression,
    pool: MergePool<'_>,
) -> Result<()> {
    let open = || {
        let reader = ShardReader::open(path, manifest).with_context(|| path.display());
        reader.map(|it| it.with_cache(pool.bytes_per_thread() / 4))
    };
    let original = open()?;
    let contents = original.contents().with_context(|| path.display())?;
    let (layout, count) = (&manifest.layout, contents.units.len());
    let columns = layout.columns.len();
    let chunk_checksums: Vec<_> = (0..count * columns).map(|_| AtomicU32::new(0)).collect();
    let is_sealed: Vec<_> = contents.committed.iter().map(|_| AtomicBool::new(false)).collect();
    let draft = Draft::new(path)?;
    let (is_whole, tables, checksums_offset) = draft.write_hdf5(|file| {
        let tables = TableOffsets::create(file, manifest, original.parameter_set, &contents.units)?;
        h5::write_tag(file.root(), "compression", &compression.to_string())?;
        let checksums_offset = preallocate(file, "chunk_checksums", DType::U32, &[count, columns])?;
        let chunks: Vec<_> = layout.columns.iter().map(|it| it.chunk(&layout.grid)).collect();
        let datasets = layout.columns.iter().zip(&chunks).map(|(column, chunk)| {
            let with_slots = |slots| [&[slots], &chunk[..]].concat();
            let chunked = Layout::Chunked {
                chunk: &with_slots(1),
                filters: &compression.filters(column.dtype.size()),
            };
            file.dataset(&dataset_name(column, true), column.dtype, &with_slots(count), chunked)
        });
        let datasets = datasets.collect::<Result<Vec<_>>>()?;

        let start = || Ok((open()?, Buffer::default(), ChunkEncoder::default()));
        let is_whole =
            pool.for_each(is_sealed.len(), start, |(reader, values, encoder), number| {
                let stored = contents.committed.at(number);
                let (slot, cell) = (stored.slot, layout.grid.cell_of(stored.unit));
                for (index, column) in layout.columns.iter().enumerate() {
                    if is_damage(reader.read(stored, index, values), path)? {
                        return Ok(());
                    }
                    if !values.is_empty() {
                        let shape = column.region(&layout.grid, &cell).shape;
                        let (mask, chunk) = encoder.encode(
                            compression,
                            values,
                            &shape,
                            &chunks[index],
                            column.dtype,
                        );
                        let start = [vec![slot], vec![0; shape.len()]].concat();
                        h5::write_chunk(&datasets[index], &start, mask, chunk)?;
                        chunk_checksums[slot * columns + index]
                            .store(crc32fast::hash(chunk) ^ mask, Relaxed);
                    }
                }
                is_sealed[number].store(true, Relaxed);
                Ok(())
            })?;
        Ok((is_whole, tables, checksums_offset))
    })?;
    if !is_whole {
        return Ok(());
    }
    let tail = Tail::of(draft.file()).with_context(|| cannot_write(path))?;
    if !layout.ragged.is_empty() {
        let (from, to) = (original.ragged_table(), tables.ragged_table(draft.file(), layout));
        let copy_rows = |(): &mut (), number| {
            let copied = from.copy(contents.committed.at(number), to, &tail);
            if is_damage(copied.with_context(|| cannot_write(path))?, path)? {
                is_sealed[number].store(false, Relaxed);
            }
            Ok(())
        };
        if !pool.for_each(is_sealed.len(), || Ok(()), copy_rows)? {
            return Ok(());
        }
    }
    let (paths, damaged) =
        (&OutputPaths::of_shard(path), is_sealed.iter().filter(|it| !it.load(Relaxed)).count());
    if damaged > 0 && original.draft().is_some() {
        let output = paths.monolithic.display();
        log::warn!("{damaged} unit(s) of {output} are damaged. Run the job again to compute them");
        PlacedDraft::implied_damage(paths).note(paths)?;
    }
    let chunk_checksums: Vec<_> = chunk_checksums.into_iter().map(AtomicU32::into_inner).collect();
    let sealed =
        contents.committed.iter().zip(is_sealed).filter(|(_, sealed)| sealed.load(Relaxed));
    let written = draft.file().write_all_at(bytes_of(&chunk_checksums), checksums_offset);
    written.with_context(|| cannot_write(path))?;
    write_tables(
        &original,
        manifest,
        &draft,
        (tables, &tail),
        count,
        sealed.map(|(stored, _)| stored),
    )
    .with_context(|| cannot_write(path))?;
    draft.publish().map(drop)
}

fn is_damage(read: Result<()>, path: &Path) -> Result<bool> {
    match read {
        Err(error) if error.is_of_the_system() => Err(error.within(path.display())),
        read => Ok(read.is_err()),
    }
}

fn write_tables<'a>(
    original: &ShardReader<'_>,
    manifest: &Manifest,
    draft: &Draft,
    (tables, tail): (TableOffsets, &Tail),
    slots: usize,
    sealed: impl Iterator<Item = StoredUnit<'a>>,
) -> Result<()> {
    let (file, words) = (draft.file(), LedgerRow::words(&manifest.layout));
    let (mut status, mut ledger) = (vec![0; slots], vec![0; slots * words]);
    for stored in sealed {
        let (slot, mut entry) = (stored.slot, stored.entry);
        if entry.has_reasons() {
            let Ok(found) = original.read_reasons(stored) else { continue };
            entry.reasons_checksum = reasons::write(file, tables.reasons, tail, slot, found)?;
        }
        ledger[slot * words..][..words].copy_from_slice(&entry.to_row(manifest, stored.unit));
        status[slot] = entry.status();
    }
    if let Some(offset) = tables.inputs {
        file.write_all_at(bytemuck::cast_slice(&original.input_notes()?), offset)?;
    }
    file.write_all_at(bytes_of(&ledger), tables.ledger)?;
    Ok(file.write_all_at(&status, tables.status)?)
}
