//! The loop over orders that every rank runs, rank 0 too.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread::Scope;
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;

use super::compute::{Assignment, RankTotals, RoundContext, Slice, SliceRun, StuckThreads};
use super::fold::fold;
use super::mailbox::{IDLE, Mailbox};
use super::options::Options;
use super::protocol::{Message, Order, Readiness, Reply};
use super::reslice::SlabsToWrite;
use super::steal::Stealing;
use super::stop::Impatience;
use super::{Prepared, RankReport};
use crate::array::peak_resident_bytes;
use crate::cluster::Share;
use crate::error::Result;
use crate::output::tasks::{Task, TaskRunner};
use crate::output::{OutputPaths, ShardName};
use crate::process::catch_panic;
use crate::reduce::Accumulator;
use crate::source::Surveys;

/// Takes the rank's share and the names of the stored job's reductions.
type Prepare<'a, 'p> =
    dyn Fn(&Share, Vec<String>, &Arc<Surveys>) -> Result<(Prepared<'p>, Readiness)> + 'a;

/// A rank's own copy of a job. `merge` and `verify` have none.
#[derive(Clone, Copy)]
pub(super) struct OwnJob<'a, 'p> {
    pub options: &'a Options,
    pub prepare: &'a Prepare<'a, 'p>,
    /// It outlives the worker, since a thread that is stuck in the hook may still be using it.
    pub prepared: &'a OnceLock<Prepared<'p>>,
}

pub(super) struct Worker<'scope, 'a, 'p> {
    pub mailbox: Mailbox<'a>,
    /// Stands for what this rank was started to do.
    pub command: &'a str,
    pub job: Option<OwnJob<'a, 'p>>,
    pub scope: &'scope Scope<'scope, 'a>,
    pub totals: &'a RankTotals,
    /// Set until the first order that a stop can interrupt.
    pub starting: Option<Impatience>,
    pub state: WorkerState<'a, 'p>,
}

/// What orders leave behind.
#[derive(Default)]
pub(super) struct WorkerState<'a, 'p> {
    stealing: Stealing<'a, 'p>,
    tasks: Option<Box<TaskRunner>>,
    pub stuck_threads: StuckThreads,
    /// On rank 0, the result of a fold.
    pub folded: Option<Accumulator>,
    pub ending: Option<Result<ByteBuf>>,
}

