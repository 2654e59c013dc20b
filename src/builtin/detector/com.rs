//! The `com` process.

use super::frames::Frames;
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;

/// Finds each frame's centre of mass, as (y, x) in pixels.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct CentreOfMass {}

struct CentreFinder {
    frames: Frames,
    centre: Output<f64, Ix2>,
}

impl Process for CentreOfMass {
    const NAME: &'static str = "com";
    const SIGNAL_AXES: &'static [isize] = &[-2, -1];
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        let frames = Frames::declare(plan, false)?;
        frames.rows_and_columns(Self::NAME)?;
        let centre = plan.output("centre", [2])?;
        let component = Coordinate::new("component").labels(["y", "x"]);
        plan.describe(&centre).long_name("Centre of mass").units("pixel").axis(0, component)?;
        Ok(State::new(CentreFinder { frames, centre }))
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

impl Hooks for CentreFinder {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        for (row, centre) in unit.blank_output_slice(&self.centre)?.chunks_mut(2).enumerate() {
            let [mass, y, x] = self.frames.moments(unit, row);
            if mass != 0.0 && mass.is_finite() {
                centre.copy_from_slice(&[y / mass, x / mass]);
            }
        }
        Ok(())
    }
}
