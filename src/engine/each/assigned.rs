//! One of a launch's jobs, as rank 0 gives it to the ranks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::EachJob;
use crate::engine::launch::OwnJob;
use crate::output::{OutputPaths, overwriting};
use crate::source::ArrayPath;
use crate::spec::JobOptions;

/// Its input is in pieces, since an [`ArrayPath`] is serialised without its folder.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) struct AssignedJob {
    file: OsString,
    dataset: Option<String>,
    stem: String,
    pub output: Option<PathBuf>,
    overwrite: bool,
    retry_failed: bool,
}

impl AssignedJob {
    pub(super) fn new<T>(job: &EachJob<T>, OwnJob { options, controls, .. }: OwnJob<'_>) -> Self {
        let output: Option<&Path> = job.output.as_deref();
        let has_retried = |after| output.and_then(OutputPaths::finished_at) > Some(after);
        Self {
            file: job.input.file().into(),
            dataset: job.input.dataset().map(str::to_owned),
            stem: job.stem.clone(),
            output: job.output.clone(),
            overwrite: options.overwrite && !job.has_run()
                || output.is_some_and(overwriting::is_pending),
            retry_failed: options.retry_failed
                && !job.has_run()
                && !controls.retried_after.is_some_and(has_retried),
        }
    }

    pub(in crate::engine) fn input(&self) -> ArrayPath {
        ArrayPath::of_parts(&self.file, self.dataset.as_deref())
    }

    pub(in crate::engine) fn options(&self, of_launch: &JobOptions) -> JobOptions {
        let Self { stem, output, overwrite, retry_failed, .. } = self.clone();
        let mut options = JobOptions { output, overwrite, retry_failed, ..of_launch.clone() };
        (options.input.input, options.input.stem) = (Some(self.input()), Some(stem));
        // It is the shift that waits for a scan, so that no rank is held by one.
        options.idle = options.follow.then_some(Duration::ZERO);
        options
    }
}
