//! Numbers that change whenever an array's files may have.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::Source;
use crate::array::bytes_of;
use crate::error::{Context, Result};

/// A part of a joined array.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartVersion {
    /// Stands for its name, wherever its folder is.
    pub name: u64,
    /// Stands for its files, and for how it is fitted to the other parts.
    pub version: u64,
    /// Along the joined axis.
    pub end: usize,
    pub is_one_file: bool,
}

pub(crate) type PartVersions = Arc<dyn Fn() -> Result<Vec<PartVersion>> + Send + Sync>;

/// One file of this node, as it is now.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileVersion {
    device: u64,
    stamp: u64,
}

impl FileVersion {
    pub(super) fn of(file: &Metadata) -> Self {
        Self { device: file.dev(), stamp: stamp(file) }
    }
}

/// The time of the last change is in it too, since a program cannot set that back.
pub(super) fn stamp(file: &Metadata) -> u64 {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    let words = [&[file.ino(), file.len()][..], &times.map(i64::cast_unsigned)].concat();
    xxh3_64(bytes_of(&words))
}

/// The time of the last change of status is in it, since no copy or `touch` can put that back.
pub(super) fn add_file(hasher: &mut Xxh3, path: &Path) -> Result<()> {
    let file = path.metadata().with_context(|| path.display())?;
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    hasher.update(format!("{} {times:?}", file.len()).as_bytes());
    Ok(())
}

pub(crate) fn version_of_files(source: &dyn Source) -> Result<u64> {
    let mut hasher = Xxh3::new();
    source.for_each_file(&mut |name, path| {
        hasher.update(name.as_bytes());
        add_file(&mut hasher, path)
    })?;
    Ok(hasher.digest())
}

/// It stays while a file is written to, and changes when another takes its name.
pub(crate) fn lineage_of(path: &Path) -> u64 {
    let birth = path.metadata().ok().map(|file| (file.ino(), file.created().ok()));
    xxh3_64(format!("{birth:?}").as_bytes())
}
