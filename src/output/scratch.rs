//! Where a job keeps an intermediate: in a folder of its own, among the shards or in the user's
//! `--scratch`. A note beside the shards says which.
//!
//! Whatever lies there can be computed again, so a lost folder or note costs only time.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::file_systems::{free_bytes_in, share_a_disk};
use super::format::NEWEST_FORMAT;
use super::publish::{
    Draft, cannot_write, folder_of, remove_drafts_in, remove_if_present, sync_folder,
};
use super::{OutputPaths, checked_json, random_id};
use crate::error::{Context, Error, Result};
use crate::option::names::SCRATCH;

const FOLDER_PREFIX: &str = "shardwise-scratch-";

/// What a note says of the contents of its folder. A job has at most one of each kind.
pub(crate) trait Intermediate: Serialize + DeserializeOwned {
    /// The note's name among the shards.
    const NOTE: &str;
    /// The folder's name among the shards, if that is always the same. It then needs no note.
    const FIXED_NAME: Option<&str>;
    /// What the space is for, for a message.
    const PURPOSE: &str;

    /// How to do with less, for a message.
    fn advice() -> String {
        String::new()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scratch<I> {
    /// In the folder's name.
    pub id: u32,
    /// Where the user wants the folder. Otherwise it lies among the shards, and moves with them.
    pub parent: Option<PathBuf>,
    /// Where the shards were when the note was written.
    #[serde(default)]
    owner: Option<String>,
    #[serde(flatten)]
    pub contents: I,
}

impl<I: Intermediate> Scratch<I> {
    pub(crate) fn new(contents: I, parent: Option<PathBuf>) -> Self {
        let is_taken = |id| parent.as_ref().is_some_and(|it| it.join(folder_name(id)).exists());
        let mut ids = std::iter::repeat_with(|| crc32fast::hash(random_id().as_bytes()));
        let id = ids.find(|&id| !is_taken(id)).expect("they never end");
        Self { id, parent, owner: None, contents }
    }

    pub(crate) fn folder(&self, shards: &Path) -> PathBuf {
        match (&self.parent, I::FIXED_NAME) {
            (None, Some(name)) => shards.join(name),
            (parent, _) => parent.as_deref().unwrap_or(shards).join(folder_name(self.id)),
        }
    }

    /// The one that the job's note names.
    pub(crate) fn load(paths: &OutputPaths) -> Option<Self> {
        Self::read_note(&paths.folder).filter(|noted| !noted.is_copied_to(&paths.folder))
    }

    /// Where the job's intermediate is, if it has one.
    pub(super) fn folder_of_job(paths: &OutputPaths) -> Option<PathBuf> {
        let noted = Self::load(paths).map(|it| it.folder(&paths.folder));
        noted.or_else(|| Some(paths.folder.join(I::FIXED_NAME?)))
    }

    /// As [`Scratch::load`], but also finds a folder that has been moved or copied into `parent`.
    pub(crate) fn find(paths: &OutputPaths, parent: Option<&Path>) -> Option<Self> {
        let (shards, noted) = (&paths.folder, Self::read_note(&paths.folder)?);
        let old_folder = noted.folder(shards);
        if old_folder.is_dir() && !noted.is_copied_to(shards) {
            return Some(noted);
        }
        let moved = Self { parent: Some(parent?.to_owned()), ..noted };
        let folder = moved.folder(shards);
        (folder.is_dir() && !is_same_folder(&folder, &old_folder)).then_some(moved)
    }

    fn read_note(shards: &Path) -> Option<Self> {
        checked_json::decode(&fs::read(shards.join(I::NOTE)).ok()?).ok()
    }

    /// A copy of a job must neither use nor delete the folder of its original.
    fn is_copied_to(&self, shards: &Path) -> bool {
        let (Some(_), Some(owner)) = (&self.parent, self.owner.as_deref().map(Path::new)) else {
            return false;
        };
        !is_same_folder(owner, shards)
            && Self::read_note(owner).is_some_and(|it| it.folder(owner) == self.folder(shards))
    }

    /// Makes the folder, in place of any other. The note comes first, so that no kill leaves a
    /// folder without one.
    pub(crate) fn begin(&self, paths: &OutputPaths) -> Result<()> {
        let (folder, note) = (self.folder(&paths.folder), paths.folder.join(I::NOTE));
        if let Some(other) = Self::folder_of_job(paths).filter(|it| *it != folder) {
            remove_tree(&other)?;
        }
        if self.parent.is_none() && I::FIXED_NAME.is_some() {
            remove_note(&note)?;
        } else {
            let owner = paths.folder.canonicalize().ok().map(|it| it.display().to_string());
            let Self { id, parent, contents, .. } = self;
            let noted = Scratch { id: *id, parent: parent.clone(), owner, contents };
            let bytes = checked_json::encode(&noted, NEWEST_FORMAT);
            if fs::read(&note).ok().as_ref() != Some(&bytes) {
                Draft::with_bytes(&note, &bytes)?.publish()?;
            }
            // The note lasts only if its own folder does, and a killed run may have synced neither.
            if parent.is_some() {
                sync_folder(&paths.folder)?;
                sync_folder(folder_of(&paths.folder))?;
            }
        }
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => remove_drafts_in(&folder),
            created => created.with_context(|| cannot_write(&folder)),
        }?;
        sync_folder(folder_of(&folder))
    }

    /// Removes the job's folder, and then its note. Returns whether there was either.
    pub(super) fn remove(paths: &OutputPaths) -> Result<bool> {
        let folder = Self::folder_of_job(paths).filter(|it| it.exists());
        folder.as_deref().map_or(Ok(()), remove_tree)?;
        if folder.as_ref().is_some_and(|it| it.exists()) {
            return Ok(true);
        }
        // A run may have been killed between deleting the folder and syncing that.
        if folder.is_none()
            && let Some(parent) =
                Self::load(paths).and_then(|it| it.parent).filter(|it| it.is_dir())
        {
            sync_folder(&parent)?;
        }
        Ok(remove_note(&paths.folder.join(I::NOTE))? || folder.is_some())
    }

    /// Refuses to add `needed` bytes where they do not fit. Meanwhile the disk of the shards gets
    /// `beside` more, which may be negative.
    pub(crate) fn check_space(&self, paths: &OutputPaths, needed: u64, beside: i128) -> Result<()> {
        let shards = paths.folder_or_parent();
        let parent = self.parent.as_deref().unwrap_or(shards);
        let beside = if share_a_disk(parent, shards) { beside } else { 0 };
        // Where even the shards do not fit, that is the cause to report.
        match free_bytes_in(parent).and_then(|free| u64::try_from(free as i128 - beside).ok()) {
            Some(free) if free < needed => Err(Error::io(format!(
                "not enough disk space in {} to {}: that needs {}, and {} would be free. Choose \
                 another folder with {SCRATCH}{}",
                parent.display(),
                I::PURPOSE,
                ByteSize(needed),
                ByteSize(free),
                I::advice(),
            ))),
            _ => Ok(()),
        }
    }
}

/// The folder given to `--scratch`, as a note can keep it. A stage whose `output` lies in such a
/// folder already gets `None`, so that all it stores goes with it.
pub(crate) fn parent_for(output: Option<&Path>, given: Option<&Path>) -> Result<Option<PathBuf>> {
    let (Some(given), false) = (given, output.is_some_and(is_in_scratch)) else { return Ok(None) };
    match (given.is_dir(), std::path::absolute(given)) {
        (true, Ok(folder)) if folder.to_str().is_some() => Ok(Some(folder)),
        (true, _) => Err(Error::usage(format!("the path of the {SCRATCH} folder must be UTF-8"))),
        _ => Err(Error::usage(format!(
            "{SCRATCH}: there is no folder {}; make it, or choose another",
            given.display()
        ))),
    }
}

/// For a rank that is about to write in a folder that rank 0 has made.
pub(crate) fn check_is_shared(folder: &Path) -> Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    Err(Error::io(format!(
        "it cannot see {}. All ranks must share the output's folder and the one given to {SCRATCH}",
        folder.display()
    )))
}

fn folder_name(id: u32) -> String {
    format!("{FOLDER_PREFIX}{id:08x}")
}

fn is_in_scratch(file: &Path) -> bool {
    folder_of(file).file_name().is_some_and(|it| it.to_string_lossy().starts_with(FOLDER_PREFIX))
}

fn is_same_folder(one: &Path, other: &Path) -> bool {
    let [one, other] = [one, other].map(|it| it.metadata().map(|it| (it.dev(), it.ino())).ok());
    one.is_some() && one == other
}

fn remove_tree(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        // NFS keeps a deleted file under another name for as long as a rank has it open.
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
        removed => removed.with_context(|| format!("cannot delete {}", folder.display()))?,
    }
    sync_folder(folder_of(folder))
}

/// It looks first, since a finished job may lie in a folder that cannot be changed.
fn remove_note(note: &Path) -> Result<bool> {
    if !note.exists() {
        return Ok(false);
    }
    remove_if_present(note)?;
    sync_folder(folder_of(note)).map(|()| true)
}
