//! A rank that is given jobs.

use std::time::Duration;

use super::Each;
use super::crew::Crew;
use super::protocol::{Order, Reply, Task};
use crate::cluster::{Event, Share, decode};
use crate::engine::mailbox::IDLE;
use crate::engine::protocol::rank_is_lost;
use crate::engine::{Report, Stragglers};
use crate::error::Result;

/// The orders that are not dealt with as they arrive.
enum Step {
    Together(Task),
    Apart(Task, Share),
    End(Result<Each<Report>>),
}

pub(super) fn follow<T>(
    crew: Crew<'_, '_>,
    then: impl FnOnce(Result<Each<Report>>, Stragglers) -> T,
) -> T {
    let mut then = Some(then);
    let mut end =
        |outcome, stragglers| then.take().expect("a launch ends once")(outcome, stragglers);
    std::thread::scope(|scope| {
        let (mut step, mut stragglers) = (next_step(crew), Stragglers::None);
        loop {
            step = match step {
                Step::Together(task) => {
                    // The launch may have to end while a thread of this job is still in the hook.
                    let next = crew.run_together(&task, |_, stragglers| match next_step(crew) {
                        Step::End(outcome) => Err(end(outcome, stragglers)),
                        step => Ok(step),
                    });
                    match next {
                        Ok(step) => step,
                        Err(ended) => return ended,
                    }
                }
                Step::Apart(task, share) => {
                    let (mut job, mut early) = (crew.start_apart(scope, &task, share), None);
                    let outcome;
                    (outcome, stragglers) = loop {
                        early = early.or_else(|| receive(crew, Duration::ZERO));
                        if let Some(ending) = job.ending(crew.stop) {
                            break ending;
                        }
                    };
                    early.unwrap_or_else(|| {
                        reply(crew, Some(outcome));
                        next_step(crew)
                    })
                }
                Step::End(outcome) => return end(outcome, stragglers),
            }
        }
    })
}

fn next_step(crew: Crew<'_, '_>) -> Step {
    loop {
        if let Some(step) = receive(crew, IDLE) {
            return step;
        }
    }
}

fn receive(crew: Crew<'_, '_>, patience: Duration) -> Option<Step> {
    if crew.world.first_lost() == Some(0) {
        crew.stop.set("a lost rank");
        return Some(Step::End(Err(rank_is_lost(0))));
    }
    let Event::Message(from, bytes) = crew.world.receive(patience)? else { return None };
    match decode(from, &bytes) {
        Order::Together(task) => return Some(Step::Together(task)),
        Order::Apart(task, share) => return Some(Step::Apart(task, share)),
        Order::End(outcome) => return Some(Step::End(outcome)),
        Order::Account => reply(crew, None),
        Order::Stop(reason) => crew.stop.set(reason),
    }
    None
}

fn reply(crew: Crew<'_, '_>, outcome: Option<Result<Report>>) {
    crew.world.send(0, &Reply { outcome, stop: crew.stop.reason().map(str::to_owned) });
}
