//! Merging a job's shards later, without its process or its input.

use std::path::Path;

use super::ranks::Ranks;
use super::session::Session;
use super::stop::{GiveUp, Stop};
use crate::cluster::{Probe, SignalTrap, World, shares};
use crate::error::{Error, ErrorKind, Result};
use crate::option::names::IDLE;
use crate::output::claim::Claim;
use crate::output::delete::delete_shards;
use crate::output::merge::{
    MergeOptions, Merged, TotalValues, discard_unfinished, merge_complete, publish_monolithic,
    publish_reduced, publish_virtual,
};
use crate::output::placed;
use crate::output::tasks::Workers;
use crate::output::{
    Compression, JobState, Merge, MergedFile, OutputPaths, Record, Status, StoredJob, Survey,
    Surveying, check_units,
};

/// Makes the merged files of a job that has run, as `shardwise merge` does.
///
/// A partial job gets only a virtual file, in which what is pending reads as missing. The calling
/// process does all the work, also under a launcher.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Merger {
    merge: Merge,
    compression: Option<Compression>,
    chunks: Option<Vec<isize>>,
    delete_shards: bool,
    single_writer: bool,
    waits_its_turn: bool,
    stop_on_signals: bool,
    give_up: Option<GiveUp>,
}

impl Merger {
    /// Makes both merged files, compressed as the shards are, and keeps the shards.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which files to make.
    pub fn merge(mut self, merge: Merge) -> Self {
        self.merge = merge;
        self
    }

