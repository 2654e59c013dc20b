//! The monolithic file as a Zarr v3 group.

mod array;
mod codecs;
mod draft;
mod image;
mod pyramid;

use std::path::{Path, PathBuf};

pub(crate) use array::{ChunkFile, ZarrArray, usual_chunking, write_labels};
pub(crate) use draft::{
    ZarrDraft, discard_drafts, draft_bytes, remove_by_way_of, remove_group, replaced_group,
    undo_replacing,
};
pub(crate) use image::{AxisKind, Image, KnownAxis};
pub(crate) use pyramid::{LEVELS, Level, Pyramid};
use serde_json::Value;

use super::format::{FORMAT_ATTRIBUTE, check_format};
use super::record::RECORD;
use super::{Compression, ResultLayout, Total, result_path};
use crate::error::{Error, Result};

/// The file that describes an array or a group.
pub(super) const DOCUMENT: &str = "zarr.json";
pub(super) const EXTENSION: &str = ".zarr";

/// Whether a folder is a job's output. The root's attributes do not tell, since xarray copies them.
pub(super) fn is_output(folder: &Path) -> bool {
    folder.join(RECORD).join(DOCUMENT).is_file()
}

/// The file in which a monolithic file names its generation.
pub(super) fn head_of(monolithic: &Path) -> PathBuf {
    if monolithic.is_dir() { monolithic.join(DOCUMENT) } else { monolithic.to_owned() }
}

/// A newer format is an error of kind `Refused`.
pub(super) fn check_group_format(folder: &Path) -> Result<()> {
    let root: Value = serde_json::from_slice(&std::fs::read(folder.join(DOCUMENT))?)
        .map_err(|error| Error::io(format!("its {DOCUMENT} is damaged: {error}")))?;
    let format = root["attributes"][FORMAT_ATTRIBUTE].as_u64();
    check_format(format.ok_or_else(|| Error::io("shardwise did not write it"))?)
}

/// Refuses what Zarr cannot hold.
pub(super) fn check(layout: &ResultLayout, compression: Compression) -> Result<()> {
    if compression == Compression::Lzf {
        return Err(Error::usage("Zarr has no lzf; choose zstd, bitshuffle or gzip"));
    }
    let ragged = layout.ragged.iter().map(|it| it.array_of(0));
    layout.arrays().chain(ragged).try_for_each(|array| check_fits_zarr(&array))
}

pub(crate) fn check_fits_zarr(array: &Total) -> Result<()> {
    let (name, dtype) = (array.path.trim_start_matches(&result_path("")), array.dtype);
    if dtype != dtype.in_numpy() {
        return Err(Error::usage(format!(
            "the result '{name}' is of {dtype}, which Zarr does not have; write to HDF5"
        )));
    }
    if name == DOCUMENT {
        return Err(Error::usage(format!("in Zarr, a result cannot be named '{name}'")));
    }
    Ok(())
}
