//! Filling the draft in rounds. Each takes the same share of every column, divides it among the
//! writers, and ends with a sync and a record, so that a stop or a kill loses only the last.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::journal::{Filled, UnfinishedFile};
use super::target::{PAGE_BYTES, Storage, Writers};
use crate::array::Region;
use crate::error::Result;
use crate::h5::PlacedChunk;
use crate::output::tasks::{ChunkRun, FileTask, Fill, Outcome, Span, Workers, even_parts};
use crate::output::{Form, ResultLayout, Survey};

/// A merge that can be resumed has at least this many rounds.
const FEWEST_ROUNDS: u64 = 8;
/// What a writer is given at first. Later rounds grow until they last about `ROUND_TIME`. They
/// never get smaller than the first, since a slow sync takes as long however little is written.
const FIRST_SHARE_BYTES: u64 = 32 << 20;
const ROUND_TIME: Duration = Duration::from_secs(4);
/// Less is not worth a further writer's sync.
const LEAST_SHARE_BYTES: u64 = 32 << 10;
/// What a writer may hold of encoded chunks, if a quarter of its budget is more.
const MOST_HELD_BYTES: u64 = 64 << 20;
const BOOKKEEPING_BYTES_PER_CHUNK: usize = 256;

pub(super) enum Ending {
    Filled,
    Stopped,
    MetDamage,
}

/// One writer's part of a round.
#[derive(Default)]
struct Share {
    spans: Vec<Span>,
    /// Each with the number of its target.
    chunks: Vec<(usize, Range<usize>)>,
}

pub(super) struct Rounds<'r, 'a> {
    pub survey: &'r Survey<'r>,
    pub form: &'r Form,
    pub writers: Writers,
    pub file: &'r mut UnfinishedFile<'a>,
    pub is_resumable: bool,
}

impl Rounds<'_, '_> {
    fn layout(&self) -> &ResultLayout {
        &self.survey.manifest.layout
    }

    pub(super) fn run(&mut self, workers: &mut dyn Workers) -> Result<Ending> {
        let (total, most) = (self.layout().column_bytes(), self.most_bytes(workers));
        let first = FIRST_SHARE_BYTES * self.writers.ranks.len() as u64;
        let least = if self.is_resumable { most.min(first) } else { most };
        let mut round_bytes = least;
        while self.file.filled.bytes < total {
            if workers.is_stopped() {
                return Ok(Ending::Stopped);
            }
            let (began, before) = (Instant::now(), self.file.filled.bytes);
            round_bytes = round_bytes.clamp(least, most);
            match self.fill(workers, total.min(before + round_bytes))? {
                Ending::Filled => {}
                early => return Ok(early),
            }
            let speed_up = ROUND_TIME.as_secs_f64() / began.elapsed().as_secs_f64();
            round_bytes = (round_bytes as f64 * speed_up.clamp(0.5, 2.0)) as u64;
        }
        Ok(Ending::Filled)
    }

    /// The largest round that is a small part of the whole, and whose chunks fit in memory.
    fn most_bytes(&self, workers: &dyn Workers) -> u64 {
        let (layout, total) = (self.layout(), self.layout().column_bytes());
        let targets = self.file.layout.targets.iter();
        let chunked = targets.filter(|target| matches!(target.storage, Storage::Chunks { .. }));
        let held = chunked.map(|target| {
            let chunk_bytes = target.chunking(layout, self.form).chunk_len()
                * layout.columns[target.column].dtype.size();
            target.steps(layout, self.form) * (chunk_bytes + BOOKKEEPING_BYTES_PER_CHUNK)
        });
        let budgets =
            self.writers.ranks.iter().map(|&rank| workers.capacities()[rank].budget_bytes);
        let room = MOST_HELD_BYTES.min(budgets.min().unwrap_or(0) / 4).max(LEAST_SHARE_BYTES);
        let for_memory =
            (held.sum::<usize>() as u64).div_ceil(room * self.writers.ranks.len() as u64);
        let rounds = for_memory.max(if self.is_resumable { FEWEST_ROUNDS } else { 1 });
        total.div_ceil(rounds).max(1)
    }

