//! The layer over libhdf5: what the `hdf5` crate lacks, and errors without an error stack.
//!
//! One global lock covers every call, so bulk data goes around the library where it can.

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
mod links;
mod mappings;
mod new_file;
mod raw;
mod references;
mod storage;
mod strings;

use std::path::Path;

pub(crate) use attribute::{
    read_tag, read_text_attribute, write_attribute, write_list_attribute, write_tag,
    write_text_attribute, write_texts_attribute,
};
pub(crate) use chunk::{read_chunk, read_chunk_into, write_chunk};
pub(crate) use descriptor::{duplicate_descriptor, offset_of, open_with_descriptor};
pub(crate) use edit::edit_dataset;
pub(crate) use element_type::{ElementType, type_text};
pub(crate) use links::{Link, link};
pub(crate) use mappings::{Blocks, Selection, StoredMapping, mappings, release_spare_memory};
pub(crate) use new_file::{Layout, Mapping, NewFile};
pub(crate) use raw::{Repeat, datatype, read_region, write_region};
pub(crate) use references::{
    SCALE_WITHOUT_VALUES, attach_scales, make_scale, read_reference, read_scales, write_reference,
};
pub(crate) use storage::{ChunkAddress, StoredFilter, chunk_address, filters};
pub(crate) use strings::{read_strings, read_strings_attribute, string_datatype, write_strings};

use crate::error::{Error, Result};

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
    let system = stack.iter().find_map(|frame| frame.desc().split("error message = '").nth(1));
    match (system, stack.last()) {
        (Some(words), _) => words.split('\'').next().unwrap_or(words).to_owned(),
        (None, Some(frame)) => frame.desc().to_owned(),
        (None, None) => "the HDF5 library gave no reason".to_owned(),
    }
}

/// File options without HDF5's locks, which fail on some cluster file systems and guard nothing here.
pub(crate) fn file_options() -> hdf5::FileBuilder {
    let mut options = hdf5::File::with_options();
    #[cfg(hdf5_has_lock_switch)]
    options.fapl().file_locking(false);
    options.fapl().sec2();
    options
}

/// Opens a file read-only.
pub(crate) fn open(path: &Path) -> Result<hdf5::File> {
    file_options().open(path).plain()
}
