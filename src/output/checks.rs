//! Having the workers read results, to check them against their checksums.

use super::placed::PlacedDraft;
use super::shard::{StoredUnit, UnitTable};
use super::tasks::{FileTask, Outcome, Shard, Workers, even_parts};
use super::{Damage, LocatedUnits, MergedFile, Record, Survey};
use crate::error::Result;

/// Reads the complete units of the shards that `wanted` picks. `None` if the workers were stopped.
pub(crate) fn check_units(
    survey: &Survey<'_>,
    workers: &mut dyn Workers,
    wanted: impl Fn(&Shard) -> bool,
) -> Result<Option<Damage>> {
    let wanted = |stored: &StoredUnit<'_>| wanted(&survey.shards[stored.shard]);
    check(survey, workers, (&survey.results, false), wanted)
}

/// As [`check_units`] for all, but for what is placed in the output, which the caller reads whole.
pub(super) fn check_units_beside_output(
    survey: &Survey<'_>,
    workers: &mut dyn Workers,
) -> Result<Option<Damage>> {
    let is_published = Record::if_current(survey, MergedFile::Monolithic).is_some();
    check(survey, workers, (&survey.results, is_published), |_| true)
}

/// Reads the results that a retry with other parameters will copy from.
pub(crate) fn check_earlier_results(
    survey: &Survey<'_>,
    workers: &mut dyn Workers,
) -> Result<Option<Damage>> {
    check(survey, workers, (&survey.earlier, false), |_| true)
}

/// Reads the files of sums that count.
pub(crate) fn check_sums(survey: &Survey<'_>, workers: &mut dyn Workers) -> Result<Damage> {
    let places = survey.chosen_sums();
    let parts = even_parts(0..places.len(), workers.capacities().len());
    let tasks = parts.map(|part| FileTask::CheckSums(places[part].to_vec()));
    Ok(damage_found(workers, tasks)?.unwrap_or_default())
}

fn check(
    survey: &Survey<'_>,
    workers: &mut dyn Workers,
    (table, skips_placed): (&UnitTable, bool),
    wanted: impl Fn(&StoredUnit<'_>) -> bool,
) -> Result<Option<Damage>> {
    let mut units = table.by_shard(wanted);
    let tasks = even_parts(0..units.len(), workers.capacities().len()).map(|part| {
        units[part.clone()].sort_unstable();
        let stored = units[part].iter().filter_map(|&unit| table.get(unit as usize));
        FileTask::Check { units: LocatedUnits::new(survey, stored), skips_placed }
    });
    let Some(mut damage) = damage_found(workers, tasks)? else { return Ok(None) };
    if survey.shards.iter().any(|it| it.draft.is_some() && damage.units.contains_key(&it.name)) {
        damage.add(PlacedDraft::implied_damage(survey.paths));
    }
    Ok(Some(damage))
}

fn damage_found(
    workers: &mut dyn Workers,
    tasks: impl Iterator<Item = FileTask>,
) -> Result<Option<Damage>> {
    let mut damage = Damage::default();
    for outcome in workers.run(tasks.enumerate().collect())? {
        let Outcome::Checked(found) = outcome else { return Ok(None) };
        damage.add(found);
    }
    Ok(Some(damage))
}
