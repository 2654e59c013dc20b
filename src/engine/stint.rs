//! One rank computing one slice into one shard.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
use std::thread::Scope;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::crashes::CrashWatch;
use super::earlier::{Earlier, EarlierUnits};
use super::options::Options;
use super::queue::{Queue, Task};
use super::stop::Stop;
use super::workbench::{Computed, Exceptions};
use super::{Batch, Prepared, RankReport, Workbench};
use crate::array::Ranges;
use crate::error::{Context, Error, Result};
use crate::output::publish::folder_of;
use crate::output::shard::{Call, Entry, Lot, OpenCall, Reasons, ShardWriter, seal};
use crate::output::{Compression, Crew, Manifest, Precautions};
use crate::process::catch_panic;
use crate::reduce::Accumulator;
use crate::schedule::{Backlog, MemoryPlan};

/// How long a stopping rank waits for the units that its threads are in the middle of.
const GRACE: Duration = Duration::from_secs(2);
/// How soon a stop is noticed. mpirun leaves a second between SIGTERM and SIGKILL.
const TICK: Duration = Duration::from_millis(20);

/// Only the pages that a hook touches take memory, and C and Fortran keep large arrays on the stack.
const STACK_BYTES: usize = 64 << 20;

/// Starts a thread that may run the process's own code.
pub(super) fn spawn_for_hooks<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<()> {
    // The variable is how Rust programs are given other stacks.
    let asked = std::env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok());
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES.max(asked.unwrap_or(0)));
    thread.spawn_scoped(scope, work).map(drop).context("cannot start a thread")
}

/// Whether threads are still inside the hook when a job ends, and may be for long.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stragglers {
    None,
    Slow,
    /// One has passed the time limit for a unit.
    Overran,
}

/// Units for one rank to compute.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Slice {
    pub units: Ranges,
    /// Those that a stored accumulator has counted already, and that are redone for their outputs.
    pub covered: Ranges,
    pub earlier: EarlierUnits,
}

/// Units that are stored but not committed, and an accumulator that holds their contributions.
struct Lane {
    accumulator: Accumulator,
    finished: Vec<(usize, Entry)>,
    /// The positions that were computed for those.
    attempted: usize,
}

pub(super) struct StintEnd {
    pub error: Option<Error>,
    pub stragglers: Stragglers,
}

/// What stays the same for all of a rank's stints in one round.
#[derive(Clone, Copy)]
pub(super) struct Shift<'a, 'p> {
    pub job: &'a Prepared<'p>,
    pub options: &'a Options,
    pub manifest: &'a Manifest,
    pub parameter_set: usize,
    pub precautions: &'a BTreeMap<usize, Precautions>,
    pub memory: &'a MemoryPlan,
    pub budget_bytes: u64,
    pub stop: &'a Stop,
    pub tally: &'a Tally,
}

/// What a rank has done so far.
#[derive(Default)]
pub(super) struct Tally {
    /// Positions stored, committed or not.
    pub positions: AtomicUsize,
    pub report: Mutex<RankReport>,
}

impl Tally {
    pub(super) fn report(&self) -> MutexGuard<'_, RankReport> {
        self.report.lock().expect("never poisoned")
    }
}

