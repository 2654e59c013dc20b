//! The `inspect` command: the arrays of a file.

use serde_json::{Value, json};

use super::{Global, exit, print, print_json};
use crate::array::shape_text;
use crate::error::Result;
use crate::source::{self, ArrayPath, Description, ListedArray, Listing};

#[derive(clap::Args)]
pub(super) struct InspectArgs {
    /// An HDF5 file or a Zarr folder; FILE::/group shows only that group
    file: ArrayPath,
}

pub(super) fn inspect(InspectArgs { file }: &InspectArgs, global: Global) -> Result<u8> {
    let listing = source::list(file)?;
    if global.json {
        print_json(&as_json(file, &listing))?;
    } else {
        print(as_table(file, &listing) + "\n")?;
    }
    Ok(exit::SUCCESS)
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
    [&[layout], array.filters.as_slice()].concat().join(", ")
}
