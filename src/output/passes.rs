//! What a job keeps of its earlier passes.
//!
//! Each pass is a generation of the job. The arrays that it hands on are published first, under
//! their digests, so the next pass's manifest is the one step that moves the job on.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::publish::{Draft, cannot_write, file_names, remove_if_present};
use super::resume::Found;
use super::updates::Updates;
use super::vacancy::{self, Vacancy};
use super::wanted::another_job;
use super::{
    Failure, Form, JobState, Manifest, OutputPaths, Record, Spool, Status, StoredJob, Survey,
    Wanted,
};
use crate::error::{Context, Error, Result};
use crate::identity::Identity;
use crate::source::{HandedArray, LargeBytes, StepPasses};

const PREFIX: &str = "handed-on-";
const MAX_FAILURES: usize = 1000;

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
    /// Those of the earlier passes, each with the number of the first pass that had it.
    failures: Vec<(usize, Failure)>,
    /// The generation of the monolithic file that stands until a retry is finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry_of: Option<String>,
}

impl Passes {
    pub(crate) fn first(identity: &Identity, unit_size: Option<usize>) -> Self {
        Self { results: identity.results_digest(), unit_size, ..Self::default() }
    }

    /// For the pass after that of `survey`, before anything is handed on to it.
    pub(crate) fn after(survey: &Survey<'_>) -> Self {
        let mut passes = survey.manifest.passes.clone().expect("its process takes passes");
        passes.finished += 1;
        for failure in survey.failures() {
            let kept = &mut passes.failures;
            if kept.len() < MAX_FAILURES && kept.iter().all(|(_, known)| known != failure) {
                kept.push((passes.finished, failure.clone()));
            }
        }
        passes
    }

    fn failed(&self) -> usize {
        self.failures.iter().map(|(_, failure)| failure.positions).sum()
    }

    /// Positions that fail alike in every pass are reported once, with the last pass's `own`.
    pub(super) fn failures_besides(&self, own: &[Failure]) -> Vec<Failure> {
        let others = self.failures.iter().filter(|(_, failure)| !own.contains(failure));
        Vec::from_iter(others.map(|(pass, failure)| Failure {
            reason: format!("in pass {pass}: {}", failure.reason),
            ..failure.clone()
        }))
    }

    fn arrays(&self) -> impl Iterator<Item = &HandedArray> {
        let of_groups = self.steps.iter().flat_map(|step| &step.groups).map(|it| &it.records);
        self.steps.iter().flat_map(|step| step.arrays.values()).chain(of_groups)
    }
}

impl Manifest {
    pub(crate) fn finished_passes(&self) -> usize {
        self.passes.as_ref().map_or(0, |passes| passes.finished)
    }

    pub(super) fn failed_in_earlier_passes(&self) -> usize {
        self.passes.as_ref().map_or(0, Passes::failed)
    }

    /// This pass, with what lasts of the `stored` one that it replaces.
    pub(crate) fn in_place_of(&self, stored: Self, paths: &OutputPaths) -> Result<Self> {
        let mut manifest = self.clone();
        if self.finished_passes() > 0 {
            manifest.inherit_samples(&stored, paths);
            manifest.boxes_read = stored.boxes_with_those_in(&paths.folder)?;
        }
        manifest.updates = stored.updates.map(|it| Updates { shard_digest: None, ..it });
        if let Some((own, stored)) = manifest.passes.as_mut().zip(stored.passes) {
            own.retry_of = stored.retry_of;
        }
        if self.finished_passes() > 0 {
            // Each pass has results of its own, and so its own image.
            let image = manifest.form.take().and_then(|form| form.image);
            manifest.form = stored.form.map(|form| Form { image, ..form });
            manifest.provenance = stored.provenance;
        }
        Ok(manifest)
    }

    /// Lets a retry of all passes, which may have other parameters, own the results before it.
    pub(super) fn note_retry(&mut self, paths: &OutputPaths) {
        if let Some(passes) = &mut self.passes {
            passes.retry_of = Record::read(&paths.monolithic).ok().map(|it| it.manifest.generation);
        }
    }

    pub(super) fn is_retry_of(&self, other: &Self) -> bool {
        self.passes.as_ref().is_some_and(|it| it.retry_of.as_ref() == Some(&other.generation))
    }

    /// Refuses values that a later pass may replace, where they would be taken for the results.
    pub(crate) fn check_passes_are_finished(&self, output: &Path) -> Result<()> {
        if self.passes.is_some() && Status::without_input(output)?.state == JobState::Partial {
            return Err(Error::input(format!(
                "{} has no final results yet, since it is in pass {}. Run the job again to finish it",
                output.display(),
                self.finished_passes() + 1
            )));
        }
        Ok(())
    }

    pub(super) fn pass_inputs(&self) -> &[StepPasses] {
        self.passes.as_ref().map_or(&[], |passes| &passes.steps)
    }
}

impl OutputPaths {
    fn handed_on(&self, array: &HandedArray) -> PathBuf {
        self.folder.join(format!("{PREFIX}{}", array.digest))
    }

    pub(crate) fn store_handed_on(&self, array: &HandedArray, values: &LargeBytes) -> Result<()> {
        let draft = Draft::new(&self.handed_on(array))?;
        values.for_each_piece(|start, piece| {
            let written = draft.file().write_all_at(piece, start as u64);
            written.with_context(|| cannot_write(draft.target()))
        })?;
        draft.publish().map(drop)
    }

    pub(crate) fn publish_handed_on(&self, array: &HandedArray, values: Spool) -> Result<()> {
        values.into_draft().with_target(self.handed_on(array)).publish().map(drop)
    }

    /// Fills `values` from the array's byte `start` on.
    pub(crate) fn read_handed_on(
        &self,
        array: &HandedArray,
        start: usize,
        values: &mut [u8],
    ) -> Result<()> {
        let path = self.handed_on(array);
        let read = File::open(&path).and_then(|file| file.read_exact_at(values, start as u64));
        read.with_context(|| format!("cannot read {}", path.display()))
    }

    /// The files of the arrays that this pass needs, and that are lost or damaged. An error that
    /// may pass is no damage, since that would cost all passes so far.
    pub(super) fn lost_arrays(&self, passes: &Passes) -> Result<Vec<PathBuf>> {
        let mut lost = Vec::new();
        for array in passes.arrays() {
            let path = self.handed_on(array);
            let is_whole = match File::open(&path).and_then(HandedArray::digest_of) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => false,
                read => {
                    read.with_context(|| format!("cannot read {}", path.display()))? == array.digest
                }
            };
            if !is_whole {
                lost.push(path);
            }
        }
        Ok(lost)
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

/// The later pass in which to go on, by what was `found` for the first, unless the job begins with
/// that or is over.
pub(crate) fn to_resume(paths: &OutputPaths, found: &Found) -> Result<Option<Passes>> {
    let Found::OtherPass(stored) = found else { return Ok(None) };
    let Some(passes) = stored.passes.clone() else { return Ok(None) };
    if let Some(path) = paths.lost_arrays(&passes)?.first() {
        log::warn!("{} is lost or damaged, so the passes start again", path.display());
        return Ok(None);
    }
    Ok(Some(passes))
}