pub(super) struct Stint<'a, 'p> {
    shift: Shift<'a, 'p>,
    slice: Slice,
    queue: Queue<'a>,
    started: Instant,
    units_done: AtomicUsize,
    /// Clean units add to any of these. The first holds all that has been committed.
    clean: Vec<Mutex<Lane>>,
    with_failures: Mutex<Lane>,
    committing: Mutex<()>,
    /// Shared for an ordinary unit, and held alone for one in which an earlier run died.
    hook_turn: RwLock<()>,
    error: Mutex<Option<Error>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a, 'p> Stint<'a, 'p> {
    pub(super) fn new(shift: Shift<'a, 'p>, slice: Slice) -> Self {
        let layout = &shift.manifest.layout;
        let lane = || {
            Mutex::new(Lane {
                accumulator: Accumulator::new(&layout.reductions),
                finished: Vec::new(),
                attempted: 0,
            })
        };
        Self {
            shift,
            queue: Queue::new(
                Backlog::new(&layout.grid, &slice.units, shift.memory.batch_indices),
                shift.memory.batches,
            ),
            slice,
            started: Instant::now(),
            units_done: AtomicUsize::new(0),
            clean: std::iter::repeat_with(lane).take(shift.memory.lanes).collect(),
            with_failures: lane(),
            committing: Mutex::default(),
            hook_turn: RwLock::default(),
            error: Mutex::default(),
        }
    }

    /// Calls `end` once all that will be committed is. A straggler may delay the return past that.
    pub(super) fn run(&self, shard: PathBuf, end: impl FnOnce(StintEnd)) {
        let Shift { manifest, parameter_set, options, memory, stop, .. } = self.shift;
        let mut end = Some(end);
        let mut finish = |stragglers| {
            if let Some(end) = end.take() {
                end(StintEnd { error: lock(&self.error).take(), stragglers });
            }
        };
        self.attempt(|| {
            let (units, folder) = (&self.slice.units, folder_of(&shard));
            let threads = memory.threads.min(units.len());
            let writer = ShardWriter::create(&shard, manifest, parameter_set, units, threads)?;
            std::thread::scope(|scope| {
                let (alive, all_gone) = mpsc::channel::<()>();
                for thread in 0..threads {
                    let (alive, writer) = (alive.clone(), &writer);
                    self.attempt(|| {
                        spawn_for_hooks(scope, move || {
                            self.attempt(|| self.work(writer, folder, thread));
                            drop(alive);
                        })
                    });
                }
                drop(alive);
                let stragglers = self.commit_until_gone(&writer, &all_gone);
                if stragglers != Stragglers::None {
                    finish(stragglers);
                }
            });
            drop(writer);
            self.release_memory();
            if options.compression == Compression::None || stop.is_set() {
                return Ok(());
            }
            let crew = Crew::new(
                &manifest.layout,
                memory.threads,
                self.shift.budget_bytes,
                Some(stop.flag()),
            );
            seal(&shard, manifest, options.compression, crew)
        });
        _ = crate::h5::release_spare_memory();
        crate::cluster::return_freed_memory();
        finish(Stragglers::None);
    }

    /// The first error stops the rank, and through it the job.
    fn attempt(&self, work: impl FnOnce() -> Result<()>) {
        if let Err(error) = catch_panic(work) {
            lock(&self.error).get_or_insert(error);
            self.shift.stop.set("an error");
        }
    }

    /// Commits on time while the threads work on.
    fn commit_until_gone(
        &self,
        writer: &ShardWriter<'_>,
        all_gone: &mpsc::Receiver<()>,
    ) -> Stragglers {
        let mut stragglers = Stragglers::Slow;
        let (mut last_commit, mut stopping_since) = (Instant::now(), None);
        loop {
            let is_gone = all_gone.recv_timeout(TICK) == Err(RecvTimeoutError::Disconnected);
            let limit = self.shift.options.unit_time_limit;
            if let Some(call) = writer.activity.watch(self.shift.stop.is_set(), limit) {
                stragglers = Stragglers::Overran;
                self.stop_for_overrun(call);
            }
            if self.shift.stop.is_set() {
                stopping_since.get_or_insert_with(Instant::now);
            }
            let is_out_of_patience = stopping_since.is_some_and(|since| since.elapsed() >= GRACE);
            if is_gone
                || stopping_since.is_some()
                || last_commit.elapsed() + TICK >= self.shift.options.checkpoint_interval
            {
                last_commit = Instant::now();
                self.attempt(|| self.commit(writer));
            }
            if is_gone || is_out_of_patience {
                return if is_gone { Stragglers::None } else { stragglers };
            }
        }
    }

