//! Attributes.

use std::ffi::CString;

use half::f16;
use hdf5::Location;
use hdf5::types::{FixedAscii, VarLenUnicode};
use hdf5_sys::h5a::H5Aopen_by_name;
use hdf5_sys::h5p::H5P_DEFAULT;

use super::format::StoredType;
use super::{ElementType, NewObject, Plain};
use crate::array::{DType, Element, Numbers, Value, bytes_of};
use crate::error::{Context, Error, Result};

const TAG_BYTES: usize = 32;

pub(crate) fn write_attribute<T: Element>(object: &NewObject, name: &str, value: &T) -> Result<()> {
    object.add_attribute(name, (StoredType::Number(T::DTYPE), &[]), bytes_of(&[*value]))
}

/// Writes a variable-length UTF-8 string, which h5py reads as `str`.
pub(crate) fn write_text_attribute(object: &NewObject, name: &str, text: &str) -> Result<()> {
    object.add_attribute(name, (StoredType::Text, &[]), &object.store_texts(&[text])?)
}

/// The values must take less than 64 KiB.
pub(crate) fn write_list_attribute<T: Element>(
    object: &NewObject,
    name: &str,
    values: &[T],
) -> Result<()> {
    object.add_attribute(name, (StoredType::Number(T::DTYPE), &[values.len()]), bytes_of(values))
}

pub(crate) fn write_texts_attribute(
    object: &NewObject,
    name: &str,
    texts: &[impl AsRef<str>],
) -> Result<()> {
    object.add_attribute(name, (StoredType::Text, &[texts.len()]), &object.store_texts(texts)?)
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
    object: &NewObject,
    name: &str,
    numbers: &Numbers,
) -> Result<()> {
    let (values, dtype) = (numbers.values(), numbers.dtype);
    let shape = if values.len() == 1 { &[][..] } else { &[values.len()] };
    let bytes = Vec::from_iter(values.iter().flat_map(|&value| nearest_bytes(value, dtype)));
    object.add_attribute(name, (StoredType::Number(dtype), shape), &bytes)
}

/// Those of the nearest value that a type of real numbers has.
fn nearest_bytes(value: Value, dtype: DType) -> Vec<u8> {
    match dtype {
        DType::F16 => f16::from_f64(value.float()).to_ne_bytes().into(),
        DType::F32 => (value.float() as f32).to_ne_bytes().into(),
        DType::F64 => value.float().to_ne_bytes().into(),
        _ => {
            let span = 1_i128 << (8 * dtype.size());
            let least = if dtype.is_signed_integer() { -span / 2 } else { 0 };
            let whole = value.integer().unwrap_or(value.float() as i128);
            let mut bytes = Vec::from(whole.clamp(least, least + span - 1).to_le_bytes());
            bytes.truncate(dtype.size());
            if cfg!(target_endian = "big") {
                bytes.reverse();
            }
            bytes
        }
    }
}

/// Reads what [`write_text_attribute`] wrote.
pub(crate) fn read_text_attribute(object: &Location, name: &str) -> Result<String> {
    let text = object.attr(name).and_then(|attribute| attribute.read_scalar::<VarLenUnicode>());
    let text = text.plain().with_context(|| format!("attribute '{name}'"))?;
    Ok(String::from_utf8_lossy(text.as_bytes()).into_owned())
}

/// Reads such an attribute of a member of `group`, and the member's address. That is not opened,
/// since the library would read all the mappings of a virtual dataset.
pub(crate) fn peek_text_attribute(
    group: &Location,
    member: &str,
    name: &str,
) -> Result<(String, u64)> {
    let names = [member, name].map(|name| CString::new(name).expect("the name is a constant"));
    let ([object, name], plain) = (names.each_ref().map(|name| name.as_ptr()), H5P_DEFAULT);
    // SAFETY: the names end in NUL, and the new identifier has no other owner.
    let attribute: hdf5::Attribute = unsafe {
        hdf5::from_id(checked!(H5Aopen_by_name(group.id(), object, name, plain, plain))?).plain()?
    };
    let text = attribute.read_scalar::<VarLenUnicode>().plain()?;
    let text = if text.as_ptr().is_null() { &[] } else { text.as_bytes() };
    Ok((String::from_utf8_lossy(text).into_owned(), super::references::address_of(group, member)?))
}

/// Writes at most 32 ASCII characters inside the object's header. That has a checksum, and the
/// heap that holds variable-length strings has none.
pub(crate) fn write_tag(object: &NewObject, name: &str, tag: &str) -> Result<()> {
    if !tag.is_ascii() || tag.len() > TAG_BYTES {
        return Err(Error::io(format!("{tag:?} is no tag")));
    }
    let padded = format!("{tag:\0<TAG_BYTES$}");
    object.add_attribute(name, (StoredType::Tag(TAG_BYTES), &[]), padded.as_bytes())
}

pub(crate) fn read_tag(object: &Location, name: &str) -> Result<String> {
    let tag =
        object.attr(name).and_then(|attribute| attribute.read_scalar::<FixedAscii<TAG_BYTES>>());
    Ok(String::from_utf8_lossy(
        tag.plain().with_context(|| format!("attribute '{name}'"))?.as_bytes(),
    )
    .into_owned())
}
