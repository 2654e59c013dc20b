//! What a job keeps of its earlier passes.
//!
//! Each pass is a generation of the job. The arrays that it hands on are published first, under
//! their digests, so the next pass's manifest is the one step that moves the job on.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::publish::{Draft, file_names, remove_if_present};
use super::resume::{Found, find};
use super::vacancy::{self, Vacancy};
use super::wanted::another_job;
use super::{Failure, JobState, Manifest, OutputPaths, Status, StoredJob, Survey, Wanted};
use crate::error::{Context, Error, Result};
use crate::identity::Identity;
use crate::source::{HandedArray, StepPasses};

const PREFIX: &str = "handed-on-";

/// For a job whose process can ask for further passes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Passes {
    /// The number of passes before the one at hand.
    pub finished: usize,
    /// By step of the job.
    pub steps: Vec<StepPasses>,
    /// Stands for the results that the pass at hand declares. The identity has the first pass's.
    pub results: String,
    /// What the user chose when the job began, since float sums depend on it.
    pub unit_size: Option<usize>,
    /// Those of the earlier pass that had most, and that pass's number.
    failures: Option<(usize, Vec<Failure>)>,
}

fn positions_of(failures: &[Failure]) -> usize {
    failures.iter().map(|failure| failure.positions).sum()
}

impl Passes {
    pub(crate) fn first(identity: &Identity, unit_size: Option<usize>) -> Self {
        Self { results: identity.results_digest(), unit_size, ..Self::default() }
    }

    /// For the pass after that of `survey`, before anything is handed on to it.
    pub(crate) fn after(survey: &Survey<'_>) -> Self {
        let mut passes = survey.manifest.passes.clone().expect("its process takes passes");
        passes.finished += 1;
        if positions_of(survey.failures()) > passes.failed() {
            passes.failures = Some((passes.finished, survey.failures().to_vec()));
        }
        passes
    }

    fn failed(&self) -> usize {
        self.failures.as_ref().map_or(0, |(_, failures)| positions_of(failures))
    }

    /// A position that fails in every pass is reported once, with the last pass's `own`.
    pub(super) fn failures_besides(&self, own: &[Failure]) -> Vec<Failure> {
        match &self.failures {
            Some((pass, failures)) if failures != own => {
                Vec::from_iter(failures.iter().map(|it| Failure {
                    reason: format!("in pass {pass}: {}", it.reason),
                    ..it.clone()
                }))
            }
            _ => Vec::new(),
        }
    }

    fn arrays(&self) -> impl Iterator<Item = &HandedArray> {
        self.steps.iter().flat_map(|step| step.arrays.values())
    }
}

impl Manifest {
    pub(crate) fn finished_passes(&self) -> usize {
        self.passes.as_ref().map_or(0, |passes| passes.finished)
    }

    pub(super) fn failed_in_earlier_passes(&self) -> usize {
        self.passes.as_ref().map_or(0, Passes::failed)
    }

    pub(super) fn pass_inputs(&self) -> &[StepPasses] {
        self.passes.as_ref().map_or(&[], |passes| &passes.steps)
    }
}

impl OutputPaths {
    fn handed_on(&self, array: &HandedArray) -> PathBuf {
        self.folder.join(format!("{PREFIX}{}", array.digest))
    }

    pub(crate) fn store_handed_on(&self, array: &HandedArray, values: &[u8]) -> Result<()> {
        Draft::with_bytes(&self.handed_on(array), values)?.publish().map(drop)
    }

    pub(crate) fn read_handed_on(&self, array: &HandedArray, values: &mut [u8]) -> Result<()> {
        let path = self.handed_on(array);
        let read = File::open(&path).and_then(|mut file| file.read_exact(values));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        if HandedArray::new(array.dtype, &array.shape, values) != *array {
            return Err(Error::io(format!("{} is damaged. Run the job again", path.display())));
        }
        Ok(())
    }

    /// An error that may pass is no damage, since that would cost all passes so far.
    fn has_handed_on(&self, array: &HandedArray) -> Result<bool> {
        let path = self.handed_on(array);
        match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            read => {
                let values = read.with_context(|| format!("cannot read {}", path.display()))?;
                Ok(HandedArray::new(array.dtype, &array.shape, &values) == *array)
            }
        }
    }
}

/// Removes the arrays that the pass at hand, if there is one, does not need.
pub(super) fn remove_unused(paths: &OutputPaths, passes: Option<&Passes>) -> Result<()> {
    let needed = Vec::from_iter(passes.iter().flat_map(|it| it.arrays()).map(|it| &*it.digest));
    for name in file_names(&paths.folder)? {
        if name.strip_prefix(PREFIX).is_some_and(|digest| !needed.contains(&digest)) {
            remove_if_present(&paths.folder.join(name))?;
        }
    }
    Ok(())
}

/// What a run does with a stored job that takes passes, and differs at most in its parameters.
pub(super) fn take_up(
    paths: &OutputPaths,
    (manifest, stored): (Manifest, bool),
    wanted: &Wanted<'_>,
) -> Result<Found> {
    if wanted.retry_failed && wanted.manifest.finished_passes() == 0 {
        let status = Status::of_job(paths, &StoredJob::open(paths)?)?;
        let failed = status.failed + status.failed_earlier - manifest.failed_earlier();
        if status.state != JobState::Partial && failed > 0 {
            return Ok(Found::Vacant(Vacancy::RetryOfPasses));
        }
    }
    let changes = manifest.changes(0, &wanted.identity_beside(&manifest));
    if !changes.is_empty() {
        let refusal = || another_job(paths, &changes, "");
        return vacancy::if_empty(paths, &manifest).map(Found::Vacant).ok_or_else(refusal);
    }
    if manifest.pass_inputs() != wanted.manifest.pass_inputs() {
        return Ok(Found::OtherPass(Box::new(manifest)));
    }
    Ok(Found::Job { manifest: Box::new(manifest), stored })
}

/// The later pass in which to go on, unless the job begins with its `first` or is over.
pub(crate) fn to_resume(paths: &OutputPaths, first: &Wanted<'_>) -> Result<Option<Passes>> {
    let Found::OtherPass(stored) = find(paths, first)? else { return Ok(None) };
    let Some(passes) = stored.passes else { return Ok(None) };
    for array in passes.arrays() {
        if !paths.has_handed_on(array)? {
            let path = paths.handed_on(array);
            log::warn!("{} is lost or damaged, so the passes start again", path.display());
            return Ok(None);
        }
    }
    Ok(Some(passes))
}
