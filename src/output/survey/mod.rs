//! What the shards hold between them: where each unit's results come from, and what is pending.
//!
//! Shards are read a few at a time, and only the results that count are kept, so a survey takes
//! the same memory after any number of attempts.

mod choosing;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::record::KnownRecords;
use super::shard::{ShardReader, StoredUnit, UnitClass, UnitTable};
use super::sums::{StoredSums, SumsPlace};
use super::tasks::{OwnThread, Shard, Workers};
use super::{
    Damage, Failure, LocatedUnits, Manifest, OutputPaths, Record, ShardName, UnitIndex, UnitReader,
    digest_of, failures,
};
use crate::array::Ranges;
use crate::error::{Error, Result};
use crate::reduce::Accumulator;

#[derive(Clone, Copy, Default)]
pub(crate) struct Surveying {
    /// Units that hold a failure count as pending.
    pub retry_failed: bool,
    /// Each shard is synced first, since its writer may have been killed before it had done so.
    pub sync: bool,
    /// The caller has the sums that this run's hollow file stands for.
    pub holds_sums: bool,
}

/// Numbers of positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub done: usize,
    pub failed: usize,
    pub masked: usize,
}

impl Counts {
    pub(super) fn of(stored: StoredUnit<'_>) -> Self {
        let (failed, masked) = (stored.entry.failed as usize, stored.entry.masked as usize);
        Self { done: stored.positions as usize - failed - masked, failed, masked }
    }

    pub(crate) fn all(self) -> usize {
        self.done + self.failed + self.masked
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.done += more.done;
        self.failed += more.failed;
        self.masked += more.masked;
    }
}

pub(crate) struct Survey<'a> {
    pub paths: &'a OutputPaths,
    pub manifest: &'a Manifest,
    pub shards: Vec<Shard>,
    pub unreadable: Vec<(String, Error)>,
    /// The shards whose results were placed in a draft or an output that is gone.
    pub lost: Vec<String>,
    pub damage: Damage,
    /// The set of parameters that the pending units are due, or the last that counts.
    pub parameter_set: usize,
    /// By unit, the results of a complete one.
    pub results: UnitTable,
    /// For the units that a retry with other parameters has yet to redo, what they had before.
    pub earlier: UnitTable,
    /// The stored accumulators, of which those that count cover no position twice.
    pub sums: Vec<StoredSums>,
    /// By unit, whether one of those covers it. A pending unit that is covered must add nothing.
    pub covered: Vec<bool>,
    /// Whether some pending units are committed ones that are to be redone for their failures.
    pub is_retrying: bool,
    /// The columns that were read back just before this survey's monolithic file was published.
    pub read_back: OnceLock<Vec<usize>>,
    last_attempt: usize,
    has_missed_a_file: bool,
    /// A shard has committed a unit that is pending all the same.
    has_passed_over_results: bool,
    pub(super) records: KnownRecords,
    content_digest: OnceLock<String>,
    failures: OnceLock<Vec<Failure>>,
}

impl<'a> Survey<'a> {
    /// On the calling thread alone.
    pub(crate) fn take(
        paths: &'a OutputPaths,
        manifest: &'a Manifest,
        retry_failed: bool,
    ) -> Result<Self> {
        Self::by(
            &mut OwnThread::with_threads(1),
            paths,
            manifest,
            Surveying { retry_failed, ..Surveying::default() },
        )
    }

    /// It leaves the workers with this job open.
    pub(crate) fn by(
        workers: &mut dyn Workers,
        paths: &'a OutputPaths,
        manifest: &'a Manifest,
        how: Surveying,
    ) -> Result<Self> {
        workers.open(paths, manifest);
        let mut survey = Self::empty(paths, manifest);
        let mut names = survey.add_sums_files(workers, how.sync)?;
        loop {
            let next = manifest.retries.get(survey.parameter_set);
            let retry_failed = how.retry_failed && next.is_none();
            let sync = how.sync && survey.parameter_set == 0;
            names = survey.add_set(workers, &names, Surveying { retry_failed, sync, ..how })?;
            match next {
                Some(next)
                    if survey.is_complete() && next.builds_on == survey.failures_digest() =>
                {
                    survey.begin_next_set()
                }
                _ => break,
            }
        }
        survey.sums.retain(|it| it.parameter_set <= survey.parameter_set);
        Ok(survey)
    }

    /// Of the shards that a merged file was made from, whatever has come since. It knows of no
    /// sums. `None` if the shards no longer have all its units.
    pub(super) fn of_record(paths: &'a OutputPaths, record: &'a Record) -> Result<Option<Self>> {
        let (workers, manifest) = (&mut OwnThread::with_threads(1), &record.manifest);
        workers.open(paths, manifest);
        let mut survey = Self::empty(paths, manifest);
        let mut names = paths.shard_names()?;
        let used = HashSet::<_>::from_iter(&record.shards);
        names.retain(|name| used.contains(name));
        let with_failures = survey.add_shards(workers, &names, false, &mut Vec::new())?;
        with_failures.iter().for_each(|failed| survey.results.set_if_absent(failed));
        Ok((survey.is_complete() && manifest.retries.is_empty()).then_some(survey))
    }

