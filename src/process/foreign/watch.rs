//! Takes in what the interpreter reports of a hook while that runs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::error::Result;
use crate::process::observed::{
    FileVersion, MOST_OPENED_FILES, Observer, OpenedFile, UsesOfJob, digest_of_file,
};

/// Further files are known by their size and time alone.
const MOST_DIGESTED_BYTES: u64 = 64 << 20;

thread_local! {
    /// There is one while this thread is in a hook.
    static CALL: RefCell<Option<UsesOfCall>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct UsesOfCall {
    /// Each with whether it was written to.
    files: BTreeMap<String, bool>,
    has_drawn: bool,
}

/// Says that the hook which this thread is in, if any, opens a file.
pub fn note_opened(path: String, is_written: bool) {
    CALL.with_borrow_mut(|call| {
        call.iter_mut().for_each(|it| *it.files.entry(path.clone()).or_default() |= is_written);
    });
}

/// Says that it has drawn other random numbers than the caller's seed would have given it.
pub fn note_drawn() {
    CALL.with_borrow_mut(|call| call.iter_mut().for_each(|it| it.has_drawn = true));
}

pub(crate) struct HookWatch {
    began: SystemTime,
    pub(super) observer: Observer,
}

impl HookWatch {
    pub(crate) fn new() -> Self {
        Self { began: SystemTime::now(), observer: Observer::default() }
    }

    /// A call that fails leaves no results, and its file may be mended.
    pub(super) fn during<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let outer = CALL.replace(Some(UsesOfCall::default()));
        let outcome = call();
        if let (Some(noted), Ok(_)) = (CALL.replace(outer), &outcome) {
            let mut uses = self.observer.uses();
            uses.has_drawn |= noted.has_drawn;
            for (path, is_written) in noted.files {
                uses.add(path, is_written, self.began);
            }
        }
        outcome
    }
}

impl UsesOfJob {
    fn add(&mut self, path: String, is_written: bool, began: SystemTime) {
        match self.files.iter().rfind(|it| it.path == path) {
            Some(known) if is_written && known.version.is_some() => {
                self.files.push(OpenedFile { path, version: None });
            }
            None if !is_written && self.files.len() < MOST_OPENED_FILES => {
                let Ok(file) = std::fs::metadata(&path) else { return };
                let (bytes, modified) = (file.len(), file.modified().ok());
                // What was made while the job ran is the hook's own, or that of a program it runs.
                if !file.is_file() || modified > Some(began) {
                    return;
                }
                let known = self.files.iter().filter_map(|it| it.version.as_ref());
                let digested: u64 = known.filter(|it| it.digest.is_some()).map(|it| it.bytes).sum();
                let has_room = digested + bytes <= MOST_DIGESTED_BYTES;
                let digest = if has_room { digest_of_file(&path) } else { None };
                let version = Some(FileVersion { bytes, modified, digest });
                self.files.push(OpenedFile { path, version });
            }
            _ => {}
        }
    }
}
