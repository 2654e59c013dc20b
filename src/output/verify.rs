//! Checking a job's files against their checksums.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::StoredJob;
use super::checks::{check_sums, check_units, check_units_beside_output};
use super::merge::{check_monolithic, check_totals};
use super::tasks::{OwnThread, Workers};
use super::{Damage, MergedFile, OutputPaths, Record, Survey, Surveying};
use crate::error::Result;
use crate::h5;

/// What reading all of a job's files has shown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
        Self::by(&mut OwnThread::new(), output.as_ref())
    }

    pub(crate) fn by(workers: &mut dyn Workers, output: &Path) -> Result<Self> {
        let paths = OutputPaths::of_existing(output)?;
        let (report, damage) = Default::default();
        let mut check = Check { paths: &paths, workers, report, damage };
        let job = StoredJob::open(&paths)?;
        check.report.input_changed = job.manifest().changed_input();
        match job {
            StoredJob::Monolithic(_) => check.merged_file(MergedFile::Monolithic, None)?,
            StoredJob::Sharded(manifest) => {
                let survey = Survey::by(check.workers, &paths, &manifest, Surveying::default())?;
                check.sharded(&survey)?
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

struct Check<'a> {
    paths: &'a OutputPaths,
    workers: &'a mut dyn Workers,
    report: Verification,
    damage: Damage,
}

impl Check<'_> {
    fn problem(&mut self, path: &Path, what: impl std::fmt::Display) {
        self.report.problems.push(format!("{}: {what}", path.display()));
    }

    fn sharded(&mut self, survey: &Survey<'_>) -> Result<()> {
        self.damage = check_units_beside_output(survey, self.workers)?.unwrap_or_default();
        let of_sums = check_sums(survey, self.workers)?;
        let noted = survey.sums.iter().filter(|it| survey.has_damage_in(it));
        for name in of_sums.units.keys().chain(noted.map(|it| &it.place.name)) {
            self.problem(&self.paths.folder.join(name), "it is damaged");
        }
        self.damage.add(of_sums);
        if let Some(passes) = &survey.manifest.passes {
            for path in self.paths.lost_arrays(passes)? {
                self.problem(&path, "it is lost or damaged");
            }
        }
        (0..survey.shards.len()).try_for_each(|shard| self.shard(survey, shard))?;
        for (name, error) in &survey.unreadable {
            self.problem(&self.paths.folder.join(name), format!("it cannot be read: {error}"));
        }
        for name in &survey.lost {
            self.problem(&self.paths.folder.join(name), "the results that it lists are gone");
        }
        let sums_files = survey.sums.iter().filter_map(|it| it.own_file()).count();
        self.report.files += survey.shards.len() + sums_files + survey.unreadable.len();
        for file in [MergedFile::Reduced, MergedFile::Virtual, MergedFile::Monolithic] {
            let is_discarded = file == MergedFile::Monolithic
                && survey.manifest.discards_monolithic(self.paths)?;
            if file.path(self.paths).exists() && !is_discarded {
                self.merged_file(file, Some(survey))?;
            }
        }
        if self.damage.files.contains(&MergedFile::Monolithic) && survey.placement().is_some() {
            // It has the only copy of some units, which then count as pending.
            self.damage.add(check_units(survey, self.workers, |_| true)?.unwrap_or_default());
        }
        if self.report.problems.is_empty() {
            self.lost_commits(survey)?;
        }
        Ok(())
    }

    /// A commit that damage has cleared looks like pending work, unless the job was once finished.
    /// Only an update or a retry of failures rightly makes work pending again.
    fn lost_commits(&mut self, survey: &Survey<'_>) -> Result<()> {
        let was_finished = Record::read(&self.paths.reduced()).is_ok_and(|record| {
            record.manifest.generation == survey.manifest.generation
                && record.manifest.revision() == survey.manifest.revision()
                && record.counts.failed == 0
        });
        if !was_finished || survey.is_complete() {
            return Ok(());
        }
        // A run that was still going may have finished since the survey.
        let lost = Survey::take(self.paths, survey.manifest, false)?.pending();
        if let Some(first) = lost.iter().next() {
            let place = survey.manifest.input_positions().name(first, None);
            let what = format!("{} finished unit(s) are lost, the first at {place}", lost.len());
            self.problem(&self.paths.folder, what);
        }
        Ok(())
    }

    /// Damage to a unit that is safe in another shard is no longer a problem.
    fn shard(&mut self, survey: &Survey<'_>, shard: usize) -> Result<()> {
        let name = &survey.shards[shard].name;
        let is_pending = |unit: &usize| !survey.results.has(*unit);
        let mut damaged: BTreeSet<_> = self.damage.units.get(name).cloned().unwrap_or_default();
        let mut uncovered = BTreeSet::new();
        if !survey.is_complete() && survey.units_of(shard)?.iter().any(|unit| is_pending(&unit)) {
            let contents = survey.open(shard)?.contents()?;
            damaged.extend(contents.spoiled.iter().filter(is_pending));
            damaged.extend(
                survey.damage.units.get(name).into_iter().flatten().copied().filter(is_pending),
            );
            let added = contents.committed.iter().filter(|it| it.entry.contributed);
            uncovered.extend(added.map(|it| it.unit).filter(is_pending));
            let is_in = |survey: &Survey<'_>, unit: usize| {
                survey.sums.iter().any(|it| it.label.units.contains(unit))
            };
            uncovered.retain(|&unit| !is_in(survey, unit));
            if !uncovered.is_empty() {
                // A run that is still going has committed more since the survey.
                let now = Survey::take(self.paths, survey.manifest, false)?;
                uncovered.retain(|&unit| !is_in(&now, unit));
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

    fn merged_file(&mut self, file: MergedFile, survey: Option<&Survey<'_>>) -> Result<()> {
        let path = file.path(self.paths);
        self.report.files += 1;
        let checked = match Record::read(&path) {
            Ok(record) => match file {
                MergedFile::Monolithic => {
                    check_monolithic(self.paths, &record, &[], self.workers)?.map(drop)
                }
                MergedFile::Reduced => h5::open(&path).and_then(|it| check_totals(&it, &record)),
                MergedFile::Virtual => super::merge::check_virtual(&path, &record),
            }
            .map(|()| record),
            unread => unread,
        };
        match (checked, survey) {
            (Err(error), _) if error.remedy().is_some() => {
                return Err(error.within(path.display()).with_remedy());
            }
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
        Ok(())
    }

    fn missing_sources(&mut self, file: MergedFile, record: &Record, survey: &Survey<'_>) {
        let is_virtual = file == MergedFile::Virtual;
        let needs_reduced = is_virtual && record.totals().next().is_some();
        let shards = if is_virtual || !survey.is_complete() { &record.shards[..] } else { &[] };
        for source in shards
            .iter()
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
