//! Keeping damage to a stored stage out of the results.
//!
//! The next stage reads a sliver of each unit at a time, and so cannot check a checksum as it goes.
//! The whole stage is checked before anything that was made from it counts as finished.

use std::path::Path;

use super::claim::Claim;
use super::delete::remove_job_files;
use super::tasks::Workers;
use super::{JobState, Manifest, OutputPaths, Status, StoredJob, Survey, Verification};
use crate::error::{Error, Result};

/// Reads the stage, and notes any damage for its next run to mend.
fn first_problem(workers: &mut dyn Workers, stage: &OutputPaths) -> Result<Option<String>> {
    match Manifest::load(stage) {
        Ok(Some(_)) => {
            Ok(Verification::by(workers, &stage.monolithic)?.problems.into_iter().next())
        }
        Err(error) if error.remedy().is_some() => Err(error.with_remedy()),
        _ => Ok(Some(format!("{} cannot be read", stage.manifest().display()))),
    }
}

/// Checks the stages that a chain which resumes has yet to read. An unfinished stage may have read
/// the damage in the one before it, so its results go before that is mended.
pub(crate) fn check_stored_stages(workers: &mut dyn Workers, chain: &OutputPaths) -> Result<()> {
    for (number, stage) in chain.begun_stages() {
        let places = [OutputPaths::new(&chain.stage(number + 1))?, chain.clone()];
        let next = places.iter().find_map(|paths| Some((paths, state_after(paths, number)?)));
        let was_finished = stage.virtual_file().exists() || stage.reduced().exists();
        if !was_finished || next.is_some_and(|(_, state)| state != JobState::Partial) {
            continue;
        }
        let Some(problem) = first_problem(workers, &stage)? else { continue };
        log::warn!(
            "stage {number} is damaged ({problem}), so it is mended, and the next starts again"
        );
        if let Some((next, _)) = next {
            let _claim = Claim::take(next)?;
            remove_job_files(next)?;
        }
    }
    Ok(())
}

/// The state of the job at `paths`, if it follows so many stages.
fn state_after(paths: &OutputPaths, stages: usize) -> Option<JobState> {
    let job = StoredJob::open(paths).ok()?;
    if job.manifest().identity.earlier_stage_count() != stages {
        return None;
    }
    Some(Status::of_job(paths, &job).ok()?.state)
}

/// For a stage that has computed all its units from the stage `input`, and is about to copy results
/// from the stages `copied`. Workers that are stopped leave the check incomplete.
pub(crate) fn check_stages_read<'a>(
    workers: &mut dyn Workers,
    survey: &Survey<'_>,
    input: Option<&'a Path>,
    copied: impl Iterator<Item = &'a Path>,
) -> Result<()> {
    let Some(input) = input else { return Ok(()) };
    for stage in [input].into_iter().chain(copied.filter(|&it| it != input)) {
        let Some(problem) = first_problem(workers, &OutputPaths::new(stage)?)? else { continue };
        if stage == input {
            remove_job_files(survey.paths)?;
        }
        return Err(Error::io(format!(
            "an earlier stage is damaged ({problem}). Run the job again to recompute what is lost"
        )));
    }
    workers.open(survey.paths, survey.manifest);
    Ok(())
}
