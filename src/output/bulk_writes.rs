//! Writing results at fixed offsets, so that the disk works while the threads go on.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate};

use super::file_systems::is_ext4;
use super::syncing::start_write_back;

/// Smaller writes share pages with their neighbours, which would then go to the disk twice.
pub(super) const LARGE_WRITE_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
pub(super) struct BulkWrites {
    /// ext4 gives a run its blocks faster at once than page by page. NFS would flush the file first.
    reserves: bool,
}

impl BulkWrites {
    pub(super) fn for_file(file: &File) -> Self {
        Self { reserves: is_ext4(file) }
    }

    pub(super) fn write(self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        if bytes.len() < LARGE_WRITE_BYTES {
            return file.write_all_at(bytes, offset);
        }
        if self.reserves {
            // The write either does without it, or fails for the same reason.
            _ = fallocate(file, FallocateFlags::KEEP_SIZE, offset, bytes.len() as u64);
        }
        file.write_all_at(bytes, offset)?;
        start_write_back(file, offset, bytes.len());
        Ok(())
    }
}
