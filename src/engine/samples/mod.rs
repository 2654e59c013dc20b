//! Knowing a hook by what it gives. Ranks take samples as they compute (`take`), and a rerun calls
//! the hook there again (`check`) to see whether it gives the same (`compare`). So does another build
//! with `finish`. The files that a hook is seen to open are kept among the samples.

mod check;
mod compare;
mod finish;
mod take;

pub(super) use check::{Verdict, check, is_of_this_build, warn_of_chance};
pub(super) use finish::{note_finish, of_summaries};
pub(super) use take::SampleTaker;

use super::Prepared;
use crate::error::Result;
use crate::output::digest_of;

/// No further sample is taken or checked after this, so an expensive hook gets one call.
const BUDGET: std::time::Duration = std::time::Duration::from_secs(3);

pub(super) fn is_built_in(job: &Prepared<'_>) -> bool {
    job.stage.steps().iter().all(|step| step.process.is_built_in())
}

/// A retry with other parameters, and each pass and stage, is a hook of its own.
pub(super) fn hook_digest(job: &Prepared<'_>) -> Result<String> {
    let end = job.declared.next_stage.as_ref().map_or(usize::MAX, |next| next.step);
    let steps = job.stage.steps().iter().take(end).map(|step| {
        let mut parameters = step.process.parameters()?;
        parameters.sort_keys();
        Ok((step.process.name(), step.process.version(), parameters))
    });
    let passes = job.inputs.earlier_passes.as_ref().map(|earlier| &earlier.steps);
    Ok(digest_of(&(steps.collect::<Result<Vec<_>>>()?, passes))[..16].to_owned())
}