    /// The thread cannot be ended, and may hold a lock that others need, so the whole run ends.
    fn stop_for_overrun(&self, call: OpenCall) {
        if self.shift.options.keep_going {
            return self.shift.stop.set("a unit's time limit");
        }
        let place = self.shift.manifest.input_positions().name(call.unit, call.place());
        self.attempt(|| Err(Error::new(format!("{place}: {}", call.reason()))));
    }

    fn work(&self, writer: &ShardWriter<'_>, folder: &Path, thread: usize) -> Result<()> {
        let Shift { job, manifest, options, memory, stop, tally, .. } = self.shift;
        let _watch = CrashWatch::on(&writer.activity.rows()[thread]);
        let mut earlier = Earlier::default();
        let mut bench = Workbench::new(job, &manifest.layout, options.keep_going);
        let tile_units = manifest.layout.grid.tile_of(self.slice.units.runs()[0].start).len();
        // Threads that will get no batch of their own help to decode instead.
        let decoders =
            memory.threads / memory.batches.min(self.slice.units.len().div_ceil(tile_units));
        let mut last = None;
        while let Some(task) = self.queue.next(last.take(), stop) {
            let loaded = last.insert(match task {
                Task::Help(loaded) => loaded,
                Task::Read { mut batch, units, region, following } => {
                    let began = Instant::now();
                    batch.read(job, &region, decoders)?;
                    following.iter().for_each(|region| Batch::prefetch(job, region));
                    tally.report().add_batch(
                        manifest.layout.status().elements(units.len(), region.len()),
                        began.elapsed(),
                    );
                    self.queue.share(*batch, units)
                }
            });
            while let Some(unit) = loaded.claim().filter(|_| !stop.is_set()) {
                let began = Instant::now();
                // Which units a damaged chunk fails must not depend on the size of the batches.
                let mut alone = loaded.batch.error.as_ref().map(|_| Batch::default());
                alone
                    .iter_mut()
                    .try_for_each(|batch| batch.read(job, &manifest.layout.grid.region(unit), 1))?;
                let earlier = earlier.read(&self.slice.earlier, unit, folder, manifest)?;
                let exceptions = Exceptions {
                    precautions: self.shift.precautions.get(&unit),
                    earlier: earlier.map(|earlier| (earlier, self.shift.parameter_set as u8)),
                };
                let batch = alone.as_ref().unwrap_or(&loaded.batch);
                let Some(computed) =
                    self.compute(&mut bench, writer, thread, batch, unit, exceptions)?
                else {
                    return Ok(());
                };
                let computing = began.elapsed();
                self.store(writer, thread, unit, computed)?;
                // The next unit may end this run too, which must have got further by then.
                if options.checkpoint_interval.is_zero() || exceptions.precautions.is_some() {
                    self.commit(writer)?;
                }
                tally.report().add_unit(computing, began.elapsed() - computing);
            }
        }
        Ok(())
    }

