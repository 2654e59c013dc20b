//! Every sync of a job's files. Those of a job that was given no output need not last, and get none.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Python keeps such a job in a folder whose name starts like this, and removes it afterwards.
const TEMPORARY_FOLDER: &[u8] = b"shardwise-no-output-";

/// Whether `path` is, or lies in, the folder of a job that was given no output.
pub(crate) fn is_temporary(path: &Path) -> bool {
    path.iter().any(|name| name.as_bytes().starts_with(TEMPORARY_FOLDER))
}

/// It goes by where the open file really lies. In any doubt, the file must last.
fn must_last(file: &File) -> bool {
    !fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).is_ok_and(|it| is_temporary(&it))
}

/// Makes the file's contents and metadata durable.
pub(crate) fn sync_all(file: &File) -> io::Result<()> {
    if must_last(file) { file.sync_all() } else { Ok(()) }
}

/// Makes the file's contents durable.
pub(crate) fn sync_data(file: &File) -> io::Result<()> {
    if must_last(file) { file.sync_data() } else { Ok(()) }
}

/// Asks for written bytes to go to the disk now, so that the sync that follows is short.
pub(crate) fn start_write_back(file: &File, offset: u64, len: usize) {
    if !must_last(file) {
        return;
    }
    // SAFETY: the call takes no pointers. Without a WAIT flag it is a hint that neither reports
    // nor clears a write error: the later sync does.
    unsafe {
        libc::sync_file_range(file.as_raw_fd(), offset as _, len as _, libc::SYNC_FILE_RANGE_WRITE)
    };
}
