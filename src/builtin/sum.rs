//! The `sum` process.

use std::ops::AddAssign;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::AsPrimitive;

use super::typed::{Hooks, State};
use crate::prelude::*;
use crate::simd::{fetch_ahead, widely_vectorised};
use crate::{DType, Element, Summable};

/// Sums over the positions (`total`) and over the signal (`map`).
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct Sum {}

impl Process for Sum {
    const NAME: &'static str = "sum";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        plan.physical_values()?;
        plan.missing_as_zero();
        match plan.stored_type()? {
            DType::Bool | DType::I8 => declare::<i8, i64, i8>(plan),
            DType::I16 => declare::<i16, i64, i16>(plan),
            DType::I32 => declare::<i32, i64, i32>(plan),
            DType::I64 => declare::<i64, i64, i64>(plan),
            DType::U8 => declare::<u8, u64, u8>(plan),
            DType::U16 => declare::<u16, u64, u16>(plan),
            DType::U32 => declare::<u32, u64, u32>(plan),
            DType::U64 => declare::<u64, u64, u64>(plan),
            DType::F16 | DType::F32 => declare::<f32, f64, f32>(plan),
            DType::ComplexF32 => declare::<Complex32, Complex64, f32>(plan),
            complex if complex.is_complex() => declare::<Complex64, Complex64, f64>(plan),
            _ => declare::<f64, f64, f64>(plan),
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

/// Columns summed at a time, so that their partial sums stay in the first-level cache.
const TILE: usize = 2048;
/// Independent partial sums along a row. With `TILE`, it fixes the order of the additions.
const LANES: usize = 16;
/// Rows that a [`Term::Partial`] can take without overflow.
const ROWS: usize = 1 << 15;
/// A unit of more than this has left the second-level cache by the time it is summed.
const CACHED_BYTES: usize = 2 << 20;
/// From this size on, a unit's own total costs more in main memory than a second pass over its rows.
const LARGE_TOTAL_BYTES: usize = 16 << 20;

/// A real number to sum. A complex one is two of them.
trait Term: Pod + Send + AsPrimitive<Self::Partial> {
    /// The narrowest type, and so the fastest, that holds a sum of `ROWS` terms.
    type Partial: Copy + Default + AddAssign + Into<Self::Wide> + 'static;
    /// Holds any sum.
    type Wide: Copy + Default + AddAssign + Send;
    type Stored: Pod;
    /// Whether the order of additions makes no difference.
    const IS_EXACT: bool;

    fn store(sum: Self::Wide) -> Option<Self::Stored>;
}

macro_rules! terms {
    ($($term:ty: $partial:ty, $wide:ty, $stored:ty, $store:expr;)*) => {$(
        impl Term for $term {
            type Partial = $partial;
            type Wide = $wide;
            type Stored = $stored;
            const IS_EXACT: bool = !<$term>::DTYPE.is_float();

            #[inline(always)]
            fn store(sum: $wide) -> Option<$stored> {
                $store(sum)
            }
        }
    )*};
}

terms! {
    i8: i32, i64, i64, Some;
    i16: i32, i64, i64, Some;
    i32: i64, i128, i64, narrow;
    i64: i128, i128, i64, narrow;
    u8: u32, u64, u64, Some;
    u16: u32, u64, u64, Some;
    u32: u64, u128, u64, narrow;
    u64: u128, u128, u64, narrow;
    f32: f64, f64, f64, with_plain_nan;
    f64: f64, f64, f64, with_plain_nan;
}

fn narrow<Wide, Stored: TryFrom<Wide>>(sum: Wide) -> Option<Stored> {
    sum.try_into().ok()
}

/// Which NaN an addition returns depends on the instructions.
fn with_plain_nan(sum: f64) -> Option<f64> {
    Some(if sum.is_nan() { f64::NAN } else { sum })
}

/// Sums elements `T`, which consist of terms `P`, into results `S`.
struct Summer<T, S, P: Term> {
    input: Input<T, Ix2>,
    /// `None` if the engine adds the rows to it.
    total: Option<Reduction<S, Ix1>>,
    map: Output<S, Ix1>,
    row_sums: Vec<P::Wide>,
}

fn declare<T: Element + Pod, S: Summable + Pod, P: Term>(plan: &mut Plan<'_>) -> Result<State> {
    let input = plan.positions()?;
    let total = plan.sum("total", input.signal_shape())?;
    let map = plan.output("map", [])?;
    plan.describe(&total).long_name("Sum over positions").units_like_input().axes_like_signal()?;
    plan.describe(&map).long_name("Sum over the signal").units_like_input();
    // For `row_sums`, which matters only where the signal is a few elements.
    let row_sum_bytes = size_of::<P::Wide>() * size_of::<T>() / size_of::<P>();
    let position_bytes = input.signal_len() * size_of::<T>() + size_of::<S>();
    if row_sum_bytes * 100 > position_bytes {
        plan.memory_multiplier(1.0 + row_sum_bytes as f64 / position_bytes as f64);
    }
    let is_large = input.signal_len() * size_of::<S>() >= LARGE_TOTAL_BYTES;
    // The engine takes neither complex numbers nor integers of 64 bits.
    let total = (!is_large || plan.add_rows(&total, &input).is_err()).then_some(total);
    Ok(State::new(Summer::<T, S, P> { input, total, map, row_sums: Vec::new() }))
}

impl<T: Element + Pod, S: Summable + Pod, P: Term> Hooks for Summer<T, S, P> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let values = cast_slice(unit.get_slice(&self.input));
        let total = self.total.as_ref().map(|total| unit.contribution_slice(total)).transpose()?;
        let map = cast_slice_mut(unit.blank_output_slice(&self.map)?);
        let overflow = |name| Error::new(format!("the sum '{name}' does not fit in {}", S::DTYPE));

        let row_sums = &mut self.row_sums;
        row_sums.clear();
        row_sums.resize(map.len(), P::Wide::default());
        widely_vectorised(
            #[inline(always)]
            || match (total.map(cast_slice_mut), T::DTYPE.is_complex()) {
                (Some(total), true) => sum_both_ways::<P, 2>(values, total, row_sums),
                (Some(total), false) => sum_both_ways::<P, 1>(values, total, row_sums),
                (None, _) => {
                    sum_rows(values, row_sums);
                    Some(())
                }
            },
        )
        .ok_or_else(|| overflow("total"))?;
        store::<P>(row_sums, map).ok_or_else(|| overflow("map"))
    }
}

