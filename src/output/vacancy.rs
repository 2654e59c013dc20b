//! When a stored job has nothing to lose, and so gives way to another.

use std::fmt;
use std::fs::File;
use std::io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
use std::path::PathBuf;

use super::paths::metadata_if_present;
use super::publish::{cannot_write, file_names, remove_if_present};
use super::{Manifest, OutputPaths, Survey};
use crate::error::{Context, Result};

const NOTE_PREFIX: &str = "merged-";

#[derive(Clone, Copy)]
pub(crate) enum Vacancy {
    NoResults,
    /// The user has deleted the monolithic file, and not the shards that it was made from.
    OutputDeleted,
    /// The job has taken passes, and is to be retried.
    RetryOfPasses,
}

impl fmt::Display for Vacancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoResults => "the job that was begun there has no results",
            Self::OutputDeleted => "the shards are those of an output that has been deleted",
            Self::RetryOfPasses => "each pass depends on the positions that failed before it",
        })
    }
}

/// `None` if the job has results, or if that cannot be told.
pub(super) fn of(paths: &OutputPaths, manifest: &Manifest) -> Option<Vacancy> {
    if metadata_if_present(&paths.monolithic).ok()?.is_some() {
        return None;
    }
    let survey = Survey::take(paths, manifest, false).ok()?;
    let counts = survey.counts();
    if counts.done + counts.failed == 0
        && survey.unreadable.is_empty()
        && manifest.retries.is_empty()
        && manifest.finished_passes() == 0
    {
        return Some(Vacancy::NoResults);
    }
    // Results that were placed in the output have gone with it, so the note is of others.
    let has_lost_results = !survey.lost.is_empty() && !notes(paths).ok()?.is_empty();
    (has_lost_results || note_of(&survey).exists()).then_some(Vacancy::OutputDeleted)
}

pub(super) fn if_empty(paths: &OutputPaths, manifest: &Manifest) -> Option<Vacancy> {
    of(paths, manifest).filter(|vacancy| matches!(vacancy, Vacancy::NoResults))
}

/// An empty file, which tells a monolithic file that was deleted from one that was never made.
fn note_of(survey: &Survey<'_>) -> PathBuf {
    survey.paths.folder.join(format!("{NOTE_PREFIX}{}", survey.content_digest()))
}

/// The note is not synced, since without it another job is only refused.
pub(super) fn note_merged(survey: &Survey<'_>) -> Result<()> {
    remove_notes(survey.paths)?;
    let note = note_of(survey);
    File::create(&note).map(drop).with_context(|| cannot_write(&note))
}

/// A run or merge that takes up the shards of a deleted output shows that they are wanted, however
/// it ends. If it makes the monolithic file again, it notes that anew.
pub(super) fn take_up_shards(paths: &OutputPaths) -> Result<()> {
    if metadata_if_present(&paths.monolithic)?.is_some() {
        return Ok(());
    }
    for note in notes(paths)? {
        match std::fs::remove_file(&note) {
            // A finished job in a read-only folder still returns its results.
            Err(it) if matches!(it.kind(), NotFound | PermissionDenied | ReadOnlyFilesystem) => {}
            removed => removed.with_context(|| format!("cannot delete {}", note.display()))?,
        }
    }
    Ok(())
}

fn notes(paths: &OutputPaths) -> Result<Vec<PathBuf>> {
    let names = file_names(&paths.folder)?;
    let notes = names.iter().filter(|name| name.starts_with(NOTE_PREFIX));
    Ok(notes.map(|name| paths.folder.join(name)).collect())
}

pub(super) fn remove_notes(paths: &OutputPaths) -> Result<()> {
    notes(paths)?.iter().try_for_each(|note| remove_if_present(note))
}

impl OutputPaths {
    /// Whether a job is stored here that would give way to another.
    pub(crate) fn is_vacant(&self) -> bool {
        Manifest::load(self).ok().flatten().is_some_and(|manifest| of(self, &manifest).is_some())
    }

    /// Whether only the shards of a deleted output are here. A chain's stages then give way too.
    pub(crate) fn is_deleted(&self) -> bool {
        notes(self).is_ok_and(|notes| !notes.is_empty())
            && Manifest::load(self)
                .ok()
                .flatten()
                .is_some_and(|manifest| matches!(of(self, &manifest), Some(Vacancy::OutputDeleted)))
    }
}
