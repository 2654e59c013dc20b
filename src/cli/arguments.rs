//! The options of `run` and `plan`.

use std::path::PathBuf;
use std::time::Duration;

use crate::cluster::slurm;
use crate::engine::Job;
use crate::output::{Compression, Merge};
use crate::source::{Absent, ArrayPath, Join, ValueKind};

// Those without a heading come first in the help, so they are the ones that most people need.
// The ids have a prefix so that a process's own fields, `threads` say, cannot be mistaken for them.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct JobArgs {
    /// FILE::/path/to/dataset, a Zarr directory, a file with one evident array, or a quoted pattern
    #[arg(id = "job-input", value_name = "INPUT")]
    input: Option<ArrayPath>,
    /// The file of the results, in HDF5 or, named OUT.zarr, in Zarr
    #[arg(id = "job-output", short = 'o', long = "output", value_name = "OUT.h5")]
    pub output: Option<PathBuf>,

    /// One job for each match of the pattern; {} in the output stands for the match's stem
    #[arg(id = "job-each", long = "each")]
    pub each: bool,
    /// The axes of one measurement, such as 2,3 or none; negative numbers count from the end
    #[arg(id = "job-signal-axes", long = "signal-axes", value_name = "AXES", value_parser = axes, allow_hyphen_values = true)]
    signal_axes: Option<Box<[isize]>>,
    /// A NumPy-style slice of the input, such as 0:10,:,100:900
    #[arg(id = "job-select", long = "select", value_name = "SLICE", allow_hyphen_values = true)]
    select: Option<String>,
    /// An array of the position shape before --select; positions where it is 0 are skipped
    #[arg(id = "job-mask", long = "mask", value_name = "FILE::/path", help_heading = "Input")]
    mask: Option<ArrayPath>,
    #[command(flatten)]
    scan: ScanArgs,
    /// What to do about values that were never written [default: refuse a missing source, and warn of chunks]
    #[arg(
        id = "job-absent",
        long = "absent",
        value_name = "fill|skip|error",
        hide_possible_values = true,
        help_heading = "Input"
    )]
    absent: Option<Absent>,

    /// Whether to apply the packing and the missing values that the file declares [default: as the process asks]
    #[arg(
        id = "job-values",
        long = "values",
        value_name = "physical|stored",
        hide_possible_values = true,
        help_heading = "Values"
    )]
    values: Option<ValueKind>,
    /// An array of the signal shape before --select; elements where it is 0 are missing
    #[arg(
        id = "job-signal-mask",
        long = "signal-mask",
        value_name = "FILE::/path",
        help_heading = "Values"
    )]
    signal_mask: Option<ArrayPath>,
    /// A stored value that is missing: a number, max or nan; repeatable
    #[arg(
        id = "job-invalid",
        long = "invalid",
        value_name = "VALUE",
        allow_hyphen_values = true,
        help_heading = "Values"
    )]
    invalid: Vec<String>,
    /// An array of the input's shape; elements where it is not 0 are missing
    #[arg(id = "job-flags", long = "flags", value_name = "FILE::/path", help_heading = "Values")]
    flags: Option<ArrayPath>,

    /// Positions per unit, for costly positions on many ranks
    #[arg(id = "job-unit-size", long = "unit-size", value_name = "N", help_heading = "Resources")]
    unit_size: Option<std::num::NonZeroUsize>,
    /// Threads per rank [default: its fair share of the cores]
    #[arg(id = "job-threads", long = "threads", value_name = "N", help_heading = "Resources")]
    threads: Option<std::num::NonZeroUsize>,
    /// Memory per node, for all its ranks together, such as 512M or 4G
    #[arg(id = "job-max-memory", long = "max-memory", value_name = "SIZE", value_parser = size)]
    max_memory: Option<u64>,
    /// How many times its inputs' and outputs' memory the process needs; at least 1
    #[arg(
        id = "job-memory-multiplier",
        long = "memory-multiplier",
        value_name = "X",
        help_heading = "Resources"
    )]
    memory_multiplier: Option<f64>,
    /// Commit and stop after this long, such as 90, 45m, 1:30:00 or 1-00:00:00
    #[arg(id = "job-time-limit", long = "time-limit", value_name = "DURATION", value_parser = duration, help_heading = "Resources")]
    time_limit: Option<Duration>,
    /// The longest that the hook may take for one unit; then it counts as hung
    #[arg(id = "job-unit-time-limit", long = "unit-time-limit", value_name = "DURATION", value_parser = duration, help_heading = "Resources")]
    unit_time_limit: Option<Duration>,
    /// Where to keep a re-sliced input and the earlier stages of a chain [default: beside the shards]
    #[arg(id = "job-scratch", long = "scratch", value_name = "FOLDER", value_hint = clap::ValueHint::DirPath, help_heading = "Resources")]
    scratch: Option<PathBuf>,
    /// Decode such chunks as often as it takes, and use no scratch space
    #[arg(id = "job-no-reslice", long = "no-reslice", help_heading = "Resources")]
    no_reslice: bool,

    /// The longest time between commits; 0 commits every unit [default: 10, or more if commits are slow]
    #[arg(id = "job-checkpoint-interval", long = "checkpoint-interval", value_name = "SECONDS", value_parser = duration, help_heading = "Results")]
    checkpoint_interval: Option<Duration>,
    /// Which merged files to make
    #[arg(
        id = "job-merge",
        long = "merge",
        value_name = "both|virtual|none",
        default_value_t,
        help_heading = "Results"
    )]
    merge: Merge,
    /// How to compress the results
    #[arg(
        id = "job-compression",
        long = "compression",
        value_name = "none|gzip[:LEVEL]|lzf|zstd[:LEVEL]|bitshuffle",
        default_value_t,
        help_heading = "Results"
    )]
    compression: Compression,
    /// The chunk shape of each result with that many axes, such as 900,1,1024; -1 is a whole axis
    #[arg(id = "job-chunks", long = "chunks", value_name = "SHAPE", value_parser = lengths, allow_hyphen_values = true, help_heading = "Results")]
    chunks: Option<Box<[isize]>>,
    /// Let only rank 0 write the monolithic file, where nodes cannot share a file
    #[arg(id = "job-single-writer", long = "single-writer", help_heading = "Results")]
    single_writer: bool,
    /// Delete the shards once the monolithic file is verified and durable
    #[arg(id = "job-delete-shards", long = "delete-shards", help_heading = "Results")]
    delete_shards: bool,
    /// Discard earlier results of this output, and start afresh
    #[arg(id = "job-overwrite", long = "overwrite")]
    pub overwrite: bool,
    /// Record a unit whose hook or input fails as failed, and go on; start again after a crash
    #[arg(id = "job-keep-going", long = "keep-going", help_heading = "Results")]
    keep_going: bool,
    /// Compute failed positions again, with the same parameters or with others
    #[arg(id = "job-retry-failed", long = "retry-failed", help_heading = "Results")]
    retry_failed: bool,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct ScanArgs {
    /// How the matches of a pattern make one array [default: stack single images, else concat]
    #[arg(
        id = "job-join",
        long = "join",
        value_name = "concat|stack",
        hide_possible_values = true,
        help_heading = "Input"
    )]
    pub join: Option<Join>,
    /// Split the first axis into these, such as 256,256; one may be -1
    #[arg(id = "job-scan-shape", long = "scan-shape", value_name = "SHAPE", value_parser = lengths, allow_hyphen_values = true, help_heading = "Input")]
    pub scan_shape: Option<Box<[isize]>>,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Imagined {
    /// Plan for this many ranks, with no launcher
    #[arg(id = "job-for-ranks", long = "for-ranks", value_name = "N", help_heading = "Resources")]
    pub ranks: Option<usize>,
    /// Spread those over this many nodes like this machine
    #[arg(
        id = "job-for-nodes",
        long = "for-nodes",
        value_name = "N",
        default_value = "1",
        requires = "job-for-ranks",
        help_heading = "Resources"
    )]
    pub nodes: usize,
}

