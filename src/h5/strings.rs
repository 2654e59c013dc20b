//! Datasets and attributes of strings.

use std::ops::Range;

use hdf5::globals::H5P_DATASET_XFER;
use hdf5::types::{TypeDescriptor, VarLenAscii, VarLenUnicode};
use hdf5::{Dataset, Dataspace, Datatype, H5Type, Location, PropertyList};
use hdf5_sys::h5a::H5Aread;
use hdf5_sys::h5d::{H5Dread, H5Dwrite};
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pcreate, H5Pset_buffer};

use super::Plain;
use super::names::{attribute, escape_name};
use super::raw::selection;
use crate::array::Region;
use crate::error::{Error, Result};

/// By default the library zeroes two buffers of 1 MiB for every transfer of strings.
const CONVERSION_BYTES: usize = 16 << 10;

/// Variable-length UTF-8, as h5py's `string_dtype()`.
fn string_datatype() -> Result<Datatype> {
    Datatype::from_type::<VarLenUnicode>().plain()
}

/// A macro, since the two kinds of string share no trait. One never written is a null pointer.
macro_rules! texts {
    ($strings:expr, $decode:expr) => {
        Ok($strings
            .iter()
            .map(|s| $decode(if s.as_ptr().is_null() { &[] } else { s.as_bytes() }))
            .collect())
    };
}

/// A fixed string ends at its first NUL, whatever follows.
fn before_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(before_nul(bytes)).into_owned()
}

/// Reads from a list of strings of any kind, or from a single one. Bad UTF-8 is replaced.
pub(crate) fn read_strings(dataset: &Dataset, range: Range<usize>) -> Result<Vec<String>> {
    read_strings_in(dataset, &box_of(dataset, range))
}

/// The same for a box of an array of them, in C order.
pub(crate) fn read_strings_in(dataset: &Dataset, region: &Region) -> Result<Vec<String>> {
    match dataset.dtype().and_then(|stored| stored.to_descriptor()).plain()? {
        TypeDescriptor::VarLenUnicode => texts!(read_box::<VarLenUnicode>(dataset, region)?, text),
        TypeDescriptor::VarLenAscii => texts!(read_box::<VarLenAscii>(dataset, region)?, text),
        TypeDescriptor::FixedAscii(width) | TypeDescriptor::FixedUnicode(width) => {
            Ok(read_fixed(dataset, region, width)?.chunks(width.max(1)).map(text).collect())
        }
        other => Err(Error::input(format!("it holds {other}, not text"))),
    }
}

/// The chunk shape of a dataset of strings.
///
/// A dataset that is open twice remembers the file that it was last read through. If that is closed
/// by now, libhdf5 1.10 crashes as it converts the fill value. So this first reads nothing.
pub(crate) fn chunk_of_strings(dataset: &Dataset) -> Result<Option<Vec<usize>>> {
    let (dtype, space) = (dataset.dtype().plain()?, dataset.space().plain()?);
    Ok(hdf5::sync::sync(|| {
        let (mut unused, none) = ([0_u64; 2], space.id());
        // SAFETY: the handles are open, and with nothing selected nothing is written.
        unsafe {
            if hdf5_sys::h5s::H5Sselect_none(none) >= 0 {
                let (target, default) = (unused.as_mut_ptr().cast(), hdf5_sys::h5p::H5P_DEFAULT);
                hdf5_sys::h5d::H5Dread(dataset.id(), dtype.id(), none, none, default, target);
            }
        }
        dataset.chunk()
    }))
}

pub(crate) fn holds_strings(dataset: &Dataset) -> bool {
    use TypeDescriptor::{FixedAscii, FixedUnicode, VarLenAscii, VarLenUnicode};
    let stored = dataset.dtype().and_then(|stored| stored.to_descriptor());
    matches!(stored, Ok(FixedAscii(_) | FixedUnicode(_) | VarLenAscii | VarLenUnicode))
}

/// A range of a list. Any other dataset is taken whole.
fn box_of(dataset: &Dataset, range: Range<usize>) -> Region {
    if dataset.ndim() == 1 {
        [range].into_iter().collect()
    } else {
        Region::whole(&dataset.shape())
    }
}

/// Reads an attribute of one string or many, of any kind.
pub(crate) fn read_strings_attribute(object: &Location, name: &str) -> Result<Vec<String>> {
    decode_attribute(object, name, text)
}

/// Reads an attribute whose strings name other objects, and spells them as links' names are.
pub(crate) fn read_names_attribute(object: &Location, name: &str) -> Result<Vec<String>> {
    decode_attribute(object, name, |bytes| escape_name(before_nul(bytes)))
}

