//! Which stored units and sums are still right, and taking them over.

use std::collections::HashMap;

use indicatif::HumanCount;

use super::Updater;
use super::matching::{Evidence, Matches};
use crate::array::{Buffer, Grid, Ranges, nonzero};
use crate::engine::compute::{Contexts, InputCheck};
use crate::engine::protocol::{Order, Reply};
use crate::engine::samples;
use crate::error::Result;
use crate::identity::InputMap;
use crate::output::shard::UnitClass;
use crate::output::tasks::{CarriedUnit, Carry, FileTask, Outcome, Workers, even_parts};
use crate::output::updates::InputNote;
use crate::output::{LocatedUnits, Manifest, Sample, Survey, Surveying};
use crate::schedule::{carried_grid, slices};
use crate::source::Sight;

/// What shows that a unit's input is unchanged, short of reading it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    /// It is a lazy array, of which each generation notes what it has read.
    Nothing,
    NoStamp,
    Stamps,
    /// Those, or that a scan's file only grows.
    GrowingFiles,
}

pub(super) struct Kept {
    /// By rising new number.
    pub units: Vec<CarriedUnit>,
    /// All stored units are kept and have their numbers, so the shards stay as they are.
    pub is_in_place: bool,
    pub summary: String,
    /// What the others are copied from. A job that stays in place has none.
    source: Option<Source>,
}

struct Source {
    manifest: Manifest,
    stored: LocatedUnits,
    sums: Vec<(String, Ranges)>,
}

/// Numbers of positions that are stored and yet computed again, by the reason.
#[derive(Default)]
struct Redone {
    values: usize,
    context: usize,
    failed: usize,
    sums: usize,
}

