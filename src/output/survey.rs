//! What the shards hold between them: where each unit's results come from, and what is pending.

use std::io::ErrorKind as IoKind;

use serde::{Deserialize, Serialize};

use super::shard::{Coverage, Entry, Lot, ShardContents, ShardReader};
use super::{Damage, Failure, Manifest, OutputPaths, ShardName, digest_of, failures};
use crate::array::Ranges;
use crate::error::{Context, Error, ErrorKind, Result};

pub(crate) struct Shard {
    pub name: String,
    pub contents: ShardContents,
}

/// A slot of a surveyed shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin {
    pub shard: usize,
    pub slot: usize,
}

/// Numbers of positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub done: usize,
    pub failed: usize,
    pub masked: usize,
}

impl Counts {
    pub(crate) fn of(entry: &Entry, positions: usize) -> Self {
        let (failed, masked) = (entry.failed as usize, entry.masked as usize);
        Self { done: positions - failed - masked, failed, masked }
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
    /// By unit, where the results of a complete one lie.
    pub origins: Vec<Option<Origin>>,
    /// Stored accumulators that cover no unit twice, each with its shard.
    pub accumulators: Vec<(usize, Coverage)>,
    /// By unit, whether one of those covers it. A pending unit that is covered must add nothing.
    pub covered: Vec<bool>,
}

impl<'a> Survey<'a> {
    /// Reads every shard's bookkeeping, one shard open at a time. With `retry_failed`, units that
    /// hold a failure count as pending.
    pub(crate) fn take(
        paths: &'a OutputPaths,
        manifest: &'a Manifest,
        retry_failed: bool,
    ) -> Result<Self> {
        let units = manifest.layout.grid.unit_count();
        let mut survey = Self {
            paths,
            manifest,
            shards: Vec::new(),
            unreadable: Vec::new(),
            damage: Damage::load(paths),
            origins: vec![None; units],
            accumulators: Vec::new(),
            covered: vec![false; units],
        };
        for name in paths.shard_names()? {
            if ShardName::is_of_generation(&name, &manifest.generation) {
                survey.read_shard(name)?;
            }
        }
        survey.choose(retry_failed);
        Ok(survey)
    }

    fn read_shard(&mut self, name: String) -> Result<()> {
        let path = self.paths.folder.join(&name);
        // A shard that may not be opened, or not now, is not thereby damaged.
        match std::fs::File::open(&path) {
            Err(error) if error.kind() == IoKind::NotFound => return Ok(()),
            opened => drop(opened.with_context(|| format!("cannot read {}", path.display()))?),
        }
        match ShardReader::open(&path, self.manifest).and_then(|reader| reader.contents()) {
            Ok(mut contents) => {
                for (entry, &unit) in contents.entries.iter_mut().zip(contents.slots.units()) {
                    entry.take_if(|_| self.damage.has_unit(&name, unit));
                }
                self.shards.push(Shard { name, contents });
            }
            Err(newer) if newer.kind() == ErrorKind::Refused => {
                return Err(newer.within(path.display()));
            }
            Err(error) => self.unreadable.push((name, error)),
        }
        Ok(())
    }

    /// The choices depend on the files alone, and a later attempt's shard cannot undo a clean
    /// unit's, so every rerun gets nearer the end.
    fn choose(&mut self, retry_failed: bool) {
        // Of clean results the first counts; of failures the last, since it is a retry's.
        let mut with_failures = vec![None; self.origins.len()];
        for (shard, Shard { contents, .. }) in self.shards.iter().enumerate() {
            for (slot, (entry, &unit)) in
                contents.entries.iter().zip(contents.slots.units()).enumerate()
            {
                match entry.as_ref().map(|entry| Lot::of(entry.failed)) {
                    Some(Lot::Clean) => {
                        _ = self.origins[unit].get_or_insert(Origin { shard, slot })
                    }
                    Some(Lot::WithFailures) => with_failures[unit] = Some(Origin { shard, slot }),
                    None => {}
                }
            }
        }
        if self.manifest.layout.reductions.is_empty() {
            let failed = self.origins.iter_mut().zip(with_failures).filter(|_| !retry_failed);
            failed.for_each(|(origin, failed)| *origin = origin.or(failed));
            return;
        }
        // A unit that was redone for its outputs and then failed no longer matches what it added.
        for shard in 0..self.shards.len() {
            self.cover(shard, Lot::Clean, |_, unit| {
                with_failures[unit].is_none_or(|failed| failed.shard <= shard)
            });
        }
        self.origins
            .iter_mut()
            .zip(&self.covered)
            .for_each(|(origin, covered)| _ = origin.take_if(|_| !covered));
        // Which positions fail may change from run to run, so these outputs come with their sums.
        for shard in (0..self.shards.len()).rev().filter(|_| !retry_failed) {
            if let Some(slots) = self.cover(shard, Lot::WithFailures, |entry, _| entry.is_some()) {
                let units = self.shards[shard].contents.slots.units();
                slots
                    .iter()
                    .for_each(|slot| self.origins[units[slot]] = Some(Origin { shard, slot }));
            }
        }
    }

