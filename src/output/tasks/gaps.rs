//! One writer's part of what a draft lacks once all units are placed: the chunks that no slice could
//! complete, and the indexes of Zarr's shards.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::chunk_values::ChunkValues;
use super::context::TaskContext;
use crate::error::Result;
use crate::output::LocatedUnits;
use crate::output::placed::{DraftReader, DraftWriter, Placing, StoredChunk};

/// One of a placed column's [files](crate::output::placed::PlacedColumn::files).
#[derive(Serialize, Deserialize)]
pub(crate) struct Gap {
    /// Among the placed columns.
    pub column: usize,
    pub file: usize,
    /// Of what must stay in it.
    pub end: u64,
    /// In C order, each with its number.
    pub chunks: Vec<(usize, Option<StoredChunk>)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Gaps {
    pub placing: Placing,
    pub gaps: Vec<Gap>,
    /// They have been checked.
    pub units: LocatedUnits,
}

impl Gaps {
    /// Returns the chunks that it has written, synced and read back, each with its placed column.
    /// `None` if it was stopped first.
    pub(super) fn run(
        &self,
        context: &TaskContext<'_>,
    ) -> Result<Option<Vec<(usize, StoredChunk)>>> {
        let (layout, draft) = (&context.manifest.layout, &self.placing.draft);
        let columns = &draft.placement.columns;
        let sizes = columns
            .iter()
            .map(|it| it.chunking.chunk_len() * layout.columns[it.index].dtype.size());
        let context = &context.for_chunks_of(sizes.max().unwrap_or(0));
        let writer = DraftWriter::new(context.paths.clone(), layout, &self.placing)?;
        let (written, start) =
            (Mutex::new(Vec::new()), || Ok(ChunkValues::new(context, &self.units)));
        let is_finished = context.pool.for_each(self.gaps.len(), start, |values, at| {
            let (gap, mut chunks) = (&self.gaps[at], Vec::new());
            let column = &columns[gap.column];
            writer.check_is_held()?;
            writer.take_file(column, gap.file, gap.end);
            for &(number, stored) in &gap.chunks {
                let write = |_: &_, values: &[u8]| {
                    let parts = [(values, &column.chunk_region(number))];
                    let chunk = writer.write_chunk(column, number, &parts)?;
                    written.lock().expect("never poisoned").push((gap.column, chunk));
                    chunks.push(chunk);
                    Ok(())
                };
                let cell = &column.chunking.cell(number);
                match stored {
                    Some(stored) => chunks.push(stored),
                    None if values.for_each((column.index, &column.chunking), cell, write)? => {}
                    None => return Ok(()),
                }
            }
            writer.end_file(column, gap.file, &chunks)
        })?;
        writer.sync()?;
        let written = written.into_inner().expect("never poisoned");
        let mut reader = DraftReader::new(context.paths.clone(), layout, draft.clone());
        for &(column, chunk) in &written {
            match reader.check(column, vec![chunk]) {
                Some(Err(error)) if error.is_of_the_system() => return Err(error),
                Some(Err(damage)) => context.fail(damage),
                _ => {}
            }
        }
        Ok(is_finished.then_some(written))
    }
}
