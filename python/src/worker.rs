//! What a worker process needs. None of it takes the interpreter, which a hook that hangs may hold.

use std::io::Write;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock};

use pyo3::prelude::*;

static CALLER: OnceLock<Mutex<UnixStream>> = OnceLock::new();

/// The package has given up the descriptor.
pub(crate) fn own_socket(descriptor: RawFd) -> UnixStream {
    // SAFETY: nothing else will use or close it.
    unsafe { UnixStream::from_raw_fd(descriptor) }
}

pub(crate) fn report_to(caller: UnixStream) {
    CALLER.get_or_init(|| caller.into());
}

/// Sends a line of JSON. `false` if this process is no worker.
pub(crate) fn tell_caller(event: &serde_json::Value) -> bool {
    let Some(caller) = CALLER.get() else { return false };
    // Without its caller, a worker is ended anyway.
    _ = caller.lock().expect("never poisoned").write_all(format!("{event}\n").as_bytes());
    true
}

/// Exit handlers would free what a thread that is still in the hook is using.
pub(crate) fn exit_at_once(status: u8) -> ! {
    // SAFETY: the call takes no pointers.
    unsafe { libc::_exit(status.into()) }
}

/// Has the system kill this process when the thread that started it ends.
#[pyfunction]
pub(crate) fn end_with_parent() {
    // SAFETY: the call takes no pointers.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
}

/// glibc would return each of NumPy's temporaries to the system, and fault the next one in anew,
/// which can double the time of a hook.
#[pyfunction]
pub(crate) fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in
        [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 128 << 20)]
    {
        // SAFETY: the call takes no pointers.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
