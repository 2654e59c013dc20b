//! The `stats` process.

mod counts;
mod deviations;
mod exact;

use half::f16;

use self::deviations::Sample;
use self::exact::Count;
use super::typed::State;
use crate::DType;
use crate::prelude::*;

/// Finds the mean, standard deviation, minimum and maximum over the positions.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct Stats {}

impl Process for Stats {
    const NAME: &'static str = "stats";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        plan.physical_values()?;
        plan.missing_as_zero();
        match plan.stored_type()? {
            DType::Bool => declare::<bool>(plan),
            DType::I8 => of_counts::<i8>(plan),
            DType::I16 => of_counts::<i16>(plan),
            DType::I32 => of_counts::<i32>(plan),
            DType::I64 => declare::<i64>(plan),
            DType::U8 => of_counts::<u8>(plan),
            DType::U16 => of_counts::<u16>(plan),
            DType::U32 => of_counts::<u32>(plan),
            DType::U64 => declare::<u64>(plan),
            DType::F16 => declare::<f16>(plan),
            DType::F32 => declare::<f32>(plan),
            DType::ComplexF16 => declare::<Complex<f16>>(plan),
            DType::ComplexF32 => declare::<Complex<f32>>(plan),
            DType::ComplexF64 => declare::<Complex<f64>>(plan),
            DType::ComplexI8 => declare::<Complex<i8>>(plan),
            DType::ComplexI16 => declare::<Complex<i16>>(plan),
            DType::ComplexI32 => declare::<Complex<i32>>(plan),
            DType::ComplexI64 => declare::<Complex<i64>>(plan),
            _ => declare::<f64>(plan),
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }

    fn finish(&self, state: &mut State, totals: &mut Totals<'_>) -> Result<()> {
        state.0.finish(totals)
    }
}

fn declare<T: Sample>(plan: &mut Plan<'_>) -> Result<State> {
    let input = plan.positions()?;
    deviations::declare::<T>(plan, input)
}

fn of_counts<T: Sample + Count>(plan: &mut Plan<'_>) -> Result<State> {
    let input: Input<T, Ix2> = plan.positions()?;
    // The two ways have other reductions.
    let positions: usize = plan.glance(|_| input.position_shape().iter().product());
    // The engine lists a unit's rows, which is not worth it for very short ones.
    let is_suited =
        positions <= exact::MAX_POSITIONS && input.signal_len() >= exact::MIN_SIGNAL_LEN;
    // A job that began in format 1 has stored deviations, which cannot be made into exact sums.
    match is_suited && !plan.resumes_with("deviations") {
        true => exact::declare(plan, input),
        false => deviations::declare(plan, input),
    }
}
