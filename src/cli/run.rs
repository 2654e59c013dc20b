//! The commands `run` and `plan`.

use clap::{ArgMatches, FromArgMatches};

use super::arguments::Imagined;
use super::{Global, exit, print, print_json, report_error, speaks, summary};
use crate::cluster::{self, SignalTrap};
use crate::engine::Job;
use crate::error::{Error, Result};

pub(super) fn run(job: Job<'_>, global: Global, resume_command: &str) -> u8 {
    // Never lifted: a signal after the last commit must not change the exit status.
    std::mem::forget(SignalTrap::set());
    job.stop_on_signals(true).show_progress(!global.quiet).run_then(|report, has_stragglers| {
        let shown = report.and_then(|report| {
            if speaks() {
                summary::of_run(&report, global, resume_command);
                global.json.then(|| print_json(&report)).transpose()?;
            }
            Ok(report.status.state.exit_status())
        });
        let status = shown.unwrap_or_else(|error| report_error(&error));
        if has_stragglers {
            cluster::finalize();
            std::process::exit(status.into());
        }
        status
    })
}

pub(super) fn plan(job: &Job<'_>, matches: &ArgMatches, global: Global) -> Result<u8> {
    let (_, flags) = matches.subcommand().expect("a process is required");
    let Imagined { ranks, nodes } = Imagined::from_arg_matches(flags).map_err(Error::usage)?;
    let plan = ranks.map_or_else(|| job.plan(), |ranks| job.plan_on(ranks, nodes))?;
    match speaks() {
        true if global.json => print_json(&plan)?,
        true => print(plan)?,
        false => {}
    }
    Ok(exit::SUCCESS)
}
