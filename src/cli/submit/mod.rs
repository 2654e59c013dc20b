//! The command `submit`: checks a run, writes its batch script and queues it.

mod batch;
mod follow;

use std::ffi::OsString;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use clap::FromArgMatches;
use serde::Serialize;

use self::batch::Run;
use super::arguments::JobArgs;
use super::{Global, Program, each, exit, print, print_json, report_usage};
use crate::cluster::own_command;
use crate::cluster::slurm::{self, Failure};
use crate::engine::each::Template;
use crate::error::{Error, ErrorKind, Result};
use crate::output::{OutputPaths, Status};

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
    /// The file that the job's output is appended to [default: OUT.h5.slurm.log]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// A line of bash to run first, such as 'module load hdf5'; repeatable
    #[arg(long, value_name = "LINE")]
    setup: Vec<String>,
    #[command(flatten)]
    slurm: batch::SlurmArgs,
    /// run PROCESS INPUT -o OUT.h5 ...
    #[arg(last = true, required = true, value_name = "RUN")]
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
        let matches = match self.parse_run(&arguments.run) {
            Ok(matches) => matches,
            Err(error) => return Ok(report_usage(&error)),
        };
        let Some(("run", run)) = matches.subcommand() else {
            return Err(Error::usage("only a run can be submitted: submit [options] -- run ..."));
        };
        let json = global.json || Global::from_arg_matches(&matches).map_err(Error::usage)?.json;
        let (_, flags) = run.subcommand().expect("a process is required");
        let keep_going = flags.get_flag("job-keep-going");
        let flags = JobArgs::from_arg_matches(flags).map_err(Error::usage)?;
        let output = flags.output.expect("a run requires an output");

        let job = self.job(run)?.alone();
        match if flags.each { each::check(&job) } else { job.plan().map(drop) } {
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
            checked => checked?,
        }
        let name = if flags.each { Template::new(&output)?.common_name() } else { output.clone() };
        let log = log_path(arguments.log.as_deref(), &name)?;
        let run = Run {
            program: own_command::program()?,
            folder: std::env::current_dir()?,
            output: &output,
            is_each: flags.each,
            overwrite_notes: name.with_added_extension("slurm.overwrite"),
            log: &log,
            manifest: OutputPaths::new(&output)?.manifest(),
            keep_going,
            resumed: self.without_overwrite(&arguments.run),
        };
        let script = batch::script(arguments, &run).map_err(Error::usage)?;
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
            ending = follow::until_it_ends(&job, &output, &log, earlier_log, global.quiet);
        }
        if json {
            let status = arguments.wait.then(|| Status::of(&output).ok()).flatten();
            print_json(&Submitted { job_id: job.number(), log: &log, status })?;
        }
        Ok(ending)
    }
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
    Err(Error::usage(format!("cannot log to {}: {problem}; choose another --log", log.display())))
}

fn refusal(failure: Failure) -> Error {
    let message = match failure {
        Failure::Missing(_) => format!("{failure}; load the site's Slurm module, or use --dry-run"),
        Failure::Said(words) => format!("Slurm refused the job: {words}"),
    };
    Error::of_kind(ErrorKind::Cluster, message)
}
