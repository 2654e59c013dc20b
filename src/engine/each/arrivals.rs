//! Finding the scans that land during a shift.

use std::collections::HashSet;
use std::path::Path;

use super::{EachJob, Template, clashes, listing};
use crate::error::Result;
use crate::source::{ArrayPath, separate_matches, version_of_matches};

pub(super) struct Arrivals<'a> {
    pattern: &'a ArrayPath,
    template: Template,
    version: Option<u64>,
    known: HashSet<ArrayPath>,
    /// The inputs whose outputs are in nobody's way.
    sound: Vec<EachJob<()>>,
    /// Files whose datasets cannot be listed, which may be only for now.
    unlisted: Vec<EachJob<()>>,
}

impl<'a> Arrivals<'a> {
    pub(super) fn new(pattern: &'a ArrayPath, output: &Path) -> Result<Self> {
        let template = Template::new(output)?;
        clashes::check_outputs_stay_apart(pattern.file(), &template)?;
        let (version, known, sound, unlisted) = Default::default();
        Ok(Self { pattern, template, version, known, sound, unlisted })
    }

    /// The jobs of the matches that are new. A clash among the first ones is an error, and a later
    /// one fails only the newcomer.
    pub(super) fn take<T>(&mut self, are_first: bool) -> Result<Vec<EachJob<T>>> {
        let version = version_of_matches(self.pattern)?;
        if version.is_none() || version == self.version {
            return Ok(Vec::new());
        }
        let matches = separate_matches(self.pattern)?.into_iter();
        let new = matches.filter(|it| !self.known.contains(&it.path));
        let jobs = new.map(|it| listing::job_of(it, Some(&self.template)));
        let mut jobs: Vec<_> = jobs.collect();
        self.unlisted = jobs.extract_if(.., |job| job.error.is_some()).collect();
        self.version = version;
        self.known.extend(jobs.iter().map(|job| job.input.clone()));
        if let Err(clash) = self.admit(&jobs) {
            if are_first {
                return Err(clash);
            }
            for job in &mut jobs {
                job.error = self.admit(std::slice::from_ref(job)).err();
                // That output is another scan's, which has not failed.
                job.output.take_if(|_| job.error.is_some());
            }
        }
        Ok(jobs.into_iter().map(EachJob::without_result).collect())
    }

    fn admit(&mut self, jobs: &[EachJob<()>]) -> Result<()> {
        let before = self.sound.len();
        self.sound.extend_from_slice(jobs);
        let checked = clashes::check(&self.sound, self.pattern.file(), &self.template);
        checked.inspect_err(|_| self.sound.truncate(before))
    }

    /// Those that have never become jobs, each with its error.
    pub(super) fn into_unlisted<T>(self) -> Vec<EachJob<T>> {
        self.unlisted.into_iter().map(EachJob::without_result).collect()
    }
}
