//! Scans and their values, which the second release added.

use shardwise::prelude::*;
use shardwise::testing::Harness;
use shardwise::{Absent, Job, Join, ValueKind};

pub fn job(job: Job<'_>) -> Job<'_> {
    job.input("scan_*.h5::/data[0:100]")
        .join(Join::Concat)
        .join(Join::Stack)
        .scan_shape([10, -1])
        .absent(Absent::Fill)
        .absent(Absent::Skip)
        .absent(Absent::Error)
        .values(ValueKind::Physical)
        .values(ValueKind::Stored)
        .signal_mask("mask.npy")
        .flags("flags.h5")
        .invalid("max")
        .invalid(-9.5)
}

pub fn gaps(plan: &mut Plan<'_>, is_physical: bool) -> Result<Option<Input<bool, Ix3>>> {
    if is_physical { plan.physical_values() } else { plan.stored_values() }?;
    let frames: Input<f32, Ix3> = plan.positions()?;
    Ok(plan.missing(&frames))
}

pub fn harness<P: Process>(harness: Harness<P>) -> Harness<P> {
    harness.invalid(0)
}
