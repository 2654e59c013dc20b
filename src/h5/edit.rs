//! Changing a dataset of an existing file so that no failure goes unnoticed.

use std::os::fd::AsRawFd;
use std::path::Path;

use hdf5::Dataset;
use hdf5::sync::sync;
use hdf5_sys::h5f::H5Fget_vfd_handle;
use hdf5_sys::h5p::H5P_DEFAULT;

use super::Plain;
use crate::error::Result;

/// Opens `path` for writing and lets `change` write to one dataset. It does not sync.
///
/// An interruption can ruin the file, so this is for drafts.
pub(crate) fn edit_dataset(
    path: &Path,
    name: &str,
    change: impl FnOnce(&Dataset) -> Result<()>,
) -> Result<()> {
    let file = super::file_options().open_rw(path).plain()?;
    let dataset = file.dataset(name).plain().inspect_err(|_| abandon(&file))?;
    // The flush leaves nothing for the dataset's unchecked close to write.
    let changed = change(&dataset).and_then(|()| file.flush().plain());
    changed.inspect_err(|_| abandon(&file))?;
    drop(dataset);
    file.close().plain()
}

/// Points a file that is given up at memory, where every write succeeds: a close that cannot
/// write leaves libhdf5 with a half-freed handle and an open descriptor.
fn abandon(file: &hdf5::File) {
    if let Ok(sink) = rustix::fs::memfd_create("abandoned", rustix::fs::MemfdFlags::CLOEXEC) {
        let mut descriptor = std::ptr::null_mut();
        // SAFETY: the file uses the `sec2` driver, whose handle points at its descriptor. That
        // stays open, and the library's own, while the lock is held.
        sync(|| unsafe {
            if H5Fget_vfd_handle(file.id(), H5P_DEFAULT, &mut descriptor) >= 0 {
                libc::dup2(sink.as_raw_fd(), *descriptor.cast::<libc::c_int>());
            }
        });
    }
}
