//! One writer's part of one round of filling the monolithic file.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::context::TaskContext;
use crate::array::{Buffer, Ranges, Region, unravel};
use crate::error::{Context, Error, Result};
use crate::output::chunk_encoder::ChunkEncoder;
use crate::output::file_systems::nodes_can_share;
use crate::output::publish::{cannot_write, folder_of, start_write_back};
use crate::output::shard::StoredUnit;
use crate::output::{Compression, LocatedUnits, UnitIndex, UnitReader};

const WRITE_BACK_BYTES: usize = 128 << 10;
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
        let write = |bytes: &[u8], at: u64| {
            file.write_all_at(bytes, at)
                .with_context(|| cannot_write(&context.paths.monolithic))?;
            if bytes.len() >= WRITE_BACK_BYTES {
                start_write_back(&file, at, bytes.len());
            }
            Ok(())
        };
        write_end_to_end(encoded, self.chunks_at, write)?;
        let (places, start) = (self.units.by_shard(), || Ok(context.reader(&self.units)));
        let is_finished = context.pool.for_each(places.len(), start, |reader, number| {
            let stored = self.units.list().at(places[number] as usize);
            let mut spans = self.spans.iter().filter(|span| span.units.contains(stored.unit));
            spans.try_for_each(|span| copy_unit(context, reader, stored, span, write))
        })?;
        if is_finished {
            file.sync_data().with_context(|| cannot_write(&context.paths.monolithic))?;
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
    region.try_for_each_run(&Region::whole(&column.shape(grid)), |run| {
        let bytes = values.split_off(..run.len() * size).expect("runs fill the box");
        let at = span.offset + (run.start * size) as u64;
        let (start, end) =
            (at.max(span.within.start), span.within.end.min(at + bytes.len() as u64));
        if start < end {
            write(&bytes[(start - at) as usize..(end - at) as usize], start)
        } else {
            Ok(())
        }
    })
}

/// Returns the chunks' sizes, the chunks, and whether it has made them all.
pub(super) fn encode(
    context: &TaskContext<'_>,
    runs: &[ChunkRun],
    units: &LocatedUnits,
) -> Result<(Vec<EncodedSize>, Vec<Vec<u8>>, bool)> {
    let layout = &context.manifest.layout;
    let chunks = runs.iter().flat_map(|run| run.chunks.clone().map(move |number| (run, number)));
    let mut chunks: Vec<_> = chunks.enumerate().collect();
    let locate = |run: &ChunkRun, number: usize| {
        let column = &layout.columns[run.column];
        let region = column.chunks_region(
            &layout.grid,
            &Region {
                start: unravel(number, &column.chunk_counts(&layout.grid)),
                shape: vec![1; column.axes.len()],
            },
        );
        let first = layout.grid.unit_at(&column.cells_touching(&layout.grid, &region).start);
        (region, units.unit(first).expect("the task has the units of its chunks"))
    };
    chunks.sort_by_cached_key(|&(_, (run, number))| locate(run, number).1.shard);

    let encoded: Vec<_> = chunks.iter().map(|_| OnceLock::new()).collect();
    let start = || Ok((context.reader(units), ChunkEncoder::default(), Buffer::default()));
    let is_finished =
        context.pool.for_each(chunks.len(), start, |(reader, encoder, values), at| {
            let (place, (run, number)) = chunks[at];
            let (region, first) = locate(run, number);
            match encode_chunk(context, (reader, encoder, values), run, &region, first) {
                Ok(chunk) => _ = encoded[place].set(chunk),
                Err((stored, error)) => {
                    reader.check_is_damage(stored, &error)?;
                    context.fail(error);
                }
            }
            Ok(())
        })?;
    let encoded = encoded.into_iter().filter_map(OnceLock::into_inner);
    let (sizes, chunks) = encoded.map(|(mask, bytes)| ((bytes.len() as u32, mask), bytes)).unzip();
    Ok((sizes, chunks, is_finished))
}

/// The filter mask and the bytes of the chunk at `region`, whose first unit is `first`.
fn encode_chunk<'a>(
    context: &TaskContext<'_>,
    (reader, encoder, values): (&mut UnitReader<'a>, &mut ChunkEncoder, &mut Buffer),
    run: &ChunkRun,
    region: &Region,
    first: StoredUnit<'a>,
) -> Result<(u32, Vec<u8>), (StoredUnit<'a>, Error)> {
    let (grid, column) =
        (&context.manifest.layout.grid, &context.manifest.layout.columns[run.column]);
    let in_first = |error| (first, error);
    let values = if column.units_are_chunks(grid) {
        let shard = reader.shard(first.shard).map_err(in_first)?;
        if shard.compression() == Some(run.compression) {
            let (mask, bytes) =
                shard.read_stored_chunk(first.slot, run.column).map_err(in_first)?;
            return Ok((mask, bytes.to_vec()));
        }
        reader.read(first, run.column).map_err(in_first)?
    } else {
        let values = values.reuse(region.len() * column.dtype.size());
        reader.assemble(run.column, region, values)?;
        values
    };
    let chunk = column.chunk(grid);
    let (mask, bytes) =
        encoder.encode(run.compression, values, &region.shape, &chunk, column.dtype);
    Ok((mask, bytes.to_vec()))
}
