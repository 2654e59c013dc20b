//! The names of links and attributes, which are any bytes, as text.
//!
//! A byte that is not part of valid UTF-8 is spelled `\xb5`. The `hdf5` crate would replace it,
//! and the name would then lead nowhere.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;

use hdf5::{Attribute, Dataset, Group, Location, from_id};
use hdf5_sys::h5::{H5_index_t, H5_iter_order_t, herr_t};
use hdf5_sys::h5a::{H5A_info_t, H5Aexists, H5Aiterate2, H5Aopen};
use hdf5_sys::h5d::H5Dopen2;
use hdf5_sys::h5g::H5Gopen2;
use hdf5_sys::h5i::{H5Iget_name, hid_t};
use hdf5_sys::h5l::{H5L_info_t, H5L_type_t, H5Lexists, H5Literate};
use hdf5_sys::h5p::H5P_DEFAULT;

use super::Plain;
use crate::error::{Error, Result};

pub(crate) fn escape_name(stored: &[u8]) -> String {
    stored
        .utf8_chunks()
        .map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii()))
        .collect()
}

/// The inverse of [`escape_name`]. A name may also hold such an escape as plain text, so try it as
/// it is first.
pub(crate) fn unescape_name(name: &str) -> Vec<u8> {
    let mut parts = name.split("\\x");
    let mut stored = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.get(..2).map(|digits| u8::from_str_radix(digits, 16)) {
            Some(Ok(byte @ 0x80..)) => stored.extend([&[byte], &part.as_bytes()[2..]].concat()),
            _ => stored.extend([b"\\x", part.as_bytes()].concat()),
        }
    }
    stored
}

/// The bytes that `name` stands for, if `exists` finds any.
fn stored_name(name: &str, exists: impl Fn(&CStr) -> Result<i32>) -> Result<Option<CString>> {
    for bytes in [Vec::from(name), unescape_name(name)] {
        if let Ok(stored) = CString::new(bytes)
            && exists(&stored)? > 0
        {
            return Ok(Some(stored));
        }
    }
    Ok(None)
}

/// `name` has no slash in it.
pub(super) fn stored_link_name(group: &Group, name: &str) -> Result<Option<CString>> {
    // SAFETY: the name is a C string.
    stored_name(name, |name| unsafe { checked!(H5Lexists(group.id(), name.as_ptr(), H5P_DEFAULT)) })
}

fn required_link_name(group: &Group, name: &str) -> Result<CString> {
    stored_link_name(group, name)?.ok_or_else(|| Error::input("it does not exist"))
}

pub(crate) fn member_dataset(group: &Group, name: &str) -> Result<Dataset> {
    let name = required_link_name(group, name)?;
    // SAFETY: the name is a C string, and the new identifier has no other owner.
    unsafe { from_id(checked!(H5Dopen2(group.id(), name.as_ptr(), H5P_DEFAULT))?).plain() }
}

pub(crate) fn member_group(group: &Group, name: &str) -> Result<Group> {
    let name = required_link_name(group, name)?;
    // SAFETY: the name is a C string, and the new identifier has no other owner.
    unsafe { from_id(checked!(H5Gopen2(group.id(), name.as_ptr(), H5P_DEFAULT))?).plain() }
}

pub(crate) fn attribute(object: &Location, name: &str) -> Result<Attribute> {
    // SAFETY: the name is a C string.
    let exists = |name: &CStr| unsafe { checked!(H5Aexists(object.id(), name.as_ptr())) };
    let missing = || Error::input(format!("there is no attribute '{name}'"));
    let name = stored_name(name, exists)?.ok_or_else(missing)?;
    // SAFETY: the name is a C string, and the new identifier has no other owner.
    unsafe { from_id(checked!(H5Aopen(object.id(), name.as_ptr(), H5P_DEFAULT))?).plain() }
}

pub(crate) struct Member {
    pub name: String,
    pub is_hard_link: bool,
}

/// In the order of their names.
pub(crate) fn members(group: &Group) -> Result<Vec<Member>> {
    unsafe extern "C" fn note(
        _: hid_t,
        name: *const c_char,
        link: *const H5L_info_t,
        list: *mut c_void,
    ) -> herr_t {
        // SAFETY: the library passes a C string, a link's description, and the list from below.
        unsafe {
            let name = escape_name(CStr::from_ptr(name).to_bytes());
            let is_hard_link = (*link).type_ == H5L_type_t::H5L_TYPE_HARD;
            (*list.cast::<Vec<Member>>()).push(Member { name, is_hard_link });
        }
        0
    }
    let mut members = Vec::<Member>::new();
    let (index, order) = (H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_INC);
    let list = (&raw mut members).cast();
    // SAFETY: the list has the type that `note` takes it for, and outlives the call.
    unsafe { checked!(H5Literate(group.id(), index, order, null_mut(), Some(note), list))? };
    Ok(members)
}

/// In order.
pub(crate) fn attribute_names(object: &Location) -> Result<Vec<String>> {
    unsafe extern "C" fn note(
        _: hid_t,
        name: *const c_char,
        _: *const H5A_info_t,
        list: *mut c_void,
    ) -> herr_t {
        // SAFETY: the library passes a C string, and the list from below.
        unsafe { (*list.cast::<Vec<String>>()).push(escape_name(CStr::from_ptr(name).to_bytes())) };
        0
    }
    let mut names = Vec::<String>::new();
    let (index, order) = (H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_INC);
    let list = (&raw mut names).cast();
    // SAFETY: the list has the type that `note` takes it for, and outlives the call.
    unsafe { checked!(H5Aiterate2(object.id(), index, order, null_mut(), Some(note), list))? };
    Ok(names)
}

/// The path to an object in its own file, which is empty if there is none.
pub(crate) fn object_path(object: &Location) -> Result<String> {
    // SAFETY: with no buffer the call only gives the length, and then it gets that much room.
    unsafe {
        let len = checked!(H5Iget_name(object.id(), null_mut(), 0))?.unsigned_abs();
        let mut path = vec![0_u8; len + 1];
        checked!(H5Iget_name(object.id(), path.as_mut_ptr().cast(), path.len()))?;
        Ok(escape_name(&path[..len]))
    }
}
