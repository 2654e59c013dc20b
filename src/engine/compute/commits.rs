//! The units that a slice has stored, their sums, and making both count.

use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::round::Assignment;
use crate::error::{Error, Result};
use crate::output::shard::{LedgerRow, ShardWriter, UnitClass};
use crate::output::sums::SumsWriter;
use crate::reduce::{Accumulator, Addend};

/// Unless the user has chosen an interval: this, or so many times what the last commit took.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
const INTERVAL_IN_COMMITS: u32 = 20;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Units that are stored but not committed.
#[derive(Default)]
struct Finished {
    rows: Vec<(usize, LedgerRow)>,
    /// The positions that were computed for them.
    attempted: usize,
}

#[derive(Default)]
struct LastCommit {
    took: Duration,
    /// Its units are no longer listed but are in the sums, so no later commit may be made.
    error: Option<Error>,
}

pub(super) struct Commits<'w> {
    pub writer: &'w ShardWriter<'w>,
    /// Clean units add to any of these. The first holds all that has been committed.
    clean: Vec<Accumulator>,
    /// Only where the sums are small.
    with_failures: Accumulator,
    /// Only where they are large.
    files: Option<Mutex<SumsWriter<'w>>>,
    finished: Mutex<Finished>,
    /// Shared while a unit is added and listed, and held alone while the sums are written out.
    turn: RwLock<()>,
    last: Mutex<LastCommit>,
}

impl<'w> Commits<'w> {
    pub(super) fn new(writer: &'w ShardWriter<'w>, assignment: &'w Assignment) -> Self {
        let Assignment { manifest, parameter_set, memory, .. } = assignment;
        let specs = &manifest.layout.reductions;
        let files = || SumsWriter::new(writer.path(), manifest, *parameter_set, memory.threads);
        Self {
            writer,
            clean: (0..memory.partial_sums).map(|_| Accumulator::new(specs)).collect(),
            with_failures: Accumulator::new(specs),
            files: Accumulator::is_large(specs).then(files).map(Mutex::new),
            finished: Mutex::default(),
            turn: RwLock::default(),
            last: Mutex::default(),
        }
    }

    /// Takes over a file of sums, which the next commit then replaces.
    pub(super) fn start_from(&self, name: &str) -> Result<()> {
        self.files.iter().try_for_each(|files| lock(files).start_from(name, &self.clean[0]))
    }

    pub(super) fn sums_files(&self) -> Vec<String> {
        self.files.iter().flat_map(|files| lock(files).clean_files()).collect()
    }

    pub(super) fn add(
        &self,
        thread: usize,
        (unit, row): (usize, LedgerRow),
        attempted: usize,
        contributions: &mut [Addend<'_>],
    ) -> Result<()> {
        let _shared = self.turn.read().unwrap_or_else(PoisonError::into_inner);
        match (UnitClass::of(row.failed), &self.files) {
            _ if !row.contributed => {}
            (UnitClass::Clean, _) => self.clean[thread % self.clean.len()].add(contributions),
            (UnitClass::WithFailures, None) => self.with_failures.add(contributions),
            (UnitClass::WithFailures, Some(files)) => {
                lock(files).add_with_failures(unit, contributions)?
            }
        }
        let mut finished = lock(&self.finished);
        finished.rows.push((unit, row));
        finished.attempted += attempted;
        Ok(())
    }

    pub(super) fn default_interval(&self) -> Duration {
        DEFAULT_INTERVAL.max(INTERVAL_IN_COMMITS * lock(&self.last).took)
    }

    /// Returns how many computed positions it has committed.
    pub(super) fn commit(&self) -> Result<usize> {
        let (mut last, began) = (lock(&self.last), Instant::now());
        last.error.clone().map_or(Ok(()), Err)?;
        let committed = self.write_out();
        if committed != Ok(0) {
            *last = LastCommit { took: began.elapsed(), error: committed.clone().err() };
        }
        committed
    }

    /// Threads wait only while the sums are copied out, never for a sync.
    fn write_out(&self) -> Result<usize> {
        let alone = self.turn.write().unwrap_or_else(PoisonError::into_inner);
        let Finished { rows, attempted } = std::mem::take(&mut *lock(&self.finished));
        self.clean[1..].iter().for_each(|sums| self.clean[0].absorb(sums));
        let mut files = self.files.as_ref().map(lock);
        for (class, sums) in UnitClass::BOTH.into_iter().zip([&self.clean[0], &self.with_failures])
        {
            let is_gained = |row: &LedgerRow| row.contributed && UnitClass::of(row.failed) == class;
            let gained: Vec<_> = rows.iter().filter(|it| is_gained(&it.1)).map(|it| it.0).collect();
            match (&mut files, class) {
                _ if gained.is_empty() => {}
                (None, _) => self.writer.store_accumulator(class, sums, &gained)?,
                (Some(files), UnitClass::Clean) => files.draft_clean(sums, &gained)?,
                (Some(_), UnitClass::WithFailures) => {}
            }
        }
        let drafts = files.map_or(Vec::new(), |mut files| files.take_drafts());
        drop(alone);
        SumsWriter::publish(drafts, || self.writer.commit(&rows)).map(|()| attempted)
    }
}
