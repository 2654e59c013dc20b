//! Large frames and re-slicing, which the second release added.

use shardwise::prelude::*;
use shardwise::{Job, RunPlan, Status};

#[derive(serde::Serialize)]
pub struct Mean;

impl Process for Mean {
    const NAME: &'static str = "mean";
    type State = (Reduction<u64, Ix2>, Summary<f64, Ix2>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let frames: Input<u16, Ix3> = plan.positions()?;
        let total = plan.sum("total", frames.signal_shape())?;
        plan.add_rows(&total, &frames)?;
        Ok((total, plan.summary("mean", frames.signal_shape())?))
    }

    fn unit_computation(&self, _: &mut Self::State, _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }

    fn finish(&self, (total, mean): &mut Self::State, totals: &mut Totals<'_>) -> Result<()> {
        let (total, done) = (totals.get(total), totals.done() as f64);
        totals.summary(mean)?.zip_mut_with(&total, |mean, &sum| *mean = sum as f64 / done);
        Ok(())
    }
}

pub fn resliced(job: Job<'_>) -> Job<'_> {
    job.scratch("scratch").reslice(true)
}

pub fn scratch(plan: &RunPlan, status: &Status) -> (u64, Option<usize>) {
    (plan.scratch_bytes, status.resliced_slabs)
}
