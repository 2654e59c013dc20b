//! One rank computing one slice into one shard.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::batch::{Batch, Origin};
use super::commits::Commits;
use super::crashes::CrashWatch;
use super::earlier::Earlier;
use super::hook_threads::{StuckThreads, spawn_for_hooks};
use super::queue::{BatchTask, Queue};
use super::round::{Assignment, RoundContext, Slice};
use super::slab_files::SlabFiles;
use super::unit_runner::{Computed, Exceptions, UnitRunner};
use crate::array::{Region, lock};
use crate::engine::samples::SampleTaker;
use crate::error::{Error, Result};
use crate::output::publish::folder_of;
use crate::output::scratch::check_is_shared;
use crate::output::shard::{Call, LedgerRow, OpenCall, Reasons, ShardWriter, seal};
use crate::output::{Compression, Merge, MergePool};
use crate::process::catch_panic;
use crate::schedule::{Backlog, in_group_order};

/// How long a stopping rank waits for the units that its threads are in the middle of.
const GRACE: Duration = Duration::from_secs(2);
/// How soon a stop is noticed. mpirun leaves a second between SIGTERM and SIGKILL.
const TICK: Duration = Duration::from_millis(20);

pub(in crate::engine) struct SliceEnd {
    pub error: Option<Error>,
    pub stuck_threads: StuckThreads,
    /// The files of clean sums that it leaves.
    pub sums: Vec<String>,
}

pub(in crate::engine) struct SliceRun<'p> {
    round: RoundContext<'p>,
    slice: Slice,
    queue: Queue,
    started: Instant,
    units_done: AtomicUsize,
    /// Shared for an ordinary unit, and held alone for an interpreted one, or one in which an
    /// earlier run died.
    hook_turn: RwLock<()>,
    error: Mutex<Option<Error>>,
}

impl<'p> SliceRun<'p> {
    pub(in crate::engine) fn new(round: RoundContext<'p>, slice: Slice) -> Self {
        let Assignment { manifest, memory, is_in_group_order, .. } = &*round.assignment;
        let (grid, limit) = (&manifest.layout.grid, memory.batch_indices);
        let backlog = match is_in_group_order {
            true => {
                let order = in_group_order(&round.job.declared, grid, &slice.units);
                Backlog::in_order(grid, order, limit)
            }
            false => Backlog::new(grid, &slice.units, limit),
        };
        Self {
            queue: Queue::new(backlog, memory.batches),
            slice,
            started: Instant::now(),
            units_done: AtomicUsize::new(0),
            round,
            hook_turn: RwLock::default(),
            error: Mutex::default(),
        }
    }

