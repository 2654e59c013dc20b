//! Further passes, which the third release added.

use shardwise::prelude::*;
use shardwise::{NextPass, Status};

#[derive(serde::Serialize)]
pub struct Twice;

impl Process for Twice {
    const NAME: &'static str = "twice";
    type State = (usize, Option<ArcArray<f64, Ix0>>, Reduction<f64, Ix0>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        plan.indices([4])?;
        Ok((plan.pass_number(), plan.handed_on("total")?, plan.sum("total", [])?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        unit.add(&state.2, state.1.as_ref().map_or(1.0, |total| total[()]))
    }

    fn finish(&self, state: &mut Self::State, totals: &mut Totals<'_>) -> Result<()> {
        if state.0 == 1 {
            let total = totals.get(&state.2);
            let next: &mut NextPass = totals.another_pass()?;
            next.hand_on("total", total).hand_on("ones", vec![1_u8; 3]);
        }
        Ok(())
    }
}

pub fn pass_number(status: &Status) -> Option<usize> {
    status.pass_number
}
