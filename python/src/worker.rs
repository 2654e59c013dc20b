//! What a worker process needs. None of it takes the interpreter, which a hook that hangs may hold.

use std::io::Write;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use pyo3::prelude::*;

static CALLER: OnceLock<Mutex<UnixStream>> = OnceLock::new();

/// The package has given up the descriptor.
pub(crate) fn own_socket(descriptor: RawFd) -> UnixStream {
    // SAFETY: nothing else will use or close it.
    unsafe { UnixStream::from_raw_fd(descriptor) }
}

#[pyfunction]
pub(crate) fn report_to(caller: RawFd) {
    CALLER.get_or_init(|| own_socket(caller).into());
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

/// Ends this process when its parent ends. The system's signal also comes when only the thread that
/// started it does, so it cannot be SIGKILL.
#[pyfunction]
pub(crate) fn end_with_parent() {
    static PARENT: AtomicU32 = AtomicU32::new(0);
    extern "C" fn end_if_orphaned(_: libc::c_int) {
        if parent_id() != PARENT.load(SeqCst) {
            exit_at_once(1);
        }
    }
    PARENT.store(parent_id(), SeqCst);
    // Libraries take real-time signals from either end.
    let signal = libc::SIGRTMIN().midpoint(libc::SIGRTMAX());
    // SAFETY: the handler makes only calls that are safe in one, and zeros are an empty set.
    unsafe {
        libc::signal(signal, end_if_orphaned as extern "C" fn(_) as usize);
        let mut only = std::mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::prctl(libc::PR_SET_PDEATHSIG, signal);
    }
}

/// What a hook has printed from C would otherwise appear only when the worker ends.
#[pyfunction]
pub(crate) fn flush_c_streams() {
    // SAFETY: a null pointer stands for all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Gives back what `keep_freed_memory` has kept.
#[pyfunction]
pub(crate) fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers, and only releases pages that hold nothing.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// glibc would return each of NumPy's temporaries to the system, and fault the next one in anew,
/// which can double the time of a hook. With one arena, all that it keeps can be given back later.
#[pyfunction]
pub(crate) fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_MMAP_THRESHOLD, 32 << 20),
        (libc::M_TRIM_THRESHOLD, 128 << 20),
        (libc::M_ARENA_MAX, 1),
    ] {
        // SAFETY: the call takes no pointers.
        unsafe { libc::mallopt(setting, value) };
    }
}
