//! Whole series, and exact quantiles.

use shardwise::builtin::{Histogram, Quantile};
use shardwise::prelude::*;
use shardwise::quantiles::{Search, Selector};
use shardwise::{DType, Series, Status};

pub fn built_ins() -> (Quantile, Quantile, Histogram) {
    (Quantile::default(), Quantile::new([0.1, 0.9]), Histogram::of_all_values(10))
}

type Handles = (Series<f32>, Output<f64, Ix2>);

pub fn declare(plan: &mut Plan<'_>) -> Result<Option<Handles>> {
    let [positions, _signal] = plan.input_shapes()?;
    if plan.shares_units() || positions.is_empty() {
        return Ok(None);
    }
    Ok(Some((plan.series()?, plan.series_output("median", [])?)))
}

pub fn first_median(series: &Series<f32>, unit: &Unit<'_>) -> Result<Option<f64>> {
    let (values, among) = (unit.get_slice(&series.values), Some(&series.groups[0][..]));
    Ok(Selector::new(&[0.5])?.quantiles(values, None, among).map(|found| found[0]))
}

pub fn median_in_passes(values: &[u32]) -> Result<Option<Vec<f64>>> {
    let mut search = Search::new(&[0.5], DType::U32, 1, 1 << 16)?;
    while !search.is_done() {
        let mut counts = vec![0; search.counts_len()];
        search.count(values, None, &mut counts);
        search.narrow(&counts)?;
        search.state().cloned().map(|state| search.resume(state)).transpose()?;
    }
    Ok(search.quantiles(0))
}

pub fn is_of_series(status: &Status) -> bool {
    status.counts_series
}

pub fn summary_for_the_next_step(plan: &mut Plan<'_>) -> Result<Summary<f64, Ix1>> {
    plan.series_summary("quartiles", [3])
}
