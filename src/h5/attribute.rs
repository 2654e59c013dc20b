//! Scalar attributes.

use hdf5::types::VarLenUnicode;
use hdf5::{H5Type, Location};

use super::Plain;
use crate::error::{Context, Error, Result};

pub(crate) fn write_attribute<T: H5Type>(object: &Location, name: &str, value: &T) -> Result<()> {
    object.new_attr::<T>().create(name).and_then(|attribute| attribute.write_scalar(value)).plain()
}

/// Writes a variable-length UTF-8 string, which h5py reads as `str`.
pub(crate) fn write_text_attribute(object: &Location, name: &str, text: &str) -> Result<()> {
    // HDF5 strings end at the first NUL.
    let text: VarLenUnicode = text.replace('\0', "\\0").parse().map_err(Error::io)?;
    write_attribute(object, name, &text)
}

/// Reads what [`write_text_attribute`] wrote.
pub(crate) fn read_text_attribute(object: &Location, name: &str) -> Result<String> {
    let text = object.attr(name).and_then(|attribute| attribute.read_scalar::<VarLenUnicode>());
    let text = text.plain().context(|| format!("attribute '{name}'"))?;
    Ok(String::from_utf8_lossy(text.as_bytes()).into_owned())
}
