//! The options of a whole job, and the checks on them that need no input.
//!
//! A field here is all that an option needs to be a flag, a keyword of Python's and a part of a
//! spec. Its doc comment is its help, and its name as data is that of its flag.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster::slurm;
use crate::error::{Error, Result};
use crate::option::names::{DELETE_SHARDS, FOLLOW, IDLE, MERGE_BOTH};
use crate::option::value::{self, Numbers, OptionValue, by_its_text, parser};
use crate::output::{Compression, Form, Manifest, Merge};
use crate::source::InputOptions;

// `-h` shows only those without a heading, so they are the ones that most people need.
// The ids have a prefix so that a process's own fields, `threads` say, cannot be mistaken for them.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[group(skip)]
#[serde(default)]
pub(crate) struct JobOptions {
    /// The results, in HDF5; OUT.zarr gives Zarr, and OUT.ome.zarr an image
    #[arg(
        id = "job-output",
        short = 'o',
        long = "output",
        value_name = "OUT.h5",
        display_order = 1
    )]
    #[serde(with = "value")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub input: InputOptions,

    /// The most positions in a unit; fewer spread a costly hook over more cores
    #[arg(id = "job-unit-size", long = "unit-size", value_name = "N", help_heading = "Resources", value_parser = parser::<usize>())]
    #[serde(with = "value")]
    pub unit_size: Option<usize>,
    /// Threads per rank [default: its fair share of the cores]
    #[arg(id = "job-threads", long = "threads", value_name = "N", help_heading = "Resources", value_parser = parser::<usize>())]
    #[serde(with = "value")]
    pub threads: Option<usize>,
    /// Memory per node, for all its ranks together, such as 512M or 4G
    #[arg(id = "job-max-memory", long = "max-memory", value_name = "SIZE", value_parser = parser::<u64>())]
    #[serde(with = "value")]
    pub max_memory: Option<u64>,
    /// How many times its inputs' and outputs' memory the process needs; at least 1
    #[arg(
        id = "job-memory-multiplier",
        long = "memory-multiplier",
        value_name = "X",
        help_heading = "Resources"
    )]
    #[serde(with = "value")]
    pub memory_multiplier: Option<f64>,
    /// Commit and stop after this long, such as 90, 45m, 1:30:00 or 1-00:00:00
    #[arg(id = "job-time-limit", long = "time-limit", value_name = "DURATION", help_heading = "Resources", value_parser = parser::<Duration>())]
    #[serde(with = "value")]
    pub time_limit: Option<Duration>,
    /// The longest that the hook may take for one unit; then it counts as hung
    #[arg(id = "job-unit-time-limit", long = "unit-time-limit", value_name = "DURATION", help_heading = "Failures", value_parser = parser::<Duration>())]
    #[serde(with = "value")]
    pub unit_time_limit: Option<Duration>,
    /// Where to keep a re-sliced input and the earlier stages of a chain [default: beside the shards]
    #[arg(id = "job-scratch", long = "scratch", value_name = "FOLDER", value_hint = clap::ValueHint::DirPath, help_heading = "Resources")]
    #[serde(with = "value")]
    pub scratch: Option<PathBuf>,
    /// Never re-slice an input whose chunks cut across the units; decode those again instead
    #[arg(id = "job-no-reslice", long = "no-reslice", help_heading = "Resources")]
    #[serde(rename = "no_reslice")]
    pub no_reslicing: bool,

    /// The longest time between commits; 0 commits every unit [default: 10s, or more if commits are slow]
    #[arg(id = "job-checkpoint-interval", long = "checkpoint-interval", value_name = "DURATION", help_heading = "Results", value_parser = parser::<Duration>())]
    #[serde(with = "value")]
    pub checkpoint_interval: Option<Duration>,
    /// Which merged files to make: OUT.h5 and the shards' virtual.h5, only that, or none
    #[arg(
        id = "job-merge",
        long = "merge",
        value_name = "both|virtual|none",
        default_value_t,
        help_heading = "Results"
    )]
    #[serde(with = "value")]
    pub merge: Merge,
    /// How to compress the results
    #[arg(
        id = "job-compression",
        long = "compression",
        value_name = "none|gzip[:LEVEL]|lzf|zstd[:LEVEL]|bitshuffle",
        default_value_t,
        help_heading = "Results"
    )]
    #[serde(with = "value")]
    pub compression: Compression,
    /// The chunk shape of each result with that many axes, such as 900,1,1024; -1 is a whole axis
    #[arg(id = "job-chunks", long = "chunks", value_name = "SHAPE", allow_hyphen_values = true, help_heading = "Results", value_parser = parser::<Numbers>())]
    #[serde(with = "value")]
    pub chunks: Option<Numbers>,
    /// Let only rank 0 write OUT.h5, where nodes cannot share a file
    #[arg(id = "job-single-writer", long = "single-writer", help_heading = "Results")]
    pub single_writer: bool,
    /// Keep only OUT.h5, and write large results straight to it
    #[arg(id = "job-delete-shards", long = "delete-shards", help_heading = "Results")]
    pub delete_shards: bool,
    /// Discard earlier results, and start afresh
    #[arg(id = "job-overwrite", long = "overwrite")]
    pub overwrite: bool,
    /// Keep the results that are still right, and compute the rest
    #[arg(id = "job-update", long = "update")]
    pub update: bool,
    /// Follow a scan while it is written, and keep the results up to date until it ends
    #[arg(id = "job-follow", long = "follow", help_heading = "Unfinished scans")]
    pub follow: bool,
    /// With --follow, take the scan to have ended after this long with nothing new [default: 10m]
    #[arg(id = "job-idle", long = "idle", value_name = "DURATION", help_heading = "Unfinished scans", value_parser = parser::<Duration>())]
    #[serde(with = "value")]
    pub idle: Option<Duration>,
    /// Record a unit whose hook or input fails as failed, and go on; start again after a crash
    #[arg(id = "job-keep-going", long = "keep-going", help_heading = "Failures")]
    pub keep_going: bool,
    /// Compute failed positions again, with the same parameters or with others
    #[arg(id = "job-retry-failed", long = "retry-failed", help_heading = "Failures")]
    pub retry_failed: bool,
    /// They are those of a follower's round, and more of the scan is to come.
    #[arg(skip)]
    #[serde(skip)]
    pub is_interim: bool,
}

