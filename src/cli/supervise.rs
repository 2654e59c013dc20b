//! Leaving a run to children, and the hidden command by which a batch script asks one.

use std::ffi::OsString;

use clap::{Args, Parser, Subcommand};

use super::{Program, exit, print, report_error};
use crate::cluster;
use crate::error::{Error, Result};
use crate::spec::JobSpec;
use crate::supervise::queue::{QueuedAttempt, Verdict};
use crate::supervise::{SupervisedJob, child};

/// It is parsed apart from the other commands, which keeps it out of the manual and completions.
#[derive(Parser)]
struct SuperviseArgs {
    /// A word of the run, if the job is one; repeatable
    #[arg(long, allow_hyphen_values = true)]
    word: Vec<OsString>,
    #[command(subcommand)]
    question: Question,
}

#[derive(Subcommand)]
enum Question {
    /// A text that changes when a run overwrites the output
    Stamp,
    /// How far the job has got
    Progress,
    /// `requeue`, or the job's exit status and any advice
    Verdict(VerdictArgs),
}

#[derive(Args)]
struct VerdictArgs {
    /// The answer to `progress` before the attempt
    #[arg(long)]
    before: String,
    #[arg(long)]
    status: u8,
    #[arg(long)]
    attempt: u32,
    #[arg(long)]
    most_attempts: u32,
    #[arg(long)]
    timed_out: bool,
    #[arg(long)]
    preempted: bool,
    #[arg(long)]
    cancelled: bool,
}

impl Program {
    /// Under `--keep-going` and with no launcher, leaves the run to children, and never returns.
    pub(super) fn hand_to_children(&self, spec: &JobSpec) {
        let job = SupervisedJob::of(spec);
        if job.keep_going && !child::is_child() && cluster::launcher_rank().is_none() {
            let status = child::supervise(job, &self.resume_command());
            // What follows in the program's `main` has been done by the last child.
            std::process::exit(status.unwrap_or_else(|error| report_error(&error)).into());
        }
    }

    pub(super) fn answer_script(&self, words: &[OsString]) -> Result<u8> {
        let arguments = SuperviseArgs::try_parse_from(words).map_err(Error::usage)?;
        let mut job = None;
        if !arguments.word.is_empty() {
            let matches = self.parse_run(&arguments.word).map_err(Error::usage)?;
            if let Some(run) = matches.subcommand_matches("run") {
                job = Some(SupervisedJob::of(&self.read_spec("run", run)?));
            }
        }
        let answer = match &arguments.question {
            Question::Stamp => job.map(|job| job.stamp()).unwrap_or_default(),
            Question::Progress => {
                let progress = job.map(|job| job.progress()).unwrap_or_default();
                serde_json::to_string(&progress).map_err(Error::io)?
            }
            Question::Verdict(facts) => {
                let before = serde_json::from_str(&facts.before).unwrap_or_default();
                let attempt = QueuedAttempt {
                    exit_status: facts.status,
                    number: facts.attempt,
                    most: facts.most_attempts,
                    is_timed_out: facts.timed_out,
                    is_preempted: facts.preempted,
                    is_cancelled: facts.cancelled,
                };
                match attempt.verdict(job.as_ref().map(|job| (job, &before))) {
                    Verdict::Requeue => "requeue".into(),
                    Verdict::End(status, advice) => {
                        format!("{status} {}", advice.unwrap_or_default())
                    }
                }
            }
        };
        // The program may print things of its own, so the answer has a marked line.
        print(format!("\nshardwise answers: {answer}\n")).map(|()| exit::SUCCESS)
    }
}
