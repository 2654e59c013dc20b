//! A rank that is given jobs.

use std::time::Duration;

use super::Each;
use super::job_runner::JobRunner;
use super::protocol::{AssignedJob, Order, Reply};
use crate::cluster::{Event, Share, decode};
use crate::engine::mailbox::IDLE;
use crate::engine::protocol::rank_is_lost;
use crate::engine::{Report, StuckThreads};
use crate::error::Result;

/// The orders that are not dealt with as they arrive.
enum NextAction {
    Together(AssignedJob),
    Apart(AssignedJob, Share),
    End(Result<Each<Report>>),
}

pub(super) fn follow<T>(
    runner: JobRunner<'_, '_>,
    then: impl FnOnce(Result<Each<Report>>, StuckThreads) -> T,
) -> T {
    let mut then = Some(then);
    let mut end =
        |outcome, stuck_threads| then.take().expect("a launch ends once")(outcome, stuck_threads);
    std::thread::scope(|scope| {
        let (mut action, mut stuck_threads) = (next_action(runner), StuckThreads::None);
        loop {
            action = match action {
                NextAction::Together(assigned) => {
                    // The launch may have to end while a thread of this job is still in the hook.
                    let next =
                        runner.run_together(&assigned, |_, stuck_threads| {
                            match next_action(runner) {
                                NextAction::End(outcome) => Err(end(outcome, stuck_threads)),
                                action => Ok(action),
                            }
                        });
                    match next {
                        Ok(action) => action,
                        Err(ended) => return ended,
                    }
                }
                NextAction::Apart(assigned, share) => {
                    let (mut job, mut early) = (runner.start_apart(scope, &assigned, share), None);
                    let outcome;
                    (outcome, stuck_threads) = loop {
                        early = early.or_else(|| receive(runner, Duration::ZERO));
                        if let Some(outcome) = job.poll(runner.stop) {
                            break outcome;
                        }
                    };
                    early.unwrap_or_else(|| {
                        reply(runner, Some(outcome));
                        next_action(runner)
                    })
                }
                NextAction::End(outcome) => return end(outcome, stuck_threads),
            }
        }
    })
}

fn next_action(runner: JobRunner<'_, '_>) -> NextAction {
    loop {
        if let Some(action) = receive(runner, IDLE) {
            return action;
        }
    }
}

fn receive(runner: JobRunner<'_, '_>, timeout: Duration) -> Option<NextAction> {
    if runner.world.first_lost() == Some(0) {
        runner.stop.set("a lost rank");
        return Some(NextAction::End(Err(rank_is_lost(0))));
    }
    let Event::Message(from, bytes) = runner.world.receive(timeout)? else { return None };
    match decode(from, &bytes) {
        Order::Together(assigned) => return Some(NextAction::Together(assigned)),
        Order::Apart(assigned, share) => return Some(NextAction::Apart(assigned, share)),
        Order::End(outcome) => return Some(NextAction::End(outcome)),
        Order::Account => reply(runner, None),
        Order::Stop(reason) => runner.stop.set(reason),
    }
    None
}

fn reply(runner: JobRunner<'_, '_>, outcome: Option<Result<Report>>) {
    runner.world.send(0, &Reply { outcome, stop: runner.stop.reason().map(str::to_owned) });
}
