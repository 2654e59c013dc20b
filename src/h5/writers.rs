//! Noticing a program that has a file open for writing.
//!
//! What it has not flushed yet would read as fill values. In the default format, its lock is the
//! only sign of it.

use std::fs::{File, TryLockError};
use std::path::Path;

use hdf5_sys::h5d::H5Dflush;

use super::Plain;
use crate::error::{Error, Result};

/// Refuses a file that a writer has locked.
pub(crate) fn check_no_writer(path: &Path) -> Result<()> {
    // Whoever goes on to read the file reports why it does not open.
    if File::open(path).is_ok_and(|file| has_writer(&file)) {
        return Err(Error::input(
            "it is open for writing in another program, so some of its values may not be in the \
             file yet; close it there, or set HDF5_USE_FILE_LOCKING=FALSE to read it as it is",
        ));
    }
    Ok(())
}

/// A file system without locks shows no writer.
///
/// The test's own lock is a shared one, as other readers' are, and it is released at once.
pub(crate) fn has_writer(file: &File) -> bool {
    if matches!(std::env::var("HDF5_USE_FILE_LOCKING").as_deref(), Ok("FALSE" | "0")) {
        return false;
    }
    match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => true,
        Err(TryLockError::Error(_)) => false,
        Ok(()) => {
            // Closing would not do, if another thread has just forked.
            let _ = file.unlock();
            false
        }
    }
}

/// Puts in the file what this very program has written to a dataset, if it is the file's writer.
pub(crate) fn flush_own_writes(dataset: &hdf5::Dataset) -> Result<()> {
    let file = dataset.file().plain()?;
    if file.is_read_only() {
        return Ok(());
    }
    // Flushing the file passes over the datasets that were opened through another handle of it.
    // SAFETY: the call takes only an identifier.
    unsafe { checked!(H5Dflush(dataset.id()))? };
    file.flush().plain()
}
