//! What ranks say to each other between jobs.
//!
//! A rank speaks only when asked, so these messages never meet those of a job on all ranks.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Each, EachJob};
use crate::cluster::Share;
use crate::engine::Report;
use crate::error::Result;
use crate::source::ArrayPath;

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Run this with all other ranks. There is no reply until `Account` asks for it.
    Together(AssignedJob),
    Account,
    /// Run this alone, within this share of your node.
    Apart(AssignedJob, Share),
    /// With the reason. There is no reply.
    Stop(String),
    /// With the outcome for the caller. There is no reply.
    End(Result<Each<Report>>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    /// Of a job that the rank has run alone.
    pub outcome: Option<Result<Report>>,
    /// Why the rank can take no more jobs.
    pub stop: Option<String>,
}

/// One job. Its input is in pieces, since an [`ArrayPath`] is serialised without its folder.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AssignedJob {
    file: OsString,
    dataset: Option<String>,
    pub stem: String,
    pub output: Option<PathBuf>,
    pub overwrite: bool,
}

impl AssignedJob {
    pub(super) fn new<T>(job: &EachJob<T>, overwrite: bool) -> Self {
        let (file, dataset) = (job.input.file().into(), job.input.dataset().map(str::to_owned));
        let is_pending = || job.output.as_deref().is_some_and(super::overwriting::is_pending);
        let (stem, output) = (job.stem.clone(), job.output.clone());
        Self { file, dataset, stem, output, overwrite: overwrite || is_pending() }
    }

    pub(super) fn input(&self) -> ArrayPath {
        ArrayPath::of_parts(&self.file, self.dataset.as_deref())
    }
}
