//! One part, as a worker sees it.

use std::fs::File;
use std::path::{Path, PathBuf};

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::chunk::EncodedChunk;
use super::contents::StoreFile;
use super::leftovers::Leftovers;
use super::values::{to_array, to_bytes};
use super::{DATA, FLAGS, INITIAL_FLAG};
use crate::array::{DType, Element, Region, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Layout, NewFile, NewObject};
use crate::output::Compression;
use crate::output::publish::{Draft, cannot_write, publish_hdf5};

/// One file of a store: its share of the data, and its flags. It keeps no file open.
///
/// Every write is atomic and durable: after a kill or a power cut the part is the old one or the
/// new one. Only one program at a time may write a given part.
#[derive(Clone, Debug)]
pub struct Part {
    pub(super) path: PathBuf,
    pub(super) shape: Vec<usize>,
    pub(super) dtype: DType,
    pub(super) flag_count: usize,
    pub(super) leftovers: Leftovers,
}

impl Part {
    /// Loads a part by its own path, without the index. See also [`Store::part`](super::Store::part).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let contents = StoreFile::open(&path).with_context(|| path.display())?;
        if contents.is_virtual {
            return Err(Error::input(format!("{} is an index, not a part", path.display())));
        }
        let StoreFile { shape, dtype, flag_count, .. } = contents;
        Ok(Self { path, shape, dtype, flag_count, leftovers: Leftovers::default() })
    }

    /// The part's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The shape of the part's data.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type that the data is stored in.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Reads the data. A conversion that would drop fractions or imaginary parts is refused,
    /// and so is a part that another program has open for writing.
    pub fn read<T: Element>(&self) -> Result<ArrayD<T>> {
        let whole = Region::whole(&self.shape);
        h5::check_no_writer(&self.path)
            .and_then(|()| self.contents()?.read(&whole, &whole))
            .and_then(|stored| to_array(stored, self.dtype, &self.shape))
            .with_context(|| self.name())
    }

    /// Reads the flags: one for a stacked part, and otherwise one per row.
    pub fn flags(&self) -> Result<Vec<String>> {
        self.contents().and_then(|file| file.flags(0..self.flag_count)).with_context(|| self.name())
    }

    /// Replaces the file with one that holds `data`, and `flag` as each of its flags.
    ///
    /// It keeps the old file's compression. A missing or unreadable one is replaced too, with LZF.
    pub fn write<T: Element, D: Dimension>(&self, data: &ArrayRef<T, D>, flag: &str) -> Result<()> {
        if data.shape() != self.shape {
            let (given, own) = (shape_text(data.shape()), shape_text(&self.shape));
            return Err(Error::input(format!("{} has shape {own}, not {given}", self.name())));
        }
        let plain = to_bytes(data, self.dtype).with_context(|| cannot_write(&self.path))?;
        let compression = self.contents().map_or(Compression::Lzf, |old| old.compression());
        let chunk = EncodedChunk::encode(plain, compression);
        self.leftovers.remove_for(&self.path)?;
        publish_hdf5(&self.path, |file| {
            let data = self.lay_out(file, compression, flag)?;
            h5::write_chunk(&data, &vec![0; self.shape.len()], chunk.filter_mask, &chunk.bytes)
                .map(drop)
        })
    }

    /// Sets every flag of the part, and leaves the rest of the file as it is.
    pub fn set_flag(&self, flag: &str) -> Result<()> {
        self.contents().with_context(|| self.name())?;
        let flags = vec![flag.to_owned(); self.flag_count];
        self.leftovers.remove_for(&self.path)?;
        publish_edited(&self.path, FLAGS, |dataset| h5::write_strings(dataset, 0, &flags))
    }

    fn name(&self) -> String {
        format!("the part {}", self.path.display())
    }

    /// Opens the file and checks that it is what this part should be.
    pub(super) fn contents(&self) -> Result<StoreFile> {
        let found = StoreFile::open(&self.path)?;
        let differs = |what: &str, found: String, expected: String| {
            Err(Error::input(format!("its {what} is {found}, and should be {expected}")))
        };
        if found.is_virtual {
            // Its own sources could be missing, and would read as fill values.
            Err(Error::input(format!("its '{DATA}' is virtual, and should hold the values")))
        } else if found.shape != self.shape {
            differs("shape", shape_text(&found.shape), shape_text(&self.shape))
        } else if found.dtype != self.dtype {
            differs("type", found.dtype.to_string(), self.dtype.to_string())
        } else if found.flag_count != self.flag_count {
            differs("number of flags", found.flag_count.to_string(), self.flag_count.to_string())
        } else {
            Ok(found)
        }
    }

    /// Writes all of a part but its values, which read as 0 meanwhile, as in skerch's parts.
    pub(super) fn lay_out(
        &self,
        file: &mut NewFile,
        compression: Compression,
        flag: &str,
    ) -> Result<NewObject> {
        let flags = create_flags(file, self.flag_count)?;
        flags.write_texts(0, &vec![flag.to_owned(); self.flag_count])?;
        let layout = Layout::Chunked {
            chunk: &self.shape,
            filters: &compression.filters(super::chunk::ANY_SIZE),
        };
        file.dataset_as(DATA, self.dtype, &self.shape, layout, None)
    }

    /// Whether the file is a part that nobody has written to.
    pub(super) fn is_blank(&self) -> bool {
        StoreFile::open(&self.path).is_ok_and(|file| {
            let is_initial = |flags: Vec<String>| flags.iter().all(|flag| flag == INITIAL_FLAG);
            file.chunk.is_some()
                && file.data.storage_size() == 0
                && file.flags(0..file.flag_count).is_ok_and(is_initial)
        })
    }
}

pub(super) fn create_flags(file: &mut NewFile, count: usize) -> Result<NewObject> {
    let layout = Layout::Chunked { chunk: &[count.min(1024)], filters: &[] };
    file.dataset_of_texts(FLAGS, &[count], layout)
}

/// Changes one dataset in a copy of the file, and publishes the copy.
pub(super) fn publish_edited(
    path: &Path,
    dataset: &str,
    change: impl FnOnce(&hdf5::Dataset) -> Result<()>,
) -> Result<()> {
    h5::check_no_writer(path).with_context(|| cannot_write(path))?;
    let draft = Draft::new(path)?;
    let copied = File::open(path).and_then(|mut old| std::io::copy(&mut old, &mut draft.file()));
    copied.with_context(|| cannot_write(path))?;
    h5::edit_dataset(draft.path(), dataset, change).with_context(|| cannot_write(path))?;
    draft.publish().map(drop)
}
