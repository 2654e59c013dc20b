//! What became of each job.

use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};

use crate::engine::Report;
use crate::engine::session::Conclusion;
use crate::error::{Error, ErrorKind, Result};
use crate::output::launch_notes::{JobNote, NotedFailure};
use crate::output::{ERROR_STATUS, JobState, exit_status_of_many};
use crate::source::ArrayPath;

/// The outcome of [`Job::run_each`](crate::Job::run_each) or
/// [`Job::plan_each`](crate::Job::plan_each). Every rank gets one, but only rank 0's lists the jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Each<T> {
    pub(super) exit_status: u8,
    /// What stopped the launch early, if something did.
    pub stopped_by: Option<String>,
    /// The wall time.
    pub seconds: f64,
    /// One for each match, in their natural order.
    pub jobs: Vec<EachJob<T>>,
}

impl<T> Each<T> {
    /// The command line's exit status: 75 if work remains, or else 1 if a job has an error, or
    /// else 3 if positions failed, or else 0.
    pub fn exit_status(&self) -> u8 {
        self.exit_status
    }
}

/// One match's job. It has a result or an error, or neither if the launch stopped before it began.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EachJob<T> {
    /// The match.
    #[serde(serialize_with = "with_folder")]
    pub input: ArrayPath,
    /// What `{}` stands for.
    #[serde(skip)]
    pub(super) stem: String,
    /// Its output. Only a plan can do without.
    pub output: Option<PathBuf>,
    /// Its report, which lists no shards, or its plan.
    pub result: Option<T>,
    /// Why it has none.
    pub error: Option<Error>,
}

fn with_folder<S: Serializer>(path: &ArrayPath, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(path)
}

impl<T> EachJob<T> {
    pub(super) fn end(&mut self, outcome: Result<T>) {
        (self.result, self.error) = match outcome {
            Ok(result) => (Some(result), None),
            Err(error) => (None, Some(error)),
        };
    }

    pub(super) fn has_run(&self) -> bool {
        self.result.is_some() || self.error.is_some()
    }

    pub(super) fn without_result<U>(self) -> EachJob<U> {
        let Self { input, stem, output, error, .. } = self;
        EachJob { input, stem, output, result: None, error }
    }
}

impl<T> Each<T> {
    pub(crate) fn errors(&self) -> impl Iterator<Item = &Error> {
        self.jobs.iter().filter_map(|job| job.error.as_ref())
    }

    /// A mistake in the options fails every job alike, and is said once.
    pub(super) fn shared_usage_error(&self) -> Option<Error> {
        let is_of_all = |error: &&Error| {
            error.kind() == ErrorKind::Usage
                && self.jobs.iter().all(|job| job.error.as_ref() == Some(error))
        };
        self.errors().next().filter(is_of_all).cloned()
    }
}

impl Each<Report> {
    pub(super) fn of_runs(
        jobs: Vec<EachJob<Report>>,
        stopped_by: Option<&str>,
        awaits_more: bool,
        seconds: f64,
    ) -> Self {
        let to_come =
            (awaits_more && stopped_by.is_some()).then_some(JobState::Partial.exit_status());
        let exit_status = exit_status_of_many(jobs.iter().map(EachJob::exit_status).chain(to_come));
        let is_unfinished = exit_status == JobState::Partial.exit_status();
        let stopped_by = if is_unfinished { stopped_by.map(str::to_owned) } else { None };
        Self { exit_status, stopped_by, seconds, jobs }
    }
}

impl EachJob<Report> {
    fn exit_status(&self) -> u8 {
        match (&self.result, &self.error) {
            (Some(report), _) => report.status.state.exit_status(),
            (None, Some(_)) => ERROR_STATUS,
            (None, None) => JobState::Partial.exit_status(),
        }
    }

    /// What `status` cannot learn from the job's files. A job with a report has all there.
    pub(super) fn note(&self) -> Option<JobNote> {
        let (Some(output), None) = (self.output.clone(), &self.result) else { return None };
        let failure = self.error.as_ref().map(|it| NotedFailure::new(&output, it.to_string()));
        Some(JobNote { output, input: self.input.absolute().to_string(), failure })
    }
}

impl<T: Conclusion> Conclusion for Each<T> {
    fn abridged(self) -> Self {
        Self { jobs: Vec::new(), ..self }
    }
}
