//! One writer's part of one round of filling the monolithic file.

use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::chunk_values::{ChunkValues, group_len};
use super::context::TaskContext;
use crate::array::{Chunking, Ranges, Region};
use crate::error::{Context, Error, Result};
use crate::output::bulk_writes::{BulkWrites, LARGE_WRITE_BYTES};
use crate::output::chunk_encoder::ChunkEncoder;
use crate::output::file_systems::nodes_can_share;
use crate::output::publish::{cannot_write, folder_of};
use crate::output::shard::StoredUnit;
use crate::output::syncing::sync_data;
use crate::output::{Compression, LocatedUnits, UnitIndex, UnitReader};

/// Small chunks are gathered into writes of about this size.
const GATHERED_BYTES: usize = 256 << 10;

/// What some units have of a range of the file, within a contiguous column.
#[derive(Serialize, Deserialize)]
pub(crate) struct Span {
    pub column: usize,
    /// Where the column starts in the file.
    pub offset: u64,
    pub within: Range<u64>,
    pub units: Ranges,
}

/// Chunks of a column, numbered in C order.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChunkRun {
    pub column: usize,
    pub chunking: Chunking,
    pub compression: Compression,
    pub chunks: Range<usize>,
}

/// An encoded chunk's bytes and its filter mask.
pub(crate) type EncodedSize = (u32, u32);

#[derive(Serialize, Deserialize)]
pub(crate) struct Fill {
    /// Its name, in the monolithic file's folder.
    pub draft: String,
    pub spans: Vec<Span>,
    pub units: LocatedUnits,
    /// Where the chunks that were last encoded go, end to end.
    pub chunks_at: u64,
}

/// Opened anew for each task, since only that makes NFS look at what other nodes have written.
fn open(context: &TaskContext<'_>, draft: &str) -> Result<File> {
    let target = &context.paths.monolithic;
    let opened = File::options().write(true).open(folder_of(target).join(draft));
    opened.with_context(|| cannot_write(target))
}

pub(super) fn try_sharing(context: &TaskContext<'_>, draft: &str) -> bool {
    match open(context, draft) {
        Ok(file) if nodes_can_share(&file) => {}
        Ok(_) => context.fail(Error::io("its file system is not known to let nodes share a file")),
        Err(error) => context.fail(error),
    }
    true
}

impl Fill {
    /// What it has written is durable when it returns `true`.
    pub(super) fn run(&self, context: &TaskContext<'_>, encoded: Vec<Vec<u8>>) -> Result<bool> {
        let file = open(context, &self.draft)?;
        let writes = BulkWrites::for_file(&file);
        let write = |bytes: &[u8], at: u64| {
            writes.write(&file, bytes, at).with_context(|| cannot_write(&context.paths.monolithic))
        };
        write_end_to_end(encoded, self.chunks_at, write)?;
        let (places, start) = (self.units.by_shard(), || Ok(context.reader(&self.units)));
        let is_finished = context.pool.for_each(places.len(), start, |reader, number| {
            let stored = self.units.list().at(places[number] as usize);
            let mut spans = self.spans.iter().filter(|span| span.units.contains(stored.unit));
            spans.try_for_each(|span| copy_unit(context, reader, stored, span, write))
        })?;
        if is_finished {
            sync_data(&file).with_context(|| cannot_write(&context.paths.monolithic))?;
        }
        Ok(is_finished)
    }
}

fn write_end_to_end(
    chunks: Vec<Vec<u8>>,
    mut at: u64,
    write: impl Fn(&[u8], u64) -> Result<()>,
) -> Result<()> {
    let (mut chunks, mut gathered) = (chunks.into_iter().peekable(), Vec::new());
    while let Some(chunk) = chunks.next() {
        if gathered.is_empty() {
            gathered = chunk
        } else {
            gathered.extend(chunk)
        }
        if chunks.peek().is_none_or(|next| gathered.len() + next.len() > GATHERED_BYTES) {
            write(&gathered, at)?;
            at += std::mem::take(&mut gathered).len() as u64;
        }
    }
    Ok(())
}

