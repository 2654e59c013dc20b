//! The `histogram` process.

use std::ops::Range;

use half::f16;

use super::even_bins::{BinFormula, Binnable, EvenBins};
use super::finite_range;
use super::typed::{Hooks, State};
use super::values::finite_numbers;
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

    /// The lowest and the highest edge. Values outside them are not counted. Without it, a first
    /// pass finds the least and the greatest finite value.
    #[arg(long, value_name = "LOW:HIGH", value_parser = parse_range)]
    pub range: Option<Range<f64>>,
}

impl Histogram {
    /// Counts in this many bins. The last also holds the end of `range`.
    pub fn new(bins: usize, range: Range<f64>) -> Self {
        Self { bins, range: Some(range) }
    }

    /// Counts in this many bins, from the least finite value to the greatest.
    pub fn of_all_values(bins: usize) -> Self {
        Self { bins, range: None }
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

/// Values whose bins are found at a time, before they are counted.
const BLOCK: usize = 256;
/// Few bins are counted in several tallies by turns, so that equal values need not wait for each other.
const TALLIES: usize = 4;
const FEW_BINS: usize = 1024;

struct BinCounter<F> {
    values: Input<F, Ix2>,
    bins: EvenBins,
    formula: Option<BinFormula<F>>,
    /// The last bin is for the values outside the others.
    tallies: Vec<i64>,
    counts: Reduction<i64, Ix1>,
    edges: Summary<f64, Ix1>,
}

fn declare<F: Binnable>(plan: &mut Plan<'_>, bins: EvenBins, has_one_axis: bool) -> Result<State> {
    let (values, count) = (plan.positions()?, bins.count());
    let (counts, edges) = (plan.sum("counts", [count])?, plan.summary("edges", [count + 1])?);
    let value = Coordinate::new("value");
    let value = if has_one_axis { value.values(bins.centres()) } else { value };
    plan.describe(&counts).long_name("Values in each bin").axis(0, value)?;
    plan.describe(&edges).long_name("Edges of the bins").units_like_input().axis(0, "edge")?;
    let (formula, tallies) = (bins.formula::<F>(), Vec::new());
    Ok(State::new(BinCounter { values, bins, formula, tallies, counts, edges }))
}

fn with_own_range<F: Binnable>(plan: &mut Plan<'_>, count: usize) -> Result<State> {
    let Some(ends) = plan.handed_on::<f64, Ix1>(finite_range::ENDS)? else {
        EvenBins::new(plan, count, 0.0..1.0)?;
        return finite_range::declare::<F>(plan);
    };
    // With a range of its own finding, NumPy computes the edges in the input's type.
    let round: Option<fn(f64) -> f64> = match plan.stored_type()? {
        DType::F32 => Some(|value| f64::from(value as f32)),
        DType::F16 => Some(nearest_float16),
        _ => None,
    };
    let range = match [ends[0], ends[1]] {
        [low, high] if !(low.is_finite() && high.is_finite()) => 0.0..1.0,
        [low, high] if low < high => low..high,
        [only, _] => {
            let exact = [only - 0.5, only + 0.5];
            let [low, high] =
                round.map(|it| exact.map(it)).filter(|it| it[0] < it[1]).unwrap_or(exact);
            low.min(only.next_down())..high.max(only.next_up())
        }
    };
    if !(range.end - range.start).is_finite() {
        return Err(Error::input(format!("the values span more than float64 can; pass {RANGE}")));
    }
    let mut bins = EvenBins::new(plan, count, range)?;
    round.into_iter().for_each(|round| bins.narrow(round));
    // Each group has edges of its own.
    let has_one_axis = plan.groups()?.is_none();
    declare::<F>(plan, bins, has_one_axis)
}

impl Process for Histogram {
    const NAME: &'static str = "histogram";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        let Some(Range { start, end }) = self.range else {
            plan.physical_values()?;
            // Every pass must read the same type, so that cannot depend on the edges.
            return match plan.stored_type()? {
                DType::F32 => with_own_range::<f32>(plan, self.bins),
                _ => with_own_range::<f64>(plan, self.bins),
            };
        };
        if !(start < end && (end - start).is_finite()) {
            return Err(Error::usage(format!("{RANGE} {start}:{end} must rise, and be finite")));
        }
        plan.physical_values()?;
        let (stored, mut bins) = (plan.stored_type()?, EvenBins::new(plan, self.bins, start..end)?);
        // NumPy rounds the edges to the input's type, so a value that was written as an edge lies on it.
        match stored {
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
        // The type that a job reads is part of what it is known by, and was once `f64` for all.
        let fits_f32 = (stored == DType::F32 || stored.size() <= 2) && !plan.resumes_from_before(3);
        match fits_f32 && bins.formula::<f32>().is_some() {
            true => declare::<f32>(plan, bins, true),
            false => declare::<f64>(plan, bins, true),
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }

    fn finish(&self, state: &mut State, totals: &mut Totals<'_>) -> Result<()> {
        state.0.finish(totals)
    }
}

impl<F: Binnable> BinCounter<F> {
    fn count<const N: usize>(&mut self, values: &[F], counts: &mut [i64]) {
        self.tallies.clear();
        self.tallies.resize((counts.len() + 1) * N, 0);
        let (tallies, mut found) = (self.tallies.as_chunks_mut::<N>().0, [0; BLOCK]);
        for values in values.chunks(BLOCK) {
            self.bins.find(self.formula, values, &mut found);
            let (groups, rest) = found[..values.len()].as_chunks::<8>();
            for group in groups {
                (0..8).for_each(|at| tallies[group[at] as usize][at % N] += 1);
            }
            rest.iter().for_each(|&bin| tallies[bin as usize][0] += 1);
        }
        counts.iter_mut().zip(tallies).for_each(|(count, own)| *count = own.iter().sum());
    }
}

impl<F: Binnable> Hooks for BinCounter<F> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let (values, counts) =
            (unit.get_slice(&self.values), unit.contribution_slice(&self.counts)?);
        match counts.len() {
            ..=FEW_BINS => self.count::<TALLIES>(values, counts),
            _ => self.count::<1>(values, counts),
        }
        Ok(())
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        if totals.get(&self.counts).iter().all(|&count| count == 0) {
            log::warn!("histogram: no value lies in {RANGE}");
        }
        totals.put(&self.edges, aview1(&self.bins.edges))
    }
}
