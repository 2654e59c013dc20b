//! What the user has asked for.

use std::path::PathBuf;
use std::time::Duration;

use crate::output::{Compression, Merge};
use crate::source::InputOptions;

/// The options of a whole job.
#[derive(Clone, Debug, Default)]
pub(crate) struct JobOptions {
    pub input: InputOptions,
    pub output: Option<PathBuf>,
    pub unit_size: Option<usize>,
    pub threads: Option<usize>,
    pub max_memory: Option<u64>,
    pub memory_multiplier: Option<f64>,
    pub checkpoint_interval: Option<Duration>,
    pub scratch: Option<PathBuf>,
    pub no_reslicing: bool,
    pub merge: Merge,
    pub compression: Compression,
    pub chunks: Option<Vec<isize>>,
    pub single_writer: bool,
    pub delete_shards: bool,
    pub overwrite: bool,
    pub time_limit: Option<Duration>,
    pub unit_time_limit: Option<Duration>,
    pub keep_going: bool,
    pub retry_failed: bool,
}
