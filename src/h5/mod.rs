//! The layer over libhdf5: what the `hdf5` crate lacks, and errors without an error stack.
//!
//! One global lock covers every call, so new files and bulk data go around the library.

/// Makes one call under the library's lock, and checks its status.
macro_rules! checked {
    ($call:expr) => {
        crate::h5::Plain::plain(hdf5::sync::sync(|| hdf5::h5check($call)))
    };
}

mod attribute;
mod chunk;
mod conversion;
mod datatypes;
mod descriptor;
mod edit;
mod element_type;
mod format;
mod links;
mod mappings;
mod names;
mod new_dataset;
mod new_file;
mod plugins;
mod raw;
mod references;
mod storage;
mod strings;
mod writers;

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use hdf5::file::{FileAccess, FileAccessBuilder, MetadataCacheConfig};
use hdf5_sys::h5f::{H5F_ACC_RDONLY, H5F_ACC_SWMR_READ, H5Fopen};

pub(crate) use attribute::{
    peek_text_attribute, read_numbers_attribute, read_tag, read_text_attribute, write_attribute,
    write_list_attribute, write_numbers_attribute, write_tag, write_text_attribute,
    write_texts_attribute,
};
pub(crate) use chunk::{has_chunk, read_chunk, read_chunk_into};
pub(crate) use descriptor::{
    close_checked, duplicate_descriptor, open_with_descriptor, stored_offset_of,
};
pub(crate) use edit::edit_dataset;
pub(crate) use element_type::{ElementType, type_text};
pub(crate) use format::{
    ArrayRoot, Mapping, PlacedChunk, RawFile, Repeat, TreeRoot, write_chunk_index,
};
pub(crate) use links::{Link, link};
pub(crate) use mappings::{Blocks, Selection, StoredMapping, mappings, release_spare_memory};
pub(crate) use names::{
    attribute, attribute_names, escape_name, member_dataset, member_group, members, object_path,
    unescape_name,
};
pub(crate) use new_dataset::{Layout, offset_of, write_chunk, write_region};
pub(crate) use new_file::{NewFile, NewObject};
pub(crate) use plugins::can_find_plugins;
#[cfg(feature = "embed")]
pub use plugins::find_plugins_with;
pub(crate) use raw::{datatype, overwrite_region, read_region};
pub(crate) use references::{
    SCALE_WITHOUT_VALUES, attach_scales, make_scale, object_address, read_reference, read_scales,
    write_reference,
};
pub(crate) use storage::{ChunkAddress, StoredFilter, chunk_address, filters};
pub(crate) use strings::{
    chunk_of_strings, holds_strings, read_names_attribute, read_strings, read_strings_attribute,
    read_strings_in, write_strings,
};
pub(crate) use writers::{WriterMark, check_no_writer, flush_own_writes, is_swmr, writer_mark};

use crate::error::{Error, Result};

const METADATA_CACHE_BYTES: usize = 512 << 10;

/// Gives an HDF5 result this crate's error type.
pub(crate) trait Plain<T> {
    fn plain(self) -> Result<T>;
}

impl<T> Plain<T> for hdf5::Result<T> {
    fn plain(self) -> Result<T> {
        self.map_err(|error| Error::io(cause(&error)))
    }
}

/// The root cause alone: the system's words if there are any, or else the innermost frame's.
fn cause(error: &hdf5::Error) -> String {
    let Some(stack) = error.stack() else {
        return error.to_string();
    };
    // The library's words may quote a name that is not UTF-8, and the crate passes them on unchecked.
    let mut frames: Vec<_> = stack.iter().map(|it| escape_name(it.desc().as_bytes())).collect();
    match frames.iter().find_map(|frame| frame.split("error message = '").nth(1)) {
        Some(words) => words.split('\'').next().unwrap_or(words).to_owned(),
        None => frames.pop().unwrap_or("the HDF5 library gave no reason".to_owned()),
    }
}

/// What to add to the reason why an object does not open, if a newer library may open it.
pub(crate) fn newer_library_hint(error: &Error) -> &'static str {
    if cfg!(hdf5_2) || !error.to_string().contains("version") {
        return "";
    }
    "; a shardwise built with `--features bundled-hdf5` reads the formats of HDF5 2, which \
     h5py's libver=\"latest\" writes"
}

/// File options without HDF5's locks, which fail on some cluster file systems, and would keep
/// writers out for as long as a job runs.
pub(crate) fn file_options() -> hdf5::FileBuilder {
    let mut options = hdf5::File::with_options();
    #[cfg(hdf5_has_lock_switch)]
    options.fapl().file_locking(false);
    options.fapl().sec2();
    options
}

/// Caps the metadata cache. Over a long chunk index the library would let it grow to 32 MiB as
/// stored, which is several times as much in memory.
pub(crate) fn limit_metadata_cache(access: &mut FileAccessBuilder) -> &mut FileAccessBuilder {
    set_metadata_cache(access, METADATA_CACHE_BYTES)
}

pub(crate) fn set_metadata_cache(
    access: &mut FileAccessBuilder,
    bytes: usize,
) -> &mut FileAccessBuilder {
    access.mdc_config(&MetadataCacheConfig {
        initial_size: bytes,
        min_size: bytes,
        max_size: bytes,
        ..MetadataCacheConfig::default()
    })
}

/// Opens a file read-only.
pub(crate) fn open(path: &Path) -> Result<hdf5::File> {
    // Making the options takes a third as long as opening a file.
    static ACCESS: LazyLock<Result<FileAccess>> =
        LazyLock::new(|| limit_metadata_cache(file_options().fapl()).finish().plain());
    open_with(path, ACCESS.as_ref().map_err(Error::clone)?)
}

/// Opens a file read-only. Unlike the crate's function, it takes a path that is not UTF-8.
pub(crate) fn open_with(path: &Path, access: &FileAccess) -> Result<hdf5::File> {
    open_as(path, H5F_ACC_RDONLY, access)
}

/// The same, for a file that a SWMR writer has open.
pub(crate) fn open_beside_writer(path: &Path, access: &FileAccess) -> Result<hdf5::File> {
    open_as(path, H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access)
}

fn open_as(path: &Path, flags: u32, access: &FileAccess) -> Result<hdf5::File> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(Error::io)?;
    // SAFETY: `path` is a C string, and the new identifier has no other owner.
    unsafe { hdf5::from_id(checked!(H5Fopen(path.as_ptr(), flags, access.id()))?).plain() }
}
