//! Checking a job's files against their checksums.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

use super::merge::{check_monolithic, check_totals};
use super::shard::{Lot, StoredUnit};
use super::status::StoredJob;
use super::unit_reader::check_units;
use super::{Crew, Damage, MergedFile, OutputPaths, Record, ResultLayout, Survey};
use crate::error::Result;
use crate::h5;

/// What reading all of a job's files has shown.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// What is wrong, each with its file. Work that is merely pending is no problem.
    pub problems: Vec<String>,
    /// How many files were read.
    pub files: usize,
    /// What has changed in the input since the job read it. That is no damage to the results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_changed: Option<String>,
}

impl Verification {
    /// Reads the shards and merged files of the job whose output is `output`. Damage is noted
    /// beside the shards, so that running the job again recomputes just what was lost.
    pub fn of(output: impl AsRef<Path>) -> Result<Self> {
        let paths = OutputPaths::of_existing(output.as_ref())?;
        let mut check = Check { paths: &paths, report: Self::default(), damage: Damage::default() };
        let job = StoredJob::open(&paths)?;
        check.report.input_changed = job.manifest().changed_input();
        match job {
            StoredJob::Monolithic(_) => check.merged_file(MergedFile::Monolithic, None),
            StoredJob::Sharded(manifest) => {
                check.sharded(&Survey::take(&paths, &manifest, false)?)?
            }
        }
        if !check.damage.is_empty() {
            let noted = std::fs::create_dir_all(&paths.folder)
                .map_err(Into::into)
                .and_then(|()| check.damage.note(&paths));
            noted.unwrap_or_else(|error| {
                log::warn!("the damage could not be noted for the next run: {error}")
            });
        }
        Ok(check.report)
    }
}

fn crew(layout: &ResultLayout) -> Crew<'static> {
    Crew::new(layout, std::thread::available_parallelism().map_or(1, usize::from), 256 << 20, None)
}

struct Check<'a> {
    paths: &'a OutputPaths,
    report: Verification,
    damage: Damage,
}

impl Check<'_> {
    fn problem(&mut self, path: &Path, what: impl std::fmt::Display) {
        self.report.problems.push(format!("{}: {what}", path.display()));
    }

    fn sharded(&mut self, survey: &Survey<'_>) -> Result<()> {
        self.damage =
            check_units(survey, crew(&survey.manifest.layout), |_| true)?.unwrap_or_default();
        (0..survey.shards.len()).try_for_each(|shard| self.shard(survey, shard))?;
        for (name, error) in &survey.unreadable {
            self.problem(&self.paths.folder.join(name), format!("it cannot be read: {error}"));
        }
        self.report.files += survey.shards.len() + survey.unreadable.len();
        for file in [MergedFile::Reduced, MergedFile::Virtual, MergedFile::Monolithic] {
            let is_discarded = file == MergedFile::Monolithic
                && survey.manifest.discards_monolithic(self.paths)?;
            if file.path(self.paths).exists() && !is_discarded {
                self.merged_file(file, Some(survey));
            }
        }
        if self.report.problems.is_empty() {
            self.lost_commits(survey);
        }
        Ok(())
    }

    /// A commit that damage has cleared looks like pending work, unless the job was once finished.
    /// Only a retry of failures rightly makes work pending again.
    fn lost_commits(&mut self, survey: &Survey<'_>) {
        let was_finished = Record::read(&self.paths.reduced()).is_ok_and(|record| {
            record.manifest.generation == survey.manifest.generation && record.counts.failed == 0
        });
        let lost = survey.pending();
        if let Some(first) = lost.iter().next().filter(|_| was_finished) {
            let place = survey.manifest.input_positions().name(first, None);
            let what = format!("{} finished unit(s) are lost, the first at {place}", lost.len());
            self.problem(&self.paths.folder, what);
        }
    }

    /// Damage to a unit that is safe in another shard is no longer a problem.
    fn shard(&mut self, survey: &Survey<'_>, shard: usize) -> Result<()> {
        let name = &survey.shards[shard].name;
        let is_pending = |unit: &usize| !survey.results.has(*unit);
        let mut damaged: BTreeSet<_> = self.damage.units.get(name).cloned().unwrap_or_default();
        let mut uncovered = BTreeSet::new();
        if survey.units_of(shard)?.iter().any(|unit| is_pending(&unit)) {
            let contents = survey.open(shard)?.contents()?;
            damaged.extend(contents.spoiled.iter().filter(is_pending));
            damaged.extend(
                survey.damage.units.get(name).into_iter().flatten().copied().filter(is_pending),
            );
            for StoredUnit { unit, slot, entry, .. } in contents.committed.iter() {
                let mut of_lot =
                    contents.coverages.iter().filter(|it| it.lot == Lot::of(entry.failed));
                if entry.contributed
                    && is_pending(&unit)
                    && !of_lot.any(|it| it.slots.contains(slot))
                {
                    uncovered.insert(unit);
                }
            }
        }
        for (what, lost) in [("damaged data", damaged), ("a damaged accumulator", uncovered)] {
            if let Some(&first) = lost.first() {
                let place = survey.manifest.input_positions().name(first, None);
                let what = format!("{what} in {} unit(s), the first at {place}", lost.len());
                self.problem(&self.paths.folder.join(name), what);
            }
        }
        Ok(())
    }

    fn merged_file(&mut self, file: MergedFile, survey: Option<&Survey<'_>>) {
        let path = file.path(self.paths);
        self.report.files += 1;
        let checked = Record::read(&path).and_then(|record| {
            match file {
                MergedFile::Monolithic => {
                    _ = check_monolithic(&path, &record, crew(&record.manifest.layout))?
                }
                MergedFile::Reduced => check_totals(&h5::open(&path)?, &record)?,
                MergedFile::Virtual => super::merge::check_virtual(&path, &record)?,
            }
            Ok(record)
        });
        match (checked, survey) {
            (Err(error), _) => {
                if !error.is_of_the_system() {
                    self.damage.files.insert(file);
                }
                self.problem(&path, error);
            }
            (Ok(record), Some(survey))
                if record.manifest.generation == survey.manifest.generation =>
            {
                self.missing_sources(file, &record, survey);
            }
            _ => {}
        }
    }

    fn missing_sources(&mut self, file: MergedFile, record: &Record, survey: &Survey<'_>) {
        let is_virtual = file == MergedFile::Virtual;
        let needs_reduced =
            is_virtual && record.total_checksums.as_ref().is_some_and(|totals| !totals.is_empty());
        let shards = record.shards.iter().filter(|_| is_virtual || !survey.is_complete());
        for source in shards
            .map(|name| self.paths.folder.join(name))
            .chain(needs_reduced.then(|| self.paths.reduced()))
        {
            let problem = format!("{}: it is missing", source.display());
            if !source.exists() && !self.report.problems.contains(&problem) {
                self.report.problems.push(problem);
            }
        }
    }
}
