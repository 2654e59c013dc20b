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

pub fn large_arrays(plan: &mut Plan<'_>, totals: &mut Totals<'_>) -> Result<bool> {
    let scratch: shardwise::ScratchSpace = plan.scratch_space();
    let (new, mut values): (shardwise::LargeArray<f32>, _) = (scratch.zeros(2)?, [0.0; 2]);
    if let Some(earlier) = plan.large_handed_on::<f32>("values")? {
        earlier.read(0, &mut values[..earlier.len()])?;
    }
    new.write(0, &values)?;
    totals.another_pass()?.hand_on_large("values", &new)?;
    totals.put_large(&plan.large_summary::<f32, Ix1>("values", [2])?, &new)?;
    Ok(new.is_empty() || plan.count_unmasked(1)? == 0)
}
