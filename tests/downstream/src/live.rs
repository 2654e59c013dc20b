//! Following a scan, and the further fields and settings of the third release.

use std::time::Duration;

use shardwise::builtin::{Histogram, Masks, Pca, Quantile, Snip};
use shardwise::prelude::*;
use shardwise::{FailedPosition, Failure, Job, JobCondition, JobSummary, Report, Status};

pub fn follow(job: Job<'_>) -> Result<Report> {
    job.follow(true).idle(Duration::from_secs(60)).ready("::/entry/keys").run()
}

pub fn progress(report: &Report, status: &Status) -> String {
    let Status { following, stopped_early, failed_earlier, .. } = status;
    format!("{:?} {following:?} {stopped_early:?} {failed_earlier}", report.rounds)
}

pub fn is_same_stage(failure: &Failure, position: &FailedPosition) -> bool {
    failure.stage == position.stage
}

pub fn row(job: &JobSummary) -> String {
    let JobSummary { input, done, failed, masked, pending, positions, .. } = job;
    let is_over = matches!(
        job.state,
        JobCondition::Complete | JobCondition::CompleteWithFailures | JobCondition::StoppedEarly
    );
    let is_open = matches!(
        job.state,
        JobCondition::Waiting | JobCondition::Running | JobCondition::Interrupted
    );
    format!("{input:?} {is_over} {is_open} {:?}", [done, failed, masked, pending, positions])
}

pub fn log_once(unit: &Unit<'_>) {
    if !unit.is_repeat() {
        println!("{} positions", unit.len());
    }
}

pub fn settings(masks: &mut Masks, pca: &mut Pca, quantile: &mut Quantile) -> Snip {
    (masks.normalise, masks.response) = (true, Some("solid_angle.npy".into()));
    (pca.components, quantile.q) = (4, vec![0.5]);
    Snip::default().calibrated(0.0, 0.01, 0.0)
}

pub fn narrow(histogram: &mut Histogram) {
    histogram.range = Some(0.0..1.0);
}
