//! Noticing a program that has a file open for writing.
//!
//! What it has not flushed yet would read as fill values. It leaves a mark in the superblock,
//! but in the default format only its lock tells that mark from an old one.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;

use hdf5_sys::h5d::H5Dflush;
use hdf5_sys::h5f::{H5F_ACC_SWMR_READ, H5Fget_intent};

use super::Plain;
use crate::error::{Error, Result};

/// What a file's superblock says of a writer. One that was killed has left its mark.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WriterMark {
    None,
    Plain,
    /// Others may read while it writes.
    Swmr,
}

/// It takes no lock, which a writer could meet. Whoever reads the file reports why it does not open.
pub(crate) fn writer_mark(path: &Path) -> WriterMark {
    const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
    let Ok(file) = File::open(path) else { return WriterMark::None };
    let mut start = [0; 24];
    // A user block has a length that is a power of two.
    for offset in std::iter::once(0).chain((9..63).map(|power| 1 << power)) {
        if file.read_exact_at(&mut start, offset).is_err() {
            break;
        }
        if start.starts_with(SIGNATURE) {
            let version = start[8];
            return match start[if version < 2 { 20 } else { 11 }] {
                flags if flags & 4 != 0 && version >= 3 => WriterMark::Swmr,
                flags if flags & 1 != 0 => WriterMark::Plain,
                _ => WriterMark::None,
            };
        }
    }
    WriterMark::None
}

/// Whether the file had a SWMR writer's mark when it was opened.
pub(crate) fn is_swmr(file: &hdf5::File) -> bool {
    let mut intent = 0;
    // SAFETY: the call takes an identifier, and sets one number.
    unsafe { checked!(H5Fget_intent(file.id(), &mut intent)) }.is_ok()
        && intent & H5F_ACC_SWMR_READ != 0
}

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
fn has_writer(file: &File) -> bool {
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