    /// Keeps the shard's newest accumulator of `lot` whose units are all acceptable and uncovered.
    fn cover(
        &mut self,
        shard: usize,
        lot: Lot,
        accept: impl Fn(Option<&Entry>, usize) -> bool,
    ) -> Option<Ranges> {
        let contents = &self.shards[shard].contents;
        let units = contents.slots.units();
        let is_free = |slot: usize| {
            !self.covered[units[slot]] && accept(contents.entries[slot].as_ref(), units[slot])
        };
        let chosen = contents
            .coverages
            .iter()
            .find(|coverage| coverage.lot == lot && coverage.slots.iter().all(is_free))?;
        chosen.slots.iter().for_each(|slot| self.covered[units[slot]] = true);
        self.accumulators.push((shard, chosen.clone()));
        Some(chosen.slots.clone())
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
        (0..self.origins.len()).filter(|&unit| self.origins[unit].is_none()).collect()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.origins.iter().all(Option::is_some)
    }

    /// The complete units in rising order.
    pub(crate) fn complete(&self) -> impl Iterator<Item = (usize, Origin)> {
        self.origins.iter().enumerate().filter_map(|(unit, origin)| Some((unit, (*origin)?)))
    }

    /// The complete units shard by shard, so that a reader opens each shard once.
    pub(crate) fn by_shard(&self) -> Vec<(Origin, usize)> {
        let mut units: Vec<_> = self.complete().map(|(unit, origin)| (origin, unit)).collect();
        units.sort_unstable();
        units
    }

    pub(crate) fn entry(&self, origin: Origin) -> &Entry {
        self.shards[origin.shard].contents.entries[origin.slot]
            .as_ref()
            .expect("an origin is committed")
    }

    pub(crate) fn counts_at(&self, origin: Origin) -> Counts {
        let positions = self.shards[origin.shard]
            .contents
            .slots
            .elements(self.manifest.layout.status(), origin.slot);
        Counts::of(self.entry(origin), positions.len())
    }

    pub(crate) fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.complete().for_each(|(_, origin)| counts += self.counts_at(origin));
        counts
    }

    pub(crate) fn next_attempt(&self) -> usize {
        let names = self
            .shards
            .iter()
            .map(|shard| &shard.name)
            .chain(self.unreadable.iter().map(|(name, _)| name));
        names.filter_map(|name| Some(ShardName::parse(name)?.attempt)).max().unwrap_or(0) + 1
    }

    pub(crate) fn open(&self, shard: usize) -> Result<ShardReader<'a>> {
        ShardReader::open(&self.paths.folder.join(&self.shards[shard].name), self.manifest)
    }

    /// The names of the shards that supply a unit or an accumulator.
    pub(crate) fn shards_in_use(&self) -> Vec<String> {
        let mut in_use = vec![false; self.shards.len()];
        self.complete().for_each(|(_, origin)| in_use[origin.shard] = true);
        self.accumulators.iter().for_each(|&(shard, _)| in_use[shard] = true);
        self.shards
            .iter()
            .zip(in_use)
            .filter(|&(_, used)| used)
            .map(|(shard, _)| shard.name.clone())
            .collect()
    }

    /// Changes when the results do. A unit with failures may fail otherwise in another shard.
    pub(crate) fn content_digest(&self) -> String {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for (unit, origin) in self.complete() {
            let entry = self.entry(origin);
            hasher.update(&(unit as u64).to_le_bytes());
            hasher.update(crate::array::bytes_of(&entry.checksums));
            if entry.failed > 0 {
                hasher.update(self.shards[origin.shard].name.as_bytes());
            }
        }
        digest_of(&(&self.manifest.generation, hasher.digest128()))
    }

    pub(crate) fn failures(&self) -> Vec<Failure> {
        let (mut all, mut reader) = (Vec::new(), super::UnitReader::new(self));
        for (unit, origin) in self.complete().filter(|&(_, origin)| self.entry(origin).failed > 0) {
            let entry = self.entry(origin);
            let reasons =
                reader.shard(origin).and_then(|shard| shard.read_failures(origin.slot, entry));
            let unknown = |_| {
                let layout = &self.manifest.layout;
                let first = layout.status().region(&layout.grid, &layout.grid.cell_of(unit)).start;
                vec![Failure {
                    reason: "the reason cannot be read".into(),
                    positions: entry.failed as usize,
                    first,
                }]
            };
            reasons
                .unwrap_or_else(unknown)
                .into_iter()
                .for_each(|failure| failures::add_failure(&mut all, failure));
        }
        all
    }
}
