//! Whether two ranks read the same input, where each node may have a copy of its own.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, ErrorKind, Result};

/// Only the named file or folder is looked at, since a walk of a store by every rank would not scale.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct InputCopy {
    name: String,
    /// A folder's depends on the file system.
    bytes: Option<u64>,
    /// In whole seconds, which is all that some copying tools keep.
    modified: i64,
}

impl InputCopy {
    pub(super) fn at(path: &Path) -> Result<Self> {
        let found = path.metadata().with_context(|| path.display())?;
        Ok(Self {
            name: path.display().to_string(),
            bytes: found.is_file().then_some(found.len()),
            modified: found.mtime(),
        })
    }

    pub(super) fn check_against(&self, of_rank_0: &Self) -> Result<()> {
        if self == of_rank_0 {
            return Ok(());
        }
        Err(Error::of_kind(
            ErrorKind::Cluster,
            format!(
                "{} has another size or modification time here than on rank 0; \
                 give each node its copy with `cp -a` or `sbcast -p`",
                self.name
            ),
        ))
    }
}
