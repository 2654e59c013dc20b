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
use crate::simd::{fetch_ahead, widely_vectorised};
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
    let wide = value.widen();
    if wide.is_finite() { wide } else { T::Wide::default() }
}

struct Moments<T: Sample> {
    input: Input<T, Ix2>,
    /// Empty where there is no measurement to take.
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
    let reference = plan.reference_measurement()?.unwrap_or_default();
    // Where the reference has a gap, another of its values is likely nearer to the data than 0 is.
    let is_known = |value: &&T| origin(**value) != T::Wide::default();
    let stand_in = if results.gaps.is_some() { reference.iter().find(is_known) } else { None };
    let stand_in = stand_in.map(|&value| origin(value));
    Ok(State::new(Moments { input, reference, stand_in, deviations, squares, results }))
}

/// A reference value of 0 or NaN may be a missing one, so `stand_in` replaces it.
#[inline(always)]
fn origin_or<T: Sample>(value: T, stand_in: Option<T::Wide>) -> T::Wide {
    let own = origin(value);
    if own == T::Wide::default() { stand_in.unwrap_or(own) } else { own }
}

/// How far along a row its values are fetched ahead. The processor does not foresee so many rows.
const AHEAD_BYTES: usize = 2048;

/// A unit's rows, and its contributions.
struct UnitMoments<'a, T: Sample> {
    values: &'a [T],
    /// Empty if none can be missing.
    flags: &'a [u8],
    reference: &'a [T],
    stand_in: Option<T::Wide>,
    deviations: &'a mut [T::Wide],
    squares: &'a mut [f64],
    min: &'a mut [T],
    max: &'a mut [T],
}

#[inline(always)]
fn block_at<T: Copy, const N: usize>(values: &[T], start: usize) -> [T; N] {
    if let Some(ahead) = values.get(start + AHEAD_BYTES / size_of::<T>()..)
        && let Some(ahead) = ahead.first_chunk::<N>()
    {
        fetch_ahead(ahead);
    }
    *values[start..].first_chunk().expect("no block reaches past its row")
}

impl<T: Sample> UnitMoments<'_, T> {
    /// Takes `N` columns at a time, whose sums stay in registers. The last block may overlap.
    #[inline(always)]
    fn fill<const N: usize>(mut self) {
        let (len, losers) = (self.min.len(), [self.min[0], self.max[0]]);
        for start in (0..len).step_by(N).map(|start| start.min(len - N)) {
            match self.flags.is_empty() {
                true => self.fill_block::<N, false>(start, losers),
                false => self.fill_block::<N, true>(start, losers),
            }
        }
    }

    /// Sums around each column's first value in the unit, and moves the sums to the reference
    /// afterwards. If the reference is an outlier, that costs one rounding per unit and not one per row.
    #[inline(always)]
    fn fill_block<const N: usize, const HAS_GAPS: bool>(&mut self, start: usize, losers: [T; 2]) {
        let (len, zero) = (self.min.len(), T::Wide::default());
        let (mut local, mut deviations, mut squares) = ([zero; N], [zero; N], [0.0; N]);
        let (mut min, mut max) = ([losers[0]; N], [losers[1]; N]);
        let mut counts = [if HAS_GAPS { 0.0 } else { (self.values.len() / len) as f64 }; N];
        let first = block_at::<T, N>(self.values, start);
        for at in 0..N {
            local[at] = origin(first[at]);
        }
        for row in (start..self.values.len()).step_by(len) {
            let values = block_at::<T, N>(self.values, row);
            let flags = if HAS_GAPS { block_at(self.flags, row) } else { [0; N] };
            for at in 0..N {
                let (value, is_there) = (values[at], flags[at] == 0);
                if HAS_GAPS {
                    local[at] = if counts[at] == 0.0 { origin(value) } else { local[at] };
                    counts[at] += if is_there { 1.0 } else { 0.0 };
                }
                let deviation = if is_there { value.widen() - local[at] } else { zero };
                deviations[at] = deviations[at] + deviation;
                squares[at] += dot(deviation, deviation);
                let is_least = is_there & (value.is_less(min[at]) | value.is_nan());
                let is_most = is_there & (max[at].is_less(value) | value.is_nan());
                min[at] = if is_least { value } else { min[at] };
                max[at] = if is_most { value } else { max[at] };
            }
        }
        let reference = match self.reference.is_empty() {
            true => [T::default(); N],
            false => block_at(self.reference, start),
        };
        for at in 0..N {
            let shift = local[at] - origin_or(reference[at], self.stand_in);
            let moved = deviations[at] + shift * counts[at];
            squares[at] += dot(shift, deviations[at] + moved);
            deviations[at] = moved;
        }
        self.deviations[start..][..N].copy_from_slice(&deviations);
        self.squares[start..][..N].copy_from_slice(&squares);
        self.min[start..][..N].copy_from_slice(&min);
        self.max[start..][..N].copy_from_slice(&max);
    }
}

impl<T: Sample> Hooks for Moments<T> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let flags = self.results.gaps.as_ref().map(|gaps| unit.get_slice(&gaps.flags));
        let moments = UnitMoments {
            values: unit.get_slice(&self.input),
            flags: bytemuck::cast_slice(flags.unwrap_or_default()),
            reference: self.reference.as_slice().expect("C order"),
            stand_in: self.stand_in,
            deviations: unit.contribution_slice(&self.deviations)?,
            squares: unit.contribution_slice(&self.squares)?,
            min: unit.contribution_slice(&self.results.extremes[0])?,
            max: unit.contribution_slice(&self.results.extremes[1])?,
        };
        match moments.min.len() {
            0 => {}
            1..4 => moments.fill::<1>(),
            4..32 => moments.fill::<4>(),
            _ => widely_vectorised(
                #[inline(always)]
                || moments.fill::<32>(),
            ),
        }
        Ok(())
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        let counts = self.results.finish_counts(totals)?;
        let deviations = totals.get(&self.deviations).to_slice().expect("C order");
        let squares = totals.get(&self.squares).to_slice().expect("C order");
        let stds = totals.summary(&self.results.std)?.into_slice().expect("C order");
        widely_vectorised(
            #[inline(always)]
            move || {
                for (at, ((std, &sum), squares)) in
                    stds.iter_mut().zip(deviations).zip(squares).enumerate()
                {
                    let count = counts(at) as f64;
                    let variance = squares / count - dot(sum / count, sum / count);
                    // Unlike `max`, this keeps a NaN.
                    *std = if variance < 0.0 { 0.0 } else { variance.sqrt() };
                }
            },
        );
        let means = totals.summary(&self.results.mean)?.into_slice().expect("C order");
        let (reference, stand_in) = (self.reference.as_slice().expect("C order"), self.stand_in);
        for (at, (mean, &sum)) in means.iter_mut().zip(deviations).enumerate() {
            let reference = reference.get(at).copied().unwrap_or_default();
            *mean = sum / counts(at) as f64 + origin_or(reference, stand_in);
        }
        Ok(())
    }
}
