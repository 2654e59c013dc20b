//! The loop over orders that every rank runs, rank 0 too.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::Scope;
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;

use super::compute::{
    Assignment, InputCheck, MemoryFile, RoundContext, Slice, SliceEnd, SliceRun, StuckThreads,
};
use super::each::{AssignedJob, BackgroundJobs, CurrentInput, OVERRUN};
use super::fold::fold;
use super::following::Round;
use super::launch::OwnJob;
use super::mailbox::{IDLE, Mailbox};
use super::preparing::{self, PassSpec};
use super::protocol::{Message, Order, Reply};
use super::reslice::SlabsToWrite;
use super::steal::Stealing;
use super::stop::StopWatchdog;
use super::{Prepared, RankReport};
use crate::array::{peak_resident_bytes, return_freed_memory};
use crate::cluster::{Probe, Share};
use crate::error::Result;
use crate::output::tasks::{FileTask, TaskRunner};
use crate::output::{OutputPaths, ShardName};
use crate::process::catch_panic;
use crate::reduce::Accumulator;
use crate::source::Surveys;
use crate::spec::JobOptions;

pub(super) struct Worker<'scope, 'a> {
    pub mailbox: Mailbox<'a>,
    /// Stands for what this rank was started to do.
    pub command: &'a str,
    /// `merge` and `verify` have none.
    pub job: Option<OwnJob<'a>>,
    pub scope: &'scope Scope<'scope, 'a>,
    /// Set until the first order that a stop can interrupt.
    pub starting: Option<StopWatchdog>,
    pub state: WorkerState<'a>,
}

/// What orders leave behind.
#[derive(Default)]
pub(super) struct WorkerState<'a> {
    /// The match whose job the ranks are running together.
    assigned: Option<(Box<AssignedJob>, CurrentInput)>,
    /// The jobs that this rank runs by itself, while it takes orders.
    pub alone: BackgroundJobs,
    /// The pass at hand.
    prepared: Option<(Arc<Prepared<'a>>, Arc<JobOptions>)>,
    /// This rank's part of an input that is re-sliced in memory.
    slabs: Vec<(usize, MemoryFile)>,
    stealing: Stealing<'a>,
    tasks: Option<Box<TaskRunner>>,
    pub stuck_threads: StuckThreads,
    /// It is disconnected once those have ended.
    stuck_slice: Option<mpsc::Receiver<SliceEnd>>,
    /// On rank 0, the result of a fold.
    pub folded: Option<Accumulator>,
    is_resting: bool,
    pub ending: Option<Result<ByteBuf>>,
}