    /// How to compress the monolithic file. One that is compressed otherwise is made again.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = Some(compression);
        self
    }

    /// See [`Job::chunks`](super::Job::chunks). A monolithic file with other chunks is made again.
    pub fn chunks(mut self, shape: impl AsRef<[isize]>) -> Self {
        self.chunks = Some(shape.as_ref().to_vec());
        self
    }

    /// See [`Job::delete_shards`](super::Job::delete_shards).
    pub fn delete_shards(mut self, delete: bool) -> Self {
        self.delete_shards = delete;
        self
    }

    /// See [`Job::stop_on_signals`](super::Job::stop_on_signals).
    pub fn stop_on_signals(mut self, stop: bool) -> Self {
        self.stop_on_signals = stop;
        self
    }

    pub(crate) fn single_writer(mut self, single: bool) -> Self {
        self.single_writer = single;
        self
    }

    /// Waits for another run that is writing the output, and is not refused.
    pub(crate) fn waiting_its_turn(mut self, waits: bool) -> Self {
        self.waits_its_turn = waits;
        self
    }

    pub(crate) fn give_up_with(mut self, give_up: GiveUp) -> Self {
        self.give_up = Some(give_up);
        self
    }

    /// Merges the job whose output is `output`. Damage is an error, and running the job again mends it.
    pub fn run(&self, output: impl AsRef<Path>) -> Result<Status> {
        self.run_on(&World::solo(), output.as_ref())
    }

    /// Every rank of `world` must call it.
    pub(crate) fn run_on(&self, world: &World, output: &Path) -> Result<Status> {
        let stop = &Stop::new(self.stop_on_signals.then(SignalTrap::set), None, None, self.give_up);
        let command = &format!("merge {output:?}");
        let coordinate = |ranks: &mut Ranks<'_, '_>, probes: Vec<Probe>| {
            ranks.allow(&shares(&probes, None));
            self.coordinate(ranks, output)
        };
        Session { world: Some(world), stop, command, job: None }.run(coordinate, |status, _| status)
    }

    fn claim(&self, paths: &OutputPaths) -> Result<Option<Claim>> {
        loop {
            match paths.folder.exists().then(|| Claim::take(paths)).transpose() {
                Err(held) if self.waits_its_turn && held.kind() == ErrorKind::Refused => {}
                taken => return taken,
            }
        }
    }

    pub(super) fn coordinate(&self, ranks: &mut Ranks<'_, '_>, output: &Path) -> Result<Status> {
        let compression = self.compression.unwrap_or_default();
        crate::spec::check_merge(self.merge, compression, self.delete_shards)?;
        let paths = OutputPaths::of_existing(output)?;
        if StoredJob::open_if_current(&paths)?.manifest().is_live() {
            return Err(Error::refused(format!(
                "{} follows a scan that has not ended, and is merged when that does. To end it with \
                 what there is, run it again with a short {IDLE}",
                paths.monolithic.display()
            )));
        }
        let claim = self.claim(&paths)?;
        let mut read_back = Vec::new();
        let (status, deletes) = match (StoredJob::open(&paths)?, &claim) {
            (StoredJob::Sharded(mut manifest), Some(claim)) => {
                crate::output::resume::check_monolithic_is_replaceable(&paths, &manifest)?;
                claim.tidy(&paths, &mut manifest)?;
                let how = Surveying { sync: true, ..Surveying::default() };
                let mut survey = Survey::by(ranks, &paths, &manifest, how)?;
                ranks.own.starting = None;
                if survey.placement().is_some() && self.makes_virtual_file(&survey) {
                    if !placed::give_shards_back(&survey, ranks)? {
                        return Ok(Status::of_stopped(&survey));
                    }
                    drop(survey);
                    survey = Survey::by(ranks, &paths, &manifest, how)?;
                }
                let status = self.merge_shards(&survey, ranks)?;
                placed::discard_unused(&survey)?;
                read_back = survey.read_back.take().unwrap_or_default();
                let deletes = self.delete_shards && status.state == JobState::Complete;
                (status, deletes)
            }
            (StoredJob::Monolithic(record), _) => {
                ranks.own.starting = None;
                if self.compression.is_some_and(|asked| asked != record.compression) {
                    let kept = record.compression;
                    log::warn!("the shards are gone, so the file keeps its compression, {kept}");
                }
                if self.chunks.is_some() && self.chunks != record.chunks {
                    log::warn!(
                        "the shards are gone, so the file keeps its chunks; `run copy --chunks` makes a new one"
                    );
                }
                let is_interrupted = claim.is_some()
                    && (paths.manifest().exists() || paths.shard_names()?.is_empty());
                (Status::of_record(&paths, &record), is_interrupted)
            }
            (StoredJob::Sharded(_), None) => {
                return Err(Error::refused("the job has only just started"));
            }
        };
        Ok(match deletes.then(|| delete_shards(&paths, &read_back, ranks)).transpose()? {
            None => status,
            Some(true) => Status { shards: Vec::new(), virtual_file: None, ..status },
            Some(false) => Status { state: JobState::Partial, ..status },
        })
    }

    /// That is all that an unfinished job can get, and one with passes gets nothing.
    fn makes_virtual_file(&self, survey: &Survey<'_>) -> bool {
        let has_totals =
            || !needs_run(survey) || Record::if_current(survey, MergedFile::Reduced).is_some();
        match survey.is_complete() && has_totals() {
            _ if self.merge == Merge::None => false,
            true => survey.manifest.needs_shards(self.merge, self.delete_shards),
            false => survey.manifest.passes.is_none(),
        }
    }

    fn merge_shards(&self, survey: &Survey<'_>, workers: &mut dyn Workers) -> Result<Status> {
        let reduced =
            || survey.is_complete().then(|| Record::if_current(survey, MergedFile::Reduced))?;
        let layout = &survey.manifest.layout;
        if survey.is_complete() && reduced().is_none() && !needs_run(survey) {
            log::warn!("the job ended before it stored units and axes. Run it again to add them");
            publish_reduced(survey, TotalValues::InMemory(&[]), None, false, &|| false)?;
        }
        let existing = Record::if_current(survey, MergedFile::Monolithic);
        let sealed = survey.shards.iter().find_map(|shard| shard.sealed);
        let sealed = sealed.or(survey.placement().map(|it| it.form.compression));
        let form = survey.manifest.form_with(
            self.chunks.as_deref().or(existing.as_ref().and_then(|file| file.chunks.as_deref())),
            self.compression.or(existing.as_ref().map(|file| file.compression)).or(sealed),
        );
        let budgets = workers.capacities().iter().map(|it| it.budget_bytes);
        form.check(&survey.manifest.layout, budgets.min().unwrap_or(0))?;
        if self.chunks.is_some() {
            form.check_chunks_apply(layout)?;
        }
        let has_other_form = self.merge == Merge::Both
            && existing
                .is_some_and(|it| (it.compression, &it.chunks) != (form.compression, &form.chunks));
        let options = &MergeOptions { merge: self.merge, form, single_writer: self.single_writer };
        let merged = match reduced() {
            Some(reduced) => match merge_complete(survey, options, workers, |_| true)? {
                Merged::Done if has_other_form => {
                    publish_monolithic(survey, &reduced, options, workers)?
                }
                merged => merged,
            },
            // In a virtual file, the values of a pass before the last would look final.
            None if self.merge == Merge::None || survey.manifest.passes.is_some() => Merged::Done,
            None => match check_units(survey, workers, |_| true)? {
                None => Merged::Stopped,
                Some(damage) if damage.is_empty() => {
                    publish_virtual(survey).map(|()| Merged::Done)?
                }
                Some(damage) => Merged::Damaged(damage),
            },
        };
        match merged {
            Merged::Done => {
                if self.merge == Merge::Both && survey.is_complete() {
                    discard_unfinished(survey.paths, None)?;
                }
                Ok(Status::of_survey(survey))
            }
            Merged::Stopped => Ok(Status::of_stopped(survey)),
            Merged::Damaged(damage) => {
                let name = match damage.units.keys().next() {
                    _ if damage.files.contains(&MergedFile::Monolithic) => {
                        survey.paths.monolithic.clone()
                    }
                    Some(name) => survey.paths.folder.join(name),
                    None => survey.paths.reduced(),
                };
                damage.note(survey.paths)?;
                Err(Error::io(format!(
                    "{} is damaged. Run the job again to recompute what is lost",
                    name.display()
                )))
            }
        }
    }
}

/// Totals and passes need the process, for its `finish` hook, and only a run gathers ragged rows and
/// the results of earlier stages.
fn needs_run(Survey { manifest, .. }: &Survey<'_>) -> bool {
    !manifest.layout.totals.is_empty()
        || !manifest.layout.ragged.is_empty()
        || manifest.passes.is_some()
        || !manifest.earlier_stages.is_empty()
}
