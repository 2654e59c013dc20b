//! A user's crate, written against the first release. It must compile with every later one, so
//! add to it and change nothing in it.

pub mod blocks;
pub mod chains;
pub mod each;
pub mod elements;
pub mod frames;
pub mod jobs;
pub mod labels;
pub mod lists;
pub mod live;
pub mod passes;
pub mod positions;
pub mod quantiles;
pub mod scans;
pub mod specialised;
pub mod stores;
pub mod tasks;
pub mod updates;

use std::process::ExitCode;

use shardwise::builtin::{CopyArray, Snip, Stats, Sum, XrfFit, XrfRoi};

pub fn one_process() -> ExitCode {
    shardwise::main::<positions::Centre>()
}

pub fn many_processes() -> ExitCode {
    shardwise::Program::new()
        .process::<blocks::Peaks>()
        .process::<CopyArray>()
        .process::<Sum>()
        .process::<Stats>()
        .process::<Snip>()
        .process::<XrfRoi>()
        .process::<XrfFit>()
        .main()
}
