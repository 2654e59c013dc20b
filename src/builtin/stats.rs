//! The `stats` process.
//!
//! Sums of squares cancel badly around a large mean, so all sums are of deviations from a
//! reference: one measurement, which every rank knows.

use std::ops::{Div, Mul};

use half::f16;
use num_complex::ComplexFloat;
use num_traits::AsPrimitive;

use super::simd::vectorised;
use super::typed::{Hooks, State};
use crate::prelude::*;
use crate::{DType, Element, Summable};

/// Finds the mean, standard deviation, minimum and maximum over the positions.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct Stats {}

impl Process for Stats {
    const NAME: &'static str = "stats";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        match plan.stored_type()? {
            DType::Bool => declare::<bool>(plan),
            DType::I8 => declare::<i8>(plan),
            DType::I16 => declare::<i16>(plan),
            DType::I32 => declare::<i32>(plan),
            DType::I64 => declare::<i64>(plan),
            DType::U8 => declare::<u8>(plan),
            DType::U16 => declare::<u16>(plan),
            DType::U32 => declare::<u32>(plan),
            DType::U64 => declare::<u64>(plan),
            DType::F16 => declare::<f16>(plan),
            DType::F32 => declare::<f32>(plan),
            DType::F64 => declare::<f64>(plan),
            DType::ComplexF16 => declare::<Complex<f16>>(plan),
            DType::ComplexF32 => declare::<Complex<f32>>(plan),
            DType::ComplexF64 => declare::<Complex<f64>>(plan),
            DType::ComplexI8 => declare::<Complex<i8>>(plan),
            DType::ComplexI16 => declare::<Complex<i16>>(plan),
            DType::ComplexI32 => declare::<Complex<i32>>(plan),
            DType::ComplexI64 => declare::<Complex<i64>>(plan),
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }

    fn finish(&self, state: &mut State, totals: &mut Totals<'_>) -> Result<()> {
        state.0.finish(totals)
    }
}

/// An element, as NumPy's statistics see it.
trait Sample: Element {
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
    deviations: Reduction<T::Wide, Ix1>,
    squares: Reduction<f64, Ix1>,
    min: Reduction<T, Ix1>,
    max: Reduction<T, Ix1>,
    mean: Summary<T::Wide, Ix1>,
    std: Summary<f64, Ix1>,
}

fn declare<T: Sample>(plan: &mut Plan<'_>) -> Result<State> {
    let input: Input<T, Ix2> = plan.positions()?;
    let shape = input.signal_shape();
    let (mean, std) = (plan.summary("mean", shape)?, plan.summary("std", shape)?);
    let (min, max) = (plan.min("min", shape)?, plan.max("max", shape)?);
    let (deviations, squares) = (plan.sum("deviations", shape)?, plan.sum("squares", shape)?);
    plan.describe(&mean).long_name("Mean").units_like_input().axes_like_signal()?;
    plan.describe(&std).long_name("Standard deviation").units_like_input().axes_like_signal()?;
    plan.describe(&min).long_name("Minimum").units_like_input().axes_like_signal()?;
    plan.describe(&max).long_name("Maximum").units_like_input().axes_like_signal()?;
    plan.hide(&deviations);
    plan.hide(&squares);
    let reference = plan.reference_measurement()?.unwrap_or_else(|| ArcArray::default(1));
    Ok(State::new(Moments { input, reference, deviations, squares, min, max, mean, std }))
}

impl<T: Sample> Moments<T> {
    fn reference(&self) -> ArrayView1<'_, T> {
        self.reference.broadcast(self.input.signal_len()).expect("one value, or one for each")
    }
}

/// Columns taken at a time, so that their sums stay in the first-level cache.
const TILE: usize = 512;

/// One unit's contributions for some columns.
struct Columns<'a, T: Sample> {
    deviations: &'a mut [T::Wide],
    squares: &'a mut [f64],
    min: &'a mut [T],
    max: &'a mut [T],
}

impl<T: Sample> Columns<'_, T> {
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
}

impl<T: Sample> Hooks for Moments<T> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let values = unit.get(&self.input);
        let deviations = unit.contribution_slice(&self.deviations)?;
        let squares = unit.contribution_slice(&self.squares)?;
        let min = unit.contribution_slice(&self.min)?;
        let max = unit.contribution_slice(&self.max)?;
        let reference = self.reference();
        let references = reference.axis_chunks_iter(Axis(0), TILE);
        let tiles = values.axis_chunks_iter(Axis(1), TILE).zip(references);
        for (start, (rows, reference)) in (0..).step_by(TILE).zip(tiles) {
            let columns = Columns {
                deviations: &mut deviations[start..],
                squares: &mut squares[start..],
                min: &mut min[start..],
                max: &mut max[start..],
            };
            vectorised(
                #[inline(always)]
                || columns.add(rows, reference),
            );
        }
        Ok(())
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        let count = totals.done() as f64;
        let offsets = totals.get(&self.deviations).mapv(|sum| sum / count);
        let std = Zip::from(totals.get(&self.squares)).and(&offsets).map_collect(|sum, &offset| {
            let variance = sum / count - dot(offset, offset);
            // Unlike `max`, this keeps a NaN.
            if variance < 0.0 { 0.0 } else { variance.sqrt() }
        });
        totals.put(&self.std, std)?;
        let mut mean = offsets;
        mean.zip_mut_with(&self.reference(), |mean, &reference| *mean = *mean + origin(reference));
        totals.put(&self.mean, mean)
    }
}
