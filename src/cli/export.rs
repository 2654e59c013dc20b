//! The command `export`.

use std::path::PathBuf;

use super::{Global, exit, print_json};
use crate::array::{DType, shape_text};
use crate::error::Result;
use crate::export::{self, Export, Rescale};
use crate::option::axis::GivenAxes;
use crate::option::value::parser;

#[derive(clap::Args)]
pub(super) struct ExportArgs {
    /// The job's output, as given to `run -o`
    #[arg(value_name = "OUT.h5")]
    job: PathBuf,
    /// x.tif for one stack, 'x_{}.tif' for a numbered file for each image, or x.npy
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The result to write, or status; needed if there are several
    #[arg(long, value_name = "NAME")]
    result: Option<String>,
    /// A NumPy-style slice of the result, such as 0:10,:,100, or labels by axis, such as energy=6.2:6.6
    #[arg(long, value_name = "SLICE", allow_hyphen_values = true)]
    select: Option<String>,
    /// The result's axes that make an image, named, or numbered before --select [default: the last two]
    #[arg(long, value_name = "Y,X", value_parser = parser::<GivenAxes>(), allow_hyphen_values = true)]
    axes: Option<GivenAxes>,
    /// Convert to this type, such as float32. Values round to a float; one that does not fit is an error
    #[arg(long, value_name = "TYPE")]
    dtype: Option<DType>,
    /// Stretch these values, or percentiles as in 0.5%:99.5%, over the integers of --dtype, and clip the rest
    #[arg(long, value_name = "LOW:HIGH", allow_hyphen_values = true)]
    rescale: Option<Rescale>,
    /// Replace files that exist
    #[arg(long)]
    overwrite: bool,
}

pub(super) fn run(arguments: &ExportArgs, global: Global) -> Result<u8> {
    let ExportArgs { job, output, result, select, axes, dtype, rescale, overwrite } = arguments;
    let (dtype, rescale, overwrite) = (*dtype, *rescale, *overwrite);
    let (result, select, axes) = (result.as_deref(), select.as_deref(), axes.as_deref());
    let request = Export { result, file: output, select, axes, dtype, rescale, overwrite };
    let exported = export::run(job, &request)?;
    let (name, shape) = (&exported.result, shape_text(&exported.shape));
    let files =
        if exported.files == 1 { String::new() } else { format!(", in {} files", exported.files) };
    log::info!("{}: '{name}', {} of shape {shape}{files}", output.display(), exported.dtype);
    if let Some(it) = &exported.rescale {
        let (low, high, scale, offset) = (it.low, it.high, it.scale, it.offset);
        log::info!("rescaled from {low} to {high}: a value is {scale} * integer + {offset}");
    }
    exported.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    global.json.then(|| print_json(&exported)).transpose()?;
    Ok(exit::SUCCESS)
}
