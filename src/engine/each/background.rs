//! The jobs that a rank runs alone, each on another thread, so that it can pass messages meanwhile.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread::Scope;
use std::time::Duration;

use super::{AssignedJob, CurrentInput, OVERRUN};
use crate::array::{count_jobs_at_once, return_freed_memory};
use crate::cluster::{Share, World};
use crate::engine::compute::spawn_for_hooks;
use crate::engine::launch::{Launch, OwnJob};
use crate::engine::session::Conclusion;
use crate::engine::stop::Stop;
use crate::engine::{Report, StuckThreads};
use crate::error::Result;
use crate::process::catch_panic;

/// How long a rank that waits for its own jobs may take to answer a message.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

type JobOutcome = (Result<Report>, StuckThreads);
/// A job's number, with its outcome, or with `None` once all its threads have ended.
type JobEvent = (usize, Option<JobOutcome>);

pub(in crate::engine) struct BackgroundJobs {
    events: (mpsc::Sender<JobEvent>, mpsc::Receiver<JobEvent>),
    /// By number, with their outcomes once those are known.
    running: BTreeMap<usize, Option<JobOutcome>>,
}

impl Default for BackgroundJobs {
    fn default() -> Self {
        Self { events: mpsc::channel(), running: BTreeMap::new() }
    }
}

impl BackgroundJobs {
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub(in crate::engine) fn start<'scope, 'a>(
        &mut self,
        scope: &'scope Scope<'scope, 'a>,
        job: OwnJob<'a>,
        (number, assigned, share): (usize, AssignedJob, Share),
        launch_stop: &'a Arc<Stop>,
    ) {
        let (mut options, input) = (assigned.options(job.options), assigned.input());
        options.threads = Some(share.threads);
        let (controls, sender) =
            (job.controls.within(launch_stop, vec![share]), self.events.0.clone());
        self.running.insert(number, None);
        count_jobs_at_once(self.running.len());
        let started = spawn_for_hooks(scope, move || {
            let _current = CurrentInput::new(&input);
            // What the last job has freed would count against this one.
            return_freed_memory();
            let job = OwnJob { options: &options, controls: &controls, ..job };
            let then = |outcome: Result<Report>, stuck_threads| {
                if stuck_threads == StuckThreads::Overran {
                    launch_stop.set(OVERRUN);
                }
                _ = sender.send((number, Some((outcome.map(without_shards), stuck_threads))));
                Ok(())
            };
            if let Err(error) =
                catch_panic(|| Launch { job, world: Some(&World::solo()) }.run(then))
            {
                _ = sender.send((number, Some((Err(error), StuckThreads::None))));
            }
            _ = sender.send((number, None));
        });
        if let Err(error) = started {
            self.running.insert(number, Some((Err(error), StuckThreads::None)));
            _ = self.events.0.send((number, None));
        }
    }

    /// Waits briefly for an outcome. Unless the launch is stopping, that comes only once all the
    /// job's threads have ended, since the next job needs their memory.
    pub(in crate::engine) fn poll(&mut self, launch_stop: &Stop) -> Option<(usize, JobOutcome)> {
        match self.events.1.recv_timeout(POLL_INTERVAL) {
            Ok((number, None)) => {
                let (outcome, _) = self.running.remove(&number)??;
                count_jobs_at_once(self.running.len());
                return Some((number, (outcome, StuckThreads::None)));
            }
            Ok((number, outcome)) => _ = self.running.entry(number).and_modify(|it| *it = outcome),
            Err(_) => {}
        }
        let is_given_up = |_: &usize, outcome: &mut Option<JobOutcome>| {
            outcome.as_ref().is_some_and(|it| it.1 != StuckThreads::None && launch_stop.is_set())
        };
        let (number, outcome) = self.running.extract_if(.., is_given_up).next()?;
        Some((number, outcome?))
    }
}

/// Rank 0 keeps the reports of all jobs.
pub(super) fn without_shards(report: Report) -> Report {
    Report { status: report.status.abridged(), ..report }
}
