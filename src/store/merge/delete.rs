//! Deleting parts, each only after a comparison with its durable copy.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::is_same_file;
use crate::error::{Context, Error, Result};
use crate::option::names::OVERWRITE;
use crate::output::publish::{cannot_write, folder_of, remove_if_present, sync_folder};
use crate::store::Store;
use crate::store::index::file_name;
use crate::store::reader::StoreReader;

/// The index and the parts that a merged file comes from. Any of them may be gone.
pub(super) struct Originals {
    pub parts: Store,
}

/// A part that equalled its copy, and how to tell that it has not been touched since.
pub(super) struct Verified {
    number: usize,
    stamp: Option<(u64, u64, SystemTime)>,
}

fn stamp(path: &Path) -> Option<(u64, u64, SystemTime)> {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.len(), file.modified().ok()?))
}

impl Originals {
    /// The files that `store` lists, in the folder of `index`.
    pub(super) fn of(store: &Store, index: &Path) -> Self {
        let path =
            if store.is_merged { index.with_file_name(store.names.index()) } else { index.into() };
        Self { parts: Store { path, is_merged: false, ..store.clone() } }
    }

    fn path(&self, number: usize) -> PathBuf {
        self.parts.path.with_file_name(self.parts.names.part(number))
    }

    pub(super) fn exists(&self, number: usize) -> bool {
        number < self.parts.names.part_count() && self.path(number).exists()
    }

    pub(super) fn remaining(&self) -> impl Iterator<Item = usize> {
        (0..self.parts.part_count()).filter(|&number| self.exists(number))
    }

    pub(super) fn error(&self, number: usize, what: impl std::fmt::Display) -> Error {
        Error::refused(format!("part {number} ({}) {what}", self.path(number).display()))
    }

    pub(super) fn changed(&self, number: usize, merged: &Store) -> Error {
        let merged = merged.path.display();
        self.error(number, format!(
            "differs from its copy in {merged}; merge with {OVERWRITE} to take the parts' values, \
             or delete the part to keep the copy's"
        ))
    }

    pub(super) fn refuse_as_output(&self, target: &Path) -> Result<()> {
        if target.is_dir() {
            return Err(Error::refused(format!("the output {} is a folder", target.display())));
        }
        match self.remaining().find(|&number| is_same_file(&self.path(number), target)) {
            Some(number) => Err(self.error(number, "cannot be the output as well")),
            None => Ok(()),
        }
    }

    /// h5py locks a file that it has open for writing, where the file system has locks.
    pub(super) fn refuse_open(&self, number: usize) -> Result<()> {
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        if self.exists(number) && File::open(self.path(number)).is_ok_and(is_locked) {
            return Err(self.error(number, "is open for writing in another program"));
        }
        Ok(())
    }

    pub(super) fn refuse_other_store(&self, index: &Path, unfinished: &Store) -> Result<()> {
        let is_other = |store: Store| store.names.listed() != unfinished.names.listed();
        if unfinished.names.index() != file_name(index) || Store::load(index).is_ok_and(is_other) {
            return Err(Error::refused(format!(
                "{} is an unfinished merge of another store, {}; finish it, or choose another output",
                unfinished.path.display(),
                unfinished.names.index()
            )));
        }
        Ok(())
    }

    /// Compares parts with what libhdf5 finds for them in `merged`.
    pub(super) fn verify(
        &self,
        merged: &Store,
        numbers: impl Iterator<Item = usize>,
    ) -> Result<Vec<Verified>> {
        let (parts, copies) = (StoreReader::new(&self.parts)?, StoreReader::new(merged)?);
        let verify = |number| {
            let stamp = stamp(&self.path(number));
            self.refuse_open(number)?;
            match parts.with_part(number, |part| copies.with_part(number, |c| part.equals(c)))? {
                true => Ok(Verified { number, stamp }),
                false => Err(self.changed(number, merged)),
            }
        };
        numbers.map(verify).collect()
    }

    pub(super) fn delete(&self, verified: Vec<Verified>) -> Result<()> {
        verified.into_iter().try_for_each(|Verified { number, stamp: then }| {
            let path = self.path(number);
            if stamp(&path).is_some_and(|now| Some(now) != then) {
                return Err(self.error(number, "was written during the merge, and is kept"));
            }
            remove_if_present(&path)
        })
    }

    /// Deletes an index that `target` does not replace. Without its parts it would read as fill.
    pub(super) fn delete_index(&self, target: &Path) -> Result<()> {
        let index = &self.parts.path;
        let is_ours =
            |found: Store| !found.is_merged && found.names.parts().eq(self.parts.names.parts());
        if !is_same_file(index, target) && Store::load(index).is_ok_and(is_ours) {
            remove_if_present(index)?;
        }
        sync_folder(self.parts.folder())
    }

    /// `merged` must be durable.
    pub(super) fn delete_all(&self, merged: &Store) -> Result<()> {
        if !self.parts.folder().exists() {
            return Ok(());
        }
        let verified = self.verify(merged, self.remaining())?;
        self.delete_index(&merged.path)?;
        self.delete(verified)?;
        self.parts.remove_drafts()?;
        sync_folder(self.parts.folder())
    }
}

/// An earlier run may have been killed between its rename and its sync.
pub(super) fn make_durable(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).with_context(|| cannot_write(path))?;
    sync_folder(folder_of(path))
}
