//! One rank's part in a run or a plan that an interpreter has asked for.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Commands, EarlierAttempts, Messenger, Outcome};
use crate::cli::embedded::give_up;
use crate::cluster::transport::sockets::Sockets;
use crate::cluster::{InterpreterMemory, SignalTrap, World, host_mpi};
use crate::engine::each::Template;
use crate::engine::{Cancel, Job, RunPlan, StuckThreads, Watcher, say_nothing_of_crashes};
use crate::error::Result;
use crate::spec::{Goal, JobSpec};
use crate::supervise::{SupervisedJob, Supervisor};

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
    /// Carries out a run or a plan. `then` does not wait for a thread that is in the hook.
    pub fn execute<T>(
        &self,
        spec: &JobSpec,
        ranks: Ranks,
        earlier: Option<EarlierAttempts>,
        progress: impl Fn(usize, usize, &str) + Send + Sync + 'static,
        then: impl Fn(Execution) -> T,
    ) -> T {
        InterpreterMemory::begin_job(spec.shared_input_bytes, !matches!(ranks, Ranks::Workers(..)));
        crate::array::count_memory_from_now();
        let trap = (!matches!(ranks, Ranks::Alone(_))).then(SignalTrap::set);
        let end = |outcome: Result<Outcome>, stuck_threads| {
            then(Execution {
                outcome: outcome.unwrap_or_else(Outcome::Error),
                signal: trap.as_ref().and_then(SignalTrap::caught),
                is_in_hook: stuck_threads != StuckThreads::None,
                has_overrun: stuck_threads == StuckThreads::Overran,
            })
        };
        let ended = self.job(spec).and_then(|job| {
            let job = earlier.iter().fold(job, |job, earlier| earlier.resume(job));
            let of_all = |report| earlier.iter().fold(report, |report, it| it.add_to(report));
            let job = placed(job, ranks)?.watched_by(Watcher(Arc::new(progress)));
            Ok(match (spec.goal, spec.each) {
                (Goal::Plan(ranks), false) => {
                    let plan = job.plan_for(ranks)?;
                    let text = plan.to_string();
                    end(Ok(Outcome::Plan(Box::new(plan), text)), StuckThreads::None)
                }
                (Goal::Plan(ranks), true) => {
                    let each = job.plan_each_for(ranks)?;
                    let texts =
                        each.jobs.iter().map(|job| job.result.as_ref().map(RunPlan::to_string));
                    let texts = texts.collect();
                    end(Ok(Outcome::PlanEach(each, texts)), StuckThreads::None)
                }
                (Goal::Run, true) => job.run_each_then(|each, stuck_threads| {
                    end(each.map(Outcome::RunEach), stuck_threads)
                }),
                (Goal::Run, false) => job.run_then(|report, stuck_threads| {
                    end(report.map(of_all).map(Box::new).map(Outcome::Run), stuck_threads)
                }),
            })
        });
        ended.unwrap_or_else(|error| end(Err(error), StuckThreads::None))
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

/// For the attempts at a job.
pub fn supervisor_of(spec: &JobSpec) -> Supervisor {
    Supervisor::of(SupervisedJob::of(spec))
}

/// A name in a folder that exists, for files that belong to all the outputs of `template`.
pub fn common_name_of_each(template: &Path) -> Result<PathBuf> {
    Ok(Template::new(template)?.common_name())
}
