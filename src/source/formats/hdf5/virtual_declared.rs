//! What a virtual dataset's sources declare of the values that it shows.

use std::path::PathBuf;

use super::mapping::{Indices, Mapping};
use super::virtual_plan::VirtualPlan;
use crate::array::DType;
use crate::error::{Error, Result};
use crate::option::names::VALUES_STORED;
use crate::source::description::values::{Declared, DeclaredMask, limits};

const ADVICE: &str = "name the sources themselves, by a pattern if there are several";

/// What holds of values that were stored as `stored`, once the library has made them `seen`.
pub(super) fn converted(mut declared: Declared, stored: DType, seen: DType) -> Declared {
    if stored == seen {
        return declared;
    }
    if declared.true_type(stored) != stored {
        let problem = format!("its unsigned values are converted as if they were signed; {ADVICE}");
        declared.problem.get_or_insert(Error::input(problem));
    }
    declared.is_unsigned = false;
    if std::mem::take(&mut declared.has_gap_value) && stored.is_unsigned_integer() {
        // The library clips a value that does not fit.
        let most = if seen.part().is_float() { i128::MAX } else { limits(seen)[1] };
        let below = (limits(stored)[1].min(most) - 1) as f64;
        // A float may not tell the gap value from the one below it.
        let below = if seen == DType::F32 {
            below.min(((below + 1.0) as f32).next_down().into())
        } else {
            below
        };
        let greatest = &mut declared.detector_limits[1];
        *greatest = Some(greatest.map_or(below, |it| it.min(below)));
    }
    declared
}

/// Takes out of `plan` what its sources have in common, and the masters that say so.
pub(super) fn inherited(plan: &mut VirtualPlan, dtype: DType) -> (Declared, Vec<PathBuf>) {
    let mut sources = std::mem::take(&mut plan.declared);
    for (_, declared) in &mut sources {
        // A result's fill value is at the positions that were not computed too.
        if declared.fill(dtype).is_some() {
            declared.masks.retain(|mask| !mask.is_of_positions);
        }
    }
    let common = common(plan, &sources, dtype)
        .unwrap_or_else(|problem| Declared { problem: Some(problem), ..Declared::default() });
    (common, std::mem::take(&mut plan.masters))
}

fn common(plan: &VirtualPlan, sources: &[(usize, Declared)], dtype: DType) -> Result<Declared> {
    let says_something = |it: &&(usize, Declared)| !it.1.phrases(dtype).is_empty();
    let Some((number, first)) = sources.iter().find(says_something) else {
        return Ok(Declared::default());
    };
    if dtype.part().is_float() && sources.iter().all(|it| it.1.at_most_marks_missing(dtype)) {
        return Ok(Declared::marking_missing(dtype));
    }
    let source = &plan.sources[*number];
    for (other, declared) in sources {
        let other = &plan.sources[*other];
        if let Some(problem) = &declared.problem {
            return Err(problem.clone().within(other.to_string()));
        }
        if !declared.unpacks_like(first) || declared.masks.len() != first.masks.len() {
            return Err(Error::input(format!(
                "{other} declares other packing or missing values than {source}; {ADVICE}"
            )));
        }
    }
    let mask = |index: usize| {
        let (rank, mut all) = (source.shape.len(), Vec::<DeclaredMask>::new());
        let own = &first.masks[index];
        let count = rank - own.axes.first().unwrap_or(&rank);
        let mut is_kept = plan.mappings.iter().all(|(number, mapping)| {
            let source = &plan.sources[*number];
            source.shortfall.as_ref().is_some_and(|it| !it.exists)
                || keeps_last_axes(count, mapping, &source.shape, &plan.shape)
        });
        for (number, declared) in sources {
            let (mask, rank) = (&declared.masks[index], plan.sources[*number].shape.len());
            let from_end =
                |mask: &DeclaredMask, rank| Vec::from_iter(mask.axes.iter().map(|it| rank - it));
            is_kept &= from_end(mask, rank) == from_end(own, source.shape.len());
            if all.last().is_none_or(|last| !last.is_same(mask)) {
                all.push(mask.clone());
            }
        }
        if !is_kept || count > plan.shape.len() {
            return Err(Error::input(format!(
                "{source} has {}, along axes that are cut or joined here; {ADVICE}",
                own.name
            )));
        }
        let axes = own.axes.iter().map(|axis| axis + plan.shape.len() - rank).collect();
        let mut mask = DeclaredMask::new(own.name.clone(), axes, move || the_same(&all)?.open());
        mask.is_of_positions = own.is_of_positions;
        Ok(mask)
    };
    let masks = (0..first.masks.len()).map(mask).collect::<Result<_>>()?;
    Ok(Declared { masks, is_ragged: false, ..first.clone() })
}

/// Whether the last `count` axes of a source are, whole, the last ones of the virtual dataset.
fn keeps_last_axes(count: usize, mapping: &Mapping, source: &[usize], own: &[usize]) -> bool {
    let is_whole = |taken: &[Indices], shape: &[usize]| {
        taken.iter().zip(shape).rev().take(count).all(|(taken, &len)| taken.len() == len)
    };
    source.iter().rev().take(count).eq(own.iter().rev().take(count))
        && is_whole(&mapping.from, source)
        && is_whole(&mapping.to, own)
}

/// Comparing masks means reading them, so it is put off until one is wanted.
fn the_same(masks: &[DeclaredMask]) -> Result<&DeclaredMask> {
    if masks.len() > 1 {
        let first = masks[0].digest()?;
        for other in &masks[1..] {
            if other.digest()? != first {
                return Err(Error::input(format!(
                    "the sources of a virtual dataset differ in {}; {ADVICE}, or pass {VALUES_STORED}",
                    other.name
                )));
            }
        }
    }
    Ok(&masks[0])
}
