//! Statistics of integers of up to 32 bits, from exact sums of the values and of their squares.

use num_traits::AsPrimitive;

use super::counts::StatsResults;
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;
use crate::simd::vectorised;
use crate::{Element, Summable};

/// So many terms of 32 bits fit in a signed sum.
pub(super) const MAX_POSITIONS: usize = 1 << 31;
pub(super) const MIN_SIGNAL_LEN: usize = 1024;

pub(super) trait Count: Element + Ord + num_traits::Bounded {
    type Sum: Summable + AsPrimitive<i64>;
}

macro_rules! counts {
    ($($count:ty: $sum:ty),*) => {$(
        impl Count for $count {
            type Sum = $sum;
        }
    )*};
}
counts!(u8: u64, u16: u64, u32: u64, i8: i64, i16: i64, i32: i64);

struct Powers<T: Count> {
    sums: Reduction<T::Sum, Ix1>,
    /// The sums of the squares' low 32 bits and, for types that have them, of their high ones.
    squares: Reduction<u64, Ix1>,
    high_squares: Option<Reduction<u64, Ix1>>,
    input: Input<T, Ix2>,
    results: StatsResults<T, f64>,
}

pub(super) fn declare<T: Count>(plan: &mut Plan<'_>, input: Input<T, Ix2>) -> Result<State> {
    let shape = input.signal_shape();
    let results = StatsResults::declare(plan, &input)?;
    // A missing value is 0, which changes no sum, but may win as an extreme.
    if results.gaps.is_none() {
        results.extremes.iter().try_for_each(|extreme| plan.add_rows(extreme, &input))?;
    }
    let sums = plan.sum("sums", shape)?;
    plan.add_rows(&sums, &input)?;
    plan.hide(&sums);
    let mut hidden_sum = |name| plan.sum(name, shape).inspect(|sum| plan.hide(sum));
    let squares = hidden_sum("squares")?;
    let high_squares = (size_of::<T>() > 2).then(|| hidden_sum("high squares")).transpose()?;
    plan.add_squared_rows(&squares, high_squares.as_ref(), &input)?;
    Ok(State::new(Powers::<T> { sums, squares, high_squares, input, results }))
}

impl<T: Count> Hooks for Powers<T> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        /// Columns taken at a time, so that their extremes stay in the first-level cache.
        const TILE: usize = 2048;
        let (Some(gaps), [least, most]) = (&self.results.gaps, &self.results.extremes) else {
            return Ok(());
        };
        let values = unit.get_slice(&self.input);
        let flags: &[u8] = bytemuck::cast_slice(unit.get_slice(&gaps.flags));
        let (least, most) = (unit.contribution_slice(least)?, unit.contribution_slice(most)?);
        let len = least.len();
        vectorised(
            #[inline(always)]
            || {
                let tiles = least.chunks_mut(TILE).zip(most.chunks_mut(TILE));
                for (start, (least, most)) in (0..).step_by(TILE).zip(tiles) {
                    for row in (start..values.len()).step_by(len) {
                        let held = least.iter_mut().zip(&mut *most);
                        for (((least, most), &value), &flag) in
                            held.zip(&values[row..]).zip(&flags[row..])
                        {
                            *least = (*least).min(if flag == 0 { value } else { T::max_value() });
                            *most = (*most).max(if flag == 0 { value } else { T::min_value() });
                        }
                    }
                }
            },
        );
        Ok(())
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        let (count, sums, low) = (
            self.results.finish_counts(totals)?,
            totals.get(&self.sums),
            totals.get(&self.squares),
        );
        let high = self.high_squares.as_ref().map(|it| totals.get(it));
        for (at, mean) in totals.summary(&self.results.mean)?.iter_mut().enumerate() {
            *mean = sums[at].as_() as f64 / count(at) as f64;
        }
        for (at, std) in totals.summary(&self.results.std)?.iter_mut().enumerate() {
            let count = count(at);
            let squares = u128::from(low[at]) + high.map_or(0, |high| u128::from(high[at]) << 32);
            let sum = u128::from(sums[at].as_().unsigned_abs());
            // The variance times the square of the count, with nothing rounded yet.
            let spread = squares * u128::from(count) - sum * sum;
            let spread = i64::try_from(spread).map_or_else(|_| round_wide(spread), |it| it as f64);
            *std = spread.sqrt() / count as f64;
        }
        Ok(())
    }
}

/// Out of line, so that this slow conversion is made only where it is needed.
#[cold]
#[inline(never)]
fn round_wide(value: u128) -> f64 {
    value as f64
}
