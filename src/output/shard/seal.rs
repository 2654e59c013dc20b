//! Replacing a finished shard by a compressed copy, in the chunks of the monolithic file.

use std::os::unix::fs::FileExt;
use std::path::Path;

use super::coverage::Records;
use super::{Books, Entry, ShardContents, ShardReader, dataset_name, preallocate};
use crate::array::{Buffer, DType, bytes_of};
use crate::error::{Context, Result};
use crate::h5::{self, Layout};
use crate::output::chunk_encoder::ChunkEncoder;
use crate::output::failures::REASON_BYTES;
use crate::output::publish::Draft;
use crate::output::{Compression, Crew, Manifest};
use crate::reduce::Accumulator;

/// If the crew is stopped, the shard stays as it is, which a merge accepts too. A unit that fails
/// its checksum is left out, and so becomes pending again.
pub(crate) fn seal(
    path: &Path,
    manifest: &Manifest,
    compression: Compression,
    crew: Crew<'_>,
) -> Result<()> {
    let open = || ShardReader::open(path, manifest).with_context(|| path.display());
    let original = open()?;
    let contents = original.contents().with_context(|| path.display())?;
    let (layout, count) = (&manifest.layout, contents.entries.len());
    let draft = Draft::new(path)?;
    let is_whole = draft.write_hdf5(|file| {
        let books = Books::create(file, manifest, &contents.slots)?;
        h5::write_tag(file.root(), "compression", &compression.to_string())?;
        let checksums =
            preallocate(file, "chunk_checksums", DType::U32, &[count, layout.columns.len()])?;
        let datasets = layout.columns.iter().map(|column| {
            let with_slots = |slots| [vec![slots], column.chunk(&layout.grid)].concat();
            let chunked =
                Layout::Chunked { chunk: &with_slots(1), filters: &compression.filters() };
            file.dataset(&dataset_name(column, true), column.dtype, &with_slots(count), chunked)
        });
        let datasets = datasets.collect::<Result<Vec<_>>>()?;
        copy_accumulators(&original, &contents, manifest, &draft, books)?;

        let start = || Ok((open()?, Buffer::default(), ChunkEncoder::new(compression)));
        crew.for_each(count, start, |(reader, values, encoder), slot| {
            let Some(entry) = &contents.entries[slot] else { return Ok(()) };
            let unit = contents.slots.units()[slot];
            let mut chunk_checksums = vec![0; datasets.len()];
            for (index, column) in layout.columns.iter().enumerate() {
                if reader.read(&contents, slot, index, values).is_err() {
                    return Ok(());
                }
                if !values.is_empty() {
                    let shape = column.region(&layout.grid, &layout.grid.cell_of(unit)).shape;
                    let (mask, chunk) =
                        encoder.encode(values, &shape, &column.chunk(&layout.grid), column.dtype);
                    h5::write_chunk(
                        &datasets[index],
                        &[vec![slot], vec![0; shape.len()]].concat(),
                        mask,
                        chunk,
                    )?;
                    chunk_checksums[index] = crc32fast::hash(chunk) ^ mask;
                }
            }
            let put = |start: u64, row: &[u8]| {
                draft.file().write_all_at(row, start + (slot * row.len()) as u64)
            };
            if entry.failed > 0 {
                put(
                    books.reasons,
                    &reader.read_reason_bytes(slot, entry).unwrap_or(vec![0; REASON_BYTES]),
                )?;
            }
            put(checksums, bytes_of(&chunk_checksums))?;
            put(books.ledger, bytes_of(&entry.to_row(&manifest.generation, unit)))?;
            Ok(put(books.status, &[Entry::status(entry)])?)
        })
    })?;
    if is_whole { draft.publish().map(drop) } else { Ok(()) }
}

fn copy_accumulators(
    original: &ShardReader<'_>,
    contents: &ShardContents,
    manifest: &Manifest,
    draft: &Draft,
    books: Books,
) -> Result<()> {
    let (layout, slots) = (&manifest.layout, contents.entries.len());
    let records = Records { file: draft.file(), offset: books.accumulators, layout, slots };
    let mut accumulator = Accumulator::new(&layout.reductions);
    contents.coverages.iter().try_for_each(|coverage| {
        original.read_accumulator(coverage, &mut accumulator)?;
        let mut covered = vec![0; slots.div_ceil(8)];
        coverage.slots.iter().for_each(|slot| covered[slot / 8] |= 1 << (slot % 8));
        Ok(records.write(coverage.lot, coverage.sequence, &covered, accumulator.bytes())?)
    })
}
