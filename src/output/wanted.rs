//! The job that a run asks for, and how it is refused where another is stored.

use super::{Fingerprint, Manifest, OutputPaths};
use crate::error::Error;

pub(super) const WAYS_OUT: &str =
    "Choose another output with -o, or pass --overwrite to discard it";

/// What a run asks for.
pub(crate) struct Wanted<'a> {
    /// The job as it would be if it started afresh.
    pub manifest: Manifest,
    pub overwrite: bool,
    pub retry_failed: bool,
    /// The user chose the unit size, so a resume may not take another from the stored manifest.
    pub fixes_geometry: bool,
    /// Gives a fingerprint the names that a stored one has for the same inputs.
    pub adopt_names: Renaming<'a>,
}

type Renaming<'a> = Box<dyn Fn(&mut Fingerprint, &Fingerprint) + 'a>;

impl Wanted<'_> {
    /// This run's fingerprint, to compare with those of `stored`.
    pub(crate) fn fingerprint_beside(&self, stored: &Manifest) -> Fingerprint {
        let mut fingerprint = self.manifest.fingerprint.clone();
        (self.adopt_names)(&mut fingerprint, &stored.fingerprint);
        fingerprint
    }
}

pub(super) fn another_job(
    paths: &OutputPaths,
    stored: &Manifest,
    wanted: &Fingerprint,
    hint: &str,
) -> Error {
    refusal(paths, &stored.fingerprint, wanted, hint)
}

pub(super) fn refusal(
    paths: &OutputPaths,
    stored: &Fingerprint,
    wanted: &Fingerprint,
    hint: &str,
) -> Error {
    let mut differences = stored.differences(wanted);
    // Another process differs in everything else too.
    if let Some(process) = differences.iter().find(|it| it.starts_with("the process was")) {
        differences = vec![process.clone()];
    }
    // What follows from other parameters would only hide them.
    if differences.iter().any(|difference| difference.starts_with("parameter '")) {
        differences.retain(|difference| !difference.starts_with("the list of results"));
    }
    let (output, differences) = (paths.monolithic.display(), differences.join("; "));
    Error::refused(format!("{output} holds another job: {differences}. {hint}{WAYS_OUT}"))
}
