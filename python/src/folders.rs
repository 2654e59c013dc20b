//! Removing a folder without waiting for the disk.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::JoinHandle;

use pyo3::prelude::*;

/// Each takes a descriptor for a moment.
const MOST_HELD: usize = 4;

/// With its process. Only a thread that has the interpreter locks it, so no fork finds it locked.
static CLOSING: Mutex<Option<(u32, JoinHandle<()>)>> = Mutex::new(None);

/// Removes as much of it as it can. The names and the files are gone when this returns.
///
/// A folder's own block is freed once nothing has it open, and a disk that is told of each freed
/// block takes milliseconds for that. So another thread closes the folders.
#[pyfunction]
pub(crate) fn remove_folder(py: Python<'_>, path: PathBuf) {
    let held = py.detach(|| {
        let inside = fs::read_dir(&path).into_iter().flatten().flatten().map(|it| it.path());
        let folders = [path.clone()].into_iter().chain(inside).filter_map(|it| hold(&it));
        let held = Vec::from_iter(folders.take(MOST_HELD));
        _ = fs::remove_dir_all(&path);
        held
    });
    finish_removals();
    // Without a thread they are closed here.
    let closing = std::thread::Builder::new().spawn(move || drop(held));
    *CLOSING.lock().expect("never poisoned") = closing.ok().map(|it| (std::process::id(), it));
}

fn hold(folder: &Path) -> Option<File> {
    let flags = libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;
    File::options().read(true).custom_flags(flags).open(folder).ok()
}

/// Waits for that thread, which a fork must not meet.
#[pyfunction]
pub(crate) fn finish_removals() {
    match CLOSING.lock().expect("never poisoned").take() {
        Some((process, closing)) if process == std::process::id() => _ = closing.join(),
        // A library has forked behind Python's back, and the thread is the parent's.
        inherited => std::mem::forget(inherited),
    }
}
