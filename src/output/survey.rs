//! What the shards hold between them: where each unit's results come from, and what is pending.
//!
//! Shards are read one at a time, and only the results that count are kept, so a survey takes the
//! same memory after any number of attempts.

use std::io::ErrorKind as IoKind;

use serde::{Deserialize, Serialize};

use super::shard::{Coverage, Lot, OpenCall, ShardContents, ShardReader, StoredUnit, UnitTable};
use super::{Damage, Failure, Manifest, OutputPaths, ShardName, digest_of, failures};
use crate::array::Ranges;
use crate::error::{Context, Error, ErrorKind, Result};

/// A list of units in more runs than this is read again when it is needed.
const MOST_RUNS_KEPT: usize = 16;

/// What is kept of a shard besides the units that it supplies.
pub(crate) struct Shard {
    pub name: String,
    pub attempt: usize,
    pub parameter_set: usize,
    pub build: Option<String>,
    /// How it is compressed, if it is sealed.
    pub sealed: Option<super::Compression>,
    pub slot_count: usize,
    /// Whether anything is committed in it, needed or not.
    pub has_results: bool,
    /// The length of each column's dataset, unless it is sealed.
    pub flat_lengths: Vec<usize>,
    pub open_calls: Vec<OpenCall>,
    units: Option<Ranges>,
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
    pub damage: Damage,
    /// The set of parameters that the pending units are due, or the last that counts.
    pub parameter_set: usize,
    /// By unit, the results of a complete one.
    pub results: UnitTable,
    /// For the units that a retry with other parameters has yet to redo, what they had before.
    pub earlier: UnitTable,
    /// Stored accumulators that cover no position twice, each with its shard.
    pub accumulators: Vec<(usize, Coverage)>,
    /// By unit, whether one of those covers it. A pending unit that is covered must add nothing.
    pub covered: Vec<bool>,
    last_attempt: usize,
}

impl<'a> Survey<'a> {
    /// With `retry_failed`, units that hold a failure count as pending.
    pub(crate) fn take(
        paths: &'a OutputPaths,
        manifest: &'a Manifest,
        retry_failed: bool,
    ) -> Result<Self> {
        let units = manifest.layout.grid.unit_count();
        let mut names = paths.shard_names()?;
        names.retain(|name| ShardName::is_of_generation(name, &manifest.generation));
        let attempts = names.iter().filter_map(|name| Some(ShardName::parse(name)?.attempt));
        let mut survey = Self {
            paths,
            manifest,
            shards: Vec::new(),
            unreadable: Vec::new(),
            damage: Damage::load(paths),
            parameter_set: 0,
            results: UnitTable::new(&manifest.layout),
            earlier: UnitTable::new(&manifest.layout),
            accumulators: Vec::new(),
            covered: vec![false; units],
            last_attempt: attempts.max().unwrap_or(0),
        };
        loop {
            let next = manifest.retries.get(survey.parameter_set);
            names = survey.add_set(names, retry_failed && next.is_none())?;
            match next {
                Some(next)
                    if survey.is_complete() && next.builds_on == survey.failures_digest() =>
                {
                    survey.begin_next_set()
                }
                _ => return Ok(survey),
            }
        }
    }

    /// The same survey, of a manifest that differs in its provenance alone.
    pub(crate) fn with_manifest(self, manifest: &'a Manifest) -> Self {
        Self { manifest, ..self }
    }

    fn begin_next_set(&mut self) {
        self.parameter_set += 1;
        for failed in self.results.iter().filter(|stored| stored.entry.failed > 0) {
            self.earlier.set(failed);
            self.covered[failed.unit] = false;
        }
        self.results.retain(|stored| stored.entry.failed == 0);
    }

    /// Chooses among the shards of the current set of parameters, and returns the others' names.
    ///
    /// The choices depend on the files alone, and a later attempt's shard cannot undo a clean
    /// unit's, so every rerun gets nearer the end.
    fn add_set(&mut self, names: Vec<String>, retry_failed: bool) -> Result<Vec<String>> {
        let (mut later, mut clean_sums, mut shards_with_failures) = (vec![], vec![], vec![]);
        // Of clean results the first counts; of failures the last, since it is a retry's.
        let mut with_failures = UnitTable::new(&self.manifest.layout);
        for name in names {
            let Some(reader) = self.open_by_name(&name)? else { continue };
            if reader.parameter_set != self.parameter_set {
                later.push(name);
                continue;
            }
            let Some(contents) = self.contents(&name, reader.contents())? else { continue };
            let shard = self.shards.len();
            self.shards.push(Shard::new(name, &reader, &contents));
            for coverage in &contents.coverages {
                match coverage.lot {
                    Lot::Clean => {
                        clean_sums.push((shard, coverage.clone(), contents.units_of(coverage)))
                    }
                    Lot::WithFailures => shards_with_failures.push(shard),
                }
            }
            for stored in contents.committed.iter().map(|stored| StoredUnit { shard, ..stored }) {
                match Lot::of(stored.entry.failed) {
                    Lot::Clean => self.results.set_if_absent(stored),
                    Lot::WithFailures => with_failures.set(stored),
                }
            }
        }
        if self.manifest.layout.reductions.is_empty() {
            if !retry_failed {
                with_failures.iter().for_each(|failed| self.results.set_if_absent(failed));
            }
        } else {
            self.choose_clean_sums(clean_sums, &with_failures);
            if !retry_failed {
                shards_with_failures.dedup();
                self.choose_sums_with_failures(&shards_with_failures, &with_failures)?;
            }
        }
        self.earlier.retain(|stored| !self.results.has(stored.unit));
        Ok(later)
    }

