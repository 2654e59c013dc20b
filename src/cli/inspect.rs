//! The `inspect` command: the arrays of a file.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Global, exit, print, print_json};
use crate::array::shape_text;
use crate::error::Result;
use crate::option::names::FOLLOW;
use crate::option::value::{Numbers, parser};
use crate::source::{
    ArrayPath, Description, Join, ListedArray, Listing, OpenOptions, Opening, Selection, Source,
    StatedScan,
};

pub(super) const FORMATS: &str = "\
Formats, which are told by their contents:
  HDF5 (NeXus, netCDF-4, USID, EMD, Velox, HyperSpy), Zarr, classic netCDF, TIFF, FITS, DM3, DM4,
  CBF, EDF, MRC, MIB, EMPAD, NPY and NPZ, also in gzip or bzip2.
  Describe a raw file as in 'FILE::type=>u2,shape=-1x256x256,offset=512'.";

#[derive(clap::Args)]
pub(super) struct InspectArgs {
    /// A file, a Zarr folder or a quoted pattern; FILE::/group shows only that group
    file: ArrayPath,
    /// How the matches of a pattern make one array [default: stack single images, else concat]
    #[arg(long, value_name = "concat|stack", hide_possible_values = true, help_heading = "Input")]
    join: Option<Join>,
    /// Split the first axis into these, such as 256,256; one may be -1
    #[arg(long, value_name = "SHAPE", allow_hyphen_values = true, help_heading = "Input", value_parser = parser::<Numbers>())]
    scan_shape: Option<Numbers>,
}

pub(super) fn inspect(arguments: &InspectArgs, global: Global) -> Result<u8> {
    let InspectArgs { file, join, scan_shape } = arguments;
    let opening = Opening { join: *join, ..Opening::default() };
    let listing = opening.list(file)?;
    let names_one =
        matches!(&listing.entries[..], [only] if only.array.as_ref().is_ok_and(|it| it.numeric));
    let mut stated =
        if scan_shape.is_none() { StatedScan::of(file) } else { StatedScan::default() };
    if stated.shape.is_some() {
        stated = stated.fitted_to(&*opening.open(file, OpenOptions::default())?);
    }
    let scan_shape = scan_shape.as_deref().or(stated.shape.as_deref());
    let options = OpenOptions { scan_shape, ..OpenOptions::default() };
    let input = (names_one || listing.default.is_some() || options.scan_shape.is_some())
        .then(|| opening.open(file, options).and_then(AsInput::of));
    // A listing is of most use where the evident array cannot be read.
    let mut input =
        if options.scan_shape.is_some() { input.transpose()? } else { input.and_then(Result::ok) };
    input.iter_mut().for_each(|it| it.warnings.extend(stated.warning.clone()));
    if global.json {
        let mut object = as_json(file, &listing);
        object["input"] = json!(input);
        print_json(&object)?;
    } else {
        print(as_table(file, &listing) + "\n" + &input.map_or(String::new(), |it| it.lines()))?;
    }
    Ok(exit::SUCCESS)
}

/// The array that a job would read.
#[derive(serde::Serialize)]
struct AsInput {
    shape: Vec<usize>,
    dtype: String,
    /// Empty if none has a name.
    axes: Vec<String>,
    parts: usize,
    values: Vec<String>,
    absent: Vec<String>,
    warnings: Vec<String>,
    #[serde(skip)]
    is_made_of_others: bool,
}

impl AsInput {
    fn of(source: Arc<dyn Source>) -> Result<Self> {
        let (info, about, absent) =
            (source.info(), source.about(), Selection::whole(source.clone()).absences(false)?);
        let labels = about.description.labels();
        let named = if labels.names.is_empty() { 0 } else { info.shape.len() };
        Ok(Self {
            axes: (0..named).map(|axis| labels.axis_name(axis)).collect(),
            shape: info.shape.clone(),
            dtype: info.dtype.to_string(),
            parts: about.parts.max(1),
            values: about.description.values.phrases(info.dtype),
            absent: absent.missing_text().into_iter().chain(absent.chunks_text()).collect(),
            warnings: about
                .warnings
                .iter()
                .cloned()
                .chain(about.growth.is_being_written.then(|| {
                    format!("it is still being written, or its writer has died; {FOLLOW} reads it as it grows")
                }))
                .chain(about.description.values.problem.iter().map(ToString::to_string))
                .collect(),
            is_made_of_others: about.first_part.is_some(),
        })
    }

    fn lines(&self) -> String {
        let whole =
            format!("{} {}, from {} part(s)", shape_text(&self.shape), self.dtype, self.parts);
        let whole = Vec::from_iter(self.is_made_of_others.then_some(whole));
        let axes = self.axes.iter().zip(&self.shape).map(|(name, len)| format!("{name} ({len})"));
        let axes = Vec::from_iter(axes);
        let lists = [
            ("array", &whole),
            ("axes", &axes),
            ("values", &self.values),
            ("absent", &self.absent),
            ("warning", &self.warnings),
        ];
        let stated = lists.into_iter().filter(|(_, list)| !list.is_empty());
        stated.map(|(title, list)| format!("{title:8} {}\n", list.join("; "))).collect()
    }
}

fn as_json(path: &ArrayPath, listing: &Listing) -> Value {
    let entry = |ListedArray { path, array }: &ListedArray| {
        let mut object = match array {
            Ok(array) => json!(array),
            Err(error) => json!({"error": error.to_string()}),
        };
        object["path"] = json!(path);
        object
    };
    let arrays: Vec<_> = listing.entries.iter().map(entry).collect();
    json!({"file": path.file().to_string_lossy(), "default": listing.default, "arrays": arrays})
}

fn as_table(path: &ArrayPath, listing: &Listing) -> String {
    if listing.entries.is_empty() {
        return format!("{path} holds no arrays.");
    }
    let arrays = || listing.entries.iter().filter_map(|entry| entry.array.as_ref().ok());
    let paths = column_width(listing.entries.iter().map(|entry| &entry.path));
    let shapes = column_width(arrays().map(|array| shape_text(&array.shape)));
    let types = column_width(arrays().filter(|array| array.numeric).map(|array| &array.dtype));
    let line = |ListedArray { path, array }: &ListedArray| match array {
        Ok(array) => {
            let (shape, dtype) = (shape_text(&array.shape), &array.dtype);
            format!("{path:paths$}  {shape:shapes$}  {dtype:types$}  {}", storage(array))
        }
        Err(error) => format!("{path:paths$}  unreadable: {error}"),
    };
    let mut lines: Vec<_> = listing.entries.iter().map(line).collect();
    if let Some(default) = &listing.default {
        lines.push(format!("\nAs an input, {path} means {default}."));
    }
    lines.join("\n")
}

/// One very long cell juts out instead of widening every line.
fn column_width(cells: impl Iterator<Item = impl AsRef<str>>) -> usize {
    cells.map(|cell| cell.as_ref().chars().count()).max().unwrap_or(0).min(72)
}

fn storage(array: &Description) -> String {
    let layout = match (&array.chunks, &array.shards) {
        (Some(chunks), Some(shards)) => {
            format!("chunks {} in shards {}", shape_text(chunks), shape_text(shards))
        }
        (Some(chunks), None) => format!("chunks {}", shape_text(chunks)),
        (None, _) => array.layout.to_owned(),
    };
    let title = Vec::from_iter(array.title.iter().map(|it| format!("{it:?}")));
    [&[layout], array.filters.as_slice(), &title].concat().join(", ")
}
