//! The commands `run` and `plan`.

use super::{Global, exit, log_line, print, print_json, report_error, speaks, summary};
use crate::cluster::{self, SignalTrap};
use crate::engine::{Job, Report, RunPlan, StuckThreads};
use crate::error::Result;
use crate::option::names::OVERWRITE;
use crate::output::JobState;
use crate::supervise::child;

pub(super) fn run(job: Job<'_>, global: Global, resume_command: &str) -> u8 {
    in_foreground(job, global).run_then(|report, stuck_threads| {
        if stuck_threads == StuckThreads::Overran && report.is_ok() {
            child::leave_after_overrun();
        }
        let report = report.map(child::with_earlier_attempts);
        end(report.and_then(|report| show_run(&report, global, resume_command)), stuck_threads)
    })
}

/// The job as the program's only work, which signals stop.
pub(super) fn in_foreground(job: Job<'_>, global: Global) -> Job<'_> {
    // Never lifted: a signal after the last commit must not change the exit status.
    std::mem::forget(SignalTrap::set());
    job.stop_on_signals(true).show_progress(!global.quiet).give_up_with(give_up)
}

/// Returns the exit status, or leaves with it if a thread is still in the hook.
pub(super) fn end(shown: Result<u8>, stuck_threads: StuckThreads) -> u8 {
    let status = shown.unwrap_or_else(|error| report_error(&error));
    if stuck_threads != StuckThreads::None {
        child::conclude();
        cluster::leave(status);
    }
    status
}

/// Returns the exit status.
pub(super) fn show_run(report: &Report, global: Global, resume_command: &str) -> Result<u8> {
    if speaks() {
        summary::of_run(report, global, resume_command);
        global.json.then(|| print_json(report)).transpose()?;
    }
    Ok(report.status.state.exit_status())
}

/// Exit handlers would wait for the step that is stuck, so they are not run.
pub(crate) fn give_up(reason: &str) -> ! {
    log_line(
        "warning: ",
        format!(
            "stopped by {reason} in a step that cannot be interrupted, such as opening a file. \
             Nothing committed is lost; run it again, without {OVERWRITE} if it had begun"
        ),
    );
    // SAFETY: the call takes no pointers.
    unsafe { libc::_exit(JobState::Partial.exit_status().into()) }
}

pub(super) fn show_plan(plan: &RunPlan, global: Global) -> Result<u8> {
    match speaks() {
        true if global.json => print_json(plan)?,
        true => print(plan)?,
        false => {}
    }
    Ok(exit::SUCCESS)
}