impl JobOptions {
    pub(crate) fn form_for(&self, manifest: &Manifest) -> Form {
        let compression = Some(self.compression).filter(|&it| it != Compression::None);
        manifest.form_with(self.chunks.as_deref(), compression)
    }

    /// Whether the job's results must lie in its shards, and not only in the monolithic file.
    pub(crate) fn wants_shards(&self, manifest: &Manifest) -> bool {
        manifest.needs_shards(self.merge, self.delete_shards)
    }

    pub(crate) fn output_of_run(&self) -> Result<&Path> {
        self.output.as_deref().ok_or_else(|| Error::usage("the job needs an output"))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.idle.is_some() && !self.follow {
            return Err(Error::usage(format!("{IDLE} needs {FOLLOW}")));
        }
        if self.follow && self.input.input.is_none() {
            return Err(Error::usage(format!("{FOLLOW} needs an input")));
        }
        self.memory_multiplier.map_or(Ok(()), check_multiplier)?;
        check_merge(self.merge, self.compression, self.delete_shards)?;
        if self.unit_time_limit.is_some_and(|limit| limit.is_zero()) {
            return Err(Error::usage("the time limit for a unit must be more than 0"));
        }
        if self.threads == Some(0) {
            return Err(Error::usage("the number of threads must be at least 1"));
        }
        Ok(())
    }
}

pub(crate) fn check_multiplier(multiplier: f64) -> Result<()> {
    if multiplier >= 1.0 && multiplier.is_finite() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "the memory multiplier must be a number of at least 1, not {multiplier}"
    )))
}

pub(crate) fn check_merge(
    merge: Merge,
    compression: Compression,
    delete_shards: bool,
) -> Result<()> {
    if delete_shards && merge != Merge::Both {
        return Err(Error::usage(format!(
            "{DELETE_SHARDS} needs {MERGE_BOTH}, or no results would be left"
        )));
    }
    compression.check().map(drop)
}

by_its_text!(Merge, Compression);

/// A size in bytes. As in Slurm, K, M, G and T are powers of 1024.
impl OptionValue for u64 {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        let parsed = parse_size::Config::new().with_binary().parse_size(text.as_encoded_bytes());
        parsed.map_err(|_| "expected a size such as 512M or 4G".into())
    }

    fn to_data(&self) -> Value {
        (*self).into()
    }
}

/// Seconds, `[H:]M:S`, Slurm's `D-H[:M[:S]]`, or numbers with units.
impl OptionValue for Duration {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        let text = &*text.to_string_lossy();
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
        parsed.ok_or_else(|| {
            "expected a duration such as 90, 0.5, 45m, 2h30m, 1:30:00 or 1-12:00:00".into()
        })
    }

    fn to_data(&self) -> Value {
        self.as_secs_f64().into()
    }
}