    /// By rank, the shares that take the file to `bytes`.
    fn share_out(&self, bytes: u64) -> BTreeMap<usize, Share> {
        let (layout, ranks, before) = (self.layout(), &self.writers.ranks, self.file.filled.bytes);
        let most = ranks.len().min(((bytes - before) / LEAST_SHARE_BYTES).max(1) as usize);
        let mut shares = BTreeMap::<usize, Share>::new();
        for (number, target) in self.file.layout.targets.iter().enumerate() {
            let steps = target.steps(layout, self.form) as u128;
            let [start, end] = [before, bytes].map(|bytes| {
                (steps * u128::from(bytes) / u128::from(layout.column_bytes())) as usize
            });
            // Starting further on by the steps that are done gives the longer parts to all in turn.
            let first =
                if most == ranks.len() { start } else { (before / LEAST_SHARE_BYTES) as usize };
            for (turn, steps) in (first..).zip(even_parts(start..end, most)) {
                let share = shares.entry(ranks[turn % ranks.len()]).or_default();
                match target.span(layout, steps.clone()) {
                    Some(span) => share.spans.push(span),
                    None => share.chunks.push((number, steps)),
                }
            }
            if before == 0 && matches!(target.storage, Storage::Blocks { .. }) {
                shares.entry(0).or_default().spans.extend(target.ends(layout));
            }
        }
        shares
    }

    fn encoding_task(&self, share: &Share) -> FileTask {
        let (layout, compression) = (self.layout(), self.form.compression);
        let run = |(target, chunks): &(usize, Range<usize>)| {
            let target = self.file.layout.targets[*target];
            let chunking = target.chunking(layout, self.form);
            ChunkRun { column: target.column, chunking, compression, chunks: chunks.clone() }
        };
        let runs: Vec<_> = share.chunks.iter().map(run).collect();
        let units =
            self.survey.locate(runs.iter().map(|ChunkRun { column, chunking, chunks, .. }| {
                let boxes = Region::of_run(&chunking.counts(), chunks.clone());
                layout.columns[*column]
                    .units_in(&layout.grid, boxes.iter().map(|it| chunking.region(it)))
            }));
        FileTask::Encode(runs, units)
    }

    /// One round. Chunks get their places once their sizes are known.
    fn fill(&mut self, workers: &mut dyn Workers, bytes: u64) -> Result<Ending> {
        let shares = self.share_out(bytes);
        let with_chunks = || shares.iter().filter(|(_, share)| !share.chunks.is_empty());
        let tasks = with_chunks().map(|(&rank, share)| (rank, self.encoding_task(share)));
        let outcomes = workers.run(tasks.collect())?;
        if let Some(early) = early_ending(&outcomes) {
            return Ok(early);
        }

        let (mut end, mut places) = (self.file.unused_from, BTreeMap::new());
        let mut runs = BTreeMap::new();
        for ((&rank, share), outcome) in with_chunks().zip(outcomes) {
            let Outcome::Encoded(sizes) = outcome else { unreachable!("the task was to encode") };
            end = end.next_multiple_of(if self.writers.are_on_one_node { 1 } else { PAGE_BYTES });
            places.insert(rank, end);
            let mut placed = sizes.into_iter().map(|(bytes, filter_mask)| {
                end += u64::from(bytes);
                PlacedChunk { address: end - u64::from(bytes), bytes, filter_mask }
            });
            for (target, chunks) in &share.chunks {
                runs.insert(
                    (*target, chunks.start),
                    Vec::from_iter(placed.by_ref().take(chunks.len())),
                );
            }
        }
        self.file.reserve(end)?;

        let tasks = shares.into_iter().map(|(rank, Share { spans, .. })| {
            let units = self.survey.locate(spans.iter().map(|span| span.units.clone()));
            let (draft, chunks_at) =
                (self.file.draft.name(), places.get(&rank).copied().unwrap_or(end));
            (rank, FileTask::Fill(Fill { draft, spans, units, chunks_at }))
        });
        if let Some(early) = early_ending(&workers.run(tasks.collect())?) {
            return Ok(early);
        }
        let length = if runs.is_empty() { self.file.filled.length } else { end };
        let mut chunks = vec![Vec::new(); self.file.layout.targets.len()];
        runs.into_iter().for_each(|((target, _), run)| chunks[target].extend(run));
        self.file.record(Filled { bytes, length, chunks }).map(|()| Ending::Filled)
    }
}

fn early_ending(outcomes: &[Outcome]) -> Option<Ending> {
    outcomes.iter().find_map(|outcome| match outcome {
        Outcome::Failed(_) => Some(Ending::MetDamage),
        Outcome::Stopped => Some(Ending::Stopped),
        _ => None,
    })
}
