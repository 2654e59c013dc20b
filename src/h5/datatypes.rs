//! Looking into datatypes and building them, also where the `hdf5` crate has no description.

use std::ffi::{CStr, CString};

use hdf5::sync::sync;
use hdf5::{Datatype, from_id};
use hdf5_sys::h5::H5free_memory;
use hdf5_sys::h5i::hid_t;
pub(super) use hdf5_sys::h5t::H5T_class_t as Class;
use hdf5_sys::h5t::{
    H5T_order_t, H5T_sign_t, H5Tarray_create2, H5Tcopy, H5Tcreate, H5Tget_array_dims2,
    H5Tget_array_ndims, H5Tget_class, H5Tget_member_name, H5Tget_member_offset, H5Tget_member_type,
    H5Tget_nmembers, H5Tget_sign, H5Tget_super, H5Tinsert, H5Tis_variable_str, H5Tset_order,
};

use super::Plain;
use super::names::escape_name;
use super::raw::sizes;
use crate::error::{Error, Result};

/// Takes over the identifier that a call has just made.
fn own(id: Result<hid_t>) -> Result<Datatype> {
    // SAFETY: nothing else holds the new identifier.
    unsafe { from_id(id?) }.plain()
}

pub(super) fn class(datatype: &Datatype) -> Class {
    // SAFETY: the call takes only an identifier, and the lock is held.
    sync(|| unsafe { H5Tget_class(datatype.id()) })
}

pub(super) fn is_signed(integer: &Datatype) -> bool {
    // SAFETY: the call takes only an identifier, and the lock is held.
    sync(|| unsafe { H5Tget_sign(integer.id()) }) == H5T_sign_t::H5T_SGN_2
}

/// The type under an enum, an array or a complex number.
pub(super) fn base(datatype: &Datatype) -> Result<Datatype> {
    // SAFETY: the call takes only an identifier.
    own(unsafe { checked!(H5Tget_super(datatype.id())) })
}

pub(super) fn array_shape(array: &Datatype) -> Result<Vec<usize>> {
    // SAFETY: `shape` has one entry per axis.
    unsafe {
        let mut shape = vec![0; checked!(H5Tget_array_ndims(array.id()))? as usize];
        checked!(H5Tget_array_dims2(array.id(), shape.as_mut_ptr()))?;
        Ok(shape.into_iter().map(|len| len as usize).collect())
    }
}

/// The names of an enum's values or a compound's fields.
pub(super) fn member_names(datatype: &Datatype) -> Result<Vec<CString>> {
    // SAFETY: each name is a C string that the library allocated, and is freed once.
    sync(|| unsafe {
        let name = |index| {
            let name = H5Tget_member_name(datatype.id(), index);
            if name.is_null() {
                return Err(Error::input("its type is damaged"));
            }
            let text = CStr::from_ptr(name).to_owned();
            H5free_memory(name.cast());
            Ok(text)
        };
        (0..checked!(H5Tget_nmembers(datatype.id()))?.unsigned_abs()).map(name).collect()
    })
}

pub(super) struct CompoundField {
    pub name: String,
    /// The library matches fields by these bytes.
    stored_name: CString,
    pub offset: usize,
    pub datatype: Datatype,
}

pub(super) fn fields(compound: &Datatype) -> Result<Vec<CompoundField>> {
    let field = |(stored_name, index): (CString, _)| {
        let name = escape_name(stored_name.to_bytes());
        // SAFETY: the calls take only numbers, and the lock is held.
        sync(|| unsafe {
            let datatype = own(checked!(H5Tget_member_type(compound.id(), index)))?;
            Ok(CompoundField {
                name,
                stored_name,
                offset: H5Tget_member_offset(compound.id(), index),
                datatype,
            })
        })
    };
    member_names(compound)?.into_iter().zip(0..).map(field).collect()
}

/// Whether the type holds strings, lists or references that are stored elsewhere in the file.
/// The library describes such a type as it would lie in memory, not as it is stored.
pub(super) fn has_pointers(datatype: &Datatype) -> Result<bool> {
    match class(datatype) {
        Class::H5T_VLEN | Class::H5T_REFERENCE => Ok(true),
        // SAFETY: the call takes only an identifier.
        Class::H5T_STRING => Ok(unsafe { checked!(H5Tis_variable_str(datatype.id()))? } > 0),
        Class::H5T_ARRAY => has_pointers(&base(datatype)?),
        Class::H5T_COMPOUND => fields(datatype)?
            .iter()
            .try_fold(false, |found, field| Ok(found || has_pointers(&field.datatype)?)),
        _ => Ok(false),
    }
}

/// A copy of a number type, in this machine's byte order or in the other one.
pub(super) fn ordered(number: &Datatype, native: bool) -> Result<Datatype> {
    let little = native == cfg!(target_endian = "little");
    let order = if little { H5T_order_t::H5T_ORDER_LE } else { H5T_order_t::H5T_ORDER_BE };
    // SAFETY: the calls take only numbers.
    unsafe {
        let copy = own(checked!(H5Tcopy(number.id())))?;
        checked!(H5Tset_order(copy.id(), order))?;
        Ok(copy)
    }
}

pub(super) fn array_of(element: &Datatype, shape: &[usize]) -> Result<Datatype> {
    let shape = sizes(shape);
    // SAFETY: `shape` has the length that is given with it.
    own(unsafe { checked!(H5Tarray_create2(element.id(), shape.len() as u32, shape.as_ptr())) })
}

/// A compound with no padding, whose fields have the names of `named` and all have one type.
pub(super) fn compound_of(field: &Datatype, named: &[&CompoundField]) -> Result<Datatype> {
    // SAFETY: the calls take only numbers and a C string.
    unsafe {
        let compound = own(checked!(H5Tcreate(Class::H5T_COMPOUND, named.len() * field.size())))?;
        for (index, CompoundField { stored_name: name, .. }) in named.iter().enumerate() {
            checked!(H5Tinsert(compound.id(), name.as_ptr(), index * field.size(), field.id()))?;
        }
        Ok(compound)
    }
}

/// The complex type that HDF5 2 introduced.
#[cfg(hdf5_2)]
pub(super) fn complex_of(part: &Datatype) -> Result<Datatype> {
    // SAFETY: the call takes only an identifier.
    own(unsafe { checked!(hdf5_sys::h5t::H5Tcomplex_create(part.id())) })
}
