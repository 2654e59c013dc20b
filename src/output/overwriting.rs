//! `--each --overwrite` across a stop. A rerun leaves the flag out, and would take the old results of a job
//! that had not begun for new ones. So a note beside each old output says what is to be discarded.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::publish::{cannot_write, folder_of, remove_if_present, sync_folder};
use super::syncing::sync_all;
use super::{OutputPaths, StoredJob};
use crate::error::{Context, Result};

fn note_of(output: &Path) -> PathBuf {
    output.with_added_extension("overwrite")
}

/// Changes when a job is begun afresh at `output`. `None` if nothing is there.
pub(crate) fn stamp(output: &Path) -> Option<String> {
    let paths = OutputPaths::new(output).ok()?;
    let paths = paths.stage_at_work().map_or(paths, |(_, stage)| stage);
    if let Ok(job) = StoredJob::open(&paths) {
        return Some(job.manifest().generation.clone());
    }
    let found = paths.manifest().metadata().or_else(|_| paths.monolithic.metadata()).ok()?;
    Some(format!("{} {}.{}", found.len(), found.mtime(), found.mtime_nsec()))
}

pub(crate) fn note(output: &Path) -> Result<()> {
    let (Some(stamp), note) = (stamp(output), note_of(output)) else { return Ok(()) };
    let write = |mut file: File| file.write_all(stamp.as_bytes()).and_then(|()| sync_all(&file));
    File::create(&note).and_then(write).with_context(|| cannot_write(&note))?;
    sync_folder(folder_of(&note))
}

/// Whether the output still holds what an earlier launch was told to discard.
pub(crate) fn is_pending(output: &Path) -> bool {
    fs::read_to_string(note_of(output)).is_ok_and(|noted| Some(noted) == stamp(output))
}

/// A job that has failed before it replaced its output keeps the note, for the next run.
pub(crate) fn forget_if_done(output: &Path) {
    if !is_pending(output) {
        // A note that stays does no harm once its output is replaced.
        _ = remove_if_present(&note_of(output));
    }
}
