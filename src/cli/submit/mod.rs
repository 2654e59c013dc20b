//! The command `submit`: checks a run or another command, writes its batch script and queues it.

mod batch;
mod follow;

use std::ffi::OsString;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, FromArgMatches};
use serde::Serialize;

use self::batch::{QueuedRun, Work};
use super::{Global, Program, each, exit, print, print_json, report_usage};
use crate::cluster::own_command;
use crate::cluster::slurm::{self, Failure};
use crate::engine::each::Template;
use crate::error::{Error, ErrorKind, Result};
use crate::option::Spelling;
use crate::option::names::LOG;
use crate::output::Status;
use crate::spec::JobSpec;

pub(super) const EXAMPLE: &str = "\
Example:
  shardwise submit --ntasks 64 --time 2:00:00 -- run sum scan.h5 -o sum.h5";

#[derive(clap::Args)]
pub(super) struct SubmitArgs {
    /// Print the batch script, and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// Follow the job, and exit with its status
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// The most allocations that the job may take
    #[arg(long, value_name = "N", default_value = "10")]
    max_attempts: NonZeroU32,
    /// The job's log [default: OUT.h5.slurm.log, or JOB-NAME.slurm.log]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// A line of bash to run first, such as 'module load hdf5'; repeatable
    #[arg(long, value_name = "LINE")]
    setup: Vec<String>,
    /// Name options as keywords in messages, for Python
    #[arg(long, hide = true)]
    name_keywords: bool,
    #[command(flatten)]
    slurm: batch::SlurmArgs,
    /// run PROCESS INPUT -o OUT.h5 ..., or any command that exits with 75 to be requeued
    #[arg(last = true, required = true, value_name = "COMMAND", help_heading = None)]
    run: Vec<OsString>,
}

#[derive(Serialize)]
struct Submitted<'a> {
    job_id: u64,
    log: &'a Path,
    #[serde(flatten)]
    status: Option<Status>,
}

impl Program {
    pub(super) fn submit(&self, arguments: &SubmitArgs, global: Global) -> Result<u8> {
        if arguments.name_keywords {
            Spelling::Keyword.adopt();
        }
        if arguments.run.iter().any(|word| word == ":") {
            return Err(Error::usage(
                "srun would take a lone ':' for the start of another command",
            ));
        }
        let (first, mut json) = (&arguments.run[0], global.json);
        let is_option = first.as_encoded_bytes().starts_with(b"-");
        let work = if is_option || self.command().find_subcommand(first).is_some() {
            let matches = match self.parse_run(&arguments.run) {
                Ok(matches) => matches,
                Err(error) => return Ok(report_usage(&error)),
            };
            json |= Global::from_arg_matches(&matches).map_err(Error::usage)?.json;
            self.checked_run(arguments, &matches)?
        } else {
            checked_command(arguments)?
        };
        let output = work.run.as_ref().map(|run| &*run.output);
        let log = log_path(arguments.log.as_deref(), &work.name)?;
        let (program, folder) = (own_command::program()?, std::env::current_dir()?);
        let script =
            batch::script(arguments, &work, &program, &folder, &log).map_err(Error::usage)?;
        if arguments.dry_run {
            return print(script).map(|()| exit::SUCCESS);
        }

        let earlier_log = log.metadata().map_or(0, |log| log.len());
        let job = slurm::submit(&script).map_err(refusal)?;
        log::info!("submitted job {job}; its log is {}", log.display());
        if !json {
            print(format!("{job}\n"))?;
        }
        let mut ending = exit::SUCCESS;
        if arguments.wait {
            ending = follow::until_it_ends(&job, output, &log, earlier_log, global.quiet);
        }
        if json {
            let status = arguments.wait.then(|| Status::of(output?).ok()).flatten();
            print_json(&Submitted { job_id: job.number(), log: &log, status })?;
        }
        Ok(ending)
    }

    fn checked_run(&self, arguments: &SubmitArgs, matches: &ArgMatches) -> Result<Work> {
        let Some(("run", run)) = matches.subcommand() else {
            return Err(Error::usage(
                "only a run can be submitted without the program's name before it: \
                 submit [options] -- run ...",
            ));
        };
        let (JobSpec { each: is_each, options, .. }, job) = self.read_job("run", run)?;
        let (output, job) = (options.output.expect("a run requires an output"), job.only_checked());
        match if is_each { each::check(&job) } else { job.plan().map(drop) } {
            // This machine's memory says little about that of the job's nodes.
            Err(error) if error.kind() == ErrorKind::Memory => {
                log::warn!("the job would not fit on this machine: {error}");
            }
            // An earlier job may yet make the input, or be writing it now.
            Err(error)
                if arguments.slurm.waits_for_other_jobs()
                    && !matches!(error.kind(), ErrorKind::Usage | ErrorKind::Refused) =>
            {
                log::warn!("the job will fail unless those that it depends on mend this: {error}");
            }
            // Its scan may not have begun.
            Err(error) if options.follow && error.kind() == ErrorKind::Input => {
                log::warn!("the job will wait for its scan, and cannot be checked yet: {error}");
            }
            checked => checked?,
        }
        let name = if is_each { Template::new(&output)?.common_name() } else { output.clone() };
        let resumed = self.without_overwrite(&arguments.run);
        Ok(Work { run: Some(QueuedRun { output, keep_going: options.keep_going, resumed }), name })
    }
}

/// A mistyped program should not cost a wait in the queue.
fn checked_command(arguments: &SubmitArgs) -> Result<Work> {
    let program = Path::new(&arguments.run[0]);
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let is_found = program.is_file()
        || std::env::split_paths(&folders).any(|folder| folder.join(program).is_file());
    let may_appear = !arguments.setup.is_empty() || arguments.slurm.waits_for_other_jobs();
    if !is_found && !may_appear {
        return Err(Error::usage(format!(
            "there is no program '{}'. Give a run, as in `submit -- run ...`, or a command that \
             is on the PATH here or after a --setup line",
            program.display()
        )));
    }
    Ok(Work { run: None, name: arguments.slurm.job_name.clone().into() })
}

/// Slurm would fail the job without a word if it could not open the log, and append to any file.
fn log_path(chosen: Option<&Path>, output: &Path) -> Result<PathBuf> {
    let beside_output = || output.with_added_extension("slurm.log");
    let log = std::path::absolute(chosen.map_or_else(beside_output, Path::to_owned))?;
    let mut start = Vec::new();
    let is_binary = log.is_file()
        && std::fs::File::open(&log)?.take(1024).read_to_end(&mut start).is_ok()
        && start.contains(&0);
    let problem = if log.is_dir() || !log.parent().is_some_and(Path::is_dir) {
        "it is a folder, or its folder does not exist"
    } else if is_binary || log == std::path::absolute(output)? {
        "it would spoil a file of data"
    } else {
        return Ok(log);
    };
    Err(Error::usage(format!("cannot log to {}: {problem}; choose another {LOG}", log.display())))
}

fn refusal(failure: Failure) -> Error {
    let message = match failure {
        Failure::Missing(_) => format!("{failure}; load the site's Slurm module, or use --dry-run"),
        Failure::Said(words) => format!("Slurm refused the job: {words}"),
    };
    Error::of_kind(ErrorKind::Cluster, message)
}
