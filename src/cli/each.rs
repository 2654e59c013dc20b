//! `--each`: running and planning many jobs, and the table that ends it.

use std::path::Path;

use bytesize::ByteSize;
use indicatif::HumanCount;

use super::{Global, exit, print, print_json, run, speaks};
use crate::engine::each::Planning;
use crate::engine::{Each, EachJob, Job, Report, RunPlan, StuckThreads};
use crate::error::{Error, Result};
use crate::output::{JobCondition, JobState, Status, table};
use crate::supervise::child;

const ERRORS_SHOWN: usize = 5;

pub(super) fn run(job: Job<'_>, global: Global, resume_command: &str) -> u8 {
    run::in_foreground(job, global).run_each_then(|each, stuck_threads| {
        if stuck_threads == StuckThreads::Overran && each.is_ok() {
            child::leave_after_overrun();
        }
        run::end(each.and_then(|each| show_run(&each, global, resume_command)), stuck_threads)
    })
}

/// For `submit`. It fails if no job could run.
pub(super) fn check(job: &Job<'_>) -> Result<()> {
    let each = job.plan_each_as(Planning::UntilOneFits)?;
    match each.errors().next() {
        Some(error) if each.jobs.iter().all(|job| job.result.is_none()) => Err(error.clone()),
        _ => {
            warn_of_errors(&each);
            Ok(())
        }
    }
}

/// The job is complete, but its scan is not.
fn is_short(status: &Status) -> bool {
    status.state == JobState::Complete && !status.stopped_early.is_empty()
}

fn state_of(status: &Status) -> String {
    if is_short(status) { JobCondition::StoppedEarly.to_string() } else { status.state.to_string() }
}

/// Returns the exit status.
pub(super) fn show_run(each: &Each<Report>, global: Global, resume_command: &str) -> Result<u8> {
    if !speaks() {
        return Ok(each.exit_status());
    }
    let cells = |report: &Report| {
        let Status { done, failed, failed_earlier, positions, .. } = report.status;
        let failed = failed + failed_earlier;
        let counts = [done, failed, positions, report.computed, report.ranks.len()].map(count);
        let state = state_of(&report.status);
        [vec![state], counts.into(), vec![format!("{:.2}", report.seconds)]].concat()
    };
    let titles = ["state", "done", "failed", "positions", "computed", "ranks", "seconds"];
    match global.json {
        true => print_json(each)?,
        false if global.quiet => {}
        false => print(table(each, &titles, cells))?,
    }
    if global.json || global.quiet {
        warn_of_errors(each);
    }
    let states = each.jobs.iter().map(|job| job.result.as_ref().map(|it| it.status.state));
    let in_state = |state| states.clone().filter(|it| *it == state).count();
    let short =
        each.jobs.iter().flat_map(|job| &job.result).filter(|it| is_short(&it.status)).count();
    let errors = each.errors().count();
    let tally = [
        (in_state(Some(JobState::Complete)) - short, "complete"),
        (short, "stopped early"),
        (in_state(Some(JobState::CompleteWithFailures)), "with failed positions"),
        (in_state(Some(JobState::Partial)), "partial"),
        (in_state(None) - errors, "not reached"),
        (errors, "with an error"),
    ];
    let tally = tally.iter().filter(|(jobs, _)| *jobs > 0);
    let tally: Vec<_> = tally.map(|(jobs, what)| format!("{} {what}", count(*jobs))).collect();
    let level =
        if each.exit_status() == exit::SUCCESS { log::Level::Info } else { log::Level::Warn };
    let (all, seconds) = (count(each.jobs.len()), each.seconds);
    log::log!(level, "{all} input(s) in {seconds:.2} s: {}", tally.join(", "));
    if let Some(cause) = &each.stopped_by {
        log::warn!("stopped by {cause}. To resume, on any number of ranks: {resume_command}");
    }
    Ok(each.exit_status())
}

pub(super) fn show_plan(each: &Each<RunPlan>, global: Global) -> Result<u8> {
    match speaks() {
        true if global.json => print_json(each)?,
        true => print(plan_text(each))?,
        false => {}
    }
    Ok(each.exit_status())
}

fn plan_text(each: &Each<RunPlan>) -> String {
    let cells = |plan: &RunPlan| {
        let state = if plan.pending == 0 { "computed" } else { "to run" };
        let counts = [plan.pending, plan.positions, plan.ranks, plan.threads].map(count);
        let sizes = [plan.memory_budget_bytes, plan.disk_bytes].map(|it| ByteSize(it).to_string());
        [vec![state.to_owned()], counts.into(), sizes.into()].concat()
    };
    let titles = ["state", "pending", "positions", "ranks", "threads", "budget", "disk"];
    let plans = || each.jobs.iter().filter_map(|job| job.result.as_ref());
    format!(
        "{}{} input(s): {} positions to compute, in {} of disk; {} with an error\n",
        table(each, &titles, cells),
        count(each.jobs.len()),
        count(plans().map(|plan| plan.pending).sum()),
        ByteSize(plans().map(|plan| plan.disk_bytes).sum()),
        count(each.errors().count()),
    )
}

fn count(number: usize) -> String {
    HumanCount(number as u64).to_string()
}

fn warn_of_errors<T>(each: &Each<T>) {
    let failed = each.jobs.iter().filter_map(|job| Some((&job.input, job.error.as_ref()?)));
    failed.take(ERRORS_SHOWN).for_each(|(input, error)| log::warn!("{input}: {error}"));
}

/// A row for each job. The first of its cells is a word, and the others are numbers.
fn table<T>(each: &Each<T>, titles: &[&str], cells: impl Fn(&T) -> Vec<String>) -> String {
    let row = |job: &EachJob<T>| {
        let output = job.output.as_deref().unwrap_or(Path::new("-")).display().to_string();
        let without = || vec![if job.error.is_some() { "error" } else { "not reached" }.to_owned()];
        let cells = job.result.as_ref().map_or_else(without, &cells);
        let cause = job.error.as_ref().map(Error::to_string).unwrap_or_default();
        ([vec![job.input.to_string(), output], cells].concat(), cause)
    };
    let titles: Vec<_> = ["input", "output"].iter().chain(titles).map(|&it| it.into()).collect();
    let rows = [(titles, String::new())].into_iter().chain(each.jobs.iter().map(row));
    table::table(&Vec::from_iter(rows), 3)
}