    /// Calls `end` once all that will be committed is. A stuck thread may delay the return past that.
    pub(in crate::engine) fn run(&self, shard: PathBuf, end: impl FnOnce(SliceEnd)) {
        let RoundContext { options, stop, .. } = &self.round;
        let Assignment { manifest, parameter_set, memory, budget_bytes, placing, .. } =
            &*self.round.assignment;
        let (mut end, mut sums) = (Some(end), Vec::new());
        let mut finish = |stuck_threads, sums| {
            if let Some(end) = end.take() {
                end(SliceEnd { error: lock(&self.error).take(), stuck_threads, sums });
            }
        };
        self.attempt(|| {
            let (units, folder) = (&self.slice.units, folder_of(&shard));
            check_is_shared(folder)?;
            let threads = memory.threads.min(units.len());
            let contents = (*parameter_set, placing.as_ref());
            let writer = ShardWriter::create(&shard, manifest, contents, units, threads)?;
            let commits = Commits::new(&writer, &self.round);
            let samples = &SampleTaker::new(&self.round.job, manifest, Some(folder))?;
            let mut earlier = self.slice.sums.iter().take_while(|_| !stop.is_set());
            earlier.try_for_each(|name| commits.sums.start_from(name))?;
            let _watchdog = std::thread::scope(|scope| {
                let (alive, all_gone) = mpsc::channel::<()>();
                for thread in 0..threads {
                    let (alive, commits) = (alive.clone(), &commits);
                    self.attempt(|| {
                        spawn_for_hooks(scope, move || {
                            self.attempt(|| self.work(commits, samples, folder, thread));
                            drop(alive);
                        })
                    });
                }
                drop(alive);
                let stuck_threads = self.commit_until_gone(&commits, &all_gone);
                if stuck_threads != StuckThreads::None {
                    finish(stuck_threads, Vec::new());
                }
                // A hook that hangs may hold the interpreter, through which MPI's messages pass.
                let may_block = self.round.job.declared.is_interpreted;
                (may_block && stuck_threads == StuckThreads::Overran).then(|| stop.watchdog())
            });
            sums = commits.sums.files_to_take_up();
            drop(commits);
            drop(writer);
            self.release_memory();
            // Chunks that a merge is about to decode again are not worth making.
            let form = options.form_for(manifest);
            let is_wasted =
                placing.is_some() || options.merge == Merge::Both && !form.has_chunks_of_shards();
            if options.compression == Compression::None || is_wasted || stop.is_set() {
                return Ok(());
            }
            let is_stopped = &|| stop.is_set();
            let pool = MergePool::new(&manifest.layout, memory.threads, *budget_bytes, is_stopped);
            seal(&shard, manifest, options.compression, pool)
        });
        _ = crate::h5::release_spare_memory();
        finish(StuckThreads::None, sums);
    }

    /// The first error stops the rank, and through it the job.
    fn attempt(&self, work: impl FnOnce() -> Result<()>) {
        if let Err(error) = catch_panic(work) {
            lock(&self.error).get_or_insert(error);
            self.round.stop.set("an error");
        }
    }

    /// Commits on time while the threads work on.
    fn commit_until_gone(
        &self,
        commits: &Commits<'_>,
        all_gone: &mpsc::Receiver<()>,
    ) -> StuckThreads {
        let mut stuck_threads = StuckThreads::Slow;
        let (mut last_commit, mut stopping_since) = (Instant::now(), None);
        loop {
            let is_gone = all_gone.recv_timeout(TICK) == Err(RecvTimeoutError::Disconnected);
            let limit = self.round.options.unit_time_limit;
            if let Some(call) = commits.writer.activity.watch(self.round.stop.is_set(), limit) {
                stuck_threads = StuckThreads::Overran;
                self.stop_for_overrun(call);
            }
            if self.round.stop.is_set() {
                stopping_since.get_or_insert_with(Instant::now);
            }
            let interval = self
                .round
                .options
                .checkpoint_interval
                .unwrap_or_else(|| commits.default_interval());
            let is_out_of_patience = stopping_since.is_some_and(|since| since.elapsed() >= GRACE);
            if is_gone || stopping_since.is_some() || last_commit.elapsed() + TICK >= interval {
                last_commit = Instant::now();
                self.attempt(|| self.commit(commits));
            } else {
                self.attempt(|| commits.writer.sync_early());
            }
            if is_gone || is_out_of_patience {
                return if is_gone { StuckThreads::None } else { stuck_threads };
            }
        }
    }

    /// The thread cannot be ended, and may hold a lock that others need, so the whole run ends.
    fn stop_for_overrun(&self, call: OpenCall) {
        if self.round.options.keep_going {
            return self.round.stop.set("a unit's time limit");
        }
        let place = self.round.assignment.manifest.input_positions().name(call.unit, call.place());
        self.attempt(|| Err(Error::new(format!("{place}: {}", call.reason()))));
    }