    /// Keeps each shard's newest accumulator that covers nothing twice, and drops the results that
    /// none covers.
    fn choose_clean_sums(
        &mut self,
        candidates: Vec<(usize, Coverage, Ranges)>,
        last_failed: &UnitTable,
    ) {
        for (shard, coverage, units) in candidates {
            // A unit that was redone for its outputs and then failed no longer matches what it added.
            let is_free = |unit: usize| {
                !self.covered[unit] && last_failed.get(unit).is_none_or(|it| it.shard <= shard)
            };
            let has_one = self.accumulators.last().is_some_and(|&(last, _)| last == shard);
            if !has_one && units.iter().all(is_free) {
                units.iter().for_each(|unit| self.covered[unit] = true);
                self.accumulators.push((shard, coverage));
            }
        }
        self.results.retain(|stored| self.covered[stored.unit]);
    }

    /// Which positions fail may change from run to run, so these outputs come with their sums.
    /// Every retry adds such shards, so they are read again, newest first, while one can help.
    fn choose_sums_with_failures(
        &mut self,
        shards: &[usize],
        last_failed: &UnitTable,
    ) -> Result<()> {
        let mut wanted = last_failed.iter().filter(|it| !self.covered[it.unit]).count();
        for &shard in shards.iter().rev() {
            if wanted == 0 {
                break;
            }
            let (name, read) = (self.shards[shard].name.clone(), self.open(shard));
            let Some(contents) = self.contents(&name, read.and_then(|it| it.contents()))? else {
                continue;
            };
            let is_free =
                |unit: usize| !self.covered[unit] && contents.committed.find(unit).is_some();
            let mut candidates = contents.coverages.iter().filter(|it| it.lot == Lot::WithFailures);
            if let Some(chosen) = candidates.find(|it| contents.units_of(it).iter().all(is_free)) {
                for unit in contents.units_of(chosen).iter() {
                    self.covered[unit] = true;
                    let stored = contents.committed.find(unit).expect("it is free");
                    self.results.set(StoredUnit { shard, ..stored });
                    wanted = wanted.saturating_sub(1);
                }
                self.accumulators.push((shard, chosen.clone()));
            }
        }
        Ok(())
    }

    /// `None` if the shard is gone or damaged.
    fn open_by_name(&mut self, name: &str) -> Result<Option<ShardReader<'a>>> {
        let path = self.paths.folder.join(name);
        match std::fs::File::open(&path) {
            Err(error) if error.kind() == IoKind::NotFound => return Ok(None),
            opened => drop(opened.with_context(|| format!("cannot read {}", path.display()))?),
        }
        self.unless_damaged(name, ShardReader::open(&path, self.manifest))
    }

    fn contents(
        &mut self,
        name: &str,
        read: Result<ShardContents>,
    ) -> Result<Option<ShardContents>> {
        let mut contents = self.unless_damaged(name, read)?;
        if let Some((contents, damaged)) = contents.as_mut().zip(self.damage.units.get(name)) {
            let sound = contents.committed.iter().filter(|stored| !damaged.contains(&stored.unit));
            contents.committed = sound.collect();
        }
        Ok(contents)
    }

    /// A shard that is of a newer format, or that the system cannot read now, is not thereby damaged.
    fn unless_damaged<T>(&mut self, name: &str, read: Result<T>) -> Result<Option<T>> {
        match read {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_of_the_system() => Err(self.cannot_read(name, &error)),
            Err(newer) if newer.kind() == ErrorKind::Refused => {
                Err(newer.within(self.paths.folder.join(name).display()))
            }
            Err(error) => {
                self.unreadable.push((name.to_owned(), error));
                Ok(None)
            }
        }
    }

    pub(super) fn cannot_read(&self, shard: &str, cause: &Error) -> Error {
        Error::io(format!(
            "cannot read {}: {cause}. If that lasts, delete the shard, and its units are computed again",
            self.paths.folder.join(shard).display()
        ))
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
        let mut counts = Counts::default();
        self.results.iter().for_each(|stored| counts += Counts::of(stored));
        self.earlier.iter().for_each(|stored| counts += Counts { failed: 0, ..Counts::of(stored) });
        counts
    }

    pub(crate) fn next_attempt(&self) -> usize {
        self.last_attempt + 1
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
        self.accumulators.iter().for_each(|&(shard, _)| in_use[shard] = true);
        let used = self.shards.iter().zip(in_use).filter(|&(_, used)| used);
        used.map(|(shard, _)| shard.name.clone()).collect()
    }

    /// Changes when the results do.
    pub(crate) fn content_digest(&self) -> String {
        self.digest_of(self.results.iter())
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
            if entry.failed > 0 || shard.parameter_set > 0 {
                hasher.update(shard.name.as_bytes());
            }
        }
        digest_of(&(&self.manifest.generation, hasher.digest128()))
    }

    pub(crate) fn failures(&self) -> Vec<Failure> {
        let (mut all, mut reader) = (Vec::new(), super::UnitReader::new(self));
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

impl Shard {
    fn new(name: String, reader: &ShardReader<'_>, contents: &ShardContents) -> Self {
        let units = contents.unit_runs();
        Self {
            attempt: ShardName::parse(&name).map_or(0, |parsed| parsed.attempt),
            name,
            parameter_set: reader.parameter_set,
            build: reader.build.clone(),
            sealed: reader.compression(),
            slot_count: contents.units.len(),
            has_results: !contents.committed.is_empty() || !contents.coverages.is_empty(),
            flat_lengths: reader.flat_lengths(),
            open_calls: contents.open_calls.clone(),
            units: (units.runs().len() <= MOST_RUNS_KEPT).then_some(units),
        }
    }
}
