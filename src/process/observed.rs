//! What an interpreter sees its hook use, though no parameter shows it: files and random numbers.

use std::fs::Metadata;
use std::sync::{Mutex, MutexGuard};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// A hook may open a file for each position, and a manifest must stay small.
pub(crate) const MOST_OPENED_FILES: usize = 256;

/// A file that a hook has opened by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenedFile {
    /// As the hook gave it, so a relative one moves with the working folder.
    pub path: String,
    /// `None` says that the hook also writes it, so that none of its versions counts.
    pub version: Option<FileVersion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileVersion {
    pub(super) bytes: u64,
    pub(super) modified: Option<SystemTime>,
    pub(super) digest: Option<u64>,
}

impl FileVersion {
    /// A file that was written anew with the same contents is unchanged.
    pub(crate) fn is_that_of(&self, path: &str, file: &Metadata) -> bool {
        file.len() == self.bytes
            && (file.modified().ok() == self.modified
                || self.digest.is_some_and(|it| digest_of_file(path) == Some(it)))
    }
}

pub(super) fn digest_of_file(path: &str) -> Option<u64> {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    let (mut file, mut piece) = (std::fs::File::open(path).ok()?, vec![0; 64 << 10]);
    loop {
        match std::io::Read::read(&mut file, &mut piece).ok()? {
            0 => return Some(hasher.digest()),
            len => hasher.update(&piece[..len]),
        }
    }
}

/// What all of one hook's calls in this process have used.
#[derive(Default)]
pub(crate) struct Observer(Mutex<UsesOfJob>);

#[derive(Default)]
pub(crate) struct UsesOfJob {
    /// It only grows.
    pub files: Vec<OpenedFile>,
    pub has_drawn: bool,
    input: Option<String>,
}

impl Observer {
    pub(crate) fn uses(&self) -> MutexGuard<'_, UsesOfJob> {
        self.0.lock().expect("never poisoned")
    }

    /// Each match of a pattern is a job of its own.
    pub(crate) fn follow(&self, input: Option<String>) {
        let mut uses = self.uses();
        if input.is_some() && input != uses.input {
            *uses = UsesOfJob { input, ..UsesOfJob::default() };
        }
    }
}
