//! Going around the library, to the bytes of the file itself.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::path::Path;

use hdf5::sync::sync;
use hdf5_sys::h5f::H5Fget_vfd_handle;
use hdf5_sys::h5p::H5P_DEFAULT;

use crate::error::{Error, Result};

/// Lends the library's own descriptor of a file that was opened with [`super::file_options`].
fn with_descriptor<T>(file: &hdf5::File, visit: impl FnOnce(BorrowedFd<'_>) -> T) -> Option<T> {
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
    duplicate_descriptor(&file).map(|descriptor| (file, descriptor))
}

/// A descriptor of our own for a file that the library has open.
pub(crate) fn duplicate_descriptor(file: &hdf5::File) -> Result<File> {
    let descriptor = with_descriptor(file, |descriptor| descriptor.try_clone_to_owned());
    Ok(descriptor.ok_or_else(|| Error::io("the HDF5 library gave no descriptor"))??.into())
}

/// Points a file that is given up at memory, where every write succeeds: a close that cannot
/// write leaves libhdf5 with a half-freed handle and an open descriptor.
pub(super) fn abandon(file: &hdf5::File) {
    if let Ok(sink) = rustix::fs::memfd_create("abandoned", rustix::fs::MemfdFlags::CLOEXEC) {
        // SAFETY: both descriptors are open, and the library's keeps its number and its owner.
        with_descriptor(file, |own| unsafe { libc::dup2(sink.as_raw_fd(), own.as_raw_fd()) });
    }
}

/// A network file system may report a failed write only at the close, which dropping would ignore.
pub(crate) fn close_checked(file: File) -> std::io::Result<()> {
    // SAFETY: the descriptor is given up, so nothing else closes it.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// Where a contiguous dataset's elements start. An empty one gives 0.
pub(crate) fn stored_offset_of(dataset: &hdf5::Dataset) -> Result<u64> {
    let offset = dataset.offset().or((dataset.size() == 0).then_some(0));
    offset.ok_or_else(|| Error::io(format!("{} is not stored in one piece", dataset.name())))
}