    fn work(
        &self,
        commits: &Commits<'_>,
        samples: &SampleTaker<'_>,
        folder: &Path,
        thread: usize,
    ) -> Result<()> {
        let RoundContext { job, options, stop, totals, .. } = &self.round;
        let Assignment { manifest, memory, slabs, .. } = &*self.round.assignment;
        let (declared, grid) = (&job.declared, &manifest.layout.grid);
        let resliced = slabs.as_ref().map(|slabs| SlabFiles::new(declared, grid, slabs, folder));
        let _watch = CrashWatch::on(&commits.writer.activity.rows()[thread]);
        let mut earlier = Earlier::default();
        let mut runner = UnitRunner::new(job, &manifest.layout, options.keep_going);
        if manifest.notes_inputs() {
            runner.note_inputs();
        }
        let tile_units = manifest.layout.grid.tile_of(self.slice.units.runs()[0].start).len();
        // Threads that will get no batch of their own help to decode instead.
        let decoders =
            memory.threads / memory.batches.min(self.slice.units.len().div_ceil(tile_units));
        let origin = |threads| resliced.as_ref().map_or(Origin::Inputs(threads), Origin::Slabs);
        let unit_indices: usize = grid.unit_shape().iter().product();
        let (mut last, mut own) = (None, Batch::default());
        while let Some(task) = self.queue.next(last.take(), stop) {
            let loaded = last.insert(match task {
                BatchTask::Help(loaded) => loaded,
                BatchTask::Read { mut batch, units, region, following } => {
                    let began = Instant::now();
                    batch.is_raw = memory.has_raw_batches && region.len() > unit_indices;
                    batch.read_from(origin(decoders), job, &region)?;
                    if let (Some(region), None) = (&following, &resliced) {
                        Batch::prefetch(job, region);
                    }
                    totals.report().add_batch(
                        manifest.layout.status().elements(units.len(), region.len()),
                        began.elapsed(),
                    );
                    self.queue.share(*batch, units)
                }
            });
            while !stop.is_set()
                && let Some(unit) = loaded.claim()
            {
                let began = Instant::now();
                let batch = loaded.batch.for_unit(&mut own, origin(1), job, &grid.region(unit))?;
                let earlier = earlier.read(&self.slice.earlier, unit, folder, manifest)?;
                let exceptions = Exceptions {
                    precautions: self.round.assignment.precautions.get(&unit),
                    earlier: earlier
                        .map(|earlier| (earlier, self.round.assignment.parameter_set as u8)),
                };
                let Some(computed) =
                    self.compute(&mut runner, commits, thread, batch, unit, exceptions)?
                else {
                    return Ok(());
                };
                let computing = began.elapsed();
                // A unit that has crashed a run gets no further calls.
                let chosen = match exceptions.precautions {
                    None => samples.choose(unit, &computed)?,
                    Some(_) => Vec::new(),
                };
                samples.note_opened_files()?;
                samples.note_sight()?;
                self.store(commits, thread, unit, computed)?;
                self.sample(&mut runner, (commits, thread), (batch, unit), samples, chosen)?;
                // The next unit may crash this run too, so this one is committed first.
                if options.checkpoint_interval == Some(Duration::ZERO)
                    || exceptions.precautions.is_some()
                {
                    self.commit(commits)?;
                }
                totals.report().add_unit(computing, began.elapsed() - computing);
            }
        }
        Ok(())
    }

