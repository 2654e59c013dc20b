//! The `histogram` process.

use std::ops::Range;

use half::f16;

use super::typed::{Hooks, State};
use super::values::{EvenBins, finite_numbers};
use crate::DType;
use crate::builtin::names::RANGE;
use crate::prelude::*;

/// Counts all values in bins of one width, as `numpy.histogram` does.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct Histogram {
    /// The number of bins.
    #[arg(long, value_name = "N")]
    pub bins: usize,

    /// The lowest and the highest edge. Values outside them are not counted.
    #[arg(long, value_name = "LOW:HIGH", value_parser = parse_range)]
    pub range: Range<f64>,
}

impl Histogram {
    /// Counts in this many bins. The last also holds the end of `range`.
    pub fn new(bins: usize, range: Range<f64>) -> Self {
        Self { bins, range }
    }
}

fn parse_range(text: &str) -> Result<Range<f64>, &'static str> {
    let ends = finite_numbers(&text.replace(':', ","));
    ends.map(|[low, high]| low..high).map_err(|_| "expected LOW:HIGH, such as 0:100")
}

/// `f16::from_f64` may round twice, by way of `f32`.
fn nearest_float16(value: f64) -> f64 {
    let exponent = libm::ilogb(value).max(f16::MIN_EXP - 1);
    let spacing = libm::scalbn(1.0, exponent + 1 - f16::MANTISSA_DIGITS as i32);
    f16::from_f64((value / spacing).round_ties_even() * spacing).into()
}

struct BinCounter {
    values: Input<f64, Ix2>,
    bins: EvenBins,
    counts: Reduction<i64, Ix1>,
    edges: Summary<f64, Ix1>,
}

impl Process for Histogram {
    const NAME: &'static str = "histogram";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        let Range { start, end } = self.range;
        if !(start < end && (end - start).is_finite()) {
            return Err(Error::usage(format!("{RANGE} {start}:{end} must rise, and be finite")));
        }
        plan.physical_values()?;
        let (values, mut bins) = (plan.positions()?, EvenBins::new(plan, self.bins, start..end)?);
        // NumPy rounds the edges to the input's type, so a value that was written as an edge lies on it.
        match plan.stored_type()? {
            DType::F32 => bins.edges.iter_mut().for_each(|edge| *edge = f64::from(*edge as f32)),
            DType::F16 => {
                let rounded: Vec<_> = bins.edges.iter().copied().map(nearest_float16).collect();
                // NumPy refuses bins that are finer than the type. Those keep their exact edges.
                if rounded != bins.edges && rounded.is_sorted_by(|low, high| low < high) {
                    plan.depends_on("the type of the edges", "float16");
                    bins.edges = rounded;
                }
            }
            _ => {}
        }
        let (counts, edges) =
            (plan.sum("counts", [self.bins])?, plan.summary("edges", [self.bins + 1])?);
        let value = Coordinate::new("value").values(bins.centres());
        plan.describe(&counts).long_name("Values in each bin").axis(0, value)?;
        plan.describe(&edges).long_name("Edges of the bins").units_like_input().axis(0, "edge")?;
        Ok(State::new(BinCounter { values, bins, counts, edges }))
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }

    fn finish(&self, state: &mut State, totals: &mut Totals<'_>) -> Result<()> {
        state.0.finish(totals)
    }
}

impl Hooks for BinCounter {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let counts = unit.contribution_slice(&self.counts)?;
        let bins = unit.get_slice(&self.values).iter().filter_map(|&value| self.bins.of(value));
        bins.for_each(|bin| counts[bin] += 1);
        Ok(())
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        if totals.get(&self.counts).iter().all(|&count| count == 0) {
            log::warn!("histogram: no value lies in {RANGE}");
        }
        totals.put(&self.edges, aview1(&self.bins.edges))
    }
}
