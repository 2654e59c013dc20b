//! Rank 0, which hands out the jobs and takes its part of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::Scope;
use std::time::{Duration, Instant};

use super::division::JobDivision;
use super::job_runner::{BackgroundJob, JobRunner, OVERRUN, POLL_INTERVAL};
use super::outcome::ERROR_STATUS;
use super::protocol::{AssignedJob, Order, Reply};
use super::{Each, EachJob, listing, overwriting};
use crate::cluster::{Event, Probe, Share, decode, shares, slurm};
use crate::engine::mailbox::IDLE;
use crate::engine::options::Options;
use crate::engine::progress::Meter;
use crate::engine::protocol::rank_is_lost;
use crate::engine::stop::Stop;
use crate::engine::{Report, StuckThreads};
use crate::error::{Context, Error, Result};
use crate::output::publish::folder_of;

/// All that is settled before the first job begins.
pub(super) struct JobQueue {
    jobs: Vec<EachJob<Report>>,
    division: JobDivision,
    /// By rank.
    shares: Vec<Share>,
}

impl JobQueue {
    pub(super) fn new(options: &Options, probes: &[Probe], stop: &Arc<Stop>) -> Result<Self> {
        if options.output.is_none() {
            return Err(Error::usage("the job needs an output"));
        }
        let jobs = listing::list(options)?;
        if options.overwrite {
            let sound = jobs.iter().filter(|job| job.error.is_none());
            sound.filter_map(|job| job.output.as_deref()).try_for_each(overwriting::note)?;
        }
        stop.set_wall_time(slurm::stop_time);
        let division = JobDivision::of(&jobs, options, probes.len());
        Ok(Self { jobs, division, shares: shares(probes, options.max_memory) })
    }
}

struct Leader<'a, 'p> {
    runner: JobRunner<'a, 'p>,
    jobs: Vec<EachJob<Report>>,
    started: Instant,
}

pub(super) fn lead<T>(
    runner: JobRunner<'_, '_>,
    JobQueue { jobs, division, shares }: JobQueue,
    started: Instant,
    then: impl FnOnce(Result<Each<Report>>, StuckThreads) -> T,
) -> T {
    let (count, mut then) = (jobs.len(), Some(then));
    let mut end =
        |outcome, stuck_threads| then.take().expect("a launch ends once")(outcome, stuck_threads);
    let mut leader = Leader { runner, jobs, started };
    for number in division.together {
        let Some(assigned) = leader.begin(number) else { continue };
        log::info!("{} (input {} of {count})", assigned.input(), number + 1);
        leader.tell_all(&Order::Together(assigned.clone()));
        let ended = runner.run_together(&assigned, |outcome, stuck_threads| {
            leader.record(number, outcome);
            leader.collect_stop_reasons();
            // The launch may have to end while a thread of this job is still in the hook.
            leader.is_stopping().then(|| end(leader.conclude(), stuck_threads))
        });
        if let Some(ended) = ended {
            return ended;
        }
    }
    std::thread::scope(|scope| {
        let stuck_threads = leader.hand_out(scope, division.apart, &shares);
        end(leader.conclude(), stuck_threads)
    })
}

