//! A job that a rank runs alone, on another thread, so that it can pass messages meanwhile.

use std::sync::{Arc, mpsc};
use std::thread::Scope;
use std::time::Duration;

use super::{AssignedJob, CurrentInput, OVERRUN};
use crate::array::return_freed_memory;
use crate::cluster::{Share, World};
use crate::engine::compute::spawn_for_hooks;
use crate::engine::launch::{Launch, OwnJob};
use crate::engine::session::Conclusion;
use crate::engine::stop::Stop;
use crate::engine::{Report, StuckThreads};
use crate::error::Result;
use crate::process::catch_panic;

/// How long a rank that waits for its own job may take to answer a message.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

type JobOutcome = (Result<Report>, StuckThreads);

pub(in crate::engine) struct BackgroundJob {
    receiver: mpsc::Receiver<JobOutcome>,
    outcome: Option<JobOutcome>,
}

impl BackgroundJob {
    pub(in crate::engine) fn start<'scope, 'a>(
        scope: &'scope Scope<'scope, 'a>,
        job: OwnJob<'a>,
        assigned: &AssignedJob,
        share: Share,
        launch_stop: &'a Arc<Stop>,
    ) -> Self {
        let (options, input) = (assigned.options(job.options), assigned.input());
        let controls = job.controls.within(launch_stop, vec![share]);
        let (sender, receiver) = mpsc::channel();
        let thread_sender = sender.clone();
        let started = spawn_for_hooks(scope, move || {
            let _current = CurrentInput::new(&input);
            // What the last job has freed would count against this one.
            return_freed_memory();
            let job = OwnJob { options: &options, controls: &controls, ..job };
            let then = |outcome: Result<Report>, stuck_threads| {
                if stuck_threads == StuckThreads::Overran {
                    launch_stop.set(OVERRUN);
                }
                _ = thread_sender.send((outcome.map(without_shards), stuck_threads));
                Ok(())
            };
            if let Err(error) =
                catch_panic(|| Launch { job, world: Some(&World::solo()) }.run(then))
            {
                _ = thread_sender.send((Err(error), StuckThreads::None));
            }
        });
        if let Err(error) = started {
            _ = sender.send((Err(error), StuckThreads::None));
        }
        Self { receiver, outcome: None }
    }

    /// Waits briefly for the outcome. Unless the launch is stopping, that comes only once all the
    /// job's threads have ended, since the next job needs their memory.
    pub(in crate::engine) fn poll(&mut self, launch_stop: &Stop) -> Option<JobOutcome> {
        match self.receiver.recv_timeout(POLL_INTERVAL) {
            Ok(outcome) => self.outcome = Some(outcome),
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                return self.outcome.take().map(|(outcome, _)| (outcome, StuckThreads::None));
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
        }
        self.outcome.take_if(|(_, stuck)| *stuck != StuckThreads::None && launch_stop.is_set())
    }
}

/// Rank 0 keeps the reports of all jobs.
pub(super) fn without_shards(report: Report) -> Report {
    Report { status: report.status.abridged(), ..report }
}
