//! The hidden folder in which a group is written, beside its target.
//!
//! Its name stands for all that the group will hold, and a file gets its name in the group only once
//! it is durable. So a later run needs no journal: it writes the files that are not there.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::ZarrArray;
use crate::error::{Context, Result};
use crate::output::draft_names::{drafts_of, note_draft};
use crate::output::publish::{
    Draft, cannot_write, draft_prefix, file_names, files_below, folder_of, remove_drafts_in,
    remove_if_present, sync_folder, sync_folders,
};
use crate::output::{OutputPaths, Record, random_id};

const SUFFIX: &str = ".zarr-part";
/// How much of each digest is in the name.
const TAG_LEN: usize = 12;
/// Small files wait to be synced together, until they are so many or so large.
const MOST_WAITING_FILES: usize = 12;
const MOST_WAITING_BYTES: u64 = 1 << 20;

pub(crate) struct ZarrDraft {
    target: PathBuf,
    folder: PathBuf,
    /// The files that are written but have no name yet, and their bytes.
    waiting: Mutex<(Vec<Draft>, u64)>,
}

impl ZarrDraft {
    /// The name of the draft for a generation's `content`, where `digest` stands for all the rest.
    pub(crate) fn name(paths: &OutputPaths, [generation, content, digest]: [&str; 3]) -> String {
        let tags = [generation, content, digest].map(|it| &it[..TAG_LEN]).join("-");
        format!("{}{tags}{SUFFIX}", draft_prefix(&paths.monolithic))
    }

    pub(crate) fn named(paths: &OutputPaths, name: &str) -> Self {
        let (target, folder) = (paths.monolithic.clone(), folder_of(&paths.monolithic).join(name));
        Self { target, folder, waiting: Mutex::default() }
    }

    pub(super) fn cannot_write(&self) -> String {
        cannot_write(&self.target)
    }

    /// The folder of the array or group at `path`.
    pub(crate) fn node(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }

    pub(crate) fn create_node(&self, path: &str) -> Result<()> {
        note_draft(&self.folder);
        fs::create_dir_all(self.node(path)).with_context(|| self.cannot_write())
    }

    pub(crate) fn new_file(&self, path: &str, name: &str) -> Result<Draft> {
        Draft::new(&self.node(path).join(name))
    }

    pub(crate) fn write(&self, path: &str, name: &str, bytes: &[u8]) -> Result<()> {
        let draft = self.new_file(path, name)?;
        draft.file().write_all(bytes).with_context(|| self.cannot_write())?;
        self.add(draft, bytes.len() as u64)
    }

    /// Takes a whole file of so many bytes. It gets its name in [`ZarrDraft::name_files`], or sooner.
    pub(super) fn add(&self, draft: Draft, bytes: u64) -> Result<()> {
        let mut waiting = self.waiting.lock().expect("never poisoned");
        waiting.0.push(draft);
        waiting.1 += bytes;
        if waiting.0.len() < MOST_WAITING_FILES && waiting.1 < MOST_WAITING_BYTES {
            return Ok(());
        }
        let (drafts, _) = std::mem::take(&mut *waiting);
        drop(waiting);
        Draft::put_all_in_place(drafts).with_context(|| self.cannot_write())
    }

    /// Makes the files that wait durable, and gives them their names.
    pub(crate) fn name_files(&self) -> Result<()> {
        let (drafts, _) = std::mem::take(&mut *self.waiting.lock().expect("never poisoned"));
        Draft::put_all_in_place(drafts).with_context(|| self.cannot_write())
    }

    /// Gives it the files of an array that is whole and durable in the group `source`.
    pub(crate) fn link_files(&self, source: &Path, array: &ZarrArray) -> Result<()> {
        self.create_node(&array.path)?;
        let (from, to) = (source.join(&array.path), self.node(&array.path));
        file_names(&to)?.iter().try_for_each(|stale| remove_if_present(&to.join(stale)))?;
        let mut keys = (0..array.files.count()).map(|file| array.key(file));
        keys.try_for_each(|key| fs::hard_link(from.join(&key), to.join(&key)))
            .with_context(|| self.cannot_write())
    }

