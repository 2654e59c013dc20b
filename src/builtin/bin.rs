//! The `bin` process.

use std::ops::AddAssign;

use super::typed::{Hooks, State};
use super::values::shape_text;
use crate::builtin::names::{FACTOR, SIGNAL_AXES};
use crate::prelude::*;
use crate::simd::vectorised;
use crate::{DType, Element};

/// Sums neighbouring elements into bins, and drops an edge that fills none.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct Bin {
    /// How many elements make a bin: along every signal axis, or along each in turn.
    #[arg(long, value_name = "N[,M]", value_delimiter = ',', required = true)]
    pub factor: Vec<usize>,
}

impl Bin {
    /// Bins by one factor for all signal axes, or by one for each.
    pub fn new(factor: impl AsRef<[usize]>) -> Self {
        Self { factor: factor.as_ref().to_vec() }
    }

    fn factors(&self, shape: &[usize]) -> Result<Vec<usize>> {
        let factors = match self.factor[..] {
            [all] => vec![all; shape.len()],
            _ => self.factor.clone(),
        };
        let fit = factors.iter().zip(shape).all(|(factor, len)| (1..=*len).contains(factor));
        if fit && factors.len() == shape.len() && !shape.is_empty() {
            return Ok(factors);
        }
        Err(Error::input(format!(
            "{FACTOR} {} does not fit signals of shape {}: give one factor, or one for each of \
             {SIGNAL_AXES}, from 1 to the axis's length",
            self.factor.iter().map(usize::to_string).collect::<Vec<_>>().join(","),
            shape_text(shape)
        )))
    }

    /// Reads `T`, adds in `Sum`, and stores `Stored`. A bin with a missing value gets `marker`.
    fn declare<T, Sum, Stored>(
        &self,
        plan: &mut Plan<'_>,
        store: fn(Sum) -> Option<Stored>,
        marker: Stored,
    ) -> Result<State>
    where
        T: Element + Into<Sum>,
        Sum: Copy + Default + AddAssign + Send + 'static,
        Stored: Element,
    {
        let input = plan.positions::<T, Ix2>()?;
        let (shape, factors) = (input.signal_shape(), self.factors(input.signal_shape())?);
        let binned: Vec<_> = shape.iter().zip(&factors).map(|(len, factor)| len / factor).collect();
        let data = plan.output("data", &binned)?;
        let missing = plan.missing(&input);
        let description = plan.describe(&data).units_like_input();
        let description = if missing.is_some() { description.marks_missing() } else { description };
        let mut axes = factors.iter().enumerate();
        axes.try_fold(description, |it, (axis, &factor)| {
            it.axis_like_binned_signal(axis, axis, factor)
        })?;

        let (last, len) = (shape.len() - 1, binned.iter().product::<usize>());
        let lines = input.signal_len() / shape[last];
        plan.reserve_memory(
            len * (size_of::<Sum>() + size_of::<u64>()) + lines * size_of::<Option<usize>>(),
        );
        let target = |mut line: usize| {
            let (mut start, mut stride) = (0, binned[last]);
            for axis in (0..last).rev() {
                let bin = line % shape[axis] / factors[axis];
                if bin >= binned[axis] {
                    return None;
                }
                (line, start, stride) =
                    (line / shape[axis], start + bin * stride, stride * binned[axis]);
            }
            Some(start)
        };
        let (targets, sums) = ((0..lines).map(target).collect(), vec![Sum::default(); len]);
        let (line_len, factor) = (shape[last], factors[last]);
        let gaps = missing.map(|flags| (flags, vec![0; len]));
        let lines = Lines { targets, len: line_len, factor };
        Ok(State::new(Binner { input, gaps, data, lines, sums, store, marker }))
    }
}

