//! Lists of strings, such as the names of a model's columns.

use super::detect::Format;
use super::netcdf;
use crate::error::{Context, Result};
use crate::source::{ArrayPath, formats::hdf5, formats::headers, formats::zarr};

/// Reads a dataset of strings, or an attribute, which is named as `/path/to/object@attribute`.
pub(in crate::source) fn read(path: &ArrayPath) -> Result<Vec<String>> {
    let (file, name) = (path.file(), path.dataset().unwrap_or("/"));
    file.metadata().context(format!("cannot read {}", file.display()))?;
    let format = Format::of(file, None);
    let texts = if format == Ok(Format::Zarr) {
        zarr::read_texts(file, name)
    } else if file.extension().is_some_and(|it| it == "npz") {
        headers::read_word(file, name).map(|word| vec![word])
    } else if format == Ok(Format::Netcdf) {
        netcdf::read_texts(path)
    } else {
        hdf5::read_texts(file, name)
    };
    texts.with_context(|| format!("cannot read the strings {path}"))
}
