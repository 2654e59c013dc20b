//! Object references, and the dimension scales that are made of them.
//!
//! The scales' attributes are read and written here, which spares linking the high-level library.

use hdf5::types::VarLenArray;
use hdf5::{Dataset, Location, ObjectReference1, ReferencedObject};

use super::format::StoredType;
use super::{NewObject, Plain};
use crate::error::{Error, Result};

const DIMENSION_LIST: &str = "DIMENSION_LIST";
/// How netCDF starts the name of a scale that has a length and no values.
pub(crate) const SCALE_WITHOUT_VALUES: &str =
    "This is a netCDF dimension but not a netCDF variable.";

/// An attribute has room for no more. Readers find a dataset's scales from its own list.
const MOST_USERS_LISTED: usize = 5000;

fn dereference(from: &Location, reference: &ObjectReference1) -> Result<Dataset> {
    match from.dereference(reference).plain()? {
        ReferencedObject::Dataset(dataset) => Ok(dataset),
        _ => Err(Error::input("it refers to something that is no dataset")),
    }
}

/// Where an object's header lies in its file, which is what a reference to it holds. Asking for
/// the object's description instead would make the library read its whole chunk index.
pub(crate) fn object_address(object: &Location) -> Result<u64> {
    address_of(object, ".")
}

pub(super) fn address_of(from: &Location, path: &str) -> Result<u64> {
    let reference = from.reference(path).plain()?;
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

pub(crate) fn write_reference(object: &NewObject, name: &str, target: &str) -> Result<()> {
    object.add_attribute(name, (StoredType::Reference, &[]), &reference(object, target)?)
}

fn reference(from: &NewObject, path: &str) -> Result<[u8; 8]> {
    Ok(from.object(path)?.address().to_le_bytes())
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
    root: &NewObject,
    path: &str,
    name: &str,
    users: &[(&str, usize)],
) -> Result<()> {
    let (scale, users) = (root.object(path)?, &users[..users.len().min(MOST_USERS_LISTED)]);
    // Readers know a scale only by strings of exactly this type.
    for (attribute, text) in [("CLASS", "DIMENSION_SCALE"), ("NAME", name)] {
        let text = format!("{text}\0");
        scale.add_attribute(attribute, (StoredType::CString(text.len()), &[]), text.as_bytes())?;
    }
    let mut list = Vec::new();
    for &(path, axis) in users {
        list.extend(reference(root, path)?.into_iter().chain((axis as i32).to_ne_bytes()));
    }
    scale.add_attribute("REFERENCE_LIST", (StoredType::ScaleUser, &[users.len()]), &list)
}

/// The other half of [`make_scale`]: `scales` has a path from the root for each axis.
pub(crate) fn attach_scales(dataset: &NewObject, scales: &[&str]) -> Result<()> {
    if scales.is_empty() {
        return Ok(());
    }
    let mut lists = Vec::new();
    for path in scales {
        lists.extend(dataset.store_in_heap(1, reference(dataset, &format!("/{path}"))?.into())?);
    }
    dataset.add_attribute(DIMENSION_LIST, (StoredType::ReferenceList, &[scales.len()]), &lists)
}