    fn empty(paths: &'a OutputPaths, manifest: &'a Manifest) -> Self {
        let units = manifest.layout.grid.unit_count();
        Self {
            paths,
            manifest,
            shards: Vec::new(),
            unreadable: Vec::new(),
            lost: Vec::new(),
            damage: Damage::load(paths),
            is_retrying: false,
            read_back: OnceLock::new(),
            parameter_set: 0,
            results: UnitTable::new(&manifest.layout),
            earlier: UnitTable::new(&manifest.layout),
            sums: Vec::new(),
            has_missed_a_file: false,
            has_passed_over_results: false,
            records: KnownRecords::default(),
            covered: vec![false; units],
            last_attempt: 0,
            content_digest: OnceLock::new(),
            failures: OnceLock::new(),
        }
    }

    /// The same survey, of a manifest that differs in its provenance alone.
    pub(crate) fn with_manifest(self, manifest: &'a Manifest) -> Self {
        Self { manifest, ..self }
    }

    /// The shard that these sums were stored with, if it is of their set of parameters.
    fn shard_beside(&self, sums: &StoredSums) -> Option<usize> {
        let wanted = (sums.parameter_set, ShardName::shard_of(&sums.place.name));
        self.shards.binary_search_by(|it| (it.parameter_set, &*it.name).cmp(&wanted)).ok()
    }

    /// Whether these sums have been noted as damaged.
    pub(super) fn has_damage_in(&self, sums: &StoredSums) -> bool {
        sums.own_file().is_some_and(|name| self.damage.units.contains_key(name))
    }

    /// The sound sums of one class and of the current parameters. Sums replace those that they
    /// were started from, so the later attempts come first, and in each those of more units.
    fn sums_to_try(&self, class: UnitClass) -> Vec<usize> {
        let is_candidate = |it: &StoredSums| {
            (it.parameter_set, it.label.class) == (self.parameter_set, class)
                && !self.has_damage_in(it)
        };
        let mut found: Vec<_> =
            (0..self.sums.len()).filter(|&at| is_candidate(&self.sums[at])).collect();
        found.sort_by_cached_key(|&at| {
            let StoredSums { place, label, .. } = &self.sums[at];
            Reverse((ShardName::attempt_of(&place.name), label.units.len()))
        });
        found
    }

    pub(crate) fn chosen_sums(&self) -> Vec<SumsPlace> {
        self.sums.iter().filter(|it| it.counts).map(|it| it.place.clone()).collect()
    }

    /// The files that the next attempt starts from and replaces, so that the disk does not grow
    /// with the attempts. Small ones stay, since then the loss of one costs only its attempt's work.
    /// So do those of groups, of which an attempt may add to few. A job that keeps sums apart for
    /// runs of `least_units` takes up only a last file that has fewer.
    pub(crate) fn sums_to_take_up(&self, least_units: Option<usize>) -> Vec<String> {
        let layout = &self.manifest.layout;
        if layout.groups.is_some() || !Accumulator::is_large(&layout.reductions) {
            return Vec::new();
        }
        let clean = self.sums_to_try(UnitClass::Clean).into_iter().map(|at| &self.sums[at]);
        let mut files = Vec::from_iter(clean.filter(|it| it.counts && !it.label.is_hollow));
        if let Some(least) = least_units {
            let last = files.into_iter().max_by_key(|it| it.label.units.iter().next_back());
            files = Vec::from_iter(last.filter(|it| it.label.units.len() < least));
        }
        files.into_iter().filter_map(StoredSums::own_file).cloned().collect()
    }

    /// Where locks do not work, `--overwrite` may have given the output to another job meanwhile.
    pub(crate) fn check_is_not_overwritten(&self) -> Result<()> {
        match Manifest::load(self.paths)? {
            Some(stored) if stored.generation == self.manifest.generation => Ok(()),
            _ => Err(Error::refused(format!(
                "another run has overwritten or deleted {} meanwhile",
                self.paths.folder.display()
            ))),
        }
    }

    pub(crate) fn has_only_results_that_count(&self) -> bool {
        !self.has_passed_over_results && self.damage.units.is_empty() && self.unreadable.is_empty()
    }

    pub(crate) fn pending(&self) -> Ranges {
        (0..self.covered.len()).filter(|&unit| !self.results.has(unit)).collect()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.results.is_full()
    }

