//! Updates, which the third release added.

use shardwise::prelude::*;
use shardwise::{Job, StoredAxis};

pub fn job(job: Job<'_>) -> Job<'_> {
    job.input("sst_*.nc::sst").update(true)
}

pub fn channels(plan: &mut Plan<'_>) -> Result<Vec<(usize, StoredAxis)>> {
    let spectra: Input<f32, Ix2> = plan.positions()?;
    let is_a_map = plan.glance(|_| spectra.position_shape().len() == 2);
    if !is_a_map || plan.glance(Plan::stored_axes)?.len() > 3 {
        plan.warn("the input is no map of spectra");
    }
    plan.stored_signal_axes()
}
