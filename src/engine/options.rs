//! A job's options, and the checks on them that need no input.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::metadata::KeptStage;
use super::progress::StageNumber;
use super::stop::{GiveUp, Stop};
use super::{Cancel, Watcher};
use crate::cluster::{Share, SignalTrap};
use crate::error::{Error, Result};
use crate::output::{Compression, Form, Manifest, Merge, OutputPaths};
use crate::spec::JobOptions;

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub job: JobOptions,
    /// Among many jobs, those that were finished after this have had their retry.
    pub retried_after: Option<SystemTime>,
    pub show_progress: bool,
    pub watcher: Option<Watcher>,
    pub stop_on_signals: bool,
    pub cancel: Option<Cancel>,
    /// The name and version that the program gives itself.
    pub program: Option<(String, String)>,
    /// Ends the program, for this reason, when a stop comes in a step that cannot be interrupted.
    pub give_up: Option<GiveUp>,
    /// The output of the stage whose result is this job's input.
    pub earlier_stage: Option<PathBuf>,
    pub stage: StageNumber,
    /// The earlier stages whose other results go into this job's output.
    pub kept: Vec<KeptStage>,
    /// The stop of a launch with many jobs, of which this is one.
    pub outer_stop: Option<Arc<Stop>>,
    /// What such a launch has given to each rank of this job, if that does not have them all.
    pub allotted: Vec<Share>,
}

impl std::ops::Deref for Options {
    type Target = JobOptions;

    fn deref(&self) -> &JobOptions {
        &self.job
    }
}

impl std::ops::DerefMut for Options {
    fn deref_mut(&mut self) -> &mut JobOptions {
        &mut self.job
    }
}

impl Options {
    pub(super) fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut options = self.clone();
        change(&mut options);
        options
    }

    /// The time limit counts from now.
    pub(super) fn new_stop(&self, is_run: bool) -> Arc<Stop> {
        if let Some(outer) = &self.outer_stop {
            return outer.inner();
        }
        let signals = (self.stop_on_signals && is_run).then(SignalTrap::set);
        let deadline = self.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        Stop::new(signals, self.cancel.clone(), deadline, self.give_up)
    }

    /// Whether the job among many that has this output is to redo its failed positions.
    pub(super) fn retries(&self, output: Option<&Path>) -> bool {
        let has_retried = |after| output.and_then(OutputPaths::finished_at) > Some(after);
        self.retry_failed && !self.retried_after.is_some_and(has_retried)
    }

    /// For a stage whose result only the next one reads.
    pub(super) fn for_stage(&self) -> Self {
        let job = JobOptions {
            merge: Merge::Virtual,
            compression: Compression::None,
            chunks: None,
            delete_shards: false,
            overwrite: false,
            ..self.job.clone()
        };
        Self { job, kept: Vec::new(), ..self.clone() }
    }

    pub(super) fn form_for(&self, manifest: &Manifest) -> Form {
        let compression = Some(self.compression).filter(|&it| it != Compression::None);
        manifest.form_with(self.chunks.as_deref(), compression)
    }
}

pub(super) fn check_multiplier(multiplier: f64) -> Result<()> {
    if multiplier >= 1.0 && multiplier.is_finite() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "the memory multiplier must be a number of at least 1, not {multiplier}"
    )))
}

pub(super) fn check_merge(
    merge: Merge,
    compression: Compression,
    delete_shards: bool,
) -> Result<()> {
    if delete_shards && merge != Merge::Both {
        return Err(Error::usage(
            "--delete-shards needs --merge both, or no results would be left",
        ));
    }
    compression.check().map(drop)
}
