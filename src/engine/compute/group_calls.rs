//! Calling the hook once for each group that a unit holds, and putting its outputs together again.

use std::collections::BTreeMap;

use super::hook::{Contributions, Hook};
use super::unit_geometry::UnitGeometry;
use crate::array::Buffer;
use crate::engine::Prepared;
use crate::error::{Error, Result};
use crate::process::{HookEffects, OutputForm, Parts};
use crate::source::NO_GROUP;

/// A group's part of a unit.
pub(super) struct Part {
    pub group: usize,
    /// Those of the unit's rows that count for it, rising. Every group of a block has its one row.
    pub rows: Vec<usize>,
    /// By reduction, whether the hook has added to it.
    pub added: Vec<bool>,
}

/// A thread's buffers for one group at a time.
#[derive(Default)]
pub(super) struct GroupCalls {
    /// By group, the number of its part plus 1, while a unit is split.
    numbers: Vec<u32>,
    /// Of the unit's positions, or those of its block.
    groups: Vec<u32>,
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
}

/// A unit as the hook would get it without groups.
pub(super) struct WholeUnit<'u> {
    pub geometry: &'u UnitGeometry,
    pub inputs: Vec<&'u [u8]>,
    pub outputs: &'u mut [Buffer],
    pub kept_bytes: usize,
}

impl GroupCalls {
    /// By rising group.
    pub(super) fn split(&mut self, job: &Prepared<'_>, geometry: &UnitGeometry) -> Vec<Part> {
        let labels = job.declared.groups.as_ref().expect("the job has groups");
        self.groups = labels.of_positions(&job.declared.positions_of(&geometry.region));
        self.numbers.resize(labels.count(), 0);
        let mut parts: Vec<Part> = Vec::new();
        let mut part_of = |group: u32, parts: &mut Vec<Part>| {
            let number = &mut self.numbers[group as usize];
            if *number == 0 {
                parts.push(Part { group: group as usize, rows: Vec::new(), added: Vec::new() });
                *number = parts.len() as u32;
            }
            *number as usize - 1
        };
        if geometry.block.is_some() {
            geometry.mask_out(&mut self.groups, NO_GROUP);
            for &group in self.groups.iter().filter(|&&group| group != NO_GROUP) {
                let number = part_of(group, &mut parts);
                parts[number].rows.resize(1, 0);
            }
        } else {
            for (row, place) in geometry.places().enumerate() {
                let number = part_of(self.groups[place], &mut parts);
                parts[number].rows.push(row);
            }
        }
        parts.iter().for_each(|part| self.numbers[part.group] = 0);
        parts.sort_unstable_by_key(|part| part.group);
        parts
    }

    /// Gives what one call on the whole unit would. `contributions` has an entry for each part.
    /// The inner error is the hook's, and the outer one ends the job in any case.
    pub(super) fn call(
        &mut self,
        hook: &mut Hook<'_, '_>,
        unit: WholeUnit<'_>,
        parts: &mut [Part],
        contributions: &mut [Contributions],
    ) -> Result<Result<HookEffects>> {
        let job = hook.job;
        if job.declared.serves_groups_at_once
            && !job.declared.has_blocks()
            && !job.has_group_states()
        {
            return Ok(call_once(hook, unit, parts, contributions));
        }
        self.inputs.resize_with(unit.inputs.len(), Buffer::default);
        self.outputs.resize_with(unit.outputs.len(), Buffer::default);
        self.outputs.iter_mut().zip(&*unit.outputs).for_each(|(own, all)| _ = own.reuse(all.len()));
        let all = HookEffects {
            outputs: vec![true; unit.outputs.len()],
            contributions: Vec::new(),
            appended: vec![vec![Vec::new(); unit.geometry.rows]; hook.layout.ragged.len()],
            failures: BTreeMap::new(),
            mask: true,
            is_cut_short: false,
        };
        let parts = parts.iter_mut().zip(contributions);
        match unit.geometry.block {
            None => self.call_on_rows(hook, unit, parts, all),
            Some(_) => self.call_on_block(hook, unit, parts, all),
        }
    }

