//! The commands on one job: `status`, `failures`, `verify` and `merge`.

use std::path::{Path, PathBuf};

use super::{Global, exit, log_line, print, print_json, summary};
use crate::array::shape_text;
use crate::cluster::World;
use crate::engine::{Merger, verify_on};
use crate::error::{Error, Result};
use crate::option::value::{Numbers, parser};
use crate::output::claim::Claim;
use crate::output::{
    Compression, FailedPosition, JobState, Merge, OutputPaths, ShardStatus, Status,
};

const REASONS_SHOWN: usize = 50;
const PIECE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub(super) struct Target {
    /// The job's output, as given to `run -o`
    #[arg(value_name = "OUT.h5")]
    pub output: PathBuf,
}

#[derive(clap::Args)]
pub(super) struct MergeArgs {
    #[command(flatten)]
    target: Target,
    /// Which merged files to make: OUT.h5 and the shards' virtual.h5, only that, or none
    #[arg(long, value_name = "both|virtual|none", default_value_t)]
    merge: Merge,
    /// How to compress OUT.h5 [default: as the shards are]
    #[arg(long, value_name = "none|gzip[:LEVEL]|lzf|zstd[:LEVEL]|bitshuffle")]
    compression: Option<Compression>,
    /// The chunk shape of each result with that many axes; -1 is a whole axis
    #[arg(long, value_name = "SHAPE", value_parser = parser::<Numbers>(), allow_hyphen_values = true)]
    chunks: Option<Numbers>,
    /// Let only rank 0 write OUT.h5, where nodes cannot share a file
    #[arg(long)]
    single_writer: bool,
    /// Delete the shards once OUT.h5 is verified and durable
    #[arg(long)]
    delete_shards: bool,
}

pub(super) fn status(output: &Path, global: Global) -> Result<u8> {
    let status = Status::of(output)?;
    summary::warn_of_changed_input(status.input_changed.as_ref());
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
    let slabs = status.resliced_slabs.map(|it| format!("{it} slab(s) of the input are re-sliced"));
    let is_left = status.following && !Claim::is_held(&OutputPaths::of_existing(output)?);
    let left = is_left.then(|| "no run follows it now: the same command goes on".to_owned());
    let lines = [status.to_string()].into_iter().chain(left).chain(slabs);
    let lines = lines.chain(summary::files(&status));
    let lines = lines.chain(summary::damaged_files(&status));
    let lines = lines.chain(summary::missing_files(&status).map(String::from));
    let lines = lines.chain(summary::failures(&status, REASONS_SHOWN));
    let lines = lines.chain(summary::suspects(&status)).chain(shards);
    print(lines.map(|line| line + "\n").collect::<String>()).map(|()| exit::SUCCESS)
}

/// The list may not fit in memory, so it is printed piece by piece.
pub(super) fn failures(target: &Target, global: Global) -> Result<u8> {
    let mut text = String::from(if global.json { r#"{"failures":["# } else { "" });
    let mut count = 0;
    FailedPosition::for_each(&target.output, |failed| {
        if global.json {
            text += if count > 0 { "," } else { "" };
            text += &serde_json::to_string(&failed).map_err(Error::io)?;
        } else {
            let reason = failed.reason.replace(char::is_control, " ");
            let stage = failed.stage.map_or(String::new(), |it| format!("in stage {it}: "));
            text += &format!("{}\t{stage}{reason}\n", shape_text(&failed.position));
        }
        count += 1;
        if text.len() > PIECE_BYTES { print(std::mem::take(&mut text)) } else { Ok(()) }
    })?;
    print(text + if global.json { "]}\n" } else { "" })?;
    if count == 0 {
        log::info!("no position has failed");
    }
    Ok(exit::SUCCESS)
}

pub(super) fn verify(target: &Target, world: &World, global: Global) -> Result<u8> {
    let verification = verify_on(world, &target.output)?;
    if world.rank() > 0 {
        return Ok(if verification.problems.is_empty() { exit::SUCCESS } else { exit::ERROR });
    }
    summary::warn_of_changed_input(verification.input_changed.as_ref());
    global.json.then(|| print_json(&verification)).transpose()?;
    if verification.problems.is_empty() {
        log::info!("{} file(s) match their checksums", verification.files);
        return Ok(exit::SUCCESS);
    }
    verification.problems.iter().for_each(|problem| log_line("error: ", problem));
    log::info!("run the job again to recompute what is lost");
    Ok(exit::ERROR)
}

/// `may_have_twins` says that other tasks of a launcher may be making the same merge by themselves.
pub(super) fn merge(
    arguments: &MergeArgs,
    world: &World,
    may_have_twins: bool,
    global: Global,
) -> Result<u8> {
    let mut merger = Merger::new()
        .merge(arguments.merge)
        .delete_shards(arguments.delete_shards)
        .single_writer(arguments.single_writer)
        .waiting_its_turn(may_have_twins)
        .stop_on_signals(true)
        .give_up_with(super::run::give_up);
    if let Some(compression) = arguments.compression {
        merger = merger.compression(compression);
    }
    if let Some(chunks) = &arguments.chunks {
        merger = merger.chunks(chunks);
    }
    let status = merger.run_on(world, &arguments.target.output)?;
    if world.rank() > 0 {
        return Ok(status.state.exit_status());
    }
    log::info!("{status}");
    summary::files(&status).for_each(|line| log::info!("{line}"));
    if status.state == JobState::Partial && status.merged_bytes.is_some() {
        log::warn!("the merge was stopped. The same command goes on with it");
    } else if status.state == JobState::Partial {
        log::warn!("the job is not finished. Run it again to finish and merge it");
    }
    global.json.then(|| print_json(&status)).transpose()?;
    Ok(status.state.exit_status())
}
