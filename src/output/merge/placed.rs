//! Completing the columns that units have placed in a draft. The rest of it is then written as any is.

use super::find_damage;
use super::options::{MergeOptions, Merged};
use crate::error::Result;
use crate::output::Survey;
use crate::output::placed::{ChunksInDraft, PlacedColumn, Placing, Storage, StoredChunk};
use crate::output::tasks::{FileTask, Gap, Gaps, Outcome, Workers, even_parts};

/// A draft whose placed columns are whole and durable, and have been read back.
pub(super) struct CompleteDraft {
    pub placing: Placing,
    /// By placed column, in C order.
    pub chunks: Vec<Vec<StoredChunk>>,
}

impl CompleteDraft {
    pub(super) fn columns(&self) -> &[PlacedColumn] {
        &self.placing.draft.placement.columns
    }

    /// Whether the layout's column `index` is placed.
    pub(super) fn has(&self, index: usize) -> bool {
        self.placing.draft.placement.number_of(index).is_some()
    }
}

/// For a survey whose units have been checked since `placing` took the draft over.
pub(super) fn complete(
    survey: &Survey<'_>,
    placing: Placing,
    options: &MergeOptions,
    workers: &mut dyn Workers,
) -> Result<Result<CompleteDraft, Merged>> {
    let (layout, placement) = (&survey.manifest.layout, &placing.draft.placement);
    let mut found = ChunksInDraft::after_trimming(survey, &placing.draft)?;
    let mut gaps = Vec::new();
    for (number, (column, found)) in placement.columns.iter().zip(&found).enumerate() {
        let has_indexes = match &column.storage {
            Storage::Contiguous { .. } => continue,
            Storage::Zarr(array) => array.is_sharded(),
            _ => false,
        };
        for (file, cells) in column.files().regions().enumerate() {
            let chunks = column.chunking.numbers(&cells).into_iter();
            let chunks: Vec<_> = chunks.map(|chunk| (chunk, found.chunks[chunk])).collect();
            if has_indexes || chunks[0].1.is_none() {
                let end = if has_indexes { found.ends.get(&file).copied().unwrap_or(0) } else { 0 };
                gaps.push(Gap { column: number, file, end, chunks });
            }
        }
    }

    let all = workers.capacities();
    let may_write = |&rank: &usize| {
        rank == 0
            || !options.single_writer && (placement.form.is_zarr || all[rank].host == all[0].host)
    };
    let ranks: Vec<_> = (0..all.len()).filter(may_write).collect();
    let (parts, mut gaps) = (even_parts(0..gaps.len(), ranks.len()), gaps.into_iter());
    let tasks = ranks.into_iter().zip(parts).map(|(rank, part)| {
        let gaps: Vec<_> = gaps.by_ref().take(part.len()).collect();
        let units = survey.locate(gaps.iter().map(|gap| {
            let column = &placement.columns[gap.column];
            let missing = gap.chunks.iter().filter(|(_, stored)| stored.is_none());
            let boxes = missing.map(|&(chunk, _)| column.chunk_region(chunk));
            layout.columns[column.index].units_in(&layout.grid, boxes)
        }));
        (rank, FileTask::FillGaps(Box::new(Gaps { placing: placing.clone(), gaps, units })))
    });
    for outcome in workers.run(tasks.collect())? {
        match outcome {
            Outcome::Placed(chunks) => chunks.into_iter().for_each(|(column, chunk)| {
                found[column].chunks[chunk.number as usize] = Some(chunk)
            }),
            Outcome::Failed(_) => return find_damage(survey, workers, None).map(Err),
            _ => return Ok(Err(Merged::Stopped)),
        }
    }
    let chunks = found.into_iter().map(|it| it.chunks.into_iter().flatten().collect()).collect();
    Ok(Ok(CompleteDraft { placing, chunks }))
}