fn copy_unit(
    context: &TaskContext<'_>,
    reader: &mut UnitReader<'_>,
    stored: StoredUnit<'_>,
    span: &Span,
    write: impl Fn(&[u8], u64) -> Result<()>,
) -> Result<()> {
    let (grid, column) =
        (&context.manifest.layout.grid, &context.manifest.layout.columns[span.column]);
    let mut values = match reader.read(stored, span.column) {
        Ok(values) => values,
        Err(error) => return reader.check_is_damage(stored, &error).map(|()| context.fail(error)),
    };
    let (region, size) = (column.region(grid, &grid.cell_of(stored.unit)), column.dtype.size());
    let mut written = 0;
    region.try_for_each_run(&Region::whole(&column.shape(grid)), |run| {
        let bytes = values.split_off(..run.len() * size).expect("runs fill the box");
        let at = span.offset + (run.start * size) as u64;
        let (start, end) =
            (at.max(span.within.start), span.within.end.min(at + bytes.len() as u64));
        if start < end {
            written += (end - start) as usize;
            write(&bytes[(start - at) as usize..(end - at) as usize], start)?;
        }
        Ok::<_, Error>(())
    })?;
    // No later round needs the unit, so the system's cache can use its pages for the copy.
    if written == region.len() * size && written >= LARGE_WRITE_BYTES {
        reader.shard(stored.shard)?.drop_from_cache(stored, span.column, written);
    }
    Ok(())
}

/// Returns the chunks' sizes, the chunks, and whether it has made them all.
pub(super) fn encode(
    context: &TaskContext<'_>,
    runs: &[ChunkRun],
    units: &LocatedUnits,
) -> Result<(Vec<EncodedSize>, Vec<Vec<u8>>, bool)> {
    let layout = &context.manifest.layout;
    let chunk_bytes =
        |run: &ChunkRun| run.chunking.chunk_len() * layout.columns[run.column].dtype.size();
    let context = &context.for_chunks_of(runs.iter().map(chunk_bytes).max().unwrap_or(0));
    // Each is a box of chunks, with the place of its first among all that are made.
    let (mut groups, mut count) = (Vec::new(), 0);
    for run in runs {
        let most = group_len(context, run.column, &run.chunking)
            .min(run.chunks.len().div_ceil(context.pool.threads()));
        let boxes = Region::of_run(&run.chunking.counts(), run.chunks.clone());
        for cells in boxes.into_iter().flat_map(|cells| cells.pieces(most)) {
            count += cells.len();
            groups.push((count - cells.len(), run, cells));
        }
    }
    let first_unit = |run: &ChunkRun, cells: &Region| {
        let touched =
            layout.columns[run.column].cells_touching(&layout.grid, &run.chunking.region(cells));
        units
            .unit(layout.grid.unit_at(&touched.start))
            .expect("the task has the units of its chunks")
    };
    groups.sort_by_cached_key(|(_, run, cells)| first_unit(run, cells).shard);

    let encoded: Vec<_> = (0..count).map(|_| OnceLock::new()).collect();
    let start = || Ok((ChunkValues::new(context, units), ChunkEncoder::default()));
    let is_finished = context.pool.for_each(groups.len(), start, |(values, encoder), at| {
        let (place, run, cells) = &groups[at];
        let (first, mut slots) = (first_unit(run, cells), encoded[*place..].iter());
        let mut keep = |(mask, bytes): (u32, &[u8])| {
            _ = slots.next().expect("one for each chunk").set((mask, bytes.to_vec()));
        };
        match as_stored(context, &mut values.reader, run, first).map(|chunk| chunk.map(&mut keep)) {
            Ok(Some(())) => return Ok(()),
            Ok(None) => {}
            Err(error) => {
                return values.reader.check_is_damage(first, &error).map(|()| context.fail(error));
            }
        }
        let (chunking, dtype) = (&run.chunking, layout.columns[run.column].dtype);
        let encode = |cell: &Region, values: &[u8]| {
            let shape = chunking.region(cell).shape;
            keep(encoder.encode(run.compression, values, &shape, &chunking.chunk, dtype));
            Ok(())
        };
        values.for_each((run.column, chunking), cells, encode).map(drop)
    })?;
    let encoded = encoded.into_iter().filter_map(OnceLock::into_inner);
    let (sizes, chunks) = encoded.map(|(mask, bytes)| ((bytes.len() as u32, mask), bytes)).unzip();
    Ok((sizes, chunks, is_finished))
}

/// The filter mask and the bytes of a unit's chunk, if its shard has it just as it is wanted.
fn as_stored<'r>(
    context: &TaskContext<'_>,
    reader: &'r mut UnitReader<'_>,
    run: &ChunkRun,
    unit: StoredUnit<'_>,
) -> Result<Option<(u32, &'r [u8])>> {
    let (grid, column) =
        (&context.manifest.layout.grid, &context.manifest.layout.columns[run.column]);
    if !column.units_are_chunks(grid) || run.chunking.chunk != column.chunk(grid) {
        return Ok(None);
    }
    let shard = reader.shard(unit.shard)?;
    match shard.compression() == Some(run.compression) {
        true => shard.read_stored_chunk(unit.slot, run.column).map(Some),
        false => Ok(None),
    }
}
