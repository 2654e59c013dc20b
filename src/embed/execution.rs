//! One rank's part in a run or a plan that an interpreter has asked for.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Commands, EarlierAttempts, Messenger, Outcome};
use crate::cli::embedded::{Goal, give_up};
use crate::cluster::transport::sockets::Sockets;
use crate::cluster::{SignalTrap, World, host_mpi};
use crate::engine::each::Template;
use crate::engine::{Cancel, Job, StuckThreads, Watcher, say_nothing_of_crashes};
use crate::error::Result;

/// Who the other ranks are.
pub enum Ranks {
    /// There are none. It leaves signals alone, and stops when the token is cancelled.
    Alone(Cancel),
    /// Those of a communicator.
    Communicator(Box<dyn Messenger>),
    /// Worker processes: this one's rank, their number, and its sockets.
    Workers(usize, usize, Vec<UnixStream>),
}

/// How a rank's part has ended.
pub struct Execution {
    /// What all ranks get.
    pub outcome: Outcome,
    /// The signal that has come meanwhile, which the interpreter has not seen.
    pub signal: Option<&'static str>,
    /// Whether a thread is still in the hook, which may be for long.
    pub is_in_hook: bool,
    /// Whether that has passed its time limit.
    pub has_overrun: bool,
}

impl Commands {
    /// Carries out the words of a run or a plan. `then` does not wait for a thread that is in the hook.
    pub fn execute<T>(
        &self,
        words: &[OsString],
        ranks: Ranks,
        earlier: Option<EarlierAttempts>,
        progress: impl Fn(usize, usize, &str) + Send + Sync + 'static,
        then: impl Fn(Execution) -> T,
    ) -> T {
        let trap = (!matches!(ranks, Ranks::Alone(_))).then(SignalTrap::set);
        let end = |outcome: Result<Outcome>, stuck_threads| {
            then(Execution {
                outcome: outcome.unwrap_or_else(Outcome::Error),
                signal: trap.as_ref().and_then(SignalTrap::caught),
                is_in_hook: stuck_threads != StuckThreads::None,
                has_overrun: stuck_threads == StuckThreads::Overran,
            })
        };
        let ended = self.job(words, |job, goal| {
            let job = earlier.iter().fold(job, |job, earlier| earlier.resume(job));
            let of_all = |report| earlier.iter().fold(report, |report, it| it.add_to(report));
            let job = placed(job, ranks)?.watched_by(Watcher(Arc::new(progress)));
            Ok(match goal {
                Goal::Plan(plan) => end(plan(&job), StuckThreads::None),
                Goal::RunEach => job.run_each_then(|each, stuck_threads| {
                    end(each.map(Outcome::RunEach), stuck_threads)
                }),
                Goal::Run => job.run_then(|report, stuck_threads| {
                    end(report.map(of_all).map(Box::new).map(Outcome::Run), stuck_threads)
                }),
            })
        });
        ended.flatten().unwrap_or_else(|error| end(Err(error), StuckThreads::None))
    }
}

fn placed(job: Job<'static>, ranks: Ranks) -> Result<Job<'static>> {
    let job = match ranks {
        Ranks::Alone(cancel) => return Ok(job.alone().cancel_with(&cancel)),
        Ranks::Communicator(messenger) => job.on(host_mpi::world_of(messenger)),
        Ranks::Workers(rank, size, streams) => {
            say_nothing_of_crashes();
            job.on(World::over(Sockets::new(rank, size, streams)?))
        }
    };
    Ok(job.stop_on_signals(true).give_up_with(give_up))
}

/// The outputs that exist, of those that `template` names with `{}`.
pub fn outputs_of_each(template: &Path) -> Result<Vec<PathBuf>> {
    Ok(Template::new(template)?.outputs().into_iter().collect())
}

/// A name in a folder that exists, for files that belong to all the outputs of `template`.
pub fn common_name_of_each(template: &Path) -> Result<PathBuf> {
    Ok(Template::new(template)?.common_name())
}
