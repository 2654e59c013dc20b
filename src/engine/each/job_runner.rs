//! How a rank runs one of the jobs: with the other ranks, or alone.

use std::sync::{Arc, mpsc};
use std::thread::Scope;
use std::time::Duration;

use super::notes::CurrentInput;
use super::protocol::AssignedJob;
use crate::array::return_freed_memory;
use crate::cluster::{Share, World};
use crate::engine::compute::spawn_for_hooks;
use crate::engine::launch::Launch;
use crate::engine::options::Options;
use crate::engine::session::Conclusion;
use crate::engine::stop::Stop;
use crate::engine::{Report, StuckThreads};
use crate::error::Result;
use crate::process::{AnyProcess, catch_panic};

/// How long a rank that waits for its own job may take to answer a message.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The stuck thread keeps its core and may hold a lock, so its rank can take no other job.
pub(super) const OVERRUN: &str = "a hook that has overrun its time limit";

#[derive(Clone, Copy)]
pub(super) struct JobRunner<'a, 'p> {
    pub program: &'a (dyn AnyProcess + 'p),
    pub options: &'a Options,
    pub world: &'a World,
    /// That of the whole launch.
    pub stop: &'a Arc<Stop>,
}

/// The launch's options, for one of its jobs.
pub(super) fn options_for(
    assigned: &AssignedJob,
    of_launch: &Options,
    stop: &Arc<Stop>,
) -> Options {
    let mut options = of_launch.clone();
    options.retry_failed = of_launch.retries(assigned.output.as_deref());
    (options.input.input, options.output) = (Some(assigned.input()), assigned.output.clone());
    options.input.stem = Some(assigned.stem.clone());
    (options.overwrite, options.outer_stop) = (assigned.overwrite, Some(stop.clone()));
    options
}

impl<'a> JobRunner<'a, '_> {
    /// Gives the outcome to `then` without waiting for threads that are stuck in the hook.
    pub(super) fn run_together<T>(
        self,
        assigned: &AssignedJob,
        then: impl FnOnce(Result<Report>, StuckThreads) -> T,
    ) -> T {
        let options = &options_for(assigned, self.options, self.stop);
        let current = CurrentInput::new(&assigned.input());
        return_freed_memory();
        let job = Launch { program: self.program, options, world: Some(self.world) };
        job.run(|outcome, stuck_threads| {
            drop(current);
            stop_if_overran(self.stop, stuck_threads);
            then(outcome.map(without_shards), stuck_threads)
        })
    }

    /// Starts a job on another thread, so that this one can pass messages meanwhile.
    pub(super) fn start_apart<'scope>(
        self,
        scope: &'scope Scope<'scope, 'a>,
        assigned: &AssignedJob,
        share: Share,
    ) -> BackgroundJob {
        let mut options = options_for(assigned, self.options, self.stop);
        (options.allotted, options.show_progress) = (vec![share], false);
        let (sender, receiver) = mpsc::channel();
        let (program, stop, input, thread_sender) =
            (self.program, self.stop, assigned.input(), sender.clone());
        let started = spawn_for_hooks(scope, move || {
            let _current = CurrentInput::new(&input);
            // What the last job has freed would count against this one.
            return_freed_memory();
            let job = Launch { program, options: &options, world: Some(&World::solo()) };
            let then = |outcome: Result<Report>, stuck_threads| {
                stop_if_overran(stop, stuck_threads);
                _ = thread_sender.send((outcome.map(without_shards), stuck_threads));
                Ok(())
            };
            if let Err(error) = catch_panic(|| job.run(then)) {
                _ = thread_sender.send((Err(error), StuckThreads::None));
            }
        });
        if let Err(error) = started {
            _ = sender.send((Err(error), StuckThreads::None));
        }
        BackgroundJob { receiver, outcome: None }
    }
}

fn stop_if_overran(stop: &Stop, stuck_threads: StuckThreads) {
    if stuck_threads == StuckThreads::Overran {
        stop.set(OVERRUN);
    }
}

/// Rank 0 keeps the reports of all jobs.
fn without_shards(report: Report) -> Report {
    Report { status: report.status.abridged(), ..report }
}

type JobOutcome = (Result<Report>, StuckThreads);

/// A job that this rank runs alone.
pub(super) struct BackgroundJob {
    receiver: mpsc::Receiver<JobOutcome>,
    outcome: Option<JobOutcome>,
}

impl BackgroundJob {
    /// Waits briefly for the outcome. Unless the launch is stopping, that comes only once all the
    /// job's threads have ended, since the next job needs their memory.
    pub(super) fn poll(&mut self, stop: &Stop) -> Option<JobOutcome> {
        match self.receiver.recv_timeout(POLL_INTERVAL) {
            Ok(outcome) => self.outcome = Some(outcome),
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                return self.outcome.take().map(|(outcome, _)| (outcome, StuckThreads::None));
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
        }
        self.outcome
            .take_if(|(_, stuck_threads)| *stuck_threads != StuckThreads::None && stop.is_set())
    }
}
