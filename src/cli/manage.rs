//! The commands `status`, `verify` and `merge`.

use std::path::PathBuf;

use super::{Global, exit, log_line, print, print_json, summary};
use crate::engine::Merger;
use crate::error::Result;
use crate::output::{Compression, JobState, Merge, ShardStatus, Status, Verification};

const REASONS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub(super) struct Target {
    /// The job's output, as given to `run -o`
    #[arg(value_name = "OUT.h5")]
    output: PathBuf,
}

#[derive(clap::Args)]
pub(super) struct MergeArgs {
    #[command(flatten)]
    target: Target,
    /// Which merged files to make
    #[arg(long, value_name = "both|virtual|none", default_value_t)]
    merge: Merge,
    /// How to compress the monolithic file [default: as the shards are]
    #[arg(long, value_name = "none|gzip[:LEVEL]|lzf")]
    compression: Option<Compression>,
    /// Delete the shards once the monolithic file is verified and durable
    #[arg(long)]
    delete_shards: bool,
}

pub(super) fn status(target: &Target, global: Global) -> Result<u8> {
    let status = Status::of(&target.output)?;
    if global.json {
        return print_json(&status).map(|()| exit::SUCCESS);
    }
    let shards =
        status.shards.iter().map(|ShardStatus { name, done, failed, masked, pending, error }| {
            match error {
                Some(error) => format!("{name}: cannot be read: {error}"),
                None => format!(
                    "{name}: {done} done, {failed} failed, {masked} masked, {pending} pending"
                ),
            }
        });
    let lines = [status.to_string()].into_iter().chain(summary::files(&status));
    let lines = lines.chain(summary::failures(&status, REASONS_SHOWN)).chain(shards);
    print(lines.map(|line| line + "\n").collect::<String>()).map(|()| exit::SUCCESS)
}

pub(super) fn verify(target: &Target, global: Global) -> Result<u8> {
    let verification = Verification::of(&target.output)?;
    global.json.then(|| print_json(&verification)).transpose()?;
    if verification.problems.is_empty() {
        log::info!("{} file(s) match their checksums", verification.files);
        return Ok(exit::SUCCESS);
    }
    verification.problems.iter().for_each(|problem| log_line("error: ", problem));
    log::info!("run the job again to recompute what is lost");
    Ok(exit::ERROR)
}

pub(super) fn merge(arguments: &MergeArgs, global: Global) -> Result<u8> {
    let merger = Merger::new()
        .merge(arguments.merge)
        .delete_shards(arguments.delete_shards)
        .stop_on_signals(true);
    let status = arguments
        .compression
        .into_iter()
        .fold(merger, Merger::compression)
        .run(&arguments.target.output)?;
    log::info!("{status}");
    summary::files(&status).for_each(|line| log::info!("{line}"));
    if status.state == JobState::Partial {
        log::warn!("the job is not finished. Run it again to finish and merge it");
    }
    global.json.then(|| print_json(&status)).transpose()?;
    Ok(status.state.exit_status())
}
