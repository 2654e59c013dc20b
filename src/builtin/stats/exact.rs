//! Statistics of integers of up to 32 bits, from exact sums of the values and of their squares.

use num_traits::AsPrimitive;

use super::declare_results;
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;
use crate::reduce::Term;
use crate::{Element, Summable};

/// So many terms of 32 bits fit in a signed sum.
pub(super) const MAX_POSITIONS: usize = 1 << 31;
pub(super) const MIN_SIGNAL_LEN: usize = 1024;

pub(super) trait Count: Element {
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
    mean: Summary<f64, Ix1>,
    std: Summary<f64, Ix1>,
}

pub(super) fn declare<T: Count>(plan: &mut Plan<'_>, input: Input<T, Ix2>) -> Result<State> {
    let shape = input.signal_shape();
    let (mean, std, extremes) = declare_results::<T, _>(plan, shape)?;
    extremes.iter().try_for_each(|extreme| plan.add_rows(extreme, &input))?;
    let sums = plan.sum("sums", shape)?;
    plan.add_rows(&sums, &input)?;
    plan.hide(&sums);
    let mut sum_of = |name, term| {
        let sum = plan.sum(name, shape)?;
        plan.hide(&sum);
        plan.add_terms(&sum, &input, term).map(|()| sum)
    };
    let squares = sum_of("squares", Term::LowSquare)?;
    let high_squares =
        (size_of::<T>() > 2).then(|| sum_of("high squares", Term::HighSquare)).transpose()?;
    Ok(State::new(Powers::<T> { sums, squares, high_squares, mean, std }))
}

impl<T: Count> Hooks for Powers<T> {
    fn compute(&mut self, _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        let (count, sums, low) =
            (totals.done() as u64, totals.get(&self.sums), totals.get(&self.squares));
        let high = self.high_squares.as_ref().map(|it| totals.get(it));
        let mean = totals.summary(&self.mean)?;
        Zip::from(mean).and(sums).for_each(|mean, sum| *mean = sum.as_() as f64 / count as f64);
        for (at, std) in totals.summary(&self.std)?.iter_mut().enumerate() {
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
