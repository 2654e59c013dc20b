//! The folder of a job's re-sliced input, and the note beside the shards that says where it is.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::format::NEWEST_FORMAT;
use super::publish::{
    Draft, cannot_write, file_names, folder_of, remove_drafts_in, remove_if_present, sync_folder,
};
use super::{OutputPaths, checked_json, random_id};
use crate::array::{Grid, Ranges};
use crate::error::{Context, Result};

const SLAB_PREFIX: &str = "slab-";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scratch {
    pub generation: String,
    /// In the folder's name, and in every checksum there.
    pub id: u32,
    /// Where the user wants the folder. Otherwise it lies among the shards, and moves with them.
    pub parent: Option<PathBuf>,
    /// How the input is cut into slabs.
    pub slabs: Grid,
}

impl Scratch {
    pub(crate) fn new(generation: &str, parent: Option<PathBuf>, slabs: Grid) -> Self {
        let id = crc32fast::hash(random_id().as_bytes());
        Self { generation: generation.to_owned(), id, parent, slabs }
    }

    /// A note that cannot be read only makes the pass start again.
    pub(crate) fn load(paths: &OutputPaths) -> Option<Self> {
        checked_json::decode(&fs::read(paths.scratch_note()).ok()?).ok()
    }

    pub(crate) fn folder(&self, shards: &Path) -> PathBuf {
        self.parent.as_deref().unwrap_or(shards).join(format!("shardwise-scratch-{:08x}", self.id))
    }

    pub(crate) fn slab_path(folder: &Path, slab: usize) -> PathBuf {
        folder.join(format!("{SLAB_PREFIX}{slab}"))
    }

    /// The slabs that are there, each whole.
    pub(crate) fn stored(&self, paths: &OutputPaths) -> Result<Ranges> {
        let number = |name: String| name.strip_prefix(SLAB_PREFIX)?.parse::<u32>().ok();
        let numbers = file_names(&self.folder(&paths.folder))?.into_iter().filter_map(number);
        Ok(Ranges::union(numbers.map(|slab| slab as usize..slab as usize + 1)))
    }

    /// Takes the place of any other. The note comes first, so that no kill leaves a folder without one.
    pub(crate) fn begin(&self, paths: &OutputPaths) -> Result<()> {
        if Self::load(paths).is_none_or(|noted| noted.id != self.id) {
            Self::discard(paths, None)?;
            Draft::with_bytes(&paths.scratch_note(), &checked_json::encode(self, NEWEST_FORMAT))?
                .publish()?;
        }
        let folder = self.folder(&paths.folder);
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => remove_drafts_in(&folder),
            created => created.with_context(|| cannot_write(&folder)),
        }?;
        sync_folder(folder_of(&folder))
    }

    /// Removes a job's scratch space, unless it belongs to the generation `kept`.
    pub(crate) fn discard(paths: &OutputPaths, kept: Option<&str>) -> Result<()> {
        match Self::load(paths) {
            Some(noted) if Some(&*noted.generation) == kept => return Ok(()),
            Some(noted) if noted.folder(&paths.folder).exists() => {
                let folder = noted.folder(&paths.folder);
                fs::remove_dir_all(&folder)
                    .with_context(|| format!("cannot delete {}", folder.display()))?;
                sync_folder(folder_of(&folder))?;
            }
            // A finished job may lie in a folder that cannot be changed.
            _ if !paths.scratch_note().exists() => return Ok(()),
            _ => {}
        }
        remove_if_present(&paths.scratch_note())?;
        sync_folder(&paths.folder)
    }
}