impl Process for Bin {
    const NAME: &'static str = "bin";
    const SIGNAL_AXES: &'static [isize] = &[-2, -1];
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        plan.physical_values()?;
        plan.missing_as_zero();
        let seen = plan.stored_signal_axes()?.into_iter().filter(|(_, it)| !it.is_dropped());
        let shape = Vec::from_iter(seen.map(|(_, it)| it.selected().len()));
        let is_small = self.factors(&shape)?.iter().product::<usize>() <= 1 << 16;
        match plan.stored_type()? {
            DType::Bool | DType::U8 if is_small => {
                self.declare::<u8, u32, u32>(plan, Some, u32::MAX)
            }
            DType::U16 if is_small => self.declare::<u16, u32, u32>(plan, Some, u32::MAX),
            DType::I8 | DType::I16 if is_small => {
                self.declare::<i16, i32, i32>(plan, Some, i32::MAX)
            }
            DType::U32 => self.declare::<u32, u64, u64>(plan, Some, u64::MAX),
            DType::I32 => self.declare::<i32, i64, i64>(plan, Some, i64::MAX),
            DType::Bool | DType::U8 | DType::U16 | DType::U64 => {
                self.declare::<u64, u128, u64>(plan, |sum| sum.try_into().ok(), u64::MAX)
            }
            DType::I8 | DType::I16 | DType::I64 => {
                self.declare::<i64, i128, i64>(plan, |sum| sum.try_into().ok(), i64::MAX)
            }
            DType::F16 | DType::F32 => {
                self.declare::<f32, f64, f32>(plan, |sum| Some(sum as f32), f32::NAN)
            }
            complex if complex.is_complex() => {
                self.declare::<Complex64, Complex64, Complex64>(plan, Some, f64::NAN.into())
            }
            _ => self.declare::<f64, f64, f64>(plan, Some, f64::NAN),
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

struct Binner<T, Sum, Stored> {
    input: Input<T, Ix2>,
    /// Which elements are missing, and how many of those each bin has.
    gaps: Option<(Input<bool, Ix2>, Vec<u64>)>,
    data: Output<Stored, Ix2>,
    lines: Lines,
    sums: Vec<Sum>,
    store: fn(Sum) -> Option<Stored>,
    marker: Stored,
}

/// How the lines along a frame's last axis go into bins.
struct Lines {
    /// Where each line's bins start, unless it is dropped.
    targets: Vec<Option<usize>>,
    len: usize,
    factor: usize,
}

impl Lines {
    fn add_up<T: Copy + Into<Sum>, Sum: Copy + Default + AddAssign>(
        &self,
        frame: &[T],
        sums: &mut [Sum],
    ) {
        sums.fill(Sum::default());
        for (line, target) in frame.chunks(self.len).zip(&self.targets) {
            let Some(target) = *target else { continue };
            let sums = &mut sums[target..];
            // With the factor in sight, the compiler uses vector instructions.
            vectorised(
                #[inline(always)]
                || match self.factor {
                    2 => add_line(line, 2, sums),
                    4 => add_line(line, 4, sums),
                    factor => add_line(line, factor, sums),
                },
            );
        }
    }
}

impl<T, Sum, Stored> Hooks for Binner<T, Sum, Stored>
where
    T: Element + Into<Sum>,
    Sum: Copy + Default + AddAssign + Send,
    Stored: Element,
{
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let (len, all) = (self.input.signal_len(), unit.output_slice(&self.data)?);
        let marker = self.marker;
        for (row, data) in all.chunks_mut(self.sums.len()).enumerate() {
            self.lines.add_up(&unit.get_slice(&self.input)[row * len..][..len], &mut self.sums);
            for (slot, &sum) in data.iter_mut().zip(&self.sums) {
                let overflow =
                    || Error::new(format!("a bin's sum does not fit in {}", Stored::DTYPE));
                *slot = (self.store)(sum).ok_or_else(overflow)?;
            }
            // The sum of only some of its elements would pass for a dark spot.
            if let Some((flags, counts)) = &mut self.gaps {
                self.lines.add_up(&unit.get_slice(flags)[row * len..][..len], counts);
                data.iter_mut().zip(counts).filter(|it| *it.1 > 0).for_each(|it| *it.0 = marker);
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn add_line<T: Copy + Into<Sum>, Sum: AddAssign>(line: &[T], factor: usize, sums: &mut [Sum]) {
    for (sum, values) in sums.iter_mut().zip(line.chunks_exact(factor)) {
        for &value in values {
            *sum += value.into();
        }
    }
}
