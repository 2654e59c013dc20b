//! This program's command line. Inside an interpreter it is not that of the process.

use std::ffi::OsString;
use std::sync::Mutex;

/// What an interpreter has given for the two functions below.
static GIVEN: Mutex<Option<[Vec<OsString>; 2]>> = Mutex::new(None);

#[cfg_attr(not(feature = "embed"), allow(dead_code))]
pub(crate) fn replace(program: Vec<OsString>, words: Vec<OsString>) {
    *GIVEN.lock().expect("never poisoned") = Some([program, words]);
}

fn given(index: usize) -> Option<Vec<OsString>> {
    GIVEN.lock().expect("never poisoned").as_ref().map(|both| both[index].clone())
}

/// The words that start this program again, from any folder.
pub(crate) fn program() -> std::io::Result<Vec<OsString>> {
    given(0).map_or_else(|| Ok(vec![std::env::current_exe()?.into()]), Ok)
}

/// The name that it was started by, and its arguments.
pub(crate) fn words() -> Vec<OsString> {
    given(1).unwrap_or_else(|| std::env::args_os().collect())
}
