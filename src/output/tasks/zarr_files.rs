//! One writer's part of the files of a Zarr group.

use serde::{Deserialize, Serialize};

use super::chunk_values::{ChunkValues, group_len};
use super::context::TaskContext;
use crate::array::{Buffer, Ranges, Region};
use crate::error::Result;
use crate::output::LocatedUnits;
use crate::output::zarr::{ChunkFile, ZarrArray, ZarrDraft};

#[derive(Serialize, Deserialize)]
pub(crate) struct ZarrFiles {
    /// Its name, in the monolithic file's folder.
    pub draft: String,
    /// By column: its array, and the numbers of the files to write.
    pub files: Vec<(ZarrArray, Ranges)>,
    pub units: LocatedUnits,
}

impl ZarrFiles {
    /// Returns `false` if it was stopped first.
    pub(super) fn run(&self, context: &TaskContext<'_>) -> Result<bool> {
        let draft = ZarrDraft::named(context.paths, &self.draft);
        let mut is_finished = true;
        for (column, (array, numbers)) in self.files.iter().enumerate() {
            let size = context.manifest.layout.columns[column].dtype.size();
            let context = &context.for_chunks_of(array.chunking.chunk_len() * size);
            let (counts, group) =
                (array.files.counts(), group_len(context, column, &array.chunking));
            // A thread takes one shard, or as many plain chunks as it assembles at once.
            let at_once = if array.is_sharded() { 1 } else { group };
            let boxes = numbers.runs().iter().flat_map(|run| Region::of_run(&counts, run.clone()));
            let boxes: Vec<_> = boxes.flat_map(|files| files.pieces(at_once)).collect();
            let start = || Ok((ChunkValues::new(context, &self.units), <[Buffer; 2]>::default()));
            is_finished &= context.pool.for_each(boxes.len(), start, |(values, scratch), at| {
                let mut number = boxes[at].offset_in(&Region::whole(&counts));
                let mut open = None;
                for cells in array.files.region(&boxes[at]).pieces(group) {
                    let is_sound =
                        values.for_each((column, &array.chunking), &cells, |cell, chunk| {
                            let mut file = open
                                .take()
                                .map_or_else(|| ChunkFile::new(&draft, array, number), Ok)?;
                            file.add(cell, chunk, scratch)?;
                            if array.is_sharded() {
                                open = Some(file);
                                return Ok(());
                            }
                            number += 1;
                            file.finish()
                        })?;
                    if !is_sound {
                        return Ok(());
                    }
                }
                open.map_or(Ok(()), ChunkFile::finish)
            })?;
        }
        draft.name_files().map(|()| is_finished)
    }
}
