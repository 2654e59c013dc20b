//! Object references, and the dimension scales that are made of them.
//!
//! The scales' attributes are read and written here, which spares linking the high-level library.

use std::ffi::CString;

use hdf5::types::VarLenArray;
use hdf5::{Dataset, Dataspace, Datatype, Group, H5Type, Location, ObjectReference1};
use hdf5::{ReferencedObject, from_id};
use hdf5_sys::h5a::{H5Aclose, H5Acreate2, H5Awrite};
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::{H5Tcopy, H5Tset_size};

use super::{Plain, write_attribute, write_list_attribute};
use crate::error::{Error, Result};

const DIMENSION_LIST: &str = "DIMENSION_LIST";
/// How netCDF starts the name of a scale that has a length and no values.
pub(crate) const SCALE_WITHOUT_VALUES: &str =
    "This is a netCDF dimension but not a netCDF variable.";

#[derive(Clone, H5Type)]
#[repr(C)]
struct ScaleUser {
    dataset: ObjectReference1,
    dimension: i32,
}

fn dereference(from: &Location, reference: &ObjectReference1) -> Result<Dataset> {
    match from.dereference(reference).plain()? {
        ReferencedObject::Dataset(dataset) => Ok(dataset),
        _ => Err(Error::input("it refers to something that is no dataset")),
    }
}

/// Where an object's header lies in its file, which is what a reference to it holds. Asking for
/// the object's description instead would make the library read its whole chunk index.
pub(crate) fn object_address(object: &Location) -> Result<u64> {
    let reference = object.reference(".").plain()?;
    // SAFETY: this kind of reference wraps the address, and any bits are a valid number.
    Ok(unsafe { std::mem::transmute::<ObjectReference1, u64>(reference) })
}

/// The dataset that an attribute refers to.
pub(crate) fn read_reference(object: &Location, name: &str) -> Result<Dataset> {
    match object.attr(name).and_then(|attribute| attribute.read_raw()).plain()?[..] {
        [reference] => dereference(object, &reference),
        _ => Err(Error::input("it is not one reference")),
    }
}

pub(crate) fn write_reference(object: &Location, name: &str, target: &str) -> Result<()> {
    write_attribute(object, name, &object.reference::<ObjectReference1>(target).plain()?)
}

/// The scales that are attached to one axis.
pub(crate) fn read_scales(dataset: &Dataset, axis: usize) -> Result<Vec<Dataset>> {
    let Ok(attribute) = dataset.attr(DIMENSION_LIST) else { return Ok(Vec::new()) };
    let lists = attribute.read_raw::<VarLenArray<ObjectReference1>>().plain()?;
    if lists.len() != dataset.ndim() {
        return Err(Error::input(format!("{DIMENSION_LIST} has the wrong length")));
    }
    // An empty list is a null pointer.
    let list = if lists[axis].is_empty() { &[] } else { lists[axis].as_slice() };
    list.iter().map(|reference| dereference(dataset, reference)).collect()
}

/// Makes the dataset at `path` a scale called `name`. `users` are datasets' paths and axes.
pub(crate) fn make_scale(
    root: &Group,
    path: &str,
    name: &str,
    users: &[(&str, usize)],
) -> Result<()> {
    let scale = root.dataset(path).plain()?;
    write_c_string(&scale, "CLASS", "DIMENSION_SCALE")?;
    write_c_string(&scale, "NAME", name)?;
    let user = |&(path, axis): &(&str, usize)| {
        Ok(ScaleUser { dataset: root.reference(path).plain()?, dimension: axis as i32 })
    };
    let users = users.iter().map(user).collect::<Result<Vec<_>>>()?;
    write_list_attribute(&scale, "REFERENCE_LIST", &users)
}

/// The other half of [`make_scale`]: `scales` has a path from the root for each axis.
pub(crate) fn attach_scales(dataset: &Dataset, scales: &[&str]) -> Result<()> {
    let list = |path: &&str| {
        let reference: ObjectReference1 = dataset.reference(&format!("/{path}")).plain()?;
        Ok(VarLenArray::from_slice(&[reference]))
    };
    let lists = scales.iter().map(list).collect::<Result<Vec<_>>>()?;
    if lists.is_empty() { Ok(()) } else { write_list_attribute(dataset, DIMENSION_LIST, &lists) }
}

/// Readers know a scale only by strings of exactly this type.
fn write_c_string(object: &Location, name: &str, text: &str) -> Result<()> {
    let [name, text] = [name, text].map(|text| CString::new(text).map_err(Error::io));
    let (name, text, space) = (name?, text?, Dataspace::try_new(()).plain()?);
    // SAFETY: the new identifiers have no other owner, `name` ends in NUL, and `text` is as long
    // as its type.
    unsafe {
        let string: Datatype = from_id(checked!(H5Tcopy(*hdf5::globals::H5T_C_S1))?).plain()?;
        checked!(H5Tset_size(string.id(), text.as_bytes_with_nul().len()))?;
        let (object, plain) = (object.id(), H5P_DEFAULT);
        let attribute =
            checked!(H5Acreate2(object, name.as_ptr(), string.id(), space.id(), plain, plain))?;
        let written = checked!(H5Awrite(attribute, string.id(), text.as_ptr().cast()));
        checked!(H5Aclose(attribute)).and(written).map(drop)
    }
}
