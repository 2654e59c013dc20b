//! The `pca` process.

mod basis;
mod block;
mod channels;
mod gaps;
mod passes;
mod results;
mod ritz;
mod rows;
mod search;
mod sizes;

use super::names::COMPONENTS;
use super::typed::State;
use crate::DType;
use crate::prelude::*;

/// Finds the principal components of the measurements, and each position's scores.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct Pca {
    /// The number of components.
    #[arg(long, value_name = "K")]
    pub components: usize,

    /// Weigh the values as counts, by the totals of their position and their channel.
    #[arg(long)]
    pub poisson: bool,

    /// Subtract no mean.
    #[arg(long, alias = "no-center")]
    pub no_centre: bool,
}

impl Pca {
    /// Finds this many components around the mean.
    pub fn new(components: usize) -> Self {
        Self { components, poisson: false, no_centre: false }
    }
}

impl Process for Pca {
    const NAME: &'static str = "pca";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        if self.components == 0 {
            return Err(Error::usage(format!("{COMPONENTS} must be at least 1")));
        }
        plan.physical_values()?;
        plan.missing_as_zero();
        match plan.stored_type()? {
            DType::Bool
            | DType::I8
            | DType::U8
            | DType::I16
            | DType::U16
            | DType::F16
            | DType::F32 => passes::declare::<f32>(self, plan),
            DType::I32 | DType::U32 | DType::I64 | DType::U64 | DType::F64 => {
                passes::declare::<f64>(self, plan)
            }
            other => {
                Err(Error::input(format!("it takes real values, and the input is of {other}")))
            }
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }

    fn finish(&self, state: &mut State, totals: &mut Totals<'_>) -> Result<()> {
        state.0.finish(totals)
    }
}
