//! The `copy` process.

use super::typed::{Hooks, State};
use crate::prelude::*;
use crate::simd::vectorised;
use crate::{Element, ElementVisitor};

/// Copies the input, keeping its shape, type and axis order.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct CopyArray {}

impl Process for CopyArray {
    const NAME: &'static str = "copy";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        plan.values_to_copy()?;
        plan.missing_as_zero();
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
        match self.0.blocks_of_output_chunks()? {
            Some(blocks) => {
                let input = self.0.blocks::<T, IxDyn>(blocks)?;
                self.copy(input)
            }
            None => {
                let input = self.0.positions::<T, Ix2>()?;
                self.copy(input)
            }
        }
    }
}

impl Declare<'_, '_> {
    fn copy<T: Element, D: Dimension + 'static>(self, input: Input<T, D>) -> Result<State> {
        let (data, mark) = self.0.output_copy("data")?;
        let missing = mark.zip(self.0.missing(&input));
        self.0.describe(&data).units_like_input().axes_like_signal()?;
        Ok(State::new(Copier { input, data, missing }))
    }
}

struct Copier<T, D> {
    input: Input<T, D>,
    data: Output<T, D>,
    /// The mark of a missing value, and where it belongs.
    missing: Option<(T, Input<bool, D>)>,
}

impl<T: Element, D: Dimension> Hooks for Copier<T, D> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        unit.put(&self.data, unit.get(&self.input))?;
        if let Some((mark, flags)) = &self.missing {
            let (data, mark) = (unit.output_slice(&self.data)?, *mark);
            let flags: &[u8] = bytemuck::cast_slice(unit.get_slice(flags));
            vectorised(
                #[inline(always)]
                || {
                    data.iter_mut()
                        .zip(flags)
                        .for_each(|(it, &flag)| *it = if flag == 0 { *it } else { mark })
                },
            );
        }
        Ok(())
    }
}