impl Updater<'_, '_, '_> {
    /// Also returns the new manifest. `None` if the job was stopped.
    pub(super) fn keep(
        &mut self,
        old: &Manifest,
        was: &[InputMap],
        trust: Trust,
    ) -> Result<Option<(Manifest, Kept)>> {
        let (mut new, declared) = (self.after(old), &self.preflight.job.declared);
        // Blocks are what the process has asked for, whatever the stored ones were.
        if !declared.has_blocks() {
            let grids = [&old.layout.grid, &new.layout.grid];
            let carried = carried_grid(grids, [&was[0], &self.wanted().inputs[0]]);
            new.layout.grid = carried.unwrap_or(new.layout.grid);
        }
        self.ranks.allow(&self.preflight.shares_for_tasks(&new.layout)?);
        let survey = &Survey::by(self.ranks, self.paths, old, Surveying::default())?;
        let mut redone = Redone::default();
        let Some((mut units, is_on_trust)) =
            self.unchanged(survey, &new, (was, trust), &mut redone)?
        else {
            return Ok(None);
        };
        new.samples.extend(self.samples_in(old, &new.layout.grid, &units)?);
        let is_in_place = trust != Trust::Nothing && stays_in_place(survey, &new, &units);
        let mut source = None;
        if !is_in_place {
            let sums = keep_whole_sums(survey, &mut units, &mut redone);
            let mut numbers = Vec::from_iter(units.iter().map(|unit| unit.old));
            numbers.sort_unstable();
            let stored = numbers.into_iter().filter_map(|unit| survey.results.get(unit));
            let stored = LocatedUnits::new(survey, stored);
            source = Some(Source { manifest: old.clone(), stored, sums });
        }
        let updates = new.updates.as_mut().expect("it is wanted with them");
        let was_unchecked = old.updates.as_ref().is_some_and(|it| it.is_unchecked);
        updates.is_unchecked = is_on_trust || was_unchecked && trust == Trust::GrowingFiles;
        if is_in_place {
            updates.shard_digest = Some(old.digest().to_owned());
            new.generation.clone_from(&old.generation);
        }
        let kept = units.iter().map(|unit| new.layout.positions_in(unit.new)).sum();
        let summary = redone.summary(kept, new.layout.positions());
        Ok(Some((new, Kept { units, is_in_place, summary, source })))
    }

    /// The units whose results would be as they are stored, and whether some are taken on trust.
    fn unchanged(
        &mut self,
        survey: &Survey<'_>,
        new: &Manifest,
        (was, trust): (&[InputMap], Trust),
        redone: &mut Redone,
    ) -> Result<Option<(Vec<CarriedUnit>, bool)>> {
        let (job, grid) = (self.preflight.job, &new.layout.grid);
        let (grids, halo) = ([&survey.manifest.layout.grid, grid], job.declared.halo());
        let matches = Matches::new(grids, [was, &self.wanted().inputs], &halo, trust);
        let (notes, contexts) = (survey.input_notes()?, Contexts::new(job, grid));
        let (mut units, mut doubtful, mut is_on_trust) = (Vec::new(), Ranges::default(), false);
        let was_unchecked = survey.manifest.updates.as_ref().is_some_and(|it| it.is_unchecked);
        let is_last = !self.preflight.options.is_interim;
        let (mut stored_mask, mut flags) = (Buffer::default(), Vec::new());
        job.set_caches(self.preflight.memory(&new.layout)?.1.first());
        for unit in 0..grid.unit_count() {
            let Some((old, evidence)) = matches.of(unit) else { continue };
            let Some(stored) = survey.results.get(old) else { continue };
            if let Some(mask) = &job.declared.mask {
                let positions = job.declared.positions_of(&grid.region(unit));
                let bytes = stored_mask.reuse(positions.len() * mask.dtype().size());
                mask.read(&positions, bytes, 1)?;
                nonzero(mask.dtype(), bytes, &mut flags);
            }
            let context = |sight| contexts.of(unit, Some(&flags), sight);
            // A job that has kept no notes has its units at their old places.
            let unnoted = || InputNote { values: 0, context: context(Sight::Place) };
            let note = notes.get(old).copied().unwrap_or_else(unnoted);
            let mut sights = [Sight::Values, Sight::Place, Sight::Extent].into_iter();
            if !sights.any(|sight| context(sight) == note.context) {
                redone.context += stored.positions as usize;
                continue;
            }
            let is_unchecked = was_unchecked || evidence == Evidence::Trusted;
            match evidence {
                // A writer that does not go in order may have filled it in since.
                _ if is_last && is_unchecked && note.has_blanks() => doubtful.push(unit..unit + 1),
                Evidence::None => doubtful.push(unit..unit + 1),
                Evidence::Trusted => is_on_trust = true,
                Evidence::Unchanged => {}
            }
            units.push(CarriedUnit { new: unit, old, note });
        }
        job.set_caches(None);
        let Some(checksums) = self.checksums(new, &doubtful, trust)? else { return Ok(None) };
        units.retain(|unit| {
            let is_same =
                !doubtful.contains(unit.new) || checksums.get(&unit.new) == Some(&unit.note.values);
            redone.values += if is_same { 0 } else { new.layout.positions_in(unit.new) };
            is_same
        });
        Ok(Some((units, is_on_trust)))
    }

    /// Has the ranks read these units' inputs. `None` if they were stopped.
    fn checksums(
        &mut self,
        new: &Manifest,
        units: &Ranges,
        trust: Trust,
    ) -> Result<Option<HashMap<usize, u64>>> {
        let (grid, mut found) = (&new.layout.grid, HashMap::new());
        // Where units cut across the chunks, to read them would cost more than to compute them.
        if units.is_empty() || self.preflight.reslicing(new, units, None)?.is_some() {
            return Ok(Some(found));
        }
        self.ranks.heed_slurm();
        let generation = (self.is_run && trust == Trust::Nothing).then(|| new.generation.clone());
        let parts = slices(grid, units, self.ranks.count()).into_iter();
        let orders = parts.zip(self.preflight.memory(&new.layout)?.1).map(|(units, memory)| {
            let (grid, generation) = (grid.clone(), generation.clone());
            Order::CheckInputs(Box::new(InputCheck { grid, units, memory, generation }))
        });
        for reply in self.ranks.ask(orders)? {
            let Reply::Checksums(own) = reply else { unreachable!("the order was to check") };
            found.extend(own);
        }
        Ok((!self.ranks.is_stopped()).then_some(found))
    }

    /// The stored job's samples of this hook that lie in these units, at their new places.
    fn samples_in(
        &self,
        old: &Manifest,
        grid: &Grid,
        units: &[CarriedUnit],
    ) -> Result<Vec<Sample>> {
        let hook = samples::hook_digest(self.preflight.job)?;
        let moved = |sample| match sample {
            Sample::Call(mut call) if call.hook == hook => {
                let number = old.layout.place_of(&call.region).0;
                let unit = units.iter().find(|unit| unit.old == number)?;
                let (from, to) =
                    (old.layout.grid.region(number).start, grid.region(unit.new).start);
                for (axis, start) in call.region.start.iter_mut().enumerate() {
                    *start = *start - from[axis] + to[axis];
                }
                Some(Sample::Call(call))
            }
            Sample::File(_) => Some(sample),
            Sample::Call(_) | Sample::Finish(_) | Sample::Sight(_) => None,
        };
        let inherited = &self.preflight.wanted.manifest.samples;
        let own = old.stored_samples(self.paths).into_iter().filter_map(moved);
        Ok(own.filter(|sample| !inherited.contains(sample)).collect())
    }

    /// Has the ranks copy what is kept to the files of `new`. Returns `false` if they were stopped.
    pub(super) fn carry(&mut self, kept: &Kept, new: &Manifest) -> Result<bool> {
        let Some(Source { manifest, stored, sums }) = &kept.source else { return Ok(true) };
        let labels = |it: &Manifest| it.updates.as_ref().map_or(Vec::new(), |it| it.labels.clone());
        let numbers = HashMap::<_, _>::from_iter(labels(new).into_iter().zip(0..));
        let groups = Vec::from_iter(labels(manifest).iter().map(|it| numbers.get(it).copied()));
        let workers = self.ranks.count().min(kept.units.len());
        let tasks = even_parts(0..kept.units.len(), workers).enumerate().map(|(worker, part)| {
            let units = kept.units[part].to_vec();
            let stored =
                stored.only(&Ranges::of_any(&Vec::from_iter(units.iter().map(|it| it.old))));
            let sums = sums.iter().skip(worker).step_by(workers).cloned().collect();
            let (from, groups) = (manifest.clone(), groups.clone());
            (worker, FileTask::Carry(Box::new(Carry { worker, from, stored, units, sums, groups })))
        });
        self.ranks.heed_slurm();
        self.ranks.open(self.paths, new);
        let outcomes = self.ranks.run(tasks.collect())?;
        Ok(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Done)))
    }
}

