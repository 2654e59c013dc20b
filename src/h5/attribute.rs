//! Attributes.

use hdf5::types::{FixedAscii, VarLenUnicode};
use hdf5::{H5Type, Location};

use super::{ElementType, Plain};
use crate::array::{Numbers, Value};
use crate::error::{Context, Error, Result};

pub(crate) fn write_attribute<T: H5Type>(object: &Location, name: &str, value: &T) -> Result<()> {
    object.new_attr::<T>().create(name).and_then(|attribute| attribute.write_scalar(value)).plain()
}

/// Writes a variable-length UTF-8 string, which h5py reads as `str`.
pub(crate) fn write_text_attribute(object: &Location, name: &str, text: &str) -> Result<()> {
    write_attribute(object, name, &unicode(text))
}

pub(crate) fn write_list_attribute<T: H5Type>(
    object: &Location,
    name: &str,
    values: &[T],
) -> Result<()> {
    let attribute = object.new_attr::<T>().shape([values.len()]).create(name).plain()?;
    if values.is_empty() { Ok(()) } else { attribute.write_raw(values).plain() }
}

pub(crate) fn write_texts_attribute(
    object: &Location,
    name: &str,
    texts: &[impl AsRef<str>],
) -> Result<()> {
    write_list_attribute(object, name, &texts.iter().map(unicode).collect::<Vec<_>>())
}

/// `None` unless it holds a few real numbers.
pub(crate) fn read_numbers_attribute(object: &Location, name: &str) -> Option<Numbers> {
    const MOST: usize = 256;
    let attribute = object.attr(name).ok().filter(|attribute| attribute.size() <= MOST)?;
    let dtype = ElementType::new(&attribute.dtype().ok()?, &[], None).ok()?.dtype;
    let mut numbers = match dtype {
        _ if dtype.is_float() => Numbers::floats(attribute.read_raw().ok()?),
        _ if dtype.is_signed_integer() => Numbers::signed(attribute.read_raw().ok()?),
        _ if dtype.is_unsigned_integer() => Numbers::unsigned(attribute.read_raw().ok()?),
        _ => return None,
    };
    numbers.dtype = dtype;
    Some(numbers)
}

/// One number is written as a scalar.
pub(crate) fn write_numbers_attribute(
    object: &Location,
    name: &str,
    numbers: &Numbers,
) -> Result<()> {
    let (values, stored) =
        (numbers.values(), super::datatype(numbers.dtype)?.to_descriptor().plain()?);
    let shape = Vec::from_iter(Some(values.len()).filter(|&len| len != 1));
    let attribute =
        object.new_attr_builder().empty_as(&stored).shape(shape).create(name).plain()?;
    let whole = values.iter().filter_map(|value| value.integer());
    match values[0] {
        Value::Float(_) => attribute.write_raw(&Vec::from_iter(values.iter().map(|it| it.float()))),
        Value::Signed(_) => attribute.write_raw(&Vec::from_iter(whole.map(|it| it as i64))),
        Value::Unsigned(_) => attribute.write_raw(&Vec::from_iter(whole.map(|it| it as u64))),
    }
    .plain()
}

/// HDF5 strings end at the first NUL, so it is spelled out.
pub(super) fn unicode(text: impl AsRef<str>) -> VarLenUnicode {
    text.as_ref().replace('\0', "\\0").parse().expect("no NUL is left")
}

/// Reads what [`write_text_attribute`] wrote.
pub(crate) fn read_text_attribute(object: &Location, name: &str) -> Result<String> {
    let text = object.attr(name).and_then(|attribute| attribute.read_scalar::<VarLenUnicode>());
    let text = text.plain().with_context(|| format!("attribute '{name}'"))?;
    Ok(String::from_utf8_lossy(text.as_bytes()).into_owned())
}

/// Writes at most 32 ASCII characters inside the object's header. That has a checksum, and the
/// heap that holds variable-length strings has none.
pub(crate) fn write_tag(object: &Location, name: &str, tag: &str) -> Result<()> {
    write_attribute(object, name, &FixedAscii::<32>::from_ascii(tag).map_err(Error::io)?)
}

pub(crate) fn read_tag(object: &Location, name: &str) -> Result<String> {
    let tag = object.attr(name).and_then(|attribute| attribute.read_scalar::<FixedAscii<32>>());
    Ok(String::from_utf8_lossy(
        tag.plain().with_context(|| format!("attribute '{name}'"))?.as_bytes(),
    )
    .into_owned())
}
