//! When a stored job has nothing to lose, and so gives way to another.

use std::fmt;

use super::paths::metadata_if_present;
use super::{Manifest, OutputPaths, Survey};

#[derive(Clone, Copy)]
pub(crate) enum Vacancy {
    NoResults,
    /// The user has deleted the monolithic file, and not the shards that it was made from.
    OutputDeleted,
}

impl fmt::Display for Vacancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoResults => "the job that was begun there has no results",
            Self::OutputDeleted => "the shards are those of an output that has been deleted",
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
    {
        return Some(Vacancy::NoResults);
    }
    let merged = std::fs::read_to_string(paths.merged()).ok()?;
    (merged == survey.content_digest()).then_some(Vacancy::OutputDeleted)
}

pub(super) fn if_empty(paths: &OutputPaths, manifest: &Manifest) -> Option<Vacancy> {
    of(paths, manifest).filter(|vacancy| matches!(vacancy, Vacancy::NoResults))
}

/// Tells a monolithic file that was deleted from one that was never made. The note is not synced,
/// since without it another job is only refused.
pub(super) fn note_merged(survey: &Survey<'_>) {
    _ = std::fs::write(survey.paths.merged(), survey.content_digest());
}

impl OutputPaths {
    /// Whether a job is stored here that would give way to another.
    pub(super) fn is_vacant(&self) -> bool {
        Manifest::load(self).ok().flatten().is_some_and(|manifest| of(self, &manifest).is_some())
    }
}
