//! The units that a slice has stored, their sums, and making both count.

use std::sync::{Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::round::{Assignment, RankTotals, RoundContext};
use crate::array::lock;
use crate::error::{Context, Error, Result};
use crate::output::BoxJournal;
use crate::output::publish::{cannot_write, folder_of, remove_if_present, sync_folder};
use crate::output::shard::{LedgerRow, ShardWriter, UnitClass};
use crate::output::sums::{GroupWriter, HeldSums, Replacement, SumsWriter};
use crate::reduce::{Accumulator, Addend, GroupAddends};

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
    /// Clean units add to any of these. The first holds all that has been committed.
    clean: Vec<Accumulator>,
    /// Large ones are kept on disk alone.
    with_failures: Option<Accumulator>,
    files: Mutex<SumsWriter<'w>>,
    /// In place of those three, in a job with groups.
    groups: Option<GroupWriter<'w>>,
    finished: Mutex<Finished>,
    /// Shared while a unit is added and listed, and held alone while the sums are written out.
    turn: RwLock<()>,
    last: Mutex<LastCommit>,
}

impl<'w> Commits<'w> {
    pub(super) fn new(writer: &'w ShardWriter<'w>, round: &'w RoundContext<'_>) -> Self {
        let assignment = &*round.assignment;
        let Assignment { manifest, parameter_set, memory, .. } = assignment;
        let specs = &manifest.layout.reductions;
        let files = SumsWriter::new(writer.path(), manifest, *parameter_set, memory.threads);
        let room = (memory.group_slots, memory.threads);
        let groups = || GroupWriter::new(writer.path(), manifest, *parameter_set, room);
        Self {
            groups: manifest.layout.groups.map(|_| groups()),
            writer,
            assignment,
            totals: &round.totals,
            boxes: &round.job.boxes,
            clean: (0..memory.partial_sums).map(|_| Accumulator::new(specs)).collect(),
            with_failures: (!Accumulator::is_large(specs)).then(|| Accumulator::new(specs)),
            files: Mutex::new(files),
            finished: Mutex::default(),
            turn: RwLock::default(),
            last: Mutex::default(),
        }
    }

    /// Takes over a file of sums, which the next commit then replaces.
    pub(super) fn start_from(&self, name: &str) -> Result<()> {
        lock(&self.files).start_from(name, &self.clean[0])
    }

    pub(super) fn sums_files(&self) -> Vec<String> {
        lock(&self.files).clean_files()
    }

    pub(super) fn add(
        &self,
        thread: usize,
        (unit, row): (usize, LedgerRow),
        attempted: usize,
        parts: &mut [GroupAddends<'_>],
    ) -> Result<()> {
        let _shared = self.turn.read().unwrap_or_else(PoisonError::into_inner);
        match (&self.groups, UnitClass::of(row.failed)) {
            _ if !row.contributed => {}
            (Some(groups), class) => groups.add(class, parts)?,
            (None, class) => match parts {
                [all, ..] => self.add_to_all(thread, (unit, class), &mut all.addends)?,
                [] => {
                    let reductions = self.assignment.manifest.layout.reductions.iter();
                    let mut nothing = Vec::from_iter(reductions.map(|_| Addend::Nothing));
                    self.add_to_all(thread, (unit, class), &mut nothing)?
                }
            },
        }
        let mut finished = lock(&self.finished);
        finished.rows.push((unit, row));
        finished.attempted += attempted;
        Ok(())
    }

    fn add_to_all(
        &self,
        thread: usize,
        (unit, class): (usize, UnitClass),
        addends: &mut [Addend<'_>],
    ) -> Result<()> {
        match (class, &self.with_failures) {
            (UnitClass::Clean, _) => self.clean[thread % self.clean.len()].add(addends),
            (UnitClass::WithFailures, Some(sums)) => sums.add(addends),
            (UnitClass::WithFailures, None) => {
                lock(&self.files).add_with_failures(unit, addends)?
            }
        }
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
        let (mut finished, mut files) =
            (std::mem::take(&mut *lock(&self.finished)), lock(&self.files));
        self.clean[1..].iter().for_each(|sums| self.clean[0].absorb(sums));
        let mut drafts = Vec::new();
        for (class, sums) in
            UnitClass::BOTH.into_iter().zip([self.clean.first(), self.with_failures.as_ref()])
        {
            let is_gained = |row: &LedgerRow| row.contributed && UnitClass::of(row.failed) == class;
            let gained = finished.rows.iter().filter(|it| is_gained(&it.1));
            let gained = Vec::from_iter(gained.map(|it| it.0));
            let has_all = gained.len() == self.assignment.manifest.layout.grid.unit_count();
            let may_hold = has_all && class == UnitClass::Clean && self.assignment.may_hold_sums;
            match (&self.groups, sums) {
                _ if gained.is_empty() => {}
                (Some(groups), _) => {
                    let (draft, held) = groups.draft(class, &gained, may_hold)?;
                    drafts.push(draft);
                    finished.held = finished.held.take().or(held);
                }
                (None, Some(sums)) if may_hold => finished.held = Some(files.hold(sums)?),
                (None, Some(sums)) => files.draft(class, sums, &gained)?,
                (None, None) => {}
            }
        }
        drafts.extend(files.take_drafts());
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
