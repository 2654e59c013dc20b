//! Keeping the resident size near what is really in use.

/// glibc keeps freed blocks for the thread that freed them, where they still count against a limit.
pub(crate) fn return_freed_memory() {
    // SAFETY: the call takes no pointers, and only releases pages that hold nothing.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The highest resident size that this process has had.
pub(crate) fn peak_resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    });
    kibibytes.unwrap_or(0) << 10
}
