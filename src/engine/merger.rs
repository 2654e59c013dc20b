//! Merging a job's shards later, without its process or its input.

use std::path::Path;

use super::stop::{GiveUp, Stop};
use crate::cluster::{Probe, SignalTrap, shares};
use crate::error::{Error, Result};
use crate::output::claim::Claim;
use crate::output::delete::delete_shards;
use crate::output::merge::{
    Merged, merge_complete, publish_monolithic, publish_reduced, publish_virtual,
};
use crate::output::{
    Compression, Crew, JobState, Merge, MergedFile, OutputPaths, Record, ResultLayout, Status,
    StoredJob, Survey, check_units,
};

/// Makes the merged files of a job that has run, as `shardwise merge` does.
///
/// A partial job gets only a virtual file, in which what is pending reads as NaN or 0.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Merger {
    merge: Merge,
    compression: Option<Compression>,
    delete_shards: bool,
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

    pub(crate) fn give_up_with(mut self, give_up: GiveUp) -> Self {
        self.give_up = Some(give_up);
        self
    }

    /// Merges the job whose output is `output`. Damage is an error, and running the job again mends it.
    pub fn run(&self, output: impl AsRef<Path>) -> Result<Status> {
        super::options::check_merge(
            self.merge,
            self.compression.unwrap_or_default(),
            self.delete_shards,
        )?;
        let trap = self.stop_on_signals.then(SignalTrap::set);
        let stop = Stop::new(trap.as_ref().map(|_| SignalTrap::set()), None, None, self.give_up);
        let starting = stop.impatient();
        let share = shares(&[Probe::of_this_rank()], None).remove(0);
        let crew = |layout: &ResultLayout| {
            Crew::new(
                layout,
                share.threads,
                share.budget_bytes,
                trap.as_ref().map(SignalTrap::flag),
            )
        };
        let paths = OutputPaths::of_existing(output.as_ref())?;
        StoredJob::open(&paths)?;
        let claim = paths.folder.exists().then(|| Claim::take(&paths)).transpose()?;
        let (status, crew, deletes) = match (StoredJob::open(&paths)?, &claim) {
            (StoredJob::Sharded(manifest), Some(claim)) => {
                crate::output::resume::check_monolithic_is_replaceable(&paths, &manifest)?;
                claim.tidy(&paths, &manifest)?;
                let crew = crew(&manifest.layout);
                let survey = Survey::take(&paths, &manifest, false)?;
                drop(starting);
                let status = self.merge_shards(&survey, crew)?;
                let deletes = self.delete_shards && status.state == JobState::Complete;
                (status, crew, deletes)
            }
            (StoredJob::Monolithic(record), _) => {
                drop(starting);
                let is_interrupted = claim.is_some()
                    && (paths.manifest().exists() || paths.shard_names()?.is_empty());
                (Status::of_record(&paths, &record), crew(&record.manifest.layout), is_interrupted)
            }
            (StoredJob::Sharded(_), None) => {
                return Err(Error::refused("the job has only just started"));
            }
        };
        Ok(match deletes.then(|| delete_shards(&paths, crew)).transpose()? {
            None => status,
            Some(true) => Status { shards: Vec::new(), virtual_file: None, ..status },
            Some(false) => Status { state: JobState::Partial, ..status },
        })
    }

    fn merge_shards(&self, survey: &Survey<'_>, crew: Crew<'_>) -> Result<Status> {
        let reduced =
            || Record::if_current(survey, MergedFile::Reduced).filter(|_| survey.is_complete());
        // Totals need the process, for its `finish` hook.
        if survey.is_complete() && reduced().is_none() && survey.manifest.layout.totals.is_empty() {
            log::warn!("the job ended before it stored units and axes. Run it again to add them");
            publish_reduced(survey, &[], None)?;
        }
        let sealed = survey.shards.iter().find_map(|shard| shard.sealed);
        let compression = self.compression.or(sealed).unwrap_or_default();
        let existing = Record::if_current(survey, MergedFile::Monolithic)
            .filter(|_| self.merge == Merge::Both);
        let merged = match reduced() {
            Some(reduced) => match merge_complete(survey, self.merge, compression, crew, |_| true)?
            {
                Merged::Done
                    if existing
                        .zip(self.compression)
                        .is_some_and(|(file, asked)| file.compression != asked) =>
                {
                    publish_monolithic(survey, &reduced, compression, crew)?
                }
                merged => merged,
            },
            None if self.merge == Merge::None => Merged::Done,
            None => match check_units(survey, crew, |_| true)? {
                None => Merged::Stopped,
                Some(damage) if damage.is_empty() => {
                    publish_virtual(survey).map(|()| Merged::Done)?
                }
                Some(damage) => Merged::Damaged(damage),
            },
        };
        match merged {
            Merged::Done => Ok(Status::of_survey(survey)),
            Merged::Stopped => Ok(Status { state: JobState::Partial, ..Status::of_survey(survey) }),
            Merged::Damaged(damage) => {
                let name = damage
                    .units
                    .keys()
                    .next()
                    .map_or(survey.paths.reduced(), |name| survey.paths.folder.join(name));
                damage.note(survey.paths)?;
                Err(Error::io(format!(
                    "{} is damaged. Run the job again to recompute what is lost",
                    name.display()
                )))
            }
        }
    }
}