/// Whether all that the shards hold is right under the new manifest, as it lies. What does not
/// count now has not been checked, and might come to count.
fn stays_in_place(survey: &Survey<'_>, new: &Manifest, units: &[CarriedUnit]) -> bool {
    let (old, grid) = (survey.manifest, &new.layout.grid);
    let Some((was, now)) = old.updates.as_ref().zip(new.updates.as_ref()) else { return false };
    let kept = Ranges::from_iter(units.iter().map(|unit| unit.new));
    let is_sealed = survey.shards.iter().any(|shard| shard.sealed.is_some());
    units.iter().all(|unit| unit.new == unit.old)
        && survey.results.iter().count() == units.len()
        && survey.sums.iter().all(|it| it.label.units.iter().all(|unit| kept.contains(unit)))
        && survey.has_only_results_that_count()
        && grid.extends(&old.layout.grid)
        && (!is_sealed || grid.unit_shape() == old.layout.grid.unit_shape())
        && now.labels.starts_with(&was.labels)
}

/// Drops the units that have failed, and those whose sums are stored together with any that is not
/// kept. Returns the files of the others' sums, each with the new numbers of its units.
fn keep_whole_sums(
    survey: &Survey<'_>,
    units: &mut Vec<CarriedUnit>,
    redone: &mut Redone,
) -> Vec<(String, Ranges)> {
    let stored = |unit: &CarriedUnit| survey.results.get(unit.old).expect("it is stored");
    let failed = units.extract_if(.., |unit| stored(unit).entry.failed > 0);
    redone.failed = failed.map(|unit| stored(&unit).positions as usize).sum();
    if !survey.manifest.layout.has_sums() {
        return Vec::new();
    }
    let numbers = HashMap::<_, _>::from_iter(units.iter().map(|unit| (unit.old, unit.new)));
    let clean = survey.sums.iter().filter(|it| it.label.class == UnitClass::Clean);
    let whole = clean.filter(|it| it.counts && !it.label.is_hollow).filter_map(|it| {
        let new = it.label.units.iter().map(|unit| numbers.get(&unit).copied());
        Some((it.own_file()?.clone(), Ranges::of_any(&new.collect::<Option<Vec<_>>>()?)))
    });
    let sums = Vec::from_iter(whole);
    let covered = Ranges::union(sums.iter().flat_map(|it| it.1.runs().to_vec()));
    let uncovered = units.extract_if(.., |unit| !covered.contains(unit.new));
    redone.sums = uncovered.map(|unit| stored(&unit).positions as usize).sum();
    sums
}

impl Redone {
    fn summary(&self, kept: usize, all: usize) -> String {
        let Self { values, context, failed, sums } = *self;
        let reasons = [
            (all - kept - values - context - failed - sums, "that it has no results for"),
            (values, "whose input has changed"),
            (
                context,
                "with another mask or label, or for which the process uses something else that has \
                 changed, such as their place or the first measurement",
            ),
            (failed, "in units that had failures"),
            (sums, "whose sums are not stored apart"),
        ];
        let count = |number: usize| HumanCount(number as u64);
        let reasons = reasons.into_iter().filter(|it| it.0 > 0);
        let redone =
            Vec::from_iter(reasons.map(|(number, why)| format!("{} {why}", count(number))));
        let rest = if kept < all {
            format!(", and computes {}", redone.join("; "))
        } else {
            String::new()
        };
        format!("It keeps {} of {} positions{rest}", count(kept), count(all))
    }
}