impl JobArgs {
    pub(super) fn apply(self, job: Job<'static>) -> Job<'static> {
        fn given<T>(
            job: Job<'static>,
            value: Option<T>,
            set: fn(Job<'static>, T) -> Job<'static>,
        ) -> Job<'static> {
            value.into_iter().fold(job, set)
        }
        if self.select.as_ref().is_some_and(|select| select.trim().is_empty()) {
            log::warn!("--select is empty, so all of the input is taken");
        }
        let job = given(job, self.input, Job::input);
        let job = given(job, self.output, Job::output);
        let job = given(job, self.signal_axes, Job::signal_axes);
        let job = given(job, self.select, Job::select);
        let job = given(job, self.mask, Job::mask);
        let job = given(job, self.scan.join, Job::join);
        let job = given(job, self.scan.scan_shape, Job::scan_shape);
        let job = given(job, self.absent, Job::absent);
        let job = given(job, self.values, Job::values);
        let job = given(job, self.signal_mask, Job::signal_mask);
        let job = given(job, self.flags, Job::flags);
        let job = self.invalid.into_iter().fold(job, Job::invalid);
        let job = given(job, self.unit_size.map(usize::from), Job::unit_size);
        let job = given(job, self.threads.map(usize::from), Job::threads);
        let job = given(job, self.max_memory, Job::max_memory);
        let job = given(job, self.memory_multiplier, Job::memory_multiplier);
        let job = given(job, self.chunks, Job::chunks);
        let job = given(job, self.scratch, Job::scratch);
        let job = given(job, self.time_limit, Job::time_limit);
        let job = given(job, self.unit_time_limit, Job::unit_time_limit);
        given(job, self.checkpoint_interval, Job::checkpoint_interval)
            .reslice(!self.no_reslice)
            .merge(self.merge)
            .compression(self.compression)
            .single_writer(self.single_writer)
            .delete_shards(self.delete_shards)
            .overwrite(self.overwrite)
            .keep_going(self.keep_going)
            .retry_failed(self.retry_failed)
    }
}

pub(super) fn axes(text: &str) -> Result<Box<[isize]>, &'static str> {
    if text == "none" {
        return Ok([].into());
    }
    let list = text.trim();
    let numbers = list.strip_suffix(',').unwrap_or(list).split(',').map(|axis| axis.trim().parse());
    numbers
        .collect::<Result<_, _>>()
        .map_err(|_| "expected axis numbers with commas between, or none")
}

