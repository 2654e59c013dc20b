//! The list of a launch's jobs.

use super::{EachJob, Template, clashes};
use crate::error::{Error, Result};
use crate::option::names::EACH;
use crate::source::{Match, separate_matches};
use crate::spec::JobOptions;

/// None has begun, but one whose file cannot be listed has its error already.
pub(super) fn list<T>(options: &JobOptions) -> Result<Vec<EachJob<T>>> {
    let Some(pattern) = &options.input.input else {
        return Err(Error::usage(format!("{EACH} needs an input, such as 'scan_*.h5'")));
    };
    let template = options.output.as_deref().map(Template::new).transpose()?;
    let job = |Match { path, stem, error }| {
        let output = template.as_ref().map(|template| template.output(&stem));
        EachJob { input: path, stem, output, result: None, error }
    };
    let jobs: Vec<_> = separate_matches(pattern)?.into_iter().map(job).collect();
    if let Some(template) = &template {
        clashes::check(&jobs, pattern.file(), template)?;
    }
    Ok(jobs)
}