/// Gives the bits that [`sum_both_ways`] would.
#[inline(always)]
fn sum_rows<P: Term>(values: &[P], row_sums: &mut [P::Wide]) {
    let mut columns = [P::Partial::default(); TILE];
    let rows = values.chunks(values.len() / row_sums.len());
    for (row, row_sum) in rows.zip(row_sums.as_chunks_mut::<1>().0) {
        for tile in row.chunks(TILE) {
            if P::IS_EXACT {
                let mut sum = P::Partial::default();
                tile.iter().for_each(|term| sum += term.as_());
                row_sum[0] += sum.into();
            } else {
                add_row((tile, &[]), &mut columns[..tile.len()], row_sum);
            }
        }
    }
}

/// The tile at `start` of row `row`, and the one that is summed after it if that is to be fetched
/// meanwhile. The processor does not foresee the jump to another row.
#[inline(always)]
fn tile_and_next<P>(values: &[P], len: usize, (row, start): (usize, usize)) -> (&[P], &[P]) {
    let (tile, below) = (&values[row * len + start..][..TILE.min(len - start)], (row + 1) * len);
    if size_of_val(values) <= CACHED_BYTES || len <= TILE {
        return (tile, &[]);
    }
    let next = if below < values.len() { below + start } else { start + TILE };
    (tile, values.get(next..).unwrap_or_default())
}

