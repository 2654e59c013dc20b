//! The plans of all the jobs, which rank 0 makes alone.

use std::sync::Arc;
use std::time::Instant;

use super::division::JobDivision;
use super::notes::CurrentInput;
use super::{AssignedJob, Each, listing};
use crate::cluster::{Probe, World, shares};
use crate::engine::RunPlan;
use crate::engine::launch::{Launch, OwnJob};
use crate::engine::stop::Stop;
use crate::error::Result;
use crate::output::ERROR_STATUS;
use crate::output::publish::folder_of;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Planning {
    /// With a number of ranks and one of nodes, to plan for in place of the real ones.
    All(Option<(usize, usize)>),
    /// Only until one job is found that can run, which shows that the options make sense.
    UntilOneFits,
}

pub(super) fn plan(
    job: OwnJob<'_>,
    planning: Planning,
    mut probes: Vec<Probe>,
    stop: &Arc<Stop>,
) -> Result<Each<RunPlan>> {
    let (started, mut jobs) = (Instant::now(), listing::list(job.options)?);
    if let Planning::All(Some((ranks, nodes))) = planning {
        probes = probes[0].on_many(ranks, nodes)?;
    }
    let shares = shares(&probes, job.options.max_memory);
    // Any rank may get a job that runs apart.
    let least = shares.iter().min_by_key(|share| share.budget_bytes).expect("there is a rank");
    let numbered = Vec::from_iter(jobs.iter().enumerate().filter(|(_, job)| job.error.is_none()));
    let JobDivision { together, apart } = JobDivision::of(&numbered, job.options, shares.len());
    let together = together.into_iter().map(|number| (number, shares.clone()));
    let apart = apart.into_iter().map(|(number, _)| (number, vec![least.clone()]));
    for (number, allotted) in together.chain(apart) {
        let assigned = AssignedJob::new(&jobs[number], job);
        let (mut options, controls) =
            (assigned.options(job.options), &job.controls.within(stop, allotted));
        // A run would make the folder.
        options.output.take_if(|output| !folder_of(output).exists());
        let _current = CurrentInput::new(&assigned.input());
        let world = Some(&World::solo());
        jobs[number]
            .end(Launch { job: OwnJob { options: &options, controls, ..job }, world }.plan(None));
        if planning == Planning::UntilOneFits && jobs[number].result.is_some() {
            break;
        }
    }
    let exit_status = if jobs.iter().any(|job| job.error.is_some()) { ERROR_STATUS } else { 0 };
    let seconds = started.elapsed().as_secs_f64();
    let each = Each { exit_status, stopped_by: None, seconds, jobs };
    each.shared_usage_error().map_or(Ok(each), Err)
}