    pub(crate) fn with_failures(&self) -> impl Iterator<Item = StoredUnit<'_>> {
        self.results.iter().filter(|stored| stored.entry.failed > 0)
    }

    /// The complete units shard by shard, so that a reader opens each shard once.
    pub(crate) fn by_shard(&self) -> impl Iterator<Item = StoredUnit<'_>> {
        let units = self.results.by_shard(|_| true);
        units.into_iter().filter_map(|unit| self.results.get(unit as usize))
    }

    /// Of a unit that awaits a retry with other parameters, only the failed positions are pending.
    pub(crate) fn counts(&self) -> Counts {
        self.counts_before(usize::MAX)
    }

    /// As [`Survey::counts`], without what this attempt and later ones have computed.
    pub(crate) fn counts_before(&self, attempt: usize) -> Counts {
        let mut counts = Counts::default();
        let results = self.results.iter().filter(|it| self.shards[it.shard].attempt < attempt);
        results.for_each(|stored| counts += Counts::of(stored));
        self.earlier.iter().for_each(|stored| counts += Counts { failed: 0, ..Counts::of(stored) });
        counts
    }

    pub(crate) fn next_attempt(&self) -> usize {
        self.last_attempt + 1
    }

    /// Where those of some units lie that are complete.
    pub(super) fn locate(&self, units: impl Iterator<Item = Ranges>) -> LocatedUnits {
        let units = Ranges::union(units.flat_map(|units| units.runs().to_vec()));
        LocatedUnits::new(self, units.iter().filter_map(|unit| self.results.get(unit)))
    }

    pub(crate) fn reader(&self) -> UnitReader<'_> {
        UnitReader::new(self.paths, self.manifest, self)
    }

    pub(crate) fn open(&self, shard: usize) -> Result<ShardReader<'a>> {
        ShardReader::open(&self.paths.folder.join(&self.shards[shard].name), self.manifest)
    }

    /// The units that a shard has slots for.
    pub(crate) fn units_of(&self, shard: usize) -> Result<Ranges> {
        match &self.shards[shard].units {
            Some(units) => Ok(units.clone()),
            None => Ok(self.open(shard)?.contents()?.unit_runs()),
        }
    }

    /// The names of the shards that supply a unit or an accumulator, or that a retry builds on.
    pub(crate) fn shards_in_use(&self) -> Vec<String> {
        let mut in_use: Vec<_> =
            self.shards.iter().map(|shard| shard.parameter_set < self.parameter_set).collect();
        self.results.iter().for_each(|stored| in_use[stored.shard] = true);
        let in_shards = self.sums.iter().filter(|it| it.counts && it.own_file().is_none());
        in_shards.filter_map(|it| self.shard_beside(it)).for_each(|shard| in_use[shard] = true);
        let used = self.shards.iter().zip(in_use).filter(|&(_, used)| used);
        used.map(|(shard, _)| shard.name.clone()).collect()
    }

    /// Changes when the results do.
    pub(crate) fn content_digest(&self) -> &str {
        self.content_digest.get_or_init(|| self.digest_of(self.results.iter()))
    }

    pub(super) fn failures_digest(&self) -> String {
        self.digest_of(self.with_failures())
    }

    /// A unit with failures may fail otherwise in another shard, and a retried one has other sums.
    fn digest_of<'s>(&self, units: impl Iterator<Item = StoredUnit<'s>>) -> String {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for StoredUnit { unit, shard, entry, .. } in units {
            let shard = &self.shards[shard];
            hasher.update(&(unit as u64).to_le_bytes());
            hasher.update(crate::array::bytes_of(entry.checksums));
            if !self.manifest.layout.ragged.is_empty() {
                hasher.update(&entry.ragged_checksum.to_le_bytes());
            }
            if entry.failed > 0 || shard.parameter_set > 0 {
                hasher.update(shard.name.as_bytes());
            }
        }
        self.manifest.updates.iter().for_each(|it| hasher.update(it.revision.as_bytes()));
        digest_of(&(&self.manifest.generation, hasher.digest128()))
    }

    pub(crate) fn failures(&self) -> &[Failure] {
        self.failures.get_or_init(|| self.read_failures())
    }

    fn read_failures(&self) -> Vec<Failure> {
        let (mut all, mut reader) = (Vec::new(), self.reader());
        for stored in self.with_failures() {
            let summary = reader.reasons(stored).map(|reasons| reasons.summary);
            let unknown = |_| {
                let first = self.manifest.layout.positions_of(stored.unit).start;
                let failed = stored.entry.failed as usize;
                vec![Failure::new("the reason cannot be read".into(), failed, first)]
            };
            for failure in summary.unwrap_or_else(unknown) {
                failures::add_failure(&mut all, failure);
            }
        }
        all
    }
}

impl UnitIndex for Survey<'_> {
    fn unit(&self, unit: usize) -> Option<StoredUnit<'_>> {
        self.results.get(unit)
    }

    fn shard_name(&self, shard: usize) -> &str {
        &self.shards[shard].name
    }
}
