//! What a job is: everything that its shards and merged files must agree on.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::earlier_stages::EarlierStage;
use super::format::{FIRST_FORMAT, FORMAT_OF_MARKS, FORMAT_OF_TYPED_IDENTITY};
use super::passes::Passes;
use super::paths::metadata_if_present;
use super::publish::Draft;
use super::updates::Updates;
use super::{
    Form, OutputPaths, Provenance, ResultLayout, Sample, ShardName, checked_json, digest_of,
};
use crate::error::{Context, Error, Result};
use crate::identity::{Changes, Identity};
use crate::source::BoxChecksums;

/// Enough to know a file again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileStamp {
    pub bytes: u64,
    pub modified: (i64, i64),
}

impl FileStamp {
    /// A group is known by its root document, if it has one: a folder's own size and time change
    /// with a copy, and with any stray file.
    pub(super) fn of_monolithic(paths: &OutputPaths) -> Result<Option<Self>> {
        let found = match metadata_if_present(&super::zarr::head_of(&paths.monolithic))? {
            None => metadata_if_present(&paths.monolithic)?,
            found => found,
        };
        Ok(found.map(|it| Self { bytes: it.len(), modified: (it.mtime(), it.mtime_nsec()) }))
    }
}

/// A further set of parameters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Retry {
    /// Random, so that the shards of a retry that was dropped can never count.
    pub id: String,
    #[serde(rename = "fingerprint")]
    pub identity: Identity,
    /// A JSON object.
    pub parameters: String,
    pub process_version: u32,
    pub time: String,
    /// Stands for the units with failures that it began with.
    pub builds_on: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The version that the job began in, which it keeps to in its geometry and its results.
    #[serde(default = "first_format", skip_serializing_if = "is_first_format")]
    pub format: u64,
    /// Random, and renewed by `--overwrite`, so that older shards can never count.
    pub generation: String,
    #[serde(rename = "fingerprint")]
    pub identity: Identity,
    #[serde(rename = "geometry")]
    pub layout: ResultLayout,
    pub provenance: Provenance,
    /// The positions that the mask excludes, where that is known before the work.
    pub masked: usize,
    /// The monolithic file that `--overwrite` gave leave to remove, until it is removed.
    pub replaces: Option<FileStamp>,
    /// The shards are being deleted, so a missing one is no loss.
    pub deleting: bool,
    /// The further parameters with which failed positions were redone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retries: Vec<Retry>,
    /// How the job was first asked to write its monolithic file, where the shards would not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub form: Option<Form>,
    /// Those before this job, if it is a stage of a chain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_stages: Vec<EarlierStage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passes: Option<Passes>,
    /// What a foreign hook's random generators are seeded from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub seed: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
    /// What it has read of lazy arrays, apart from what lies beside its shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boxes_read: Option<BoxChecksums>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updates: Option<Updates>,
    #[serde(skip)]
    pub digest: OnceLock<String>,
}

fn first_format() -> u64 {
    FIRST_FORMAT
}

fn is_first_format(format: &u64) -> bool {
    *format == FIRST_FORMAT
}

impl Manifest {
    /// Stands for the identity, the geometry and the pass.
    pub(crate) fn digest(&self) -> &str {
        if let Some(Updates { shard_digest: Some(digest), .. }) = &self.updates {
            return digest;
        }
        self.digest.get_or_init(|| {
            let job = (self.identity.without_places(), &self.layout);
            match self.pass_inputs() {
                [] => digest_of(&job),
                handed_on => digest_of(&(job, handed_on)),
            }
        })
    }

    /// The same job, as it would be had it begun in this format.
    pub(super) fn in_format(&self, format: u64) -> Self {
        let mut manifest = Self { format, digest: OnceLock::new(), ..self.clone() };
        manifest.identity = manifest.storable(&self.identity);
        if format < FORMAT_OF_MARKS {
            manifest.layout.columns.iter_mut().for_each(|column| column.marks = Default::default());
        }
        manifest
    }

    /// What the shards of a set of parameters carry.
    pub(crate) fn digest_of_set(&self, set: usize) -> String {
        match set.checked_sub(1) {
            None => self.digest().to_owned(),
            Some(retry) => digest_of(&(self.digest(), &self.retries[retry].id)),
        }
    }

    /// The set of parameters of a file that carries this generation and digest.
    pub(super) fn set_with(&self, generation: &str, digest: &str) -> Result<usize> {
        match (0..=self.retries.len()).find(|&set| self.digest_of_set(set) == digest) {
            Some(set) if generation == self.generation => Ok(set),
            _ => Err(Error::io("it belongs to another job, or to a retry that was dropped")),
        }
    }

    /// `identity`, as this job's format can store it.
    pub(super) fn storable(&self, identity: &Identity) -> Identity {
        match self.format < FORMAT_OF_TYPED_IDENTITY {
            true => identity.clone().in_old_format(),
            false => identity.clone(),
        }
    }

    /// With the parameters of this set.
    pub(super) fn identity_of(&self, set: usize) -> Identity {
        let identity = set.checked_sub(1).map_or(&self.identity, |at| &self.retries[at].identity);
        identity.clone().with_input_at(self.provenance.input.as_deref())
    }

    pub(crate) fn changes(&self, set: usize, wanted: &Identity) -> Changes {
        self.identity_of(set).changes(wanted)
    }

    pub(super) fn is_same_job_as(&self, other: &Self) -> bool {
        self.generation == other.generation
            || self.is_retry_of(other)
            || self.is_update_of(other)
            || self.changes(0, &other.identity_of(0)).is_empty()
    }

    /// Whether the monolithic file is still the one that `--overwrite` discarded. That is removed before
    /// any work, so one that lies beside this job's shards is a copy that the user has put back.
    pub(crate) fn discards_monolithic(&self, paths: &OutputPaths) -> Result<bool> {
        let is_own = |name: &String| ShardName::is_of_generation(name, &self.generation);
        Ok(FileStamp::of_monolithic(paths)?.is_some_and(|found| self.replaces == Some(found))
            && !paths.result_file_names()?.iter().any(is_own))
    }

    pub(crate) fn load(paths: &OutputPaths) -> Result<Option<Self>> {
        let path = paths.manifest();
        match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => checked_json::decode(&bytes.with_context(|| path.display())?)
                .with_context(|| path.display())
                .map(Some),
        }
    }

    pub(crate) fn draft(&self, paths: &OutputPaths) -> Result<Draft> {
        Draft::with_bytes(&paths.manifest(), &checked_json::encode(self, self.format))
    }
}