    /// `None` if the hook overran, or the job was stopped first.
    fn compute<'w>(
        &self,
        runner: &'w mut UnitRunner<'_, '_>,
        commits: &Commits<'_>,
        thread: usize,
        batch: &'w Batch,
        unit: usize,
        exceptions: Exceptions<'_>,
    ) -> Result<Option<Computed<'w>>> {
        let (activity, stop) = (&commits.writer.activity, &self.round.stop);
        let (_shared, _alone);
        let call = if let Some(precautions) = exceptions.precautions {
            _alone = self.hook_turn.write().unwrap_or_else(PoisonError::into_inner);
            self.commit(commits)?;
            let places = runner.places(batch, unit, exceptions);
            for place in places.into_iter().filter(|&place| place >= precautions.untried) {
                runner.set_up()?;
                let trial = || runner.try_alone(batch, unit, place);
                if stop.is_set()
                    || activity.during(thread, unit, Call::Alone(place), trial).is_none()
                {
                    return Ok(None);
                }
            }
            Call::AfterTrials
        } else if self.round.job.declared.is_interpreted {
            _alone = self.hook_turn.write().unwrap_or_else(PoisonError::into_inner);
            if stop.is_set() {
                return Ok(None);
            }
            Call::Whole
        } else {
            _shared = self.hook_turn.read().unwrap_or_else(PoisonError::into_inner);
            Call::Whole
        };
        runner.set_up()?;
        activity
            .during(thread, unit, call, || runner.compute_except(batch, unit, exceptions))
            .transpose()
    }

    /// Gives the hook each of these positions of a unit by itself, as a rerun will.
    fn sample(
        &self,
        runner: &mut UnitRunner<'_, '_>,
        (commits, thread): (&Commits<'_>, usize),
        (batch, unit): (&Batch, usize),
        samples: &SampleTaker<'_>,
        chosen: Vec<(usize, Region)>,
    ) -> Result<()> {
        for (slot, region) in chosen {
            let (_shared, _alone);
            match self.round.job.declared.is_interpreted {
                true => _alone = self.hook_turn.write().unwrap_or_else(PoisonError::into_inner),
                false => _shared = self.hook_turn.read().unwrap_or_else(PoisonError::into_inner),
            }
            if !samples.has_time() {
                break;
            }
            let began = Instant::now();
            let computed = commits
                .writer
                .activity
                .during(thread, unit, Call::Whole, || runner.repeat(batch, &region));
            if let Some(Ok(computed)) = computed {
                samples.note(slot, region, &computed)?;
            }
            samples.spend(began.elapsed());
        }
        Ok(())
    }

    fn store(
        &self,
        commits: &Commits<'_>,
        thread: usize,
        unit: usize,
        computed: Computed<'_>,
    ) -> Result<()> {
        commits.writer.note_input(unit, computed.input)?;
        let Computed {
            columns,
            ragged,
            mut contributions,
            masked,
            attempted,
            failures,
            details,
            ..
        } = computed;
        let reasons = Reasons { summary: failures, details };
        let has_sums = self.round.assignment.manifest.layout.has_sums();
        let contributed = has_sums && !self.slice.covered.contains(unit);
        let entry = LedgerRow {
            contributed,
            ..commits.writer.store(unit, &columns, &ragged, masked, reasons)?
        };
        commits.add(thread, (unit, entry), attempted, &mut contributions)?;
        self.units_done.fetch_add(1, Relaxed);
        let newly_masked = if self.round.assignment.parameter_set == 0 { masked } else { 0 };
        self.round.totals.positions.fetch_add(attempted + newly_masked, Relaxed);
        Ok(())
    }

    fn commit(&self, commits: &Commits<'_>) -> Result<()> {
        let began = Instant::now();
        let attempted = commits.commit()?;
        self.round.totals.report().add_commit(attempted, began.elapsed());
        Ok(())
    }

    /// Sealing and merging get the budget that the batches had.
    fn release_memory(&self) {
        self.queue.release();
        self.round.job.set_caches(None);
        crate::array::return_freed_memory();
    }

    /// About how long the units that are not yet read will take, or `None` if there are none.
    pub(in crate::engine) fn time_in_backlog(&self) -> Option<Duration> {
        let backlog = Some(self.queue.backlog())
            .filter(|&backlog| backlog > 0 && backlog < self.slice.units.len() || backlog > 1)?;
        let started = self.units_done.load(Relaxed) + self.round.assignment.memory.threads;
        Some(self.started.elapsed().mul_f64(backlog as f64 / started as f64))
    }

    pub(in crate::engine) fn give_away(&self) -> Slice {
        self.slice.only(self.queue.give_away(&self.round.assignment.bundles))
    }
}