impl<'a> Worker<'_, 'a> {
    pub(super) fn work_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            match self.mailbox.orders.pop_front() {
                Some(order) => {
                    if let Some(reply) = self.obey(order).transpose() {
                        self.mailbox.send(0, Message::Reply(reply));
                    }
                }
                None => self.wait(),
            }
            self.state.stealing.answer(&mut self.mailbox);
        }
    }

    /// Waits briefly for a message, or for the end of one of this rank's own jobs.
    fn wait(&mut self) {
        if self.state.is_resting && self.mailbox.awaited.is_empty() {
            return self.mailbox.rest();
        }
        if self.state.alone.is_empty() {
            return self.mailbox.receive(IDLE);
        }
        self.mailbox.receive(Duration::ZERO);
        if self.mailbox.ran.is_empty()
            && self.mailbox.orders.is_empty()
            && let Some((number, (outcome, stuck))) =
                self.state.alone.poll(self.mailbox.launch_stop)
        {
            self.note_stuck(stuck);
            self.mailbox.send(0, Message::Ran(number, Box::new(outcome)));
        }
    }

    fn obey(&mut self, order: Order) -> Result<Option<Reply>> {
        if !matches!(order, Order::Compute(_)) {
            self.state.slabs.clear();
        }
        self.state.is_resting = matches!(order, Order::Rest);
        Ok(Some(match order {
            Order::Join => {
                self.mailbox.passes_on_stop = true;
                let probe = self.probe();
                Reply::Joined { command: self.command.to_owned(), probe }
            }
            Order::Begin(assigned) => self.begin(assigned),
            Order::RunAlone(order) => {
                let (job, stop) = (self.own_job(), self.mailbox.launch_stop);
                self.state.alone.start(self.scope, job, *order, stop);
                return Ok(None);
            }
            Order::Prepare { pass, share, round, surveys } => {
                self.prepare((&pass, round), *share, surveys)?
            }
            Order::Reach(link) => link.check_is_in_reach().map(|()| Reply::Done)?,
            Order::Reread(boxes) => Reply::Reread(self.mailbox.meanwhile(|| boxes.first_change())?),
            Order::CheckInputs(check) => self.check_inputs(&check)?,
            Order::Reslice(slabs) => self.reslice(&slabs)?,
            Order::Compute(assignment) => Reply::Computed(Box::new(self.compute(*assignment)?)),
            Order::Open(tasks) => {
                self.state.tasks = Some(tasks);
                return Ok(None);
            }
            Order::Task(task) => {
                if !matches!(task, FileTask::Scan { .. }) {
                    self.starting = None;
                }
                let (tasks, stop) =
                    (self.state.tasks.as_mut().expect("a job is open"), self.mailbox.stop.clone());
                // Such a scan is brief and heeds no stop, and sockets deliver without this thread.
                let needs_no_thread = matches!(task, FileTask::Scan { sync: false, .. })
                    && self.mailbox.world.is_one_program();
                let run = || tasks.run(task, &|| stop.is_set());
                Reply::Task(match needs_no_thread {
                    true => catch_panic(run)?,
                    false => self.mailbox.attending(run)?,
                })
            }
            Order::Fold(order) => {
                let tasks = self.state.tasks.as_ref().expect("a job is open");
                let damage;
                (self.state.folded, damage) = fold(&mut self.mailbox, tasks, &order)?;
                Reply::Folded(damage)
            }
            Order::Rest => {
                self.leave_pass();
                Reply::Done
            }
            Order::End(ending) => {
                (self.mailbox.passes_on_stop, self.starting) = (false, None);
                self.state.ending = Some(ending);
                Reply::Done
            }
        }))
    }

    fn probe(&self) -> Box<Probe> {
        let probe = self.job.map_or_else(Probe::of_this_rank, |job| job.controls.probe());
        Box::new(self.mailbox.world.place(probe))
    }

    pub(super) fn own_job(&self) -> OwnJob<'a> {
        self.job.expect("all ranks have the same command")
    }

    pub(super) fn prepared(&self) -> (Arc<Prepared<'a>>, Arc<JobOptions>) {
        self.state.prepared.clone().expect("no work starts unless every rank is prepared")
    }

    /// The next job needs the memory of threads that are still in the hook, so it waits for them.
    fn begin(&mut self, assigned: Option<Box<AssignedJob>>) -> Reply {
        self.starting = None;
        while let Some(slice) = &self.state.stuck_slice
            && !self.mailbox.launch_stop.is_set()
        {
            if let Err(RecvTimeoutError::Disconnected) = slice.recv_timeout(IDLE) {
                (self.state.stuck_slice, self.state.stuck_threads) = (None, StuckThreads::None);
            }
            self.mailbox.receive(Duration::ZERO);
        }
        self.leave_pass();
        self.state.assigned = None;
        self.state.assigned = assigned.map(|assigned| {
            let current = CurrentInput::new(&assigned.input());
            (assigned, current)
        });
        self.mailbox.begin_job();
        // Rank 0 must know of a stop before it begins the job.
        self.mailbox.receive(Duration::ZERO);
        Reply::Begun(self.probe())
    }

    /// What the last pass has freed would count against the next.
    fn leave_pass(&mut self) {
        (self.state.tasks, self.state.stealing) = Default::default();
        self.mailbox.begin_counting();
        if self.state.prepared.take().is_some() {
            return_freed_memory();
        }
    }

    fn prepare(
        &mut self,
        (pass, round): (&PassSpec, Option<Round>),
        share: Share,
        surveys: Option<ByteBuf>,
    ) -> Result<Reply> {
        self.leave_pass();
        self.starting = self.starting.take().or_else(|| self.mailbox.stop.watchdog());
        let (job, is_first) = (self.own_job(), self.mailbox.world.rank() == 0);
        let surveys = Arc::new(match surveys {
            Some(bytes) => Surveys::from_bytes(&bytes)?,
            None if is_first => Surveys::default(),
            None => Surveys::waiting(),
        });
        let assigned = self.state.assigned.as_ref().map(|(it, _)| it.options(job.options));
        let of_job = assigned.as_ref().unwrap_or(job.options);
        let of_round = round.map(|round| round.options(of_job));
        let options = pass.stage.options(of_round.as_ref().unwrap_or(of_job))?;
        let outcome =
            catch_panic(|| preparing::on_this_rank(job, pass, &options, &share, &surveys));
        if surveys.has_waited() {
            return Ok(Reply::NeedsSurveys);
        }
        let (prepared, mut readiness) = outcome?;
        if is_first && self.mailbox.world.size() > 1 {
            readiness.surveys = surveys.to_bytes().into();
        }
        self.state.prepared = Some((Arc::new(prepared), Arc::new(options)));
        readiness.probe.host = share.host;
        Ok(Reply::Prepared(Box::new(readiness)))
    }

    fn check_inputs(&mut self, check: &InputCheck) -> Result<Reply> {
        let ((job, options), stop) = (self.prepared(), &self.mailbox.stop.clone());
        self.starting = None;
        let checksums = self.mailbox.meanwhile(|| check.run(&job, stop))?;
        if let Some((generation, output)) = check.generation.as_ref().zip(options.output.as_ref()) {
            job.boxes.store(&OutputPaths::new(output)?.folder, generation)?;
        }
        return_freed_memory();
        Ok(Reply::Checksums(checksums))
    }

    fn reslice(&mut self, slabs: &SlabsToWrite) -> Result<Reply> {
        let (job, stop, began) = (self.prepared().0, &self.mailbox.stop.clone(), Instant::now());
        let decoded_before = job.chunks_decoded();
        self.starting = None;
        let written = self.mailbox.meanwhile(|| slabs.run(&job, stop));
        self.state.slabs = written.inspect_err(|_| stop.set("an error"))?;
        let mut report = self.mailbox.totals.report();
        report.chunks_decoded += job.chunks_decoded() - decoded_before;
        report.read_seconds += began.elapsed().as_secs_f64();
        let paths = self.state.slabs.iter().map(|(slab, held)| (*slab, held.link.path.clone()));
        Ok(Reply::Resliced(paths.collect()))
    }

    /// Its own slice, and then what it can take over from busier ranks.
    fn compute(&mut self, mut assignment: Assignment) -> Result<RankReport> {
        let ((job, options), rank) = (self.prepared(), self.mailbox.world.rank());
        let (stop, totals) = (self.mailbox.stop.clone(), self.mailbox.totals.clone());
        let own = std::mem::take(&mut assignment.slice);
        let round = RoundContext { job, options, assignment: Arc::new(assignment), stop, totals };
        let RoundContext { job, options, stop, totals, .. } = &round;
        let Assignment { manifest, attempt, memory, budget_bytes, sums_ends, .. } =
            &*round.assignment;
        let folder = OutputPaths::new(options.output.as_deref().expect("a run has one"))?.folder;
        let decoded_before = job.chunks_decoded();
        self.starting = None;
        // A job that is stopped already makes no shard.
        self.mailbox.receive(Duration::ZERO);
        self.state.stealing.attempt = *attempt;

        *self.state.stealing.waiting.get_mut() = own.cut_at(sums_ends);
        let mut sums = Vec::new();
        for part in 0.. {
            let own = self.state.stealing.waiting.get_mut().pop_front();
            let next = own.or_else(|| self.state.stealing.take_over(&mut self.mailbox));
            let (Some(mut slice), false) = (next, stop.is_set()) else { break };
            if sums_ends.is_empty() {
                slice.sums.append(&mut sums);
            }
            let name = ShardName::unique(&manifest.generation, *attempt, rank, part);
            let ran = self.run_slice(round.clone(), slice, folder.join(name));
            // Rank 0 names the other ranks in their errors.
            sums = ran.map_err(|error| if rank == 0 { error.within("rank 0") } else { error })?;
        }
        let mut report = totals.report();
        report.chunks_decoded += job.chunks_decoded() - decoded_before;
        (report.threads, report.memory_budget_bytes) = (memory.threads, *budget_bytes);
        report.peak_memory_bytes = peak_resident_bytes();
        Ok(report.clone())
    }

    /// Returns the files of clean sums that it leaves.
    fn run_slice(
        &mut self,
        round: RoundContext<'a>,
        slice: Slice,
        shard: std::path::PathBuf,
    ) -> Result<Vec<String>> {
        round.job.set_caches(Some(&round.assignment.memory));
        let stealing = &mut self.state.stealing;
        let run = stealing.running.insert(Arc::new(SliceRun::new(round, slice))).clone();
        let (sender, ended) = mpsc::channel();
        self.scope.spawn(move || run.run(shard, |end| _ = sender.send(end)));
        let end = self.mailbox.wait_for_thread(&ended, |mailbox| stealing.answer(mailbox));
        stealing.running = None;
        if end.stuck_threads != StuckThreads::None {
            self.state.stuck_slice = Some(ended);
        }
        self.note_stuck(end.stuck_threads);
        end.error.map_or(Ok(end.sums), Err)
    }

    /// Any stop is passed on before the reply that follows this.
    fn note_stuck(&mut self, stuck_threads: StuckThreads) {
        self.state.stuck_threads = self.state.stuck_threads.max(stuck_threads);
        if stuck_threads == StuckThreads::Overran {
            self.mailbox.launch_stop.set(OVERRUN);
        }
        self.mailbox.receive(Duration::ZERO);
    }
}
