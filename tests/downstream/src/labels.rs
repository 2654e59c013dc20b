//! Labels, which the third release added.

use shardwise::prelude::*;
use shardwise::testing::Harness;
use shardwise::{Groups, Job};

pub fn monthly(job: Job<'_>) -> Job<'_> {
    job.by("time.month")
}

pub fn labelled<P: Process>(harness: Harness<P>) -> Harness<P> {
    harness.by(shardwise::ndarray::arr1(&[3, 1, 3]))
}

pub fn first_label(plan: &mut Plan<'_>) -> Result<Option<(usize, String)>> {
    let groups: Option<Groups> = plan.groups()?;
    Ok(groups.and_then(|it| Some((it.count(), it.label(it.of(&[0])?)))))
}

pub fn normal(plan: &mut Plan<'_>, path: &ArrayPath) -> Result<Input<f32, Ix3>> {
    plan.aligned_by(path, &"time.month".into())
}