impl<'a, 'p> Worker<'_, 'a, 'p> {
    pub(super) fn work_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            match self.mailbox.orders.pop_front() {
                Some(order) => {
                    if let Some(reply) = self.obey(order).transpose() {
                        self.mailbox.send(0, Message::Reply(reply));
                    }
                }
                None => self.mailbox.receive(IDLE),
            }
            self.state.stealing.answer(&mut self.mailbox);
        }
    }

    fn obey(&mut self, order: Order) -> Result<Option<Reply>> {
        Ok(Some(match order {
            Order::Join => {
                self.mailbox.passes_on_stop = true;
                let probe = Box::new(self.mailbox.world.probe());
                Reply::Joined { command: self.command.to_owned(), probe }
            }
            Order::Prepare { share, stored_reductions, surveys } => {
                let job = self.job.expect("all ranks have the same command");
                let is_first = self.mailbox.world.rank() == 0;
                let surveys = Arc::new(match surveys {
                    Some(bytes) => Surveys::from_bytes(&bytes)?,
                    None if is_first => Surveys::default(),
                    None => Surveys::waiting(),
                });
                let outcome = catch_panic(|| (job.prepare)(&share, stored_reductions, &surveys));
                if surveys.has_waited() {
                    return Ok(Some(Reply::NeedsSurveys));
                }
                let (prepared, mut readiness) = outcome?;
                if is_first && self.mailbox.world.size() > 1 {
                    readiness.surveys = surveys.to_bytes().into();
                }
                job.prepared.get_or_init(|| prepared);
                readiness.probe.host = share.host;
                Reply::Prepared(Box::new(readiness))
            }
            Order::Reslice(slabs) => self.reslice(&slabs).map(|()| Reply::Done)?,
            Order::Compute(assignment) => Reply::Computed(Box::new(self.compute(*assignment)?)),
            Order::Open(tasks) => {
                self.state.tasks = Some(tasks);
                return Ok(None);
            }
            Order::Task(task) => {
                if !matches!(task, Task::Scan { .. }) {
                    self.starting = None;
                }
                let (tasks, stop) =
                    (self.state.tasks.as_mut().expect("a job is open"), self.mailbox.stop);
                Reply::Task(self.mailbox.attending(|| tasks.run(task, &|| stop.is_set()))?)
            }
            Order::Fold(order) => {
                let tasks = self.state.tasks.as_ref().expect("a job is open");
                let damage;
                (self.state.folded, damage) = fold(&mut self.mailbox, tasks, &order)?;
                Reply::Folded(damage)
            }
            Order::End(ending) => {
                (self.mailbox.passes_on_stop, self.starting) = (false, None);
                self.state.ending = Some(ending);
                Reply::Done
            }
        }))
    }

    fn prepared(&self) -> &'a Prepared<'p> {
        let job = self.job.expect("all ranks have the same command");
        job.prepared.get().expect("no work starts unless every rank is prepared")
    }

    fn reslice(&mut self, slabs: &SlabsToWrite) -> Result<()> {
        let (job, stop, began) = (self.prepared(), self.mailbox.stop, Instant::now());
        let decoded_before = job.chunks_decoded();
        self.starting = None;
        let written = self.mailbox.meanwhile(|| slabs.run(&job.declared, stop));
        written.inspect_err(|_| stop.set("an error"))?;
        let mut report = self.totals.report();
        report.chunks_decoded += job.chunks_decoded() - decoded_before;
        report.read_seconds += began.elapsed().as_secs_f64();
        Ok(())
    }

    /// Its own slice, and then what it can take over from busier ranks.
    fn compute(&mut self, mut assignment: Assignment) -> Result<RankReport> {
        let (job, options) = (self.prepared(), self.job.expect("it is prepared").options);
        let (stop, totals, rank) = (self.mailbox.stop, self.totals, self.mailbox.world.rank());
        let own = std::mem::take(&mut assignment.slice);
        let round = RoundContext { job, options, assignment: Arc::new(assignment), stop, totals };
        let Assignment { manifest, attempt, memory, budget_bytes, .. } = &*round.assignment;
        let folder = OutputPaths::new(options.output.as_deref().expect("a run has one"))?.folder;
        let decoded_before = job.chunks_decoded();
        self.starting = None;
        // A job that is stopped already makes no shard.
        self.mailbox.receive(Duration::ZERO);
        self.state.stealing.attempt = *attempt;

        let mut own = (!own.units.is_empty()).then_some(own);
        let mut sums = Vec::new();
        for part in 0.. {
            let next = own.take().or_else(|| self.state.stealing.take_over(&mut self.mailbox));
            let (Some(mut slice), false) = (next, stop.is_set()) else { break };
            slice.sums.append(&mut sums);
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
        round: RoundContext<'a, 'p>,
        slice: Slice,
        shard: std::path::PathBuf,
    ) -> Result<Vec<String>> {
        round.job.set_cache_bytes(round.assignment.memory.cache_bytes);
        let stealing = &mut self.state.stealing;
        let run = stealing.running.insert(Arc::new(SliceRun::new(round, slice))).clone();
        let (sender, ended) = mpsc::channel();
        self.scope.spawn(move || run.run(shard, |end| _ = sender.send(end)));
        let end = self.mailbox.wait_for_thread(&ended, |mailbox| stealing.answer(mailbox));
        stealing.running = None;
        self.mailbox.receive(Duration::ZERO);
        self.state.stuck_threads = self.state.stuck_threads.max(end.stuck_threads);
        end.error.map_or(Ok(end.sums), Err)
    }
}