fn decode_attribute(
    object: &Location,
    name: &str,
    decode: fn(&[u8]) -> String,
) -> Result<Vec<String>> {
    let attribute = attribute(object, name)?;
    let stored = attribute.dtype().plain()?;
    match stored.to_descriptor().plain()? {
        _ if attribute.size() == 0 => Ok(Vec::new()),
        TypeDescriptor::VarLenUnicode => {
            texts!(attribute.read_raw::<VarLenUnicode>().plain()?, decode)
        }
        TypeDescriptor::VarLenAscii => texts!(attribute.read_raw::<VarLenAscii>().plain()?, decode),
        TypeDescriptor::FixedAscii(width) | TypeDescriptor::FixedUnicode(width) => {
            let mut bytes = vec![0u8; attribute.size() * width];
            // SAFETY: `bytes` has room for the attribute in the stored type.
            unsafe { checked!(H5Aread(attribute.id(), stored.id(), bytes.as_mut_ptr().cast()))? };
            Ok(bytes.chunks(width.max(1)).map(decode).collect())
        }
        other => Err(Error::input(format!("it holds {other}, not text"))),
    }
}

/// The file space, memory space and options for a transfer of `region`.
fn transfer(dataset: &Dataset, region: &Region) -> Result<(Dataspace, Dataspace, PropertyList)> {
    let none = std::ptr::null_mut();
    // SAFETY: the new identifier has no other owner, and null asks the library for its own buffers.
    let options = unsafe {
        let options: PropertyList =
            hdf5::from_id(checked!(H5Pcreate(*H5P_DATASET_XFER))?).plain()?;
        checked!(H5Pset_buffer(options.id(), CONVERSION_BYTES, none, none)).map(|_| options)?
    };
    Ok((selection(&dataset.shape(), region)?, Dataspace::try_new(region.len()).plain()?, options))
}

/// `T` is one of the variable-length string types.
fn read_box<T: H5Type>(dataset: &Dataset, region: &Region) -> Result<Vec<T>> {
    let ((file, memory, options), datatype) =
        (transfer(dataset, region)?, Datatype::from_type::<T>().plain()?);
    let mut strings = Vec::<T>::with_capacity(memory.size());
    // SAFETY: there is room for the selection. Each element is a pointer, which is null unless the
    // library sets it to memory from `malloc`, as these types expect.
    unsafe {
        strings.as_mut_ptr().write_bytes(0, memory.size());
        let target = strings.as_mut_ptr().cast();
        checked!(H5Dread(
            dataset.id(),
            datatype.id(),
            memory.id(),
            file.id(),
            options.id(),
            target
        ))?;
        strings.set_len(memory.size());
    }
    Ok(strings)
}

fn read_fixed(dataset: &Dataset, region: &Region, width: usize) -> Result<Vec<u8>> {
    let (file, memory, _) = transfer(dataset, region)?;
    let (stored, mut bytes) = (dataset.dtype().plain()?, vec![0u8; memory.size() * width]);
    let target = bytes.as_mut_ptr().cast();
    // SAFETY: `bytes` has room for the selection in the stored type.
    unsafe {
        checked!(H5Dread(dataset.id(), stored.id(), memory.id(), file.id(), H5P_DEFAULT, target))?;
    }
    Ok(bytes)
}

pub(super) fn check_has_no_nul(text: &str) -> Result<()> {
    match text.contains('\0') {
        true => Err(Error::usage(format!("the text {text:?} holds a NUL"))),
        false => Ok(()),
    }
}

/// Writes into a list of variable-length strings, from index `start` on.
pub(crate) fn write_strings(dataset: &Dataset, start: usize, strings: &[String]) -> Result<()> {
    let parse = |text: &String| check_has_no_nul(text).map(|()| text.parse().expect("it has none"));
    let values = strings.iter().map(parse).collect::<Result<Vec<VarLenUnicode>>>()?;
    let ((file, memory, options), datatype) =
        (transfer(dataset, &box_of(dataset, start..start + values.len()))?, string_datatype()?);
    assert_eq!(memory.size(), values.len(), "one string for each element");
    let source = values.as_ptr().cast();
    // SAFETY: `values` holds one string of that type for each selected element.
    unsafe {
        checked!(H5Dwrite(
            dataset.id(),
            datatype.id(),
            memory.id(),
            file.id(),
            options.id(),
            source
        ))
        .map(drop)
    }
}
