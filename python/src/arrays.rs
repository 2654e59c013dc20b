//! The caller's arrays on their way to the engine and to workers.

use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::FileExt;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use shardwise::embed;

use crate::crossing::elements_of;

/// Fewer bytes are digested sooner than a thread starts.
const BYTES_FOR_A_THREAD: usize = 1 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;
const PAGES_AT_ONCE: usize = 4;
/// More would only wait for the memory.
const MOST_THREADS: usize = 8;

/// Writes `values` to an open file, if there is one, and takes their digest meanwhile.
#[pyfunction]
pub(crate) fn append_and_digest(
    py: Python<'_>,
    descriptor: Option<RawFd>,
    values: PyBuffer<u8>,
) -> PyResult<String> {
    let bytes = elements_of(&values)?;
    let Some(descriptor) = descriptor else { return Ok(py.detach(|| embed::digest(bytes))) };
    // SAFETY: the caller keeps it open, and it is not closed here.
    let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
    let written = py.detach(|| {
        if bytes.len() < BYTES_FOR_A_THREAD {
            return file.write_all(bytes).map(|()| embed::digest(bytes));
        }
        std::thread::scope(|scope| {
            let digest =
                std::thread::Builder::new().spawn_scoped(scope, || embed::digest(bytes))?;
            file.write_all(bytes).map(|()| digest.join().expect("a digest cannot fail"))
        })
    });
    Ok(written?)
}

/// Gives huge pages to a file in memory, for `len` bytes that are about to be written from `start`
/// on. Small pages take several times as long to fill, to read and to free. It is only a hint, so
/// whatever fails leaves the rest to them.
#[pyfunction]
pub(crate) fn reserve_huge_pages(py: Python<'_>, descriptor: RawFd, start: usize, len: usize) {
    let pages = start / HUGE_PAGE_BYTES..(start + len) / HUGE_PAGE_BYTES;
    let stretches = pages.clone().step_by(PAGES_AT_ONCE);
    let threads = if stretches.len() > 1 { embed::cores().min(MOST_THREADS) } else { 1 };
    let reserve = |first| {
        make_huge(descriptor, first * HUGE_PAGE_BYTES, PAGES_AT_ONCE.min(pages.end - first))
    };
    _ = py.detach(|| embed::in_parallel(threads, stretches, reserve));
}

/// Linux 6.1 and later do this on request, also where shared memory gets no huge pages otherwise.
fn make_huge(descriptor: RawFd, offset: usize, pages: usize) -> io::Result<()> {
    const MADV_COLLAPSE: libc::c_int = 25;
    // SAFETY: the caller keeps it open, and it is not closed here.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
    // A huge page takes the place of at least one small one.
    for page in 1..=pages {
        file.write_all_at(&[0], (offset + page * HUGE_PAGE_BYTES - 1) as u64)?;
    }
    let (len, none) = (pages * HUGE_PAGE_BYTES, std::ptr::null_mut());
    let (private, shared) =
        (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, libc::MAP_SHARED | libc::MAP_FIXED);
    // SAFETY: the file is mapped inside a new mapping, which nothing reads, and both end here.
    unsafe {
        let room = libc::mmap(none, len + HUGE_PAGE_BYTES, libc::PROT_NONE, private, -1, 0);
        if room == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let at = room.map_addr(|it| it.next_multiple_of(HUGE_PAGE_BYTES));
        let is_done = libc::mmap(at, len, libc::PROT_READ, shared, descriptor, offset as _) == at
            && libc::madvise(at, len, MADV_COLLAPSE) == 0;
        let outcome = if is_done { Ok(()) } else { Err(io::Error::last_os_error()) };
        libc::munmap(room, len + HUGE_PAGE_BYTES);
        outcome
    }
}

#[pyfunction]
pub(crate) fn count_mapped(bytes: i64) {
    embed::count_mapped(bytes);
}
