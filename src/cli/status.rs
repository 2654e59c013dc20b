//! The command `status`, for one job or for a table of many.

use std::path::{Path, PathBuf};

use super::{Global, manage, print, print_json};
use crate::error::{Error, Result};
use crate::output::table::printable;
use crate::output::{JobCondition, Overview};

#[derive(clap::Args)]
pub(super) struct StatusArgs {
    /// The job's output, as given to `run -o`. Several, or a pattern such as 'out/*.h5', give a table
    #[arg(value_name = "OUT.h5", required = true)]
    outputs: Vec<PathBuf>,
    /// Print the table as CSV
    #[arg(long)]
    csv: bool,
}

pub(super) fn status(StatusArgs { outputs, csv }: &StatusArgs, global: Global) -> Result<u8> {
    if *csv && global.json {
        return Err(Error::usage("give --csv or --json, not both"));
    }
    if let [output] = &outputs[..]
        && !csv
        && !Overview::is_pattern(output)
    {
        return manage::status(output, global).map_err(|error| as_noted(output, error));
    }
    let overview = Overview::of(outputs)?;
    match (csv, global.json) {
        (true, _) => print(overview.to_csv())?,
        (_, true) => print_json(&overview)?,
        _ => print(format!("{overview}\n"))?,
    }
    Ok(overview.exit_status())
}

/// A launch may know why a job has no files.
fn as_noted(output: &Path, error: Error) -> Error {
    let job = Overview::of([output]).ok().and_then(|it| it.jobs.into_iter().next());
    let what = match job.map(|it| (it.state, it.input, it.reason)) {
        Some((JobCondition::Waiting, ..)) => "is waiting for its turn".to_owned(),
        Some((JobCondition::Failed, Some(_), Some(reason))) => format!("has failed: {reason}"),
        _ => return error,
    };
    Error::input(printable(&format!("the job of {} {what}", output.display())))
}
