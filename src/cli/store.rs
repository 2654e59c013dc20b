//! `shardwise store`: create, survey and merge a store that independent programs fill.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value, json};

use crate::array::{DType, shape_text};
use crate::error::Result;
use crate::output::Compression;
use crate::source::Absent;
use crate::store::{Deletion, Merger, NewStore, Status, Store};

#[derive(Debug, Subcommand)]
pub(super) enum StoreCommand {
    /// Create an index and empty parts
    Create(CreateArgs),
    /// Count the parts by flag, and list those that are unfinished or unreadable
    Status(StatusArgs),
    /// Make one ordinary file of the parts; after an interruption, run it again
    Merge(MergeArgs),
}

#[derive(Debug, Args)]
#[command(group = clap::ArgGroup::new("layout").args(["parts", "shape"]).required(true))]
pub(super) struct CreateArgs {
    /// A path whose file name holds {}, where the index takes ALL and a part its number
    pattern: PathBuf,
    /// The type of the elements, by NumPy's name: float32, complex64, uint16, ...
    #[arg(long)]
    dtype: DType,
    /// Stack this many parts along a new axis
    #[arg(long, value_name = "N", requires = "part_shape")]
    parts: Option<usize>,
    /// The shape of each stacked part
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', conflicts_with = "shape")]
    part_shape: Vec<usize>,
    /// Where the new axis goes
    #[arg(long, value_enum, default_value = "last", conflicts_with = "shape")]
    axis: NewAxis,
    /// Instead, cut an array of this shape along its first axis, as skerch 1.2 does
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "rows_per_part")]
    shape: Vec<usize>,
    /// The rows in each part of --shape; the last may have fewer
    #[arg(long, value_name = "N", conflicts_with = "parts")]
    rows_per_part: Option<usize>,
    /// none, gzip[:LEVEL] or lzf
    #[arg(long, default_value = "lzf")]
    compression: Compression,
    /// Delete an existing store of these names
    #[arg(long)]
    overwrite: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum NewAxis {
    First,
    Last,
}

#[derive(Debug, Args)]
pub(super) struct StatusArgs {
    /// The index, or a merged file
    index: PathBuf,
    /// The flag of a finished part [default: any but "initialized"]
    #[arg(long, value_name = "TEXT")]
    check_flag: Option<String>,
    /// Read all the data too, to find chunks that do not decode
    #[arg(long)]
    check_data: bool,
    /// Print only the parts still to do, as `sbatch --array` takes them
    #[arg(long)]
    array: bool,
}

#[derive(Debug, Args)]
pub(super) struct MergeArgs {
    /// The index
    index: PathBuf,
    /// Write this file instead of replacing the index
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Refuse unless every flag is this text
    #[arg(long, value_name = "TEXT")]
    check_flag: Option<String>,
    /// Whether parts that nobody has filled are merged as zeros, or refused
    #[arg(long, value_name = "fill|error", default_value = "error", hide_possible_values = true)]
    absent: Absent,
    /// none, gzip[:LEVEL] or lzf [default: as the parts]
    #[arg(long)]
    compression: Option<Compression>,
    /// Delete the parts and their index once the merged file is verified and durable
    #[arg(long)]
    delete_parts: bool,
    /// As --delete-parts, a few parts at a time, for a disk too small for two copies
    #[arg(long)]
    delete_as_it_goes: bool,
    /// Replace an output that holds something else, or parts' values that have changed since
    #[arg(long)]
    overwrite: bool,
}

pub(super) fn run(command: StoreCommand, json: bool) -> Result<()> {
    let (fields, text) = match command {
        StoreCommand::Create(args) => summary("created", &create(args)?),
        StoreCommand::Status(args) => status(args)?,
        StoreCommand::Merge(args) => summary("merged", &merge(args)?),
    };
    if json { super::print_json(&fields) } else { super::print(text + "\n") }
}

fn create(args: CreateArgs) -> Result<Store> {
    let CreateArgs { pattern, dtype, part_shape, .. } = args;
    let store = match (args.parts, args.axis) {
        (Some(n), NewAxis::Last) => NewStore::along_last_axis(pattern, &part_shape, n, dtype),
        (Some(n), NewAxis::First) => NewStore::along_first_axis(pattern, &part_shape, n, dtype),
        (None, _) => {
            NewStore::of_rows(pattern, &args.shape, args.rows_per_part.unwrap_or(0), dtype)
        }
    };
    store.compression(args.compression).overwrite(args.overwrite).create()
}

fn merge(args: MergeArgs) -> Result<Store> {
    let deletion = match (args.delete_as_it_goes, args.delete_parts) {
        (true, _) => Deletion::AsItGoes,
        (false, true) => Deletion::Afterwards,
        (false, false) => Deletion::Never,
    };
    let mut merge =
        Merger::new(args.index).absent(args.absent).deletion(deletion).overwrite(args.overwrite);
    if let Some(output) = args.output {
        merge = merge.output(output);
    }
    if let Some(flag) = args.check_flag {
        merge = merge.check_flag(flag);
    }
    if let Some(compression) = args.compression {
        merge = merge.compression(compression);
    }
    merge.run()
}

fn summary(state: &str, store: &Store) -> (Value, String) {
    let (path, parts, dtype) = (store.path().display(), store.part_count(), store.dtype());
    let fields = json!({
        "state": state,
        "path": path.to_string(),
        "merged": store.is_merged(),
        "shape": store.shape(),
        "dtype": dtype,
        "parts": parts,
    });
    (fields, format!("{path}: {state}; {dtype} {}, {parts} parts", shape_text(store.shape())))
}

fn status(args: StatusArgs) -> Result<(Value, String)> {
    let store = Store::open(args.index)?;
    let survey = if args.check_data { Store::status_with_data } else { Store::status };
    let status = survey(&store, args.check_flag.as_deref())?;
    let (mut fields, heading) =
        summary(if status.is_complete() { "complete" } else { "partial" }, &store);
    fields["flags"] = json!(status.flags);
    fields["unfinished"] = json!(status.unfinished);
    fields["unreadable"] = status.unreadable.keys().copied().collect();
    fields["reasons"] = status.unreadable.values().cloned().collect();
    fields["sbatch_array"] = status.sbatch_array().into();
    Ok((fields, if args.array { status.sbatch_array() } else { report(heading, &status) }))
}

fn report(heading: String, status: &Status) -> String {
    const MAX_REASONS: usize = 10;
    let mut lines = vec![heading];
    lines.extend(status.flags.iter().map(|(flag, count)| format!("{count:>8}  {flag:?}")));
    if !status.unreadable.is_empty() {
        lines.push(format!("{:>8}  unreadable", status.unreadable.len()));
        let reasons = status.unreadable.values().take(MAX_REASONS);
        lines.extend(reasons.map(|reason| format!("{:10}{reason}", "")));
    }
    if !status.is_complete() {
        lines.push(format!("still to do: --array={}", status.sbatch_array()));
    }
    lines.join("\n")
}
