//! Has the shards and the files of sums read, and chooses those that count.

use super::{Survey, Surveying};
use crate::error::Result;
use crate::output::shard::{StoredUnit, UnitClass, UnitTable};
use crate::output::sums::StoredSums;
use crate::output::tasks::{FileTask, Outcome, Scan, ScannedShard, Workers, even_parts};
use crate::output::{MergedFile, ShardName};
use std::collections::HashSet;

/// The most shards that a worker scans before it answers.
const SHARDS_PER_TASK: usize = 32;
const MOST_LISTINGS: usize = 20;

impl Survey<'_> {
    /// Reads the labels of all files of sums, and returns the names of the shards. Those are read
    /// afterwards, so that in a live job they have committed what the sums cover.
    pub(super) fn add_sums_files(
        &mut self,
        workers: &mut dyn Workers,
        sync: bool,
    ) -> Result<Vec<String>> {
        let (mut shards, mut seen) = (Vec::new(), HashSet::new());
        // A live run may replace a file between its listing and its reading.
        for _ in 0..MOST_LISTINGS {
            let mut names = self.paths.result_file_names()?;
            names.retain(|name| ShardName::is_of_generation(name, &self.manifest.generation));
            self.last_attempt = names.iter().map(|it| ShardName::attempt_of(it)).max().unwrap_or(0);
            let mut sums: Vec<_>;
            (sums, shards) = names.into_iter().partition(|name| ShardName::is_sums(name));
            sums.retain(|name| seen.insert(name.clone()));
            for wave in sums.chunks(SHARDS_PER_TASK * workers.capacities().len()) {
                self.scan(workers, wave, sync, &mut Vec::new())?;
            }
            if !std::mem::take(&mut self.has_missed_a_file) {
                break;
            }
        }
        Ok(shards)
    }

    pub(super) fn begin_next_set(&mut self) {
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
    pub(super) fn add_set(
        &mut self,
        workers: &mut dyn Workers,
        names: &[String],
        how: Surveying,
    ) -> Result<Vec<String>> {
        let mut later = Vec::new();
        let with_failures = self.add_shards(workers, names, how.sync, &mut later)?;
        // A kill may have come between a shard's first sums and its first commit.
        for sums in &self.sums {
            if let Some(shard) = self.shard_beside(sums) {
                self.shards[shard].has_results = true;
            }
        }
        if !self.manifest.layout.has_sums() {
            if !how.retry_failed {
                with_failures.iter().for_each(|failed| self.results.set_if_absent(failed));
            }
        } else {
            self.choose_clean_sums(&with_failures, how.holds_sums);
            if !how.retry_failed {
                self.choose_sums_with_failures(workers, &with_failures)?;
            }
        }
        self.has_passed_over_results |= with_failures.iter().any(|it| !self.results.has(it.unit));
        self.earlier.retain(|stored| !self.results.has(stored.unit));
        self.is_retrying = how.retry_failed && with_failures.iter().next().is_some();
        Ok(later)
    }

    /// Takes their clean results, and returns those with failures. `others` is as for `scan`.
    pub(super) fn add_shards(
        &mut self,
        workers: &mut dyn Workers,
        names: &[String],
        sync: bool,
        others: &mut Vec<String>,
    ) -> Result<UnitTable> {
        // Of clean results the first counts; of failures the last, since it is a retry's.
        let mut with_failures = UnitTable::new(&self.manifest.layout);
        // No unit is committed twice in one attempt, which bounds what a wave of its shards holds.
        let attempts = names.chunk_by(|a, b| ShardName::attempt_of(a) == ShardName::attempt_of(b));
        let most = SHARDS_PER_TASK * workers.capacities().len();
        for wave in attempts.flat_map(|names| names.chunks(most)) {
            for scanned in self.scan(workers, wave, sync, others)? {
                let shard = self.shards.len();
                self.sums.extend(scanned.sums);
                for stored in scanned.committed.iter().map(|it| StoredUnit { shard, ..it }) {
                    match UnitClass::of(stored.entry.failed) {
                        UnitClass::Clean => self.results.set_if_absent(stored),
                        UnitClass::WithFailures => with_failures.set(stored),
                    }
                }
                self.shards.push(scanned.shard);
            }
        }
        Ok(with_failures)
    }

    /// Chooses sums that cover nothing twice, and drops the results that none covers.
    fn choose_clean_sums(&mut self, last_failed: &UnitTable, holds_sums: bool) {
        let has_results =
            || self.paths.reduced().exists() && !self.damage.files.contains(&MergedFile::Reduced);
        for at in self.sums_to_try(UnitClass::Clean) {
            let StoredSums { place, label, counts, .. } = &mut self.sums[at];
            if label.is_hollow && !holds_sums && !has_results() {
                continue;
            }
            let attempt = ShardName::attempt_of(&place.name);
            let is_older = |it: StoredUnit<'_>| self.shards[it.shard].attempt < attempt;
            // A unit that was redone for its outputs and then failed no longer matches what it added.
            let is_free =
                |unit: usize| !self.covered[unit] && last_failed.get(unit).is_none_or(is_older);
            *counts = label.units.iter().all(is_free);
            if *counts {
                label.units.iter().for_each(|unit| self.covered[unit] = true);
            }
        }
        self.has_passed_over_results |= self.results.iter().any(|it| !self.covered[it.unit]);
        self.results.retain(|stored| self.covered[stored.unit]);
    }

    /// Which positions fail may change from run to run, so these outputs come with their sums.
    fn choose_sums_with_failures(
        &mut self,
        workers: &mut dyn Workers,
        last_failed: &UnitTable,
    ) -> Result<()> {
        for at in self.sums_to_try(UnitClass::WithFailures) {
            let Some(shard) = self.shard_beside(&self.sums[at]) else { continue };
            let units = self.sums[at].label.units.clone();
            if units.iter().any(|unit| self.covered[unit] || !last_failed.has(unit)) {
                continue;
            }
            // Only each unit's last failure was kept, so the shard is read again.
            let name = [self.shards[shard].name.clone()];
            let scanned = self.scan(workers, &name, false, &mut Vec::new())?.pop();
            let Some(ScannedShard { committed, .. }) = scanned else { continue };
            if units.iter().all(|unit| committed.find(unit).is_some()) {
                self.sums[at].counts = true;
                for stored in units.iter().filter_map(|unit| committed.find(unit)) {
                    self.covered[stored.unit] = true;
                    self.results.set(StoredUnit { shard, ..stored });
                }
            }
        }
        Ok(())
    }

    /// The readable shards of the current set of parameters, in order and without their damaged
    /// units. The names of those of other sets are added to `others`.
    fn scan(
        &mut self,
        workers: &mut dyn Workers,
        names: &[String],
        sync: bool,
        others: &mut Vec<String>,
    ) -> Result<Vec<ScannedShard>> {
        let (parameter_set, mut readable) = (self.parameter_set, Vec::new());
        let tasks = even_parts(0..names.len(), workers.capacities().len())
            .map(|part| FileTask::Scan { names: names[part].to_vec(), parameter_set, sync });
        for outcome in workers.run(tasks.enumerate().collect())? {
            let Outcome::Scanned(scans) = outcome else { unreachable!("the task was to scan") };
            for scan in scans {
                match scan {
                    Scan::Read(scanned) => readable.push(*scanned),
                    Scan::OfOtherParameters(name) => others.push(name),
                    Scan::Damaged(name, error) => self.unreadable.push((name, error)),
                    Scan::Lost(name) => self.lost.push(name),
                    Scan::Sums(sums) => self.sums.push(sums),
                    Scan::Gone => self.has_missed_a_file = true,
                }
            }
        }
        for ScannedShard { shard, committed, .. } in &mut readable {
            if let Some(damaged) = self.damage.units.get(&shard.name) {
                *committed = committed.iter().filter(|it| !damaged.contains(&it.unit)).collect();
            }
        }
        Ok(readable)
    }
}