pub(super) fn lengths(text: &str) -> Result<Box<[isize]>, &'static str> {
    axes(&text.replace('x', ","))
        .map_err(|_| "expected lengths with commas between, such as 256,256")
}

/// As in Slurm, K, M, G and T are powers of 1024.
fn size(text: &str) -> Result<u64, String> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text);
    parsed.map_err(|_| "expected a size such as 512M or 4G".into())
}

/// Seconds, `[H:]M:S`, Slurm's `D-H[:M[:S]]`, or numbers with units.
fn duration(text: &str) -> Result<Duration, &'static str> {
    if text.contains('-')
        && let Some(with_days) = slurm::parse_time(text)
    {
        return Ok(with_days);
    }
    let fields: Option<Vec<f64>> =
        text.split(':').map(|field| field.parse().ok().filter(|&n| n >= 0.0)).collect();
    let seconds = fields
        .filter(|fields| fields.len() <= 3)
        .map(|fields| fields.iter().fold(0.0, |sum, field| 60.0 * sum + field));
    let parsed = seconds.map_or_else(
        || humantime::parse_duration(text).ok(),
        |seconds| Duration::try_from_secs_f64(seconds).ok(),
    );
    parsed.ok_or("expected a duration such as 90, 0.5, 45m, 2h30m, 1:30:00 or 1-12:00:00")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(
            ["512M", "512MiB", "0.5g", "536870912"].map(size),
            [0; 4].map(|_| Ok(512 << 20))
        );
        assert_eq!(
            ["5400", "90m", "1h30m", "1:30:00", "90:00"].map(duration),
            [Ok(Duration::from_secs(5400)); 5]
        );
        assert_eq!(duration("0.25"), Ok(Duration::from_millis(250)));
        assert!(
            ["-1", "nan", "inf", "soon", ""]
                .iter()
                .all(|text| duration(text).is_err() && size(text).is_err())
        );
        assert_eq!(axes("-2, -1").as_deref(), Ok(&[-2, -1][..]));
        assert_eq!(
            ["1-00:00:00", "1-0", "0-24:00"].map(duration),
            [Ok(Duration::from_secs(86_400)); 3]
        );
        assert!(["", " ", ",", "1,,2"].iter().all(|text| axes(text).is_err()));
        assert_eq!(axes("none").as_deref(), Ok(&[][..]));
    }
}
