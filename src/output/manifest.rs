//! What a job is: everything that its shards and merged files must agree on.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::earlier_stages::EarlierStage;
use super::format::{FIRST_FORMAT, FORMAT_OF_MARKS};
use super::paths::metadata_if_present;
use super::publish::Draft;
use super::{Form, OutputPaths, Provenance, ResultLayout, checked_json, digest_of};
use crate::error::{Context, Error, Result};

/// Everything that the results depend on, each under a name that a user would recognise.
///
/// Stored shards carry a digest of it, so a feature adds an entry only to a job that uses it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint(pub BTreeMap<String, String>);

impl Fingerprint {
    /// A number follows, for each array that has other values than its stored ones.
    pub(crate) const VALUES: &str = "the reading of values (--values)";

    /// The names of the things that `now` has otherwise. A hash of first values that could not be
    /// read at the time, on either side, says nothing.
    pub(super) fn differing<'a>(&'a self, now: &'a Self) -> impl Iterator<Item = &'a str> {
        let names: BTreeSet<_> = self.0.keys().chain(now.0.keys()).map(String::as_str).collect();
        names.into_iter().filter(|&name| {
            let values = [self.0.get(name), now.0.get(name)];
            let is_unknown = name.contains("the hash of")
                && name.ends_with("first values")
                && values.iter().any(|value| value.is_none_or(|hash| hash == "unreadable"));
            values[0] != values[1] && !is_unknown
        })
    }

    pub(crate) fn matches(&self, now: &Self) -> bool {
        self.differing(now).next().is_none()
    }
}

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
    pub fingerprint: Fingerprint,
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
    pub fingerprint: Fingerprint,
    #[serde(rename = "geometry")]
    pub layout: ResultLayout,
    pub provenance: Provenance,
    /// The positions that the mask excludes, where that is known before the work.
    pub masked: usize,
    /// The monolithic file that `--overwrite` gave leave to remove, should it still be there.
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
    /// Stands for the fingerprint and the geometry.
    pub(crate) fn digest(&self) -> &str {
        self.digest.get_or_init(|| digest_of(&(&self.fingerprint, &self.layout)))
    }

    /// The same job, as it would be had it begun in this format.
    pub(super) fn in_format(&self, format: u64) -> Self {
        let mut manifest = Self { format, digest: OnceLock::new(), ..self.clone() };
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

    pub(crate) fn fingerprint_of(&self, set: usize) -> &Fingerprint {
        set.checked_sub(1).map_or(&self.fingerprint, |retry| &self.retries[retry].fingerprint)
    }

    /// Whether the monolithic file is still the one that `--overwrite` discarded.
    pub(crate) fn discards_monolithic(&self, paths: &OutputPaths) -> Result<bool> {
        Ok(FileStamp::of_monolithic(paths)?.is_some_and(|found| self.replaces == Some(found)))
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
