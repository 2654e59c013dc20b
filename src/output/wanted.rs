//! The job that a run asks for, and how it is refused where another is stored.

use std::fmt;

use super::{Manifest, OutputPaths};
use crate::error::Error;
use crate::identity::Identity;
use crate::option::names::{OVERWRITE, UPDATE};

pub(super) const WAYS_OUT: WaysOut = WaysOut;

/// How a refusal ends.
pub(super) struct WaysOut;

impl fmt::Display for WaysOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Choose another output, or pass {OVERWRITE} to discard it")
    }
}

/// What a run asks for.
pub(crate) struct Wanted<'a> {
    /// The job as it would be if it started afresh.
    pub manifest: Manifest,
    pub overwrite: bool,
    pub retry_failed: bool,
    /// If the user chose one, a resume may not take another from the stored manifest.
    pub unit_size: Option<usize>,
    /// Gives an identity the names that a stored one has for the same inputs.
    pub adopt_names: Renaming<'a>,
}

type Renaming<'a> = Box<dyn Fn(&mut Identity, &Identity) + 'a>;

impl Wanted<'_> {
    /// This run's identity, to compare with those of `stored`.
    pub(crate) fn identity_beside(&self, stored: &Manifest) -> Identity {
        let mut identity = self.manifest.identity.clone();
        (self.adopt_names)(&mut identity, &stored.identity);
        identity
    }
}

pub(super) fn another_job(paths: &OutputPaths, changes: &dyn fmt::Display, hint: &str) -> Error {
    let output = paths.monolithic.display();
    Error::refused(format!(
        "{output} holds another job: {changes}. {hint}To compute what that changes, pass {UPDATE}. \
         {WAYS_OUT}"
    ))
}
