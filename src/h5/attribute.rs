//! Scalar attributes.

use hdf5::types::{FixedAscii, VarLenUnicode};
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

/// Writes at most 32 ASCII characters inside the object's header. That has a checksum, and the
/// heap that holds variable-length strings has none.
pub(crate) fn write_tag(object: &Location, name: &str, tag: &str) -> Result<()> {
    write_attribute(object, name, &FixedAscii::<32>::from_ascii(tag).map_err(Error::io)?)
}

pub(crate) fn read_tag(object: &Location, name: &str) -> Result<String> {
    let tag = object.attr(name).and_then(|attribute| attribute.read_scalar::<FixedAscii<32>>());
    Ok(String::from_utf8_lossy(tag.plain().context(|| format!("attribute '{name}'"))?.as_bytes())
        .into_owned())
}
