//! The space after the end of a shard's HDF5 file, where the library does not look.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Hands that space out to any number of threads, for what has no fixed length.
pub(super) struct Tail(AtomicU64);

impl Tail {
    /// The HDF5 library must have closed `file`.
    pub(super) fn of(file: &File) -> io::Result<Self> {
        Ok(Self(file.metadata()?.len().into()))
    }

    /// Returns the offset of `len` bytes that are the caller's alone.
    pub(super) fn reserve(&self, len: u64) -> u64 {
        self.0.fetch_add(len, Relaxed)
    }
}
