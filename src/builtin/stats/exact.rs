//! Statistics of integers of up to 32 bits, from exact sums of the values and of their squares.

use num_traits::AsPrimitive;

use super::declare_results;
use crate::array::widely_vectorised;
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;
use crate::{Element, Summable};

/// So many terms of 32 bits fit in a signed sum.
pub(super) const MAX_POSITIONS: usize = 1 << 31;
/// Columns taken at a time, so that their sums stay in the first-level cache.
const TILE: usize = 1024;
/// Rows that are added up before the sums are stored.
const ROWS: usize = 4;

pub(super) trait Count: Element + Ord + AsPrimitive<Self::Sum> + AsPrimitive<i64> {
    type Sum: Summable + std::ops::AddAssign + AsPrimitive<i64>;
    /// A square of 64 bits is summed as two halves.
    const HAS_WIDE_SQUARE: bool = size_of::<Self>() > 2;

    #[inline(always)]
    fn square(self) -> u64 {
        let size = AsPrimitive::<i64>::as_(self).unsigned_abs() as u32;
        u64::from(size) * u64::from(size)
    }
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
    input: Input<T, Ix2>,
    sums: Reduction<T::Sum, Ix1>,
    /// Their low halves, if there are `high_squares`.
    squares: Reduction<u64, Ix1>,
    high_squares: Option<Reduction<u64, Ix1>>,
    min: Reduction<T, Ix1>,
    max: Reduction<T, Ix1>,
    mean: Summary<f64, Ix1>,
    std: Summary<f64, Ix1>,
}

pub(super) fn declare<T: Count>(plan: &mut Plan<'_>, input: Input<T, Ix2>) -> Result<State> {
    let shape = input.signal_shape();
    let (mean, std, [min, max]) = declare_results(plan, shape)?;
    let (sums, squares) = (plan.sum("sums", shape)?, plan.sum("squares", shape)?);
    let high_squares = T::HAS_WIDE_SQUARE.then(|| plan.sum("high squares", shape)).transpose()?;
    plan.hide(&sums);
    [&squares].into_iter().chain(&high_squares).for_each(|it| plan.hide(it));
    Ok(State::new(Powers { input, sums, squares, high_squares, min, max, mean, std }))
}

/// As separate arguments the slices are known not to overlap, which lets the loop be vectorised.
#[inline(always)]
fn add_rows<T: Count, const N: usize>(
    rows: [&[T]; N],
    sums: &mut [T::Sum],
    squares: &mut [u64],
    high_squares: &mut [u64],
    min: &mut [T],
    max: &mut [T],
) {
    let len = rows[0].len();
    let (rows, sums, squares) =
        (rows.map(|row| &row[..len]), &mut sums[..len], &mut squares[..len]);
    let high_squares = &mut high_squares[..if T::HAS_WIDE_SQUARE { len } else { 0 }];
    let (min, max) = (&mut min[..len], &mut max[..len]);
    for at in 0..len {
        let (mut sum, mut low, mut high) = (T::Sum::default(), 0, 0);
        for row in rows {
            sum += AsPrimitive::<T::Sum>::as_(row[at]);
            low += row[at].square() & u64::from(u32::MAX);
            high += row[at].square() >> 32;
        }
        sums[at] += sum;
        squares[at] += low;
        if T::HAS_WIDE_SQUARE {
            high_squares[at] += high;
        }
    }
    for at in 0..len {
        min[at] = rows.iter().fold(min[at], |least, row| least.min(row[at]));
        max[at] = rows.iter().fold(max[at], |most, row| most.max(row[at]));
    }
}

impl<T: Count> Hooks for Powers<T> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let (values, len, count) =
            (unit.get_slice(&self.input), self.input.signal_len(), unit.len());
        let (sums, low) =
            (unit.contribution_slice(&self.sums)?, unit.contribution_slice(&self.squares)?);
        let high = self.high_squares.as_ref().map(|it| unit.contribution_slice(it)).transpose()?;
        let high = high.unwrap_or_default();
        let (min, max) = (unit.contribution_slice(&self.min)?, unit.contribution_slice(&self.max)?);
        for at in (0..len).step_by(TILE) {
            let row = |row: usize| &values[row * len..][at..len.min(at + TILE)];
            let (sums, low, min, max) =
                (&mut sums[at..], &mut low[at..], &mut min[at..], &mut max[at..]);
            let high = high.get_mut(at..).unwrap_or_default();
            widely_vectorised(
                #[inline(always)]
                || {
                    for first in (0..count / ROWS).map(|group| group * ROWS) {
                        let rows: [_; ROWS] = std::array::from_fn(|at| row(first + at));
                        add_rows(rows, sums, low, high, min, max);
                    }
                    for last in count / ROWS * ROWS..count {
                        add_rows([row(last)], sums, low, high, min, max);
                    }
                },
            );
        }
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
