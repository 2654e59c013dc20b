//! The whole array, behind an index or in a merged file.

use std::path::{Path, PathBuf};

use super::Part;
use super::contents::StoreFile;
use super::geometry::Geometry;
use super::index::{FileNames, StoreDescription, describe};
use super::leftovers::Leftovers;
use crate::array::DType;
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::output::publish::folder_of;

/// A whole store, virtual or merged.
///
/// It opens one part at a time, so it is right whatever the open-file limit, and a missing or
/// damaged part is an error, never a run of fill values.
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) path: PathBuf,
    pub(super) geometry: Geometry,
    pub(super) names: FileNames,
    pub(super) is_merged: bool,
    pub(super) leftovers: Leftovers,
}

impl Store {
    /// Loads an index or a merged file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = follow_link(path.as_ref())?;
        if unfinished_path(&path).exists() {
            return Err(Error::refused(format!(
                "a merge of {} is deleting its parts, or was interrupted; \
                 run the same merge again to finish it",
                path.display()
            )));
        }
        Self::load(&path)
    }

    pub(super) fn load(path: &Path) -> Result<Self> {
        let StoreDescription { geometry, names, is_merged } =
            describe(path).with_context(|| format!("cannot load the store {}", path.display()))?;
        if !is_merged && matches!(names, FileNames::Listed(_)) {
            h5::release_spare_memory()?;
        }
        Ok(Self {
            path: path.to_owned(),
            geometry,
            names,
            is_merged,
            leftovers: Leftovers::default(),
        })
    }

    /// The index or the merged file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The shape of the whole array.
    pub fn shape(&self) -> &[usize] {
        &self.geometry.shape
    }

    /// The type that the data is stored in.
    pub fn dtype(&self) -> DType {
        self.geometry.dtype
    }

    /// How many parts the array has, or had before it was merged.
    pub fn part_count(&self) -> usize {
        self.geometry.part_count()
    }

    /// Whether the data is in this one file.
    pub fn is_merged(&self) -> bool {
        self.is_merged
    }

    /// The part with this number, counted from 0. Its file need not be readable.
    pub fn part(&self, number: usize) -> Result<Part> {
        let (path, count) = (self.path.display(), self.part_count());
        if self.is_merged {
            Err(Error::refused(format!("{path} is merged, so it no longer reads from parts")))
        } else if number >= count {
            Err(Error::input(format!("{path} has parts 0 to {}, and no part {number}", count - 1)))
        } else {
            Ok(self.part_file(number))
        }
    }

    pub(super) fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    pub(super) fn part_file(&self, number: usize) -> Part {
        Part {
            path: self.path.with_file_name(self.names.part(number)),
            shape: self.geometry.part_shape(number),
            dtype: self.dtype(),
            flag_count: self.geometry.flags_of(number).len(),
            leftovers: self.leftovers.clone(),
        }
    }

    /// Opens a merged file, which another program may have replaced since it was loaded.
    pub(super) fn merged_contents(&self) -> Result<StoreFile> {
        let (path, shape, dtype) = (self.path.clone(), self.shape().to_vec(), self.dtype());
        let whole = Part {
            path,
            shape,
            dtype,
            flag_count: self.geometry.flag_count(),
            leftovers: self.leftovers.clone(),
        };
        whole.contents().with_context(|| self.path.display())
    }

    /// Removes what killed writers of the index and the parts left behind.
    pub(super) fn remove_drafts(&self) -> Result<()> {
        let leftovers = Leftovers::default();
        let mut names = self.names.parts().chain([self.names.index().to_owned()]);
        names.try_for_each(|name| leftovers.remove_for(&self.path.with_file_name(name)))
    }
}

/// The parts lie beside the index itself, not beside a link to it.
pub(super) fn follow_link(path: &Path) -> Result<PathBuf> {
    if path.is_symlink() && path.exists() {
        return path.canonicalize().with_context(|| path.display());
    }
    Ok(path.to_owned())
}

/// Where a merge that deletes its parts keeps its file until that is whole.
pub(super) fn unfinished_path(target: &Path) -> PathBuf {
    target.with_added_extension("merging")
}
