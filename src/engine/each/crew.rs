//! How a rank runs one of the jobs: with the other ranks, or alone.

use std::sync::{Arc, mpsc};
use std::thread::Scope;
use std::time::Duration;

use super::notes::Subject;
use super::protocol::Task;
use crate::array::return_freed_memory;
use crate::cluster::{Share, World};
use crate::engine::compute::spawn_for_hooks;
use crate::engine::launch::Launch;
use crate::engine::options::Options;
use crate::engine::session::Conclusion;
use crate::engine::stop::Stop;
use crate::engine::{Report, Stragglers};
use crate::error::Result;
use crate::process::{AnyProcess, catch_panic};

/// How long a rank that waits for its own job may take to answer a message.
pub(super) const BUSY: Duration = Duration::from_millis(2);
/// The stuck thread keeps its core and may hold a lock, so its rank can take no other job.
pub(super) const OVERRUN: &str = "a hook that has overrun its time limit";

#[derive(Clone, Copy)]
pub(super) struct Crew<'a, 'p> {
    pub program: &'a (dyn AnyProcess + 'p),
    pub options: &'a Options,
    pub world: &'a World,
    /// That of the whole launch.
    pub stop: &'a Arc<Stop>,
}

/// The launch's options, for one of its jobs.
pub(super) fn options_for(task: &Task, of_launch: &Options, stop: &Arc<Stop>) -> Options {
    let mut options = of_launch.clone();
    options.retry_failed = of_launch.retries(task.output.as_deref());
    (options.input.input, options.output) = (Some(task.input()), task.output.clone());
    (options.overwrite, options.outer_stop) = (task.overwrite, Some(stop.clone()));
    options
}

impl<'a> Crew<'a, '_> {
    /// Gives the outcome to `then` without waiting for threads that are stuck in the hook.
    pub(super) fn run_together<T>(
        self,
        task: &Task,
        then: impl FnOnce(Result<Report>, Stragglers) -> T,
    ) -> T {
        let options = &options_for(task, self.options, self.stop);
        let subject = Subject::new(&task.input());
        return_freed_memory();
        let job = Launch { program: self.program, options, world: Some(self.world) };
        job.run(|outcome, stragglers| {
            drop(subject);
            heed(self.stop, stragglers);
            then(outcome.map(without_shards), stragglers)
        })
    }

    /// Starts a job on another thread, so that this one can pass messages meanwhile.
    pub(super) fn start_apart<'scope>(
        self,
        scope: &'scope Scope<'scope, 'a>,
        task: &Task,
        share: Share,
    ) -> OwnJob {
        let mut options = options_for(task, self.options, self.stop);
        (options.allotted, options.show_progress) = (vec![share], false);
        let (sender, news) = mpsc::channel();
        let (program, stop, input, tell) = (self.program, self.stop, task.input(), sender.clone());
        let started = spawn_for_hooks(scope, move || {
            let _subject = Subject::new(&input);
            // What the last job has freed would count against this one.
            return_freed_memory();
            let job = Launch { program, options: &options, world: Some(&World::solo()) };
            let then = |outcome: Result<Report>, stragglers| {
                heed(stop, stragglers);
                _ = tell.send((outcome.map(without_shards), stragglers));
                Ok(())
            };
            if let Err(error) = catch_panic(|| job.run(then)) {
                _ = tell.send((Err(error), Stragglers::None));
            }
        });
        if let Err(error) = started {
            _ = sender.send((Err(error), Stragglers::None));
        }
        OwnJob { news, ending: None }
    }
}

fn heed(stop: &Stop, stragglers: Stragglers) {
    if stragglers == Stragglers::Overran {
        stop.set(OVERRUN);
    }
}

/// Rank 0 keeps the reports of all jobs.
fn without_shards(report: Report) -> Report {
    Report { status: report.status.abridged(), ..report }
}

type Ending = (Result<Report>, Stragglers);

/// A job that this rank runs alone.
pub(super) struct OwnJob {
    news: mpsc::Receiver<Ending>,
    ending: Option<Ending>,
}

impl OwnJob {
    /// Waits briefly for the outcome. Unless the launch is stopping, that comes only once all the
    /// job's threads have ended, since the next job needs their memory.
    pub(super) fn ending(&mut self, stop: &Stop) -> Option<Ending> {
        match self.news.recv_timeout(BUSY) {
            Ok(ending) => self.ending = Some(ending),
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                return self.ending.take().map(|(outcome, _)| (outcome, Stragglers::None));
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
        }
        self.ending.take_if(|(_, stragglers)| *stragglers != Stragglers::None && stop.is_set())
    }
}
