//! FITS, the format of astronomy: images as they are, and in compressed tiles.

mod axes;
mod contents;
mod decoding;
mod hdu;
mod header;
mod quantised;
mod rice;
mod table;
mod tiles;
mod values;

use std::sync::Arc;

use contents::Contents;
use hdu::{Hdu, Kind};
use tiles::Tiles;
use values::Pixels;

use crate::error::{Error, Result};
use crate::source::formats::catalog::{Listing, normalised};
use crate::source::input::{OpenArray, Reader, SourceMetadata, check_shape};
use crate::source::storage::cache::Shared;
use crate::source::storage::chunked::Chunked;
use crate::source::storage::flat::Fixup;
use crate::source::storage::input_file::InputFile;
use crate::source::storage::strided::{InFile, Strided};
use crate::source::{ArrayDescription, ArrayLabels, ArrayPath};

pub(super) const MAGIC: &[u8] = b"SIMPLE  =";
const LAYOUT: &str = "fits";

pub(in crate::source) fn open(
    path: &ArrayPath,
    file: InputFile,
    shared: &Arc<Shared>,
) -> Result<OpenArray> {
    let hdu = contents::find(&file, &name_of(path))?;
    let (pixels, shape) = (Pixels::of(&hdu), hdu.shape.clone());
    let (dtype, size) = (pixels.dtype, pixels.dtype.size());
    let reader: Box<dyn Reader> = match &hdu.kind {
        Kind::Image => {
            check_shape(&shape, size)?;
            let fixup = match pixels.is_shifted() {
                true => Fixup::Shift { size, swapped: true },
                false => Fixup::new(dtype, true),
            };
            let bytes = Box::new(InFile { file, offset: hdu.header.end });
            Box::new(Strided::dense(bytes, (&shape, dtype), fixup, shared))
        }
        Kind::Tiled => {
            let tiles = Tiles::new(file, &hdu)?;
            let grid = (shape.clone(), tiles.chunk.clone());
            Box::new(Chunked::of_file(path, tiles, grid, dtype, shared))
        }
        Kind::Empty => {
            return Err(Error::input("that HDU has no data; `inspect` lists those that do"));
        }
        Kind::Table => return Err(not_read(&hdu, "a table")),
        Kind::RandomGroups => return Err(not_read(&hdu, "in random groups")),
        Kind::Other(name) => return Err(not_read(&hdu, &format!("an extension of type {name}"))),
    };
    let (declared, own_path) = (values::declared(&hdu), path.clone());
    let description = ArrayDescription::new(declared, move || {
        ArrayLabels::of_file(&own_path, &hdu.shape, |it| axes::labels(&hdu.header, &hdu.shape, it))
    });
    let is_image = shape.len() == 2;
    let about =
        SourceMetadata { layout: LAYOUT, is_image, description, ..SourceMetadata::default() };
    OpenArray::of_file(path, (shape, dtype), reader, about, shared)
}

/// Every HDU that has data, or the one that `path` names.
pub(in crate::source) fn list(path: &ArrayPath) -> Result<Listing> {
    let (file, name) = (InputFile::open(path.file())?, name_of(path));
    let contents = Contents::of(&file)?;
    if name.is_empty() { Ok(contents.listing()) } else { contents.listing_of(&name) }
}

fn name_of(path: &ArrayPath) -> String {
    normalised(path.dataset())[1..].to_owned()
}

/// `what` completes "HDU 1 is".
fn not_read(hdu: &Hdu, what: &str) -> Error {
    let number = hdu.number;
    let array = match hdu.kind {
        Kind::Table => format!("fits.getdata(FILE, {number})[COLUMN]"),
        Kind::RandomGroups => "fits.getdata(FILE).data".to_owned(),
        Kind::Tiled => format!("fits.open(FILE)[{number}].section"),
        _ => format!("fits.open(FILE)[{number}].data"),
    };
    Error::input(format!(
        "HDU {number} is {what}, which shardwise does not read; in Python, after `from astropy.io \
         import fits`, pass {array}"
    ))
}