    /// `None` if the hook overran, or the job was stopped first.
    fn compute<'w>(
        &self,
        bench: &'w mut Workbench<'_, '_>,
        writer: &ShardWriter<'_>,
        thread: usize,
        batch: &Batch,
        unit: usize,
        exceptions: Exceptions<'_>,
    ) -> Result<Option<Computed<'w>>> {
        let (activity, stop) = (&writer.activity, self.shift.stop);
        let (_shared, _alone);
        let call = if let Some(precautions) = exceptions.precautions {
            _alone = self.hook_turn.write().unwrap_or_else(PoisonError::into_inner);
            self.commit(writer)?;
            let places = bench.places(batch, unit, exceptions);
            for place in places.into_iter().filter(|&place| place >= precautions.untried) {
                bench.set_up()?;
                let trial = || bench.try_alone(batch, unit, place);
                if stop.is_set()
                    || activity.during(thread, unit, Call::Alone(place), trial).is_none()
                {
                    return Ok(None);
                }
            }
            Call::AfterTrials
        } else {
            _shared = self.hook_turn.read().unwrap_or_else(PoisonError::into_inner);
            Call::Whole
        };
        bench.set_up()?;
        activity
            .during(thread, unit, call, || bench.compute_except(batch, unit, exceptions))
            .transpose()
    }

    fn store(
        &self,
        writer: &ShardWriter<'_>,
        thread: usize,
        unit: usize,
        computed: Computed<'_>,
    ) -> Result<()> {
        let Computed { columns, contributions, masked, attempted, failures, details } = computed;
        let reasons = Reasons { summary: failures, details };
        let contributed = !contributions.is_empty() && !self.slice.covered.contains(unit);
        let entry = Entry { contributed, ..writer.store(unit, &columns, masked, reasons)? };
        let mut lane = lock(match Lot::of(entry.failed) {
            Lot::Clean => &self.clean[thread % self.clean.len()],
            Lot::WithFailures => &self.with_failures,
        });
        for (index, contribution) in contributions.into_iter().enumerate().filter(|_| contributed) {
            contribution.into_iter().for_each(|bytes| lane.accumulator.add(index, bytes));
        }
        lane.finished.push((unit, entry));
        lane.attempted += attempted;
        self.units_done.fetch_add(1, Relaxed);
        let newly_masked = if self.shift.parameter_set == 0 { masked } else { 0 };
        self.shift.tally.positions.fetch_add(attempted + newly_masked, Relaxed);
        Ok(())
    }

    /// Threads wait only while an accumulator is copied out, never for a sync.
    fn commit(&self, writer: &ShardWriter<'_>) -> Result<()> {
        let (_one_at_a_time, began) = (lock(&self.committing), Instant::now());
        let (mut finished, mut attempted) = (Vec::new(), 0);
        for (lot, lanes) in [
            (Lot::Clean, &self.clean[..]),
            (Lot::WithFailures, std::slice::from_ref(&self.with_failures)),
        ] {
            let all = &mut *lock(&lanes[0]);
            for mut lane in lanes[1..].iter().map(lock).filter(|lane| !lane.finished.is_empty()) {
                all.accumulator.absorb(&mut lane.accumulator);
                all.finished.append(&mut lane.finished);
                attempted += std::mem::take(&mut lane.attempted);
            }
            writer.store_accumulator(lot, &all.accumulator, &all.finished)?;
            finished.append(&mut all.finished);
            attempted += std::mem::take(&mut all.attempted);
        }
        writer.commit(&finished)?;
        self.shift.tally.report().add_commit(attempted, began.elapsed());
        Ok(())
    }

    /// Sealing and merging get the budget that the batches had.
    fn release_memory(&self) {
        self.queue.release();
        self.shift.job.set_cache_bytes(0);
        for lane in self.clean.iter().chain([&self.with_failures]) {
            *lock(lane) =
                Lane { accumulator: Accumulator::new(&[]), finished: Vec::new(), attempted: 0 };
        }
        crate::cluster::return_freed_memory();
    }

    /// About how long the units that are not yet read will take, or `None` if there are none.
    pub(super) fn time_in_backlog(&self) -> Option<Duration> {
        let backlog = Some(self.queue.backlog())
            .filter(|&backlog| backlog > 0 && backlog < self.slice.units.len() || backlog > 1)?;
        let started = self.units_done.load(Relaxed) + self.shift.memory.threads;
        Some(self.started.elapsed().mul_f64(backlog as f64 / started as f64))
    }

    pub(super) fn give_away(&self) -> Slice {
        let units = self.queue.give_away();
        Slice {
            covered: units.iter().filter(|&unit| self.slice.covered.contains(unit)).collect(),
            earlier: self.slice.earlier.only(&units),
            units,
        }
    }
}
