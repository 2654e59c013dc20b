//! What a job's hook gave at a few positions and which files it read, by which a rerun knows it.
//!
//! Ranks append samples to a file beside the shards, as they come by them. The manifest in a merged
//! file has them all, and that of a later pass or stage has the job's first.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::format::FORMAT_OF_SAMPLES;
use super::publish::{cannot_write, remove_if_present};
use super::wanted::another_job;
use super::{Manifest, OutputPaths, Record, checked_json};
use crate::array::Region;
use crate::error::{Context, Error, Result};
use crate::h5::close_checked;
use crate::process::observed::{MOST_OPENED_FILES, OpenedFile};
use crate::source::Sight;

const SAMPLES: &str = "samples.jsonl";
/// The most calls that a pass or stage takes over from those before it.
const MOST_INHERITED: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Sample {
    Call(CallSample),
    Finish(FinishSample),
    File(OpenedFile),
    /// What the hook has looked at, in a job that does not note that for each unit.
    Sight(Sight),
}

/// What `finish` gave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FinishSample {
    /// Stands for the results that it had the totals of.
    pub content: String,
    /// Stands for the kind of processor.
    pub processor: String,
    pub summaries: Vec<Excerpt>,
}

/// What one call of the hook gave, on one position or block at which it did not fail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallSample {
    /// Stands for the steps, their parameters and the pass.
    pub hook: String,
    /// Which of that hook's few samples it is.
    pub slot: usize,
    /// A box of the grid.
    pub region: Region,
    /// Stands for the kind of processor.
    pub processor: String,
    /// One for each output, ragged result and reduction.
    pub results: Vec<Excerpt>,
}

/// An array of any size, in a few numbers. Those are text, since JSON has no NaN.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Excerpt {
    pub len: usize,
    pub numbers: String,
}

#[derive(Serialize, Deserialize)]
struct Line {
    generation: String,
    sample: Sample,
}

impl Sample {
    /// Ranks know nothing of each other's samples, so many come twice.
    fn add_to(self, all: &mut Vec<Self>) {
        let is_new = match &self {
            Self::Call(new) => !all.iter().any(
                |it| matches!(it, Self::Call(it) if (&it.hook, it.slot) == (&new.hook, new.slot)),
            ),
            Self::File(new) => {
                let files = all.iter().filter(|it| matches!(it, Self::File(_))).count();
                !all.contains(&self)
                    && (files < MOST_OPENED_FILES
                        || all.iter().any(|it| matches!(it, Self::File(it) if it.path == new.path)))
            }
            Self::Sight(_) => !all.contains(&self),
            Self::Finish(_) => {
                all.retain(|it| !matches!(it, Self::Finish(_)));
                true
            }
        };
        if is_new {
            all.push(self);
        }
    }
}

impl Manifest {
    /// Its own, and those that ranks have added in `folder`. A line that is damaged is left out.
    pub(crate) fn samples_with_those_in(&self, folder: &Path) -> Vec<Sample> {
        let (mut all, bytes) = (self.samples.clone(), std::fs::read(folder.join(SAMPLES)));
        for line in bytes.unwrap_or_default().split(|&byte| byte == b'\n') {
            if let Ok(Line { generation, sample }) = checked_json::decode(line)
                && generation == self.generation
            {
                sample.add_to(&mut all);
            }
        }
        all
    }

    /// All that are left of the stored job's.
    pub(crate) fn stored_samples(&self, paths: &OutputPaths) -> Vec<Sample> {
        let samples = self.samples_with_those_in(&paths.folder);
        if samples != self.samples {
            return samples;
        }
        match Record::read(&paths.monolithic).or_else(|_| Record::read(&paths.reduced())) {
            Ok(record) if record.manifest.generation == self.generation => record.manifest.samples,
            _ => samples,
        }
    }

    /// Once a job is finished, only its first pass can be set up again.
    pub(super) fn inherit_samples(&mut self, earlier: &Self, paths: &OutputPaths) {
        self.samples = earlier.stored_samples(paths);
        let mut calls = 0..MOST_INHERITED;
        self.samples.retain(|sample| match sample {
            Sample::Call(_) => calls.next().is_some(),
            Sample::Finish(_) | Sample::Sight(_) => false,
            Sample::File(_) => true,
        });
    }

    pub(crate) fn takes_samples(&self) -> bool {
        self.format >= FORMAT_OF_SAMPLES
    }

    /// It is not synced, since a job that has lost its samples still resumes.
    pub(crate) fn add_sample(&self, folder: &Path, sample: Sample) -> Result<()> {
        let (path, generation) = (folder.join(SAMPLES), self.generation.clone());
        let line = checked_json::encode(&Line { generation, sample }, self.format);
        let file = File::options().create(true).append(true).open(&path);
        let written = file.and_then(|mut it| it.write_all(&line).and_then(|()| close_checked(it)));
        written.with_context(|| cannot_write(&path))
    }
}

impl OutputPaths {
    /// It is there while a hook is called on its samples, and so after one has died of that.
    pub(crate) fn note_of_check(&self) -> PathBuf {
        self.folder.join("checking")
    }

    pub(super) fn remove_samples(&self) -> Result<()> {
        remove_if_present(&self.note_of_check())?;
        remove_if_present(&self.folder.join(SAMPLES))
    }

    pub(crate) fn holds_another_hook(&self, difference: &str) -> Error {
        another_job(self, &difference, "")
    }
}
