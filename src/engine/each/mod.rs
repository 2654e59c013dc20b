//! One job for every match of a pattern, in one launch.
//!
//! Rank 0 lists the jobs (`listing`) and divides them (`division`). All ranks run the large ones in
//! turn, and then each takes small ones whole, within its share of its node (`queue`), and
//! several at once if they are very small (`slots`). A `shift` goes on doing so as scans land (`arrivals`).

mod arrivals;
mod assigned;
mod background;
mod clashes;
mod division;
mod listing;
mod notes;
mod outcome;
mod planning;
mod queue;
mod shift;
mod slots;
mod template;

use std::time::Instant;

pub(super) use self::assigned::AssignedJob;
pub(super) use self::background::BackgroundJobs;
pub(super) use self::notes::CurrentInput;
#[cfg(feature = "embed")]
pub(crate) use self::notes::current_input;
pub(crate) use self::notes::text_of_note;
pub use self::outcome::{Each, EachJob};
pub(crate) use self::planning::Planning;
pub(crate) use self::template::Template;
use super::launch::{Launch, OwnJob};
use super::{Report, RunPlan, Stage, StuckThreads};
use crate::error::Result;
use crate::output::digest_of;

/// The stuck thread keeps its core and may hold a lock, so its rank can take no other job.
pub(super) const OVERRUN: &str = "a hook that has overrun its time limit";

pub(super) fn run<T>(
    launch: Launch<'_>,
    then: impl FnOnce(Result<Each<Report>>, StuckThreads) -> T,
) -> T {
    let started = Instant::now();
    let command = &command_of("run", launch.job);
    launch.session(command, true, |ranks, probes| queue::run(ranks, &probes, started), then)
}

pub(super) fn plan(launch: Launch<'_>, planning: Planning) -> Result<Each<RunPlan>> {
    let command = &command_of("plan", launch.job);
    launch.session(
        command,
        false,
        |ranks, probes| planning::plan(launch.job, planning, probes, ranks.own.mailbox.launch_stop),
        |plans, _| plans,
    )
}

/// Ranks that work apart never compare their jobs, so they compare this.
fn command_of(goal: &str, OwnJob { steps, options, .. }: OwnJob<'_>) -> String {
    let all = Stage::new(steps, 0, None);
    let files = format!("{:?} {:?}", options.input, options.output);
    format!("{goal} each {}", digest_of(&(all.name(), all.version(), all.parameters(), files)))
}
