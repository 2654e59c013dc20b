//! The `copy` process.

use super::typed::{Hooks, State};
use crate::prelude::*;
use crate::{Element, ElementVisitor};

/// Copies the input, keeping its shape, type and axis order.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct CopyArray {}

impl Process for CopyArray {
    const NAME: &'static str = "copy";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.stored_values()?;
        plan.stored_type()?.dispatch(Declare(plan))
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

struct Declare<'a, 'p>(&'a mut Plan<'p>);

impl ElementVisitor for Declare<'_, '_> {
    type Output = Result<State>;

    fn visit<T: Element>(self) -> Result<State> {
        let input = self.0.positions()?;
        let data = self.0.output_like_input("data")?;
        self.0.keep_packing("data")?;
        self.0.describe(&data).units_like_input().axes_like_signal()?;
        Ok(State::new(Copier::<T> { input, data }))
    }
}

struct Copier<T> {
    input: Input<T, Ix2>,
    data: Output<T, Ix2>,
}

impl<T: Element> Hooks for Copier<T> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        unit.put(&self.data, unit.get(&self.input))
    }
}
