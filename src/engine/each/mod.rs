//! One job for every match of a pattern, in one launch.
//!
//! Rank 0 lists the jobs (`listing`) and divides them (`division`). All ranks run the large ones in
//! turn, and then each takes small ones whole, within its share of its node (`leader`, `follower`).

mod clashes;
mod division;
mod follower;
mod job_runner;
mod leader;
mod listing;
mod notes;
mod outcome;
mod overwriting;
mod planning;
mod protocol;
mod template;

use std::sync::Arc;
use std::time::Instant;

use self::job_runner::JobRunner;
use super::launch::Launch;
use super::session::{AbortOnPanic, Conclusion, Session, take_turn};
use super::stop::Stop;
use super::{Report, RunPlan, StuckThreads};
use crate::cluster::{Probe, World};
use crate::error::Result;
use crate::output::digest_of;
use crate::output::draft_names::DraftListings;
pub(crate) use notes::{current_input, text_of_note};
pub use outcome::{Each, EachJob};
pub(crate) use overwriting::stamp;
pub(crate) use planning::Planning;
pub(crate) use template::Template;

impl Conclusion for () {}

pub(super) fn run<T>(
    job: &Launch<'_, '_>,
    then: impl FnOnce(Result<Each<Report>>, StuckThreads) -> T,
) -> T {
    let (started, stop) = (Instant::now(), &job.options.new_stop(true));
    let _turn = take_turn(job.world);
    let _listings = DraftListings::start();
    let starting = stop.impatient();
    let launched = match job.world.is_none().then(World::from_launcher).transpose() {
        Ok(launched) => launched,
        Err(error) => return then(Err(error), StuckThreads::None),
    };
    let world = job.world.or(launched.as_ref()).expect("one of them is there");
    drop(starting);
    let mut queue = None;
    let prepare = |probes: Vec<Probe>| {
        queue = Some(leader::JobQueue::new(job.options, &probes, stop)?);
        Ok(())
    };
    if let Err(error) = on_first_rank(job, Some(world), stop, "run", prepare) {
        return then(Err(error), StuckThreads::None);
    }
    let _guard = AbortOnPanic(world);
    let runner = JobRunner { program: job.program, options: job.options, world, stop };
    match queue {
        Some(queue) => leader::lead(runner, queue, started, then),
        None => follower::follow(runner, then),
    }
}

pub(super) fn plan(job: &Launch<'_, '_>, planning: Planning) -> Result<Each<RunPlan>> {
    let stop = &job.options.new_stop(false);
    let _listings = DraftListings::start();
    on_first_rank(job, job.world, stop, "plan", |probes| {
        planning::plan(job, planning, probes, stop)
    })
}

/// Ranks that work apart never compare their jobs, so they compare their commands here.
fn on_first_rank<C: Conclusion>(
    job: &Launch<'_, '_>,
    world: Option<&World>,
    stop: &Arc<Stop>,
    command: &str,
    work: impl FnOnce(Vec<Probe>) -> Result<C>,
) -> Result<C> {
    let (program, options) = (job.program, job.options);
    let process = (program.name(), program.version(), program.parameters());
    let files = format!("{:?} {:?}", options.input, options.output);
    let command = &format!("{command} each {}", digest_of(&(process, files)));
    Session { world, stop, command, job: None }.run(|_, probes| work(probes), |outcome, _| outcome)
}
