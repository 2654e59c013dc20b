//! Running jobs, and looking after their outputs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use shardwise::builtin::{Roi, Snip, XrfFit, XrfRoi};
use shardwise::prelude::*;
use shardwise::{
    Cancel, Compression, ErrorKind, Failure, Job, JobState, Merge, Merger, RankReport, Report,
    RunPlan, ShardStatus, Status, Verification,
};

pub fn regions() -> Result<XrfRoi> {
    let mut process = XrfRoi::new([Roi::new("Fe", 6.2, 6.6), "Cu=7.8:8.2".parse()?]);
    process.regions.reverse();
    (process.channels, process.no_snip, process.snip) = (Some(0..2000), false, calibration());
    Ok(process)
}

pub fn fit(model: &Path) -> XrfFit {
    let mut process = XrfFit::new(model);
    process.model =
        ArrayPath::new(process.model.file(), process.model.dataset().unwrap_or("model"));
    process.lines = vec!["Fe".to_owned()];
    (process.channels, process.no_snip, process.snip) = (None, true, calibration());
    process
}

pub fn calibration() -> Snip {
    let mut snip = Snip::default();
    (snip.e_offset, snip.e_linear, snip.e_quadratic, snip.width) = (0.0, 0.01, 0.0, 0.5);
    (snip.epsilon, snip.decrease_factor, snip.width_threshold) = (3.61, 2.0, 0.5);
    (snip.xmin, snip.xmax, snip.smoothing, snip.iterations) = (0, Some(9), Some(3), Some(3));
    snip.spectral_binning = Some(2.0);
    snip
}

pub fn job<'p>(process: impl Process + 'p, input: PathBuf, cancel: &Cancel) -> Job<'p> {
    Job::new(process)
        .input(input)
        .output("out.h5")
        .signal_axes([-1])
        .select("0:10")
        .mask(String::from("mask.h5::/mask"))
        .unit_size(8)
        .threads(2)
        .max_memory(1 << 30)
        .memory_multiplier(1.5)
        .checkpoint_interval(Duration::from_secs(1))
        .time_limit(Duration::from_secs(60))
        .merge(Merge::Both)
        .compression(Compression::Gzip(4))
        .delete_shards(false)
        .overwrite(false)
        .keep_going(true)
        .retry_failed(true)
        .show_progress(true)
        .stop_on_signals(true)
        .cancel_with(cancel)
        .alone()
}

#[cfg(feature = "mpi")]
pub fn on_own_ranks<'p>(
    job: Job<'p>,
    ranks: &shardwise::mpi::topology::SimpleCommunicator,
) -> Job<'p> {
    job.communicator(ranks)
}

pub fn plan(job: &Job<'_>) -> Result<String> {
    let (here, there): (RunPlan, RunPlan) = (job.plan()?, job.plan_on(64, 2)?);
    let _: [usize; 5] = [here.positions, here.pending, here.units, here.ranks, here.threads];
    let _: [u64; 3] = [here.memory_budget_bytes, here.max_positions_per_batch, here.disk_bytes];
    let _: (Vec<usize>, Option<f64>) = (here.unit_shape, here.decodes_per_chunk);
    Ok(there.to_string())
}

pub fn run(job: &Job<'_>) -> Result<u8, Box<dyn std::error::Error>> {
    let report: Report = job.run()?;
    let _: [usize; 3] = [report.rank, report.computed, report.reused];
    let _: (u64, f64, Option<String>) = (report.chunks_decoded, report.seconds, report.stopped_by);
    for rank in report.ranks {
        let RankReport { threads, computed, batches, largest_batch, .. } = rank;
        let _: ([usize; 4], String) = ([threads, computed, batches, largest_batch], rank.host);
        let _: [u64; 3] = [rank.memory_budget_bytes, rank.peak_memory_bytes, rank.chunks_decoded];
        let _: [f64; 4] =
            [rank.read_seconds, rank.compute_seconds, rank.write_seconds, rank.commit_seconds];
    }
    Ok(report.status.state.exit_status())
}

pub fn look_after(output: &Path) -> Result<Array2<f64>> {
    let status = Status::of(output)?;
    println!("{status}: {} is {}", status.process, status.state);
    let _: [usize; 5] =
        [status.positions, status.done, status.failed, status.masked, status.pending];
    let _: [Option<PathBuf>; 2] = [status.monolithic_file, status.virtual_file];
    for Failure { reason, positions, first, .. } in status.failures {
        let _: (String, usize, Vec<usize>) = (reason, positions, first);
    }
    for ShardStatus { name, done, failed, masked, pending, error, .. } in status.shards {
        let _: (String, [usize; 4], Option<String>) =
            (name, [done, failed, masked, pending], error);
    }
    let Verification { problems, files, .. } = Verification::of(output)?;
    let _: (Vec<String>, usize) = (problems, files);
    let merger = Merger::new().merge(Merge::Virtual).merge(Merge::None).merge("both".parse()?);
    let merger = merger.compression(Compression::None).compression("lzf".parse()?);
    match merger.delete_shards(true).stop_on_signals(false).run(output)?.state {
        JobState::Complete | JobState::CompleteWithFailures => {
            shardwise::read_array(ArrayPath::new(output, "results/map"))
        }
        JobState::Partial => Err(Error::usage("run it again")),
        _ => Err("an unknown state".into()),
    }
}

pub fn is_worth_retrying(error: &Error, cancel: Option<Cancel>) -> bool {
    use ErrorKind::{Cluster, Input, Io, Memory, Process, Refused, Usage};
    cancel.unwrap_or_else(|| Cancel::new().clone()).cancel();
    [Io, Memory, Cluster].contains(&error.kind())
        && ![Usage, Input, Refused, Process].contains(&error.kind())
}

/// These cross threads.
const _: fn() = || {
    fn shared<T: Send + Sync + Clone + std::fmt::Debug + 'static>() {}
    shared::<(Error, Report, RunPlan, Status, Verification, Cancel, Merger, ArrayPath)>();
    shared::<(Input<f32>, Output<f32>, Reduction<f64>, Summary<f64>, Blocks, Coordinate)>();
};
