//! How many jobs stand, from their files and the notes of their launches.

mod finding;
mod text;

use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use self::finding::Found;
use super::claim::Claim;
use super::{JobState, OutputPaths, Status, overwriting};
use crate::error::{Error, Result};

/// The state of many jobs. It prints as a table.
///
/// ```no_run
/// use shardwise::{JobCondition, Overview};
///
/// let shift = Overview::of(["out/*.h5"])?;
/// for job in shift.jobs.iter().filter(|job| job.state == JobCondition::Failed) {
///     println!("{}: {:?}", job.output.display(), job.reason);
/// }
/// # Ok::<(), shardwise::Error>(())
/// ```
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overview {
    exit_status: u8,
    /// In the natural order of their outputs.
    pub jobs: Vec<JobSummary>,
}

/// One job of an [`Overview`]. It has no counts until it has stored something.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobSummary {
    /// Its output, which may not exist yet.
    #[serde(serialize_with = "as_text")]
    pub output: PathBuf,
    /// Its input.
    pub input: Option<String>,
    /// How it stands.
    pub state: JobCondition,
    /// Positions computed.
    pub done: Option<usize>,
    /// Positions that failed, in any stage or pass.
    pub failed: Option<usize>,
    /// Positions that are left out, such as those that a scan never reached.
    pub masked: Option<usize>,
    /// Positions still to compute.
    pub pending: Option<usize>,
    /// All positions. Those of a scan that is being followed grow.
    pub positions: Option<usize>,
    /// Why it failed, where it died, what its scan lacks, or what has changed in its input.
    pub reason: Option<String>,
}

fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// How one of many jobs stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum JobCondition {
    /// A launch of many jobs knows its input, and has not taken it up.
    Waiting,
    /// A run is writing it now.
    Running,
    /// It is unfinished, and no run is at work on it.
    Interrupted,
    /// Every position is done or masked.
    Complete,
    /// It is complete as far as its scan went, which ended short.
    StoppedEarly,
    /// No work remains, but some positions failed.
    CompleteWithFailures,
    /// It ended in an error, or its files cannot be read.
    Failed,
}

impl JobCondition {
    fn exit_status(self) -> u8 {
        match self {
            Self::Waiting | Self::Running | Self::Interrupted => JobState::Partial.exit_status(),
            Self::Complete | Self::StoppedEarly => JobState::Complete.exit_status(),
            Self::CompleteWithFailures => JobState::CompleteWithFailures.exit_status(),
            Self::Failed => ERROR_STATUS,
        }
    }
}

pub(crate) const ERROR_STATUS: u8 = 1;

/// Work that remains comes first, so that a queued job is not given up for one bad file.
pub(crate) fn exit_status_of_many(statuses: impl Iterator<Item = u8> + Clone) -> u8 {
    let [partial, with_failures] =
        [JobState::Partial, JobState::CompleteWithFailures].map(JobState::exit_status);
    let is_found = |wanted: &u8| statuses.clone().any(|status| status == *wanted);
    [partial, ERROR_STATUS, with_failures].into_iter().find(is_found).unwrap_or(0)
}

impl Overview {
    /// Reads the state of the jobs with these outputs, each a name or a pattern such as `out/*.h5`.
    /// A pattern also finds the jobs that have no output yet. One that finds none is an error.
    pub fn of(outputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let found = finding::jobs(outputs)?;
        let jobs: Vec<_> = found.into_iter().map(JobSummary::of).collect();
        let exit_status = exit_status_of_many(jobs.iter().map(|job| job.state.exit_status()));
        Ok(Self { exit_status, jobs })
    }

    /// The command line's exit status: 75 if a job is waiting, running or interrupted, or else 1
    /// if one has failed, or else 3 if positions failed, or else 0.
    pub fn exit_status(&self) -> u8 {
        self.exit_status
    }

    /// Whether `name` stands for any number of outputs.
    pub(crate) fn is_pattern(name: &Path) -> bool {
        finding::as_pattern(name).is_some()
    }
}

impl JobSummary {
    fn of(Found { output, note, is_in_live_launch }: Found) -> Self {
        let paths = OutputPaths::new(&output);
        let is_running = || paths.as_ref().is_ok_and(is_locked);
        // A run may begin or end between any two looks.
        let (was_running, stored) = (is_running(), Status::with_named_input(&output));
        let (noted_input, failure) = note.map(|it| (it.input, it.failure)).unzip();
        let failure = failure.flatten().filter(|it| it.stands(&output));
        let (state, reason) = match (&stored, failure) {
            _ if was_running || is_running() => (JobCondition::Running, None),
            (_, Some(failure)) => (JobCondition::Failed, Some(failure.cause)),
            _ if overwriting::is_pending(&output) => {
                (JobCondition::Waiting, Some("its results are to be overwritten".into()))
            }
            (Ok((status, _)), None) => condition_of(status, is_in_live_launch),
            (Err(error), None) => condition_without_status(&paths, error, noted_input.is_some()),
        };
        let (status, stored_input) = stored.ok().unzip();
        let count = |of: fn(&Status) -> usize| status.as_ref().map(of);
        Self {
            input: noted_input.or(stored_input.flatten()),
            output,
            state,
            done: count(|it| it.done),
            failed: count(|it| it.failed + it.failed_earlier),
            masked: count(|it| it.masked),
            pending: count(|it| it.pending),
            positions: count(|it| it.positions),
            reason,
        }
    }
}

fn is_locked(paths: &OutputPaths) -> bool {
    Claim::is_held(paths) || paths.begun_stages().any(|(_, stage)| Claim::is_held(&stage))
}

fn condition_of(status: &Status, is_in_live_launch: bool) -> (JobCondition, Option<String>) {
    let is_unfinished = status.state == JobState::Partial || status.merged_bytes.is_some();
    let state = match status.state {
        _ if is_unfinished && is_in_live_launch => JobCondition::Waiting,
        _ if is_unfinished => JobCondition::Interrupted,
        _ if !status.damaged_files.is_empty() => JobCondition::Failed,
        JobState::CompleteWithFailures => JobCondition::CompleteWithFailures,
        _ if status.stopped_early.is_empty() => JobCondition::Complete,
        _ => JobCondition::StoppedEarly,
    };
    let damaged = status.damaged_files.iter().map(|it| format!("{} is damaged", it.display()));
    let death = status.suspects.first().map(|it| format!("at {}: {}", it.place, it.reason));
    let failure = status.failures.first().map(|it| it.reason.clone());
    let causes = damaged.chain(death).chain(failure).chain(status.stopped_early.iter().cloned());
    let causes = Vec::from_iter(causes.chain(status.input_changed.clone()));
    (state, (!causes.is_empty()).then(|| causes.join("; ")))
}

fn condition_without_status(
    paths: &Result<OutputPaths>,
    error: &Error,
    is_noted: bool,
) -> (JobCondition, Option<String>) {
    match paths.as_ref().ok().filter(|it| !it.monolithic.exists() && !it.manifest().exists()) {
        Some(_) if is_noted => (JobCondition::Waiting, None),
        Some(paths) if paths.folder.is_dir() => (JobCondition::Interrupted, None),
        _ => (JobCondition::Failed, Some(error.to_string())),
    }
}
