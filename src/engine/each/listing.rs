//! The list of a launch's jobs.

use super::{EachJob, Template, clashes};
use crate::error::{Error, Result};
use crate::option::names::EACH;
use crate::source::{ArrayPath, Match, separate_matches, version_of_matches};
use crate::spec::JobOptions;

/// None has begun, but one whose file cannot be listed has its error already.
pub(super) fn list<T>(options: &JobOptions) -> Result<Vec<EachJob<T>>> {
    let pattern = pattern_of(options)?;
    let template = options.output.as_deref().map(Template::new).transpose()?;
    let is_awaited = options.follow && version_of_matches(pattern)?.is_none();
    let matches = if is_awaited { Vec::new() } else { separate_matches(pattern)? };
    let jobs: Vec<_> = matches.into_iter().map(|it| job_of(it, template.as_ref())).collect();
    if let Some(template) = &template {
        if options.follow {
            clashes::check_outputs_stay_apart(pattern.file(), template)?;
        }
        clashes::check(&jobs, pattern.file(), template)?;
    }
    Ok(jobs)
}

pub(super) fn pattern_of(options: &JobOptions) -> Result<&ArrayPath> {
    let missing = || Error::usage(format!("{EACH} needs an input, such as 'scan_*.h5'"));
    options.input.input.as_ref().ok_or_else(missing)
}

pub(super) fn job_of<T>(
    Match { path, stem, error }: Match,
    template: Option<&Template>,
) -> EachJob<T> {
    let output = template.map(|template| template.output(&stem));
    EachJob { input: path, stem, output, result: None, error }
}