    fn call_on_rows<'p>(
        &mut self,
        hook: &mut Hook<'_, '_>,
        WholeUnit { geometry, inputs, outputs, mut kept_bytes }: WholeUnit<'_>,
        parts: impl Iterator<Item = (&'p mut Part, &'p mut Contributions)>,
        mut all: HookEffects,
    ) -> Result<Result<HookEffects>> {
        let mut own = geometry.clone();
        for (Part { group, rows, added }, contributions) in parts {
            while !rows.is_empty() {
                if !hook.set_up_for(*group)? {
                    let zeros = self.outputs.iter_mut().map(|bytes| {
                        let len = bytes.len() / geometry.positions * rows.len();
                        &mut bytes[..len]
                    });
                    zeros.for_each(|bytes| bytes.fill(0));
                    scatter(&self.outputs, (outputs, geometry.positions), &std::mem::take(rows));
                    break;
                }
                own.keep_only(rows.iter().map(|&row| geometry.place_of(row)).collect());
                let picked = inputs.iter().zip(&mut self.inputs);
                let picked = picked.map(|(all, own)| pick((all, geometry.rows), rows, own));
                let results = (&mut self.outputs[..], &mut *contributions);
                let touched = match hook.call((&own, picked.collect()), results, kept_bytes) {
                    Ok(touched) => touched,
                    Err(error) if hook.keep_going => {
                        let reason = error.to_string();
                        all.failures.extend(rows.drain(..).map(|row| (row, reason.clone())));
                        break;
                    }
                    Err(error) => return Ok(Err(error)),
                };
                if !touched.is_cut_short {
                    scatter(&self.outputs, (outputs, geometry.positions), rows);
                    for (by_row, own) in all.appended.iter_mut().zip(touched.appended) {
                        kept_bytes += own.iter().map(Vec::len).sum::<usize>();
                        rows.iter().zip(own).for_each(|(&row, bytes)| by_row[row] = bytes);
                    }
                    *added = touched.contributions;
                }
                if !touched.failures.is_empty() {
                    let failures = touched.failures.into_iter();
                    all.failures.extend(failures.map(|(row, reason)| (rows[row], reason)));
                    rows.retain(|row| !all.failures.contains_key(row));
                }
                if !touched.is_cut_short {
                    break;
                }
            }
        }
        Ok(Ok(all))
    }

    /// The outputs come from a call with the job's own mask. Where the groups have states of their
    /// own, each element comes from the call for its group instead.
    fn call_on_block<'p>(
        &mut self,
        hook: &mut Hook<'_, '_>,
        WholeUnit { geometry, inputs, outputs, kept_bytes }: WholeUnit<'_>,
        parts: impl ExactSizeIterator<Item = (&'p mut Part, &'p mut Contributions)>,
        mut all: HookEffects,
    ) -> Result<Result<HookEffects>> {
        let (job, is_shared, mut own) = (hook.job, parts.len() > 1, geometry.clone());
        let is_item = |form: &OutputForm| matches!(form, OutputForm::Item(_));
        if let Some(output) = job.declared.outputs.iter().find(|it| is_item(&it.form))
            && job.has_group_states()
            && is_shared
        {
            return Err(Error::usage(format!(
                "a block holds several groups, each with passes of its own, so '{}' has no one \
                 value for it. Choose blocks that lie within the groups",
                output.name
            )));
        }
        outputs.iter_mut().for_each(|bytes| bytes.fill(0));
        let mut lacks_outputs = !outputs.is_empty() && !job.has_group_states();
        for (part, contributions) in parts {
            if std::mem::take(&mut lacks_outputs) {
                hook.set_up_for(part.group)?;
                match hook.call((geometry, inputs.clone()), (outputs, contributions), kept_bytes) {
                    Ok(touched) if touched.failures.is_empty() => all.appended = touched.appended,
                    failed => return Ok(failed),
                }
            }
            if !hook.set_up_for(part.group)? {
                part.rows.clear();
                continue;
            }
            if is_shared {
                own.mask_to_group(self.groups.iter().map(|&it| it as usize == part.group));
            }
            let results = (&mut self.outputs[..], contributions);
            let touched = match hook.call((&own, inputs.clone()), results, kept_bytes) {
                Ok(touched) if touched.failures.is_empty() => touched,
                failed => return Ok(failed),
            };
            part.added = touched.contributions;
            if job.has_group_states() && is_shared {
                self.copy_wanted(job, &own, outputs);
            } else if job.has_group_states() {
                outputs.swap_with_slice(&mut self.outputs);
                all.appended = touched.appended;
            }
        }
        Ok(Ok(all))
    }

    /// For outputs that are like the input.
    fn copy_wanted(&self, job: &Prepared<'_>, geometry: &UnitGeometry, outputs: &mut [Buffer]) {
        let mask = geometry.block_mask(job).expect("it has its group's");
        let wanted = mask.broadcast(&*geometry.region.shape).expect("signal axes have length 1");
        for (all, own) in outputs.iter_mut().zip(&self.outputs) {
            let size = own.len() / wanted.len();
            let elements = all.chunks_mut(size).zip(own.chunks(size)).zip(&wanted);
            elements.filter(|it| *it.1).for_each(|((to, from), _)| to.copy_from_slice(from));
        }
    }
}

/// For a hook that keeps the groups apart itself, since each call of it is costly.
fn call_once(
    hook: &mut Hook<'_, '_>,
    WholeUnit { geometry, inputs, outputs, kept_bytes }: WholeUnit<'_>,
    parts: &mut [Part],
    contributions: &mut [Contributions],
) -> Result<HookEffects> {
    let (count, mut of_rows) = (parts.len(), vec![0; geometry.rows]);
    for (number, part) in (0..).zip(&*parts) {
        part.rows.iter().for_each(|&row| of_rows[row] = number);
    }
    let (results, all) =
        ((outputs, &mut contributions[..count]), Parts { count, of_rows: &of_rows });
    let touched = hook.call_for(Some(all), (geometry, inputs), results, kept_bytes)?;
    for (number, part) in parts.iter_mut().enumerate() {
        part.rows.retain(|row| !touched.failures.contains_key(row));
        part.added = touched.contributions.iter().skip(number).step_by(count).copied().collect();
    }
    Ok(touched)
}

/// Some of the `count` rows in `all`. Neighbours need no copy.
fn pick<'b>((all, count): (&'b [u8], usize), rows: &[usize], own: &'b mut Buffer) -> &'b [u8] {
    let len = all.len() / count;
    if len == 0 || rows[rows.len() - 1] - rows[0] < rows.len() {
        return &all[rows[0] * len..][..rows.len() * len];
    }
    for (to, row) in own.reuse(rows.len() * len).chunks_mut(len).zip(rows) {
        to.copy_from_slice(&all[row * len..][..len]);
    }
    own
}

/// Copies the first rows of each of `own` to these rows of `all`, which has room for `positions`.
fn scatter(own: &[Buffer], (all, positions): (&mut [Buffer], usize), rows: &[usize]) {
    for (own, all) in own.iter().zip(all).filter(|(own, _)| !own.is_empty()) {
        let len = all.len() / positions;
        for (from, row) in own.chunks(len).zip(rows) {
            all[row * len..][..len].copy_from_slice(from);
        }
    }
}
