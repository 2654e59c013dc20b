//! How far a job has got, in a form that two attempts can be compared by.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::engine::each::Template;
use crate::error::Result;
use crate::output::overwriting::stamp;
use crate::output::{Build, NextRun, OutputPaths, Status, StoredJob, Survey, digest_of};
use crate::spec::JobSpec;

/// What a supervisor needs to know of a job's options.
pub(crate) struct SupervisedJob {
    pub output: Option<PathBuf>,
    pub is_each: bool,
    pub follows: bool,
    pub keep_going: bool,
    pub overwrite: bool,
    pub retry_failed: bool,
    pub time_limit: Option<Duration>,
    pub unit_time_limit: Option<Duration>,
}

/// Each part is a digest, or `None` while there is nothing of its kind.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// What is re-sliced, committed or merged, and what is known of where the hook dies.
    work: Option<String>,
    /// How often the hook has died in jobs that have yet to get past a death.
    deaths: Option<String>,
}

impl Progress {
    pub(super) fn is_beyond(&self, earlier: &Self) -> bool {
        self.work.is_some() && self.work != earlier.work
    }

    pub(super) fn has_deaths_since(&self, earlier: &Self) -> bool {
        self.deaths.is_some() && self.deaths != earlier.deaths
    }
}

impl SupervisedJob {
    pub(crate) fn of(JobSpec { each, options, .. }: &JobSpec) -> Self {
        Self {
            output: options.output.clone(),
            is_each: *each,
            follows: options.follow,
            keep_going: options.keep_going,
            overwrite: options.overwrite,
            retry_failed: options.retry_failed,
            time_limit: options.time_limit,
            unit_time_limit: options.unit_time_limit,
        }
    }

    fn outputs(&self) -> Vec<PathBuf> {
        match &self.output {
            Some(output) if self.is_each => {
                Template::new(output).map_or(Vec::new(), |it| Vec::from_iter(it.outputs()))
            }
            output => Vec::from_iter(output.clone()),
        }
    }

    /// Changes when a run overwrites an output.
    pub(crate) fn stamp(&self) -> String {
        digest_of(&Vec::from_iter(self.outputs().iter().map(|output| stamp(output))))
    }

    pub(crate) fn progress(&self) -> Progress {
        // What cannot be read is for the run to report.
        let outputs = self.outputs();
        let all = Vec::from_iter(outputs.iter().filter_map(|it| self.progress_of(it).ok()));
        let joined = |part: fn(&Progress) -> Option<&String>| {
            let parts = Vec::from_iter(all.iter().filter_map(part));
            (!parts.is_empty()).then(|| digest_of(&parts))
        };
        Progress { work: joined(|it| it.work.as_ref()), deaths: joined(|it| it.deaths.as_ref()) }
    }

    fn progress_of(&self, output: &Path) -> Result<Progress> {
        let paths = OutputPaths::new(output)?;
        let paths = paths.stage_at_work().map_or(paths, |(_, stage)| stage);
        let job = StoredJob::open(&paths)?;
        let (mut precautions, mut has_died) = (Default::default(), false);
        let status = match &job {
            StoredJob::Monolithic(record) => Status::of_record(&paths, record),
            StoredJob::Sharded(manifest) => {
                let mut survey = Survey::take(&paths, manifest, false)?;
                let status = Status::of_survey(&survey);
                has_died = !survey.suspects(Duration::MAX).is_empty();
                if self.keep_going {
                    // Only in a retry's own view are the units that it redoes pending.
                    if self.retry_failed {
                        survey = Survey::take(&paths, manifest, true)?;
                    }
                    let (builds, unit_time_limit) = (&[Build::this_id()], self.unit_time_limit);
                    precautions = survey.precautions(&NextRun {
                        builds,
                        unit_time_limit,
                        keep_going: true,
                        follows_an_exit: false,
                    });
                }
                status
            }
        };
        let counts = [
            status.done,
            status.failed,
            status.resliced_slabs.unwrap_or(0),
            status.merged_bytes.unwrap_or(0) as usize,
            status.monolithic_file.is_some().into(),
            precautions.len(),
            job.manifest().finished_passes(),
        ];
        // The generation tells equal counts of two stages apart, or of a job and the one it replaces.
        let generation = &job.manifest().generation;
        Ok(Progress {
            work: (counts != [0; 7]).then(|| digest_of(&(generation, counts, precautions))),
            deaths: has_died.then(|| digest_of(&(generation, status.deaths))),
        })
    }

    /// When the latest of the outputs was finished.
    pub(super) fn last_finish(&self) -> Option<SystemTime> {
        self.outputs().iter().filter_map(|output| OutputPaths::finished_at(output)).max()
    }

    /// The positions that a run will keep of what is stored now. It is 0 for many jobs.
    pub(super) fn reusable(&self) -> usize {
        let stored = |output: &PathBuf| {
            let is_in_last_stage = OutputPaths::new(output).ok()?.stage_at_work().is_none();
            is_in_last_stage.then(|| Status::without_input(output).ok())?
        };
        if self.overwrite || self.is_each {
            return 0;
        }
        match self.output.as_ref().and_then(stored) {
            Some(status) if self.retry_failed => status.done,
            Some(status) => status.done + status.failed,
            None => 0,
        }
    }

    /// Where the hook was when it died, as far as the files say.
    pub(super) fn place_of_death(&self) -> Option<String> {
        // Other outputs may still hold earlier deaths, and the job that ran last has the newest shard.
        let changed_at = |output: &PathBuf| {
            let paths = OutputPaths::new(output).ok()?;
            paths
                .stage_at_work()
                .map_or(paths, |(_, stage)| stage)
                .folder
                .metadata()
                .ok()?
                .modified()
                .ok()
        };
        let mut outputs = self.outputs();
        outputs.sort_by_cached_key(changed_at);
        outputs.iter().rev().find_map(|output| {
            let place = Status::without_input(output).ok()?.suspects.into_iter().next()?.place;
            Some(if self.is_each { format!("{}: {place}", output.display()) } else { place })
        })
    }
}
