//! Statistics of any type, in floats.
//!
//! Sums of squares cancel badly around a large mean, so all sums are of deviations from a
//! reference: one measurement, which every rank knows.

use std::ops::{Div, Mul};

use half::f16;
use num_complex::ComplexFloat;
use num_traits::AsPrimitive;

use super::counts::StatsResults;
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;
use crate::simd::widely_vectorised;
use crate::{Element, Summable};

/// An element, as NumPy's statistics see it.
pub(super) trait Sample: Element {
    /// `f64` or `Complex64`.
    type Wide: Summable
        + ComplexFloat<Real = f64>
        + Mul<f64, Output = Self::Wide>
        + Div<f64, Output = Self::Wide>;

    fn widen(self) -> Self::Wide;
    fn is_less(self, other: Self) -> bool;
    fn is_nan(self) -> bool;
}

macro_rules! real_samples {
    ($($real:ty),*) => {$(
        impl Sample for $real {
            type Wide = f64;

            #[inline(always)]
            fn widen(self) -> f64 {
                self.as_()
            }

            #[inline(always)]
            fn is_less(self, other: Self) -> bool {
                self < other
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.partial_cmp(&self).is_none()
            }
        }
    )*};
}
real_samples!(i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64);

impl Sample for bool {
    type Wide = f64;

    fn widen(self) -> f64 {
        self.into()
    }

    fn is_less(self, other: Self) -> bool {
        !self & other
    }

    fn is_nan(self) -> bool {
        false
    }
}

impl<P: Sample<Wide = f64>> Sample for Complex<P>
where
    Self: Element,
{
    type Wide = Complex64;

    fn widen(self) -> Complex64 {
        Complex::new(self.re.widen(), self.im.widen())
    }

    fn is_less(self, other: Self) -> bool {
        let in_order =
            self.re.is_less(other.re) || (self.re == other.re && self.im.is_less(other.im));
        // As with real numbers, nothing is less or greater than a NaN.
        in_order && !(self.im.is_nan() || other.im.is_nan())
    }

    fn is_nan(self) -> bool {
        self.re.is_nan() || self.im.is_nan()
    }
}

/// The product of two numbers as vectors in the complex plane.
#[inline(always)]
fn dot<W: ComplexFloat<Real = f64>>(a: W, b: W) -> f64 {
    (a.conj() * b).re()
}

/// A value to measure deviations from. One that is not finite would turn them all into NaN.
#[inline(always)]
fn origin<T: Sample>(value: T) -> T::Wide {
    Some(value.widen()).filter(|wide| wide.is_finite()).unwrap_or_default()
}

struct Moments<T: Sample> {
    input: Input<T, Ix2>,
    /// A single zero where there is no measurement to take.
    reference: ArcArray<T, Ix1>,
    stand_in: Option<T::Wide>,
    deviations: Reduction<T::Wide, Ix1>,
    squares: Reduction<f64, Ix1>,
    results: StatsResults<T, T::Wide>,
}

pub(super) fn declare<T: Sample>(plan: &mut Plan<'_>, input: Input<T, Ix2>) -> Result<State> {
    let shape = input.signal_shape();
    let results = StatsResults::declare(plan, &input)?;
    let (deviations, squares) = (plan.sum("deviations", shape)?, plan.sum("squares", shape)?);
    plan.hide(&deviations);
    plan.hide(&squares);
    let reference = plan.reference_measurement()?.unwrap_or_else(|| ArcArray::<T, _>::default(1));
    // Where the reference has a gap, another of its values is likely nearer to the data than 0 is.
    let is_known = |value: &&T| origin(**value) != T::Wide::default();
    let stand_in = if results.gaps.is_some() { reference.iter().find(is_known) } else { None };
    let stand_in = stand_in.map(|&value| origin(value));
    Ok(State::new(Moments { input, reference, stand_in, deviations, squares, results }))
}

/// A reference value of 0 or NaN may be a missing one, so `stand_in` replaces it.
fn origin_or<T: Sample>(value: T, stand_in: Option<T::Wide>) -> T::Wide {
    let own = origin(value);
    if own == T::Wide::default() { stand_in.unwrap_or(own) } else { own }
}

impl<T: Sample> Moments<T> {
    fn reference(&self) -> ArrayView1<'_, T> {
        self.reference.broadcast(self.input.signal_len()).expect("one value, or one for each")
    }
}

/// Columns taken at a time, so that their sums stay in the first-level cache.
const TILE: usize = 512;

/// One unit's contributions for some columns.
struct ColumnContributions<'a, T: Sample> {
    deviations: &'a mut [T::Wide],
    squares: &'a mut [f64],
    min: &'a mut [T],
    max: &'a mut [T],
}

