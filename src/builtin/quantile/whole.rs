//! Quantiles of series that fit in memory, in one pass.

use super::describe;
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;
use crate::quantiles::Selector;
use crate::{Element, Series};

struct WholeSeries<T> {
    series: Series<T>,
    missing: Option<Input<bool, Ix2>>,
    selector: Selector,
    quantile: Output<f64, Ix2>,
}

pub(super) fn declare<T: Element>(plan: &mut Plan<'_>, q: &[f64]) -> Result<State> {
    let series = plan.series::<T>()?;
    let missing = plan.missing(&series.values);
    let longest = series.groups.iter().map(Vec::len).max().unwrap_or(0);
    plan.reserve_memory(longest * size_of::<T>().max(2));
    let quantile = plan.series_output("quantile", [q.len()])?;
    let description = describe(plan, &quantile, q)?;
    if missing.is_some() || series.groups.iter().any(Vec::is_empty) {
        description.marks_missing();
    }
    Ok(State::new(WholeSeries { series, missing, selector: Selector::new(q)?, quantile }))
}

fn count_true(flags: &[bool]) -> usize {
    // Sums as narrow as the flags take the fewest vector instructions.
    let of_part = |part: &[bool]| part.iter().map(|&it| u8::from(it)).sum::<u8>();
    flags.chunks(128).map(|part| usize::from(of_part(part))).sum()
}

impl<T: Element> Hooks for WholeSeries<T> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let (values, groups) = (unit.get_slice(&self.series.values), &self.series.groups);
        let missing = self.missing.as_ref().map(|missing| unit.get_slice(missing));
        let (len, results) = (values.len() / unit.len(), unit.blank_output_slice(&self.quantile)?);
        let each = results.len() / unit.len() / groups.len();
        for (row, results) in results.chunks_mut(each * groups.len()).enumerate() {
            let (values, missing) =
                (&values[row * len..][..len], missing.map(|it| &it[row * len..][..len]));
            let count = missing.map_or(0, count_true);
            if count == len {
                continue;
            }
            let missing = missing.filter(|_| count > 0);
            for (members, results) in groups.iter().zip(results.chunks_mut(each)) {
                let among = (members.len() < len).then_some(&members[..]);
                if let Some(found) = self.selector.quantiles(values, missing, among) {
                    results.copy_from_slice(found);
                }
            }
        }
        Ok(())
    }
}
