//! What a job is: everything that its shards and merged files must agree on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::publish::Draft;
use super::{OutputPaths, ResultLayout, checked_json, digest_of};
use crate::error::{Context, Result};

/// Everything that the results depend on, each under a name that a user would recognise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint(pub BTreeMap<String, String>);

impl Fingerprint {
    /// One phrase for each thing that `now` has otherwise.
    pub(crate) fn differences(&self, now: &Self) -> Vec<String> {
        let shown = |value: Option<&String>| match value {
            Some(text) if text.chars().count() > 120 => {
                text.chars().take(117).chain("...".chars()).collect()
            }
            Some(text) => text.clone(),
            None => "not set".to_owned(),
        };
        let names: BTreeSet<_> = self.0.keys().chain(now.0.keys()).collect();
        let pairs = names.into_iter().map(|name| (name, self.0.get(name), now.0.get(name)));
        pairs
            .filter(|(_, was, is)| was != is)
            .map(|(name, was, is)| format!("{name} was {} and is now {}", shown(was), shown(is)))
            .collect()
    }
}

/// Where the results came from, for people to read. No part of the fingerprint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Provenance {
    pub process: String,
    pub process_version: u32,
    /// A JSON object.
    pub parameters: String,
    pub input: Option<String>,
    /// When the job first started, in RFC 3339.
    pub time: String,
    pub machine: String,
    pub shardwise_version: String,
}

/// Enough to know a file again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileStamp {
    pub bytes: u64,
    pub modified: (i64, i64),
}

impl From<&Metadata> for FileStamp {
    fn from(metadata: &Metadata) -> Self {
        Self { bytes: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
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
    #[serde(skip)]
    pub digest: OnceLock<String>,
}

impl Manifest {
    /// Stands for the fingerprint and the geometry.
    pub(crate) fn digest(&self) -> &str {
        self.digest.get_or_init(|| digest_of(&(&self.fingerprint, &self.layout)))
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
        Draft::with_bytes(&paths.manifest(), &checked_json::encode(self))
    }
}
