//! The command `preview`.

use std::path::PathBuf;

use super::{Global, exit, print_json};
use crate::error::Result;
use crate::option::axis::GivenAxis;
use crate::preview::{self, Choice, Request};

#[derive(clap::Args)]
pub(super) struct PreviewArgs {
    /// The job's output, as given to `run -o`
    #[arg(value_name = "OUT.h5")]
    job: PathBuf,
    /// The picture. It replaces an earlier PNG, and no other file
    #[arg(short, long, value_name = "FILE.png")]
    output: PathBuf,
    /// The result to draw [default: the first]
    #[arg(long, value_name = "NAME")]
    result: Option<String>,
    /// Draw which positions are done, pending, failed and masked
    #[arg(long, conflicts_with_all = ["result", "log"])]
    status: bool,
    /// The result's axes to draw, by name or number: X for a line or Y,X for a map; others are averaged
    #[arg(long, value_name = "AXES", value_delimiter = ',', allow_hyphen_values = true)]
    axes: Vec<GivenAxis>,
    /// A NumPy-style slice of the result, such as 3,4 or :,:,100, or labels by axis, such as energy=6.4; --axes counts the axes before it
    #[arg(long, value_name = "SLICE", allow_hyphen_values = true)]
    select: Option<String>,
    /// Use a logarithmic scale, on which values of zero and less lie at the bottom
    #[arg(long)]
    log: bool,
}

pub(super) fn run(arguments: PreviewArgs, global: Global) -> Result<u8> {
    let choice = match arguments.result {
        Some(name) => Choice::Result(name),
        None if arguments.status => Choice::Status,
        None => Choice::Evident,
    };
    let offers_others = matches!(choice, Choice::Evident);
    let request = Request {
        choice,
        axes: arguments.axes,
        select: arguments.select,
        logarithmic: arguments.log,
    };
    let preview = preview::draw(&arguments.job, &request, &arguments.output)?;
    log::info!("{}: {}; {}", preview.file.display(), preview.title, preview.notes.join("; "));
    if offers_others && preview.results.len() > 1 {
        log::info!("--result chooses among {}", preview.results.join(", "));
    }
    global.json.then(|| print_json(&preview)).transpose()?;
    Ok(exit::SUCCESS)
}
