//! The units that a slice has stored, their sums, and making both count.

use std::sync::{Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::round::{Assignment, RankTotals, RoundContext};
use crate::array::lock;
use crate::error::{Context, Error, Result};
use crate::output::BoxJournal;
use crate::output::publish::{cannot_write, folder_of, remove_if_present, sync_folder};
use crate::output::shard::{LedgerRow, ShardWriter, UnitClass};
use crate::output::sums::{HeldSums, Replacement, SumsWriter};
use crate::reduce::{Accumulator, GroupAddends};

/// Unless the user has chosen an interval: this, or so many times what the last commit took.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
const INTERVAL_IN_COMMITS: u32 = 20;

/// Units that are stored but not committed.
#[derive(Default)]
struct Finished {
    rows: Vec<(usize, LedgerRow)>,
    /// The positions that were computed for them.
    attempted: usize,
    /// Their sums, if the commit does not store those.
    held: Option<HeldSums>,
}

#[derive(Default)]
struct LastCommit {
    /// `None` before the first.
    took: Option<Duration>,
    /// Its units are no longer listed but are in the sums, so no later commit may be made.
    error: Option<Error>,
}

pub(super) struct Commits<'w> {
    pub writer: &'w ShardWriter<'w>,
    assignment: &'w Assignment,
    totals: &'w RankTotals,
    boxes: &'w BoxJournal,
    pub sums: SumsWriter<'w>,
    finished: Mutex<Finished>,
    /// Shared while a unit is added and listed, and held alone while the sums are written out.
    turn: RwLock<()>,
    last: Mutex<LastCommit>,
}

impl<'w> Commits<'w> {
    pub(super) fn new(writer: &'w ShardWriter<'w>, round: &'w RoundContext<'_>) -> Self {
        let assignment = &*round.assignment;
        let Assignment { manifest, parameter_set, memory, .. } = assignment;
        let slots =
            if manifest.layout.groups.is_some() { memory.group_slots } else { memory.partial_sums };
        let (declared, layout) = (&round.job.declared, &manifest.layout);
        let sizes = match &declared.groups {
            Some(groups)
                if layout.groups.is_some()
                    && !declared.row_sources.is_empty()
                    && Accumulator::is_large(&layout.reductions) =>
            {
                groups.sizes(layout.positions())
            }
            _ => Vec::new(),
        };
        Self {
            sums: SumsWriter::new(
                writer.path(),
                manifest,
                *parameter_set,
                (slots, memory.threads),
                sizes,
            ),
            writer,
            assignment,
            totals: &round.totals,
            boxes: &round.job.boxes,
            finished: Mutex::default(),
            turn: RwLock::default(),
            last: Mutex::default(),
        }
    }

    pub(super) fn add(
        &self,
        thread: usize,
        (unit, row): (usize, LedgerRow),
        attempted: usize,
        parts: &mut [GroupAddends<'_>],
    ) -> Result<()> {
        let _shared = self.turn.read().unwrap_or_else(PoisonError::into_inner);
        if row.contributed {
            self.sums.add(thread, (unit, UnitClass::of(row.failed)), parts)?;
        }
        let mut finished = lock(&self.finished);
        finished.rows.push((unit, row));
        finished.attempted += attempted;
        Ok(())
    }

    pub(super) fn default_interval(&self) -> Duration {
        DEFAULT_INTERVAL.max(INTERVAL_IN_COMMITS * lock(&self.last).took.unwrap_or_default())
    }

    /// Returns how many computed positions it has committed.
    pub(super) fn commit(&self) -> Result<usize> {
        let (mut last, began) = (lock(&self.last), Instant::now());
        last.error.clone().map_or(Ok(()), Err)?;
        let committed = self.draft().and_then(|(finished, drafts)| {
            if !finished.rows.is_empty() {
                self.publish(&finished.rows, drafts, last.took.is_none())?;
                last.took = Some(began.elapsed());
                *self.totals.held_sums() = finished.held;
            }
            Ok(finished.attempted)
        });
        last.error = committed.clone().err();
        committed
    }

    /// Threads wait only while the sums are copied out, never for a sync.
    fn draft(&self) -> Result<(Finished, Vec<Replacement>)> {
        let _alone = self.turn.write().unwrap_or_else(PoisonError::into_inner);
        let (mut finished, mut drafts) = (std::mem::take(&mut *lock(&self.finished)), Vec::new());
        for class in UnitClass::BOTH {
            let is_gained = |row: &LedgerRow| row.contributed && UnitClass::of(row.failed) == class;
            let gained = finished.rows.iter().filter(|it| is_gained(&it.1));
            let gained = Vec::from_iter(gained.map(|it| it.0));
            let has_all = gained.len() == self.assignment.manifest.layout.grid.unit_count();
            let may_hold = has_all && class == UnitClass::Clean && self.assignment.may_hold_sums;
            if !gained.is_empty() {
                let (draft, held) = self.sums.draft(class, &gained, may_hold)?;
                drafts.push(draft);
                finished.held = finished.held.take().or(held);
            }
        }
        Ok((finished, drafts))
    }

    /// No unit counts before its sums are durable, and no sums go before the units of the new ones count.
    fn publish(
        &self,
        rows: &[(usize, LedgerRow)],
        drafts: Vec<Replacement>,
        is_first: bool,
    ) -> Result<()> {
        self.boxes.store(folder_of(self.writer.path()), &self.assignment.manifest.generation)?;
        // One sync of the folder serves for the names of the sums and of a new shard.
        let (has_new_names, mut replaced) = (is_first || !drafts.is_empty(), Vec::new());
        for (draft, files) in drafts {
            let failure = cannot_write(draft.target());
            draft.put_in_place().context(failure)?;
            replaced.extend(files);
        }
        if has_new_names {
            sync_folder(folder_of(self.writer.path()))?;
        }
        self.writer.commit(rows)?;
        replaced.iter().try_for_each(|path| remove_if_present(path))
    }
}
