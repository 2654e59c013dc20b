//! Going around the library, to the bytes of the file itself.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::path::Path;

use hdf5::sync::sync;
use hdf5_sys::h5f::H5Fget_vfd_handle;
use hdf5_sys::h5p::H5P_DEFAULT;

use crate::error::{Error, Result};

/// Lends the library's own descriptor of a file that was opened with [`super::file_options`].
pub(super) fn with_descriptor<T>(
    file: &hdf5::File,
    visit: impl FnOnce(BorrowedFd<'_>) -> T,
) -> Option<T> {
    let mut handle = std::ptr::null_mut();
    // SAFETY: the file uses the `sec2` driver, whose handle points at its descriptor. That stays
    // open while `file` is borrowed, and the library's lock is held.
    sync(|| unsafe {
        (H5Fget_vfd_handle(file.id(), H5P_DEFAULT, &mut handle) >= 0)
            .then(|| visit(BorrowedFd::borrow_raw(*handle.cast::<libc::c_int>())))
    })
}

/// Opens a file read-only, twice over: the same file, even if its name is given to another meanwhile.
pub(crate) fn open_with_descriptor(path: &Path) -> Result<(hdf5::File, File)> {
    let file = super::open(path)?;
    let descriptor = with_descriptor(&file, |descriptor| descriptor.try_clone_to_owned());
    Ok((file, descriptor.ok_or_else(|| Error::io("the HDF5 library gave no descriptor"))??.into()))
}

/// Where a contiguous dataset's elements start. An empty one gives 0.
pub(crate) fn offset_of(dataset: &hdf5::Dataset) -> Result<u64> {
    let offset = dataset.offset().or((dataset.size() == 0).then_some(0));
    offset.ok_or_else(|| Error::io(format!("{} is not stored in one piece", dataset.name())))
}