/// Sums the columns into `total` and the rows into `row_sums`, `PARTS` to a row, in one pass.
#[inline(always)]
fn sum_both_ways<P: Term, const PARTS: usize>(
    values: &[P],
    total: &mut [P::Stored],
    row_sums: &mut [P::Wide],
) -> Option<()> {
    let len = total.len();
    for (start, total) in (0..).step_by(TILE).zip(total.chunks_mut(TILE)) {
        if row_sums.len() <= ROWS {
            // A unit of large frames has so few rows that a second, wide sum would cost as much as they.
            let columns = &mut [P::Partial::default(); TILE][..total.len()];
            for (row, row_sum) in row_sums.as_chunks_mut::<PARTS>().0.iter_mut().enumerate() {
                add_row(tile_and_next(values, len, (row, start)), columns, row_sum);
            }
            for (slot, &mut column) in total.iter_mut().zip(columns) {
                *slot = P::store(column.into())?;
            }
            continue;
        }
        let sums = &mut [P::Wide::default(); TILE][..total.len()];
        let groups = row_sums.as_chunks_mut::<PARTS>().0.chunks_mut(ROWS);
        for (rows, row_sums) in values.chunks(len.saturating_mul(ROWS)).zip(groups) {
            let columns = &mut [P::Partial::default(); TILE][..total.len()];
            for (row, row_sum) in row_sums.iter_mut().enumerate() {
                add_row(tile_and_next(rows, len, (row, start)), columns, row_sum);
            }
            sums.iter_mut().zip(columns).for_each(|(sum, column)| *sum += (*column).into());
        }
        store::<P>(sums, total)?;
    }
    Some(())
}

#[inline(always)]
fn add_row<P: Term, const PARTS: usize>(
    (row, next): (&[P], &[P]),
    columns: &mut [P::Partial],
    row_sum: &mut [P::Wide; PARTS],
) {
    if P::IS_EXACT && next.is_empty() {
        let mut sum = P::Partial::default();
        for (column, term) in columns.iter_mut().zip(row) {
            *column += term.as_();
            sum += term.as_();
        }
        return row_sum[0] += sum.into();
    }
    let (blocks, rest) = row.as_chunks::<LANES>();
    let (column_blocks, rest_columns) = columns.as_chunks_mut::<LANES>();
    let mut parts = [P::Partial::default(); PARTS];
    if !blocks.is_empty() {
        let mut lanes = [P::Partial::default(); LANES];
        let mut next = next.as_chunks::<LANES>().0.iter();
        for (block, columns) in blocks.iter().zip(column_blocks) {
            if let Some(next) = next.next() {
                fetch_ahead(next);
            }
            let (block, mut sums) = (*block, *columns);
            for lane in 0..LANES {
                lanes[lane] += block[lane].as_();
                sums[lane] += block[lane].as_();
            }
            *columns = sums;
        }
        // Folding the lanes in sight of the loop above would keep it from being vectorised.
        for (lane, sum) in std::hint::black_box(lanes).into_iter().enumerate() {
            parts[lane % PARTS] += sum;
        }
    }
    for (at, (term, column)) in rest.iter().zip(rest_columns).enumerate() {
        parts[at % PARTS] += term.as_();
        *column += term.as_();
    }
    row_sum.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part.into());
}

#[inline(always)]
fn store<P: Term>(sums: &[P::Wide], stored: &mut [P::Stored]) -> Option<()> {
    for (slot, &sum) in stored.iter_mut().zip(sums) {
        *slot = P::store(sum)?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_partial_sums_do_not_overflow() {
        let rows = 3 * ROWS + 1;
        let (mut total, mut row_sums) = ([0; 2], vec![0; rows]);
        sum_both_ways::<i16, 1>(&[i16::MIN, i16::MAX].repeat(rows), &mut total, &mut row_sums);
        assert_eq!(total, [-32768 * rows as i64, 32767 * rows as i64]);
        assert!(row_sums.iter().all(|&sum| sum == -1));
    }

    #[test]
    fn rows_alone_are_summed_to_the_same_bits() {
        let (mut rng, len) = (fastrand::Rng::with_seed(1), 2 * TILE + 21);
        let values = Vec::from_iter((0..3 * len).map(|_| rng.f64() - 0.5));
        let (mut alone, mut beside_columns) = ([0.0; 3], [0.0; 3]);
        sum_rows(&values, &mut alone);
        sum_both_ways::<f64, 1>(&values, &mut vec![0.0; len], &mut beside_columns);
        assert_eq!(alone, beside_columns);
    }

    #[test]
    fn complex_parts_stay_apart_across_tiles() {
        let pairs = TILE + 3;
        let (mut total, mut row_sums) = (vec![0.0; 2 * pairs], [0.0; 4]);
        sum_both_ways::<f32, 2>(&[1.0, -2.0].repeat(2 * pairs), &mut total, &mut row_sums);
        assert_eq!(total, [2.0, -4.0].repeat(pairs));
        assert_eq!(row_sums[..], [pairs as f64, -2.0 * pairs as f64].repeat(2));
    }
}