impl<T: Sample> ColumnContributions<'_, T> {
    /// Sums around the unit's own first row and moves the sums to the reference afterwards. If
    /// the reference is an outlier, that costs one rounding per unit and not one per row.
    #[inline(always)]
    fn add(self, rows: ArrayView2<'_, T>, reference: ArrayView1<'_, T>) {
        let len = rows.ncols();
        let (deviations, squares) = (&mut self.deviations[..len], &mut self.squares[..len]);
        let (min, max) = (&mut self.min[..len], &mut self.max[..len]);
        let local = &mut [T::Wide::default(); TILE][..len];
        local.iter_mut().zip(rows.row(0)).for_each(|(local, &value)| *local = origin(value));

        for row in rows.outer_iter() {
            let row = &row.to_slice().expect("C order")[..len];
            for at in 0..len {
                let value = row[at];
                let deviation = value.widen() - local[at];
                deviations[at] = deviations[at] + deviation;
                squares[at] += dot(deviation, deviation);
                min[at] = if value.is_less(min[at]) | value.is_nan() { value } else { min[at] };
                max[at] = if max[at].is_less(value) | value.is_nan() { value } else { max[at] };
            }
        }

        let count = rows.nrows() as f64;
        for (at, &reference) in reference.iter().enumerate() {
            let shift = local[at] - origin(reference);
            let moved = deviations[at] + shift * count;
            squares[at] += dot(shift, deviations[at] + moved);
            deviations[at] = moved;
        }
    }

    /// As [`ColumnContributions::add`], around each column's first value that is not missing.
    #[inline(always)]
    fn add_present(
        self,
        rows: ArrayView2<'_, T>,
        missing: ArrayView2<'_, bool>,
        origins: impl Iterator<Item = T::Wide>,
    ) {
        let len = rows.ncols();
        let (deviations, squares) = (&mut self.deviations[..len], &mut self.squares[..len]);
        let (min, max) = (&mut self.min[..len], &mut self.max[..len]);
        let (local, counts) = (&mut [T::Wide::default(); TILE][..len], &mut [0.0; TILE][..len]);
        for (row, missing) in rows.outer_iter().zip(missing.outer_iter()) {
            let (row, missing) = (
                &row.to_slice().expect("C order")[..len],
                &missing.to_slice().expect("C order")[..len],
            );
            for at in 0..len {
                let (value, is_there) = (row[at], !missing[at]);
                local[at] = if counts[at] == 0.0 { origin(value) } else { local[at] };
                let deviation =
                    if is_there { value.widen() - local[at] } else { T::Wide::default() };
                counts[at] += f64::from(u8::from(is_there));
                deviations[at] = deviations[at] + deviation;
                squares[at] += dot(deviation, deviation);
                min[at] = if is_there & (value.is_less(min[at]) | value.is_nan()) {
                    value
                } else {
                    min[at]
                };
                max[at] = if is_there & (max[at].is_less(value) | value.is_nan()) {
                    value
                } else {
                    max[at]
                };
            }
        }
        for (at, origin) in origins.enumerate() {
            let shift = local[at] - origin;
            let moved = deviations[at] + shift * counts[at];
            squares[at] += dot(shift, deviations[at] + moved);
            deviations[at] = moved;
        }
    }
}

impl<T: Sample> Hooks for Moments<T> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let values = unit.get(&self.input);
        let deviations = unit.contribution_slice(&self.deviations)?;
        let squares = unit.contribution_slice(&self.squares)?;
        let min = unit.contribution_slice(&self.results.extremes[0])?;
        let max = unit.contribution_slice(&self.results.extremes[1])?;
        let missing = self.results.gaps.as_ref().map(|gaps| unit.get(&gaps.flags));
        let reference = self.reference();
        let references = reference.axis_chunks_iter(Axis(0), TILE);
        let tiles = values.axis_chunks_iter(Axis(1), TILE).zip(references);
        for (start, (rows, reference)) in (0..).step_by(TILE).zip(tiles) {
            let columns = ColumnContributions {
                deviations: &mut deviations[start..],
                squares: &mut squares[start..],
                min: &mut min[start..],
                max: &mut max[start..],
            };
            widely_vectorised(
                #[inline(always)]
                || match missing {
                    Some(missing) => {
                        let origins = reference.iter().map(|&it| origin_or(it, self.stand_in));
                        columns.add_present(
                            rows,
                            missing.slice(s![.., start..start + rows.ncols()]),
                            origins,
                        )
                    }
                    None => columns.add(rows, reference),
                },
            );
        }
        Ok(())
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        let (counts, reference) = (self.results.finish_counts(totals)?, self.reference());
        let (deviations, squares) = (totals.get(&self.deviations), totals.get(&self.squares));
        for (at, std) in totals.summary(&self.results.std)?.iter_mut().enumerate() {
            let (sum, count) = (deviations[at], counts(at) as f64);
            let variance = squares[at] / count - dot(sum / count, sum / count);
            // Unlike `max`, this keeps a NaN.
            *std = if variance < 0.0 { 0.0 } else { variance.sqrt() };
        }
        for (at, mean) in totals.summary(&self.results.mean)?.iter_mut().enumerate() {
            *mean = deviations[at] / counts(at) as f64 + origin_or(reference[at], self.stand_in);
        }
        Ok(())
    }
}
