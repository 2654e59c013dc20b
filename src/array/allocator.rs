//! Keeping the resident size near what is really in use, without faulting the same pages in again and again.

use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// While a process has no more private memory than this, none of it is worth returning.
const SMALL_BYTES: u64 = 8 << 20;
/// More than libhdf5 takes for an open file.
const REUSED_BLOCK_BYTES: usize = 3 << 19;

/// The private memory above which freed blocks are returned.
static THRESHOLD: AtomicU64 = AtomicU64::new(SMALL_BYTES);

static FURTHER_JOBS: AtomicU64 = AtomicU64::new(0);

/// Each job that runs beside others has a margin of its own, in which freed blocks may stay.
pub(crate) fn count_jobs_at_once(jobs: usize) {
    FURTHER_JOBS.store(jobs.saturating_sub(1) as u64, Relaxed);
}

/// For a job in an interpreter, which is never small. Only what the job adds is worth returning.
#[cfg(feature = "embed")]
pub(crate) fn count_memory_from_now() {
    THRESHOLD.store(own_bytes("RssAnon:") + SMALL_BYTES / 2, Relaxed);
}

/// Whether the process holds so much that what it has freed is worth returning.
pub(crate) fn holds_much_memory() -> bool {
    own_bytes("RssAnon:") > THRESHOLD.load(Relaxed) + FURTHER_JOBS.load(Relaxed) * SMALL_BYTES / 2
}

/// glibc keeps freed blocks for the thread that freed them, where they still count against a limit.
pub(crate) fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    if holds_much_memory() {
        // SAFETY: the call takes no pointers, and only releases pages that hold nothing.
        unsafe { libc::malloc_trim(0) };
    }
}

/// Once glibc has seen a block of some size freed, it keeps that much for reuse. Until then every
/// file that libhdf5 opens costs half a megabyte of new pages. Unlike `mallopt`, this leaves glibc
/// free to adapt to a hook's larger blocks.
pub(crate) fn reuse_freed_blocks() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(REUSED_BLOCK_BYTES)));
}

/// The highest resident size that this process has had.
pub(crate) fn peak_resident_bytes() -> u64 {
    own_bytes("VmHWM:")
}

fn own_bytes(key: &str) -> u64 {
    // The file claims to be empty, so without room it would be read in tiny pieces.
    let mut status = String::with_capacity(4 << 10);
    _ = File::open("/proc/self/status")
        .and_then(|it| it.take(u64::MAX).read_to_string(&mut status));
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kibibytes.unwrap_or(0) << 10
}