impl<'a> Leader<'a, '_> {
    fn is_stopping(&self) -> bool {
        if self.runner.world.first_lost().is_some() {
            self.runner.stop.set("a lost rank");
        }
        self.runner.stop.is_set()
    }

    fn tell_all(&self, order: &Order) {
        (1..self.runner.world.size()).for_each(|rank| self.runner.world.send(rank, order));
    }

    /// `None` if the launch is stopping, or the job has failed already.
    fn begin(&mut self, number: usize) -> Option<AssignedJob> {
        let job = Some(&self.jobs[number]).filter(|_| !self.is_stopping())?;
        let assigned = AssignedJob::new(job, self.runner.options.overwrite);
        let folder = folder_of(assigned.output.as_deref().expect("a run has one"));
        let made = std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot make the folder {}", folder.display()));
        made.map_err(|error| self.record(number, Err(error))).ok().map(|()| assigned)
    }

    fn record(&mut self, number: usize, outcome: Result<Report>) {
        let job = &mut self.jobs[number];
        job.output.iter().for_each(|output| overwriting::forget_if_done(output));
        job.end(outcome);
    }

    /// Takes in one rank's reply, and with it any reason to stop.
    fn receive(&self, timeout: Duration) -> Option<(usize, Option<Result<Report>>)> {
        match self.runner.world.receive(timeout)? {
            Event::Lost(rank) => Some((rank, None)),
            Event::Message(rank, bytes) => {
                let Reply { outcome, stop } = decode(rank, &bytes);
                stop.into_iter().for_each(|reason| self.runner.stop.set(reason));
                Some((rank, outcome))
            }
        }
    }

    /// Learns whether every rank can go on after a job that they have run together.
    fn collect_stop_reasons(&self) {
        if self.runner.world.first_lost().is_some() {
            return;
        }
        self.tell_all(&Order::Account);
        let mut awaited: BTreeSet<_> = (1..self.runner.world.size()).collect();
        while !awaited.is_empty() {
            self.receive(IDLE).inspect(|(rank, _)| _ = awaited.remove(rank));
        }
    }

    /// Gives the next job to whichever rank is free, until none is left or the launch stops.
    fn hand_out<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, 'a>,
        numbers: Vec<usize>,
        shares: &[Share],
    ) -> StuckThreads {
        let JobRunner { options, world, stop, .. } = self.runner;
        let (all, watcher) = (self.jobs.len(), options.watcher.clone());
        let mut meter = (options.show_progress && !numbers.is_empty())
            .then(|| Meter::new("inputs", Default::default(), (all - numbers.len(), all), watcher));
        let (mut waiting, mut free) = (numbers.into_iter(), Vec::from_iter(0..world.size()));
        let (mut busy, mut own) = (BTreeMap::new(), None::<BackgroundJob>);
        let (mut stuck_threads, mut has_told) = (StuckThreads::None, false);
        loop {
            while let Some(&rank) = free.last()
                && let Some((number, assigned)) = waiting.find_map(|it| Some((it, self.begin(it)?)))
            {
                free.pop();
                busy.insert(rank, number);
                match rank {
                    0 => own = Some(self.runner.start_apart(scope, &assigned, shares[0].clone())),
                    _ => world.send(rank, &Order::Apart(assigned, shares[rank].clone())),
                }
            }
            if busy.is_empty() {
                return stuck_threads;
            }
            if self.is_stopping() && !std::mem::replace(&mut has_told, true) {
                self.tell_all(&Order::Stop(stop.reason().unwrap_or_default().to_owned()));
            }
            let timeout = if own.is_some() { Duration::ZERO } else { POLL_INTERVAL };
            let mut ended = Vec::from_iter(self.receive(timeout));
            ended.extend(std::iter::from_fn(|| self.receive(Duration::ZERO)));
            if ended.is_empty()
                && let Some((outcome, left)) = own.as_mut().and_then(|job| job.poll(stop))
            {
                (own, stuck_threads) = (None, left);
                ended.push((0, Some(outcome)));
            }
            meter.iter_mut().for_each(|meter| meter.advance(ended.len()));
            for (rank, outcome) in ended {
                if let (Some(number), Some(outcome)) = (busy.remove(&rank), outcome) {
                    self.record(number, outcome);
                    free.push(rank);
                }
            }
        }
    }

    /// Gives the other ranks the outcome, and returns it in full.
    fn conclude(&mut self) -> Result<Each<Report>> {
        let JobRunner { options, world, stop, .. } = self.runner;
        let (jobs, seconds) = (std::mem::take(&mut self.jobs), self.started.elapsed());
        let mut each = Each::of_runs(jobs, stop.reason(), seconds.as_secs_f64());
        // Without `keep_going`, another run would only hang in the same place.
        if stop.reason() == Some(OVERRUN) && !options.keep_going {
            each.exit_status = ERROR_STATUS;
        }
        let outcome =
            world.first_lost().map_or(each.or_shared_usage_error(), |it| Err(rank_is_lost(it)));
        let abridged = |each: &Each<Report>| Each {
            jobs: Vec::new(),
            stopped_by: each.stopped_by.clone(),
            ..*each
        };
        self.tell_all(&Order::End(outcome.as_ref().map(abridged).map_err(Clone::clone)));
        outcome
    }
}
