//! Quantiles of series of any length, from counts that each pass refines.

use super::describe;
use crate::Element;
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;
use crate::quantiles::Search;

const STATE: &str = "search";
/// Each unit adds to all counts, so it should be larger than they are, within these sizes.
const UNIT_BYTES: [usize; 2] = [1 << 20, 8 << 20];
const FEW_UNITS: usize = 16;

struct InPasses<T> {
    values: Input<T, Ix2>,
    missing: Option<Input<bool, Ix2>>,
    search: Search,
    counts: Reduction<u64, Ix1>,
    quantile: Summary<f64, Ix1>,
}

pub(super) fn declare<T: Element>(
    plan: &mut Plan<'_>,
    q: &[f64],
    most_counts: usize,
) -> Result<State> {
    let values: Input<T, Ix2> = plan.positions()?;
    let (missing, series) = (plan.missing(&values), values.signal_len());
    let mut search = Search::new(q, T::DTYPE, series, most_counts)?;
    if let Some(state) = plan.handed_on(STATE)? {
        search.resume(state)?;
    }
    let counts = plan.sum("counts", [search.counts_len()])?;
    plan.hide(&counts);
    let positions: usize = values.position_shape().iter().product();
    let bytes = (4 * search.counts_len() * size_of::<u64>()).clamp(UNIT_BYTES[0], UNIT_BYTES[1]);
    if !plan.shares_units() {
        let rows = bytes / (series * size_of::<T>()).max(1);
        plan.unit_size(rows.min(positions / FEW_UNITS).max(1));
    }
    let quantile = plan.series_summary("quantile", [q.len()])?;
    describe(plan, &quantile, q)?;
    Ok(State::new(InPasses { values, missing, search, counts, quantile }))
}

impl<T: Element> Hooks for InPasses<T> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let missing = self.missing.as_ref().map(|missing| unit.get_slice(missing));
        let values = unit.get_slice(&self.values);
        self.search.count(values, missing, unit.contribution_slice(&self.counts)?);
        Ok(())
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        let mut search = self.search.clone();
        search.narrow(totals.get(&self.counts).as_slice().expect("it is in C order"))?;
        if let (Some(state), false) = (search.state(), search.is_done()) {
            totals.another_pass()?.hand_on(STATE, state.view());
            return Ok(());
        }
        let (mut results, count) = (totals.summary(&self.quantile)?, self.values.signal_len());
        let mut is_empty = Array1::from_elem(results.len(), true);
        for series in 0..count {
            for (at, found) in search.quantiles(series).into_iter().flatten().enumerate() {
                (results[at * count + series], is_empty[at * count + series]) = (found, false);
            }
        }
        totals.mark_missing(&self.quantile, is_empty)
    }
}