    /// `nodes` are the paths of all its arrays and groups. An earlier output is moved aside first,
    /// so after a kill the target is whole or absent.
    pub(crate) fn publish<'n>(self, nodes: impl Iterator<Item = &'n str>) -> Result<()> {
        self.name_files()?;
        let folders = Vec::from_iter(nodes.map(|path| self.node(path)));
        folders.iter().try_for_each(|folder| remove_drafts_in(folder))?;
        sync_folders(&folders)?;
        let moved = match fs::rename(&self.target, replaced_group(&self.target)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => fs::rename(&self.folder, &self.target),
        };
        moved.with_context(|| self.cannot_write())?;
        sync_folder(folder_of(&self.target))
    }
}

/// Where an output lies while another takes its name. It may have the only copy of the results.
pub(crate) fn replaced_group(target: &Path) -> PathBuf {
    folder_of(target).join(format!("{}replaced.zarr", draft_prefix(target)))
}

/// Puts that output back if it is of this generation and none has taken its name, or else removes it.
pub(crate) fn undo_replacing(paths: &OutputPaths, generation: &str) -> Result<()> {
    let (target, replaced) = (&paths.monolithic, replaced_group(&paths.monolithic));
    if !replaced.exists() {
        return Ok(());
    }
    match Record::read(&replaced) {
        Err(error) if error.is_of_the_system() => Err(error.within(replaced.display())),
        Ok(record) if record.manifest.generation == generation && !target.exists() => {
            fs::rename(&replaced, target).with_context(|| cannot_write(target))
        }
        _ => sync_folder(folder_of(target)).and_then(|()| remove_group(paths, &replaced)),
    }
}

fn drafts(paths: &OutputPaths) -> Result<Vec<String>> {
    drafts_of(&paths.monolithic, SUFFIX)
}

/// The bytes that are durable in drafts, or only in those of the results that `content` stands for.
pub(crate) fn draft_bytes(paths: &OutputPaths, content: Option<&str>) -> Option<u64> {
    let mut names = drafts(paths).ok()?;
    names.retain(|name| content.is_none_or(|content| name.contains(&content[..TAG_LEN])));
    let files = names.iter().flat_map(|name| files_below(&ZarrDraft::named(paths, name).node("")));
    (!names.is_empty()).then(|| files.map(|found| found.len()).sum())
}

/// Removes every draft but those whose name has `kept` in it: a generation, or a whole name.
pub(crate) fn discard_drafts(paths: &OutputPaths, kept: Option<&str>) -> Result<()> {
    let is_kept = |name: &String| {
        kept.is_some_and(|it| it == name || name.contains(&format!("-{}-", &it[..TAG_LEN])))
    };
    let mut others = drafts(paths)?.into_iter().filter(|name| !is_kept(name));
    others.try_for_each(|name| remove_group(paths, &folder_of(&paths.monolithic).join(name)))
}

/// A name that no run goes on with, and that the next one removes.
fn aside(target: &Path) -> PathBuf {
    let path = folder_of(target).join(format!("{}{}{SUFFIX}", draft_prefix(target), random_id()));
    note_draft(&path);
    path
}

/// Removes a draft or a job's output, which is never seen half gone.
pub(crate) fn remove_group(paths: &OutputPaths, folder: &Path) -> Result<()> {
    remove_by_way_of(folder, &aside(&paths.monolithic))
}

/// Renames a folder to `aside`, which is beside it, and then removes it.
pub(crate) fn remove_by_way_of(folder: &Path, aside: &Path) -> Result<()> {
    let parent = folder_of(aside);
    let unless_gone = |result: io::Result<()>| match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot delete {}", folder.display())),
    };
    unless_gone(fs::rename(folder, aside))?;
    sync_folder(parent)?;
    unless_gone(fs::remove_dir_all(aside))?;
    sync_folder(parent)
}
