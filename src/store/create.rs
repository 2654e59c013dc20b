//! Making a new store.

use std::fs;
use std::path::{Path, PathBuf};

use super::geometry::{Arrangement, Geometry};
use super::index::{FileNames, write_index};
use super::naming::PartNaming;
use super::whole::unfinished_path;
use super::{INITIAL_FLAG, Store};
use crate::array::DType;
use crate::error::{Context, Error, Result};
use crate::option::names::OVERWRITE;
use crate::output::Compression;
use crate::output::foreign_names::check_name_of_hdf5;
use crate::output::publish::{
    Draft, cannot_write, folder_of, publish_hdf5, remove_if_present, sync_folder,
};

/// libhdf5 reads every mapping whenever the index is opened.
const MAX_PARTS: usize = 1_000_000;

/// A store to be created.
///
/// The pattern is a path whose file name holds `{}` once. The index takes `ALL` there.
#[derive(Clone, Debug)]
#[must_use = "nothing is written before `create`"]
pub struct NewStore {
    pattern: PathBuf,
    geometry: Geometry,
    compression: Compression,
    overwrite: bool,
}

impl NewStore {
    /// `parts` parts of one shape, stacked along a new last axis and numbered with ten digits.
    pub fn along_last_axis(
        pattern: impl Into<PathBuf>,
        part_shape: &[usize],
        parts: usize,
        dtype: DType,
    ) -> Self {
        Self::new(pattern.into(), [part_shape, &[parts]].concat(), dtype, Arrangement::LastAxis)
    }

    /// As [`NewStore::along_last_axis`], with the new axis first.
    pub fn along_first_axis(
        pattern: impl Into<PathBuf>,
        part_shape: &[usize],
        parts: usize,
        dtype: DType,
    ) -> Self {
        Self::new(pattern.into(), [&[parts], part_shape].concat(), dtype, Arrangement::FirstAxis)
    }

    /// An array of `shape`, cut along its first axis, as skerch 1.2 cuts and names its parts.
    /// The last part may be shorter, and each row has a flag.
    pub fn of_rows(
        pattern: impl Into<PathBuf>,
        shape: &[usize],
        rows_per_part: usize,
        dtype: DType,
    ) -> Self {
        let rows = rows_per_part.min(shape.first().copied().unwrap_or(1));
        Self::new(pattern.into(), shape.to_vec(), dtype, Arrangement::Rows(rows))
    }

    fn new(pattern: PathBuf, shape: Vec<usize>, dtype: DType, arrangement: Arrangement) -> Self {
        let geometry = Geometry { shape, dtype, arrangement };
        Self { pattern, geometry, compression: Compression::Lzf, overwrite: false }
    }

    /// How the parts are compressed. The default is LZF.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Whether to delete a store that has these names. By default it is refused.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Writes the parts and then the index, so a store that has an index is whole.
    /// An interrupted creation can simply be run again.
    pub fn create(&self) -> Result<Store> {
        let naming = self.plan()?;
        let store = Store {
            path: self.pattern.with_file_name(naming.index()),
            geometry: naming.geometry.clone(),
            names: FileNames::Numbered(naming.index(), naming.clone()),
            is_merged: false,
            leftovers: Default::default(),
        };
        check_name_of_hdf5(&self.pattern)?;
        create_folder(store.folder())?;
        if self.overwrite {
            delete_old(&store)?;
        } else {
            refuse_existing(&store)?;
        }
        store.remove_drafts()?;
        self.write_parts(&store)?;
        publish_hdf5(&store.path, |file| write_index(file, &naming))?;
        Ok(store)
    }

    /// Blank parts of one shape are the same bytes, so only the first is laid out.
    fn write_parts(&self, store: &Store) -> Result<()> {
        let (mut shape, mut bytes) = (Vec::new(), Vec::new());
        for part in (0..store.part_count()).map(|number| store.part_file(number)) {
            if part.shape == shape {
                let draft = Draft::with_bytes(&part.path, &bytes)?;
                draft.put_in_place().with_context(|| cannot_write(&part.path))?;
                continue;
            }
            publish_hdf5(&part.path, |file| {
                part.lay_out(file, self.compression, INITIAL_FLAG).map(drop)
            })?;
            bytes = fs::read(&part.path).with_context(|| part.path.display())?;
            shape = part.shape;
        }
        sync_folder(store.folder())
    }

    fn plan(&self) -> Result<PartNaming> {
        let geometry = self.geometry.clone();
        self.compression.check_for_store()?;
        geometry.check()?;
        if geometry.arrangement == Arrangement::Rows(0) || geometry.part_shape(0).is_empty() {
            return Err(Error::usage("a part needs at least one axis and one row"));
        }
        let count = geometry.part_count();
        if count > MAX_PARTS {
            return Err(Error::usage(format!(
                "a store has at most {MAX_PARTS} parts, not {count}"
            )));
        }
        let pattern = self.pattern.file_name().and_then(|name| name.to_str());
        let pattern = pattern.filter(|name| name.matches("{}").count() == 1).ok_or_else(|| {
            let given = self.pattern.display();
            Error::usage(format!(
                "the file name of {given} must hold {{}} once, as in part_{{}}.h5"
            ))
        })?;
        Ok(PartNaming { pattern: pattern.to_owned(), geometry })
    }
}

/// Blank parts without an index are what an interrupted creation leaves, and hold nothing.
fn refuse_existing(store: &Store) -> Result<()> {
    let parts = (0..store.part_count()).map(|number| store.part_file(number));
    let used_parts = parts.filter(|part| part.path.exists() && !part.is_blank());
    let indices =
        [store.path.clone(), unfinished_path(&store.path), discarded_path(&store.path)].into_iter();
    match indices.filter(|path| path.exists()).chain(used_parts.map(|part| part.path)).next() {
        Some(path) => Err(Error::refused(format!(
            "{} exists; choose another pattern, or replace the store with {OVERWRITE}",
            path.display()
        ))),
        None => Ok(()),
    }
}

fn discarded_path(index: &Path) -> PathBuf {
    index.with_added_extension("deleting")
}

/// The old index must not outlive any of its parts, yet it alone names them all. So it is set aside.
fn delete_old(store: &Store) -> Result<()> {
    delete_discarded(store)?;
    remove_if_present(&unfinished_path(&store.path))?;
    if store.path.is_file() {
        fs::rename(&store.path, discarded_path(&store.path))
            .with_context(|| cannot_write(&store.path))?;
    }
    delete_discarded(store)
}

fn delete_discarded(store: &Store) -> Result<()> {
    let discarded = discarded_path(&store.path);
    sync_folder(store.folder())?;
    // A file that was merged from another index lists that store's parts.
    if let Ok(old) = Store::load(&discarded)
        && (!old.is_merged || old.names.index() == store.names.index())
    {
        for name in old.names.parts().filter(|name| !name.contains('/')) {
            remove_if_present(&store.folder().join(name))?;
        }
        old.remove_drafts()?;
        sync_folder(store.folder())?;
    }
    remove_if_present(&discarded)
}

fn create_folder(folder: &Path) -> Result<()> {
    let missing =
        folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists());
    let missing: Vec<_> = missing.collect();
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    missing.into_iter().try_for_each(|path| sync_folder(folder_of(path)))
}
