//! Links, read without following them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use hdf5::Group;
use hdf5_sys::h5l::{H5L_info_t, H5L_type_t, H5Lget_info, H5Lget_val};
use hdf5_sys::h5p::H5P_DEFAULT;

use super::names::{escape_name, stored_link_name};
use crate::error::{Error, Result};

/// The file format stores a link's length in 16 bits.
const MAX_LINK_BYTES: usize = 1 << 16;

pub(crate) enum Link {
    Hard,
    Soft(String),
    External { file: PathBuf, path: String },
}

/// The member of `group` called `name`, which has no slash in it.
pub(crate) fn link(group: &Group, name: &str) -> Result<Option<Link>> {
    let Some(name) = stored_link_name(group, name)? else {
        return Ok(None);
    };
    let (group, name, mut info) = (group.id(), name.as_ptr(), H5L_info_t::default());
    // SAFETY: `name` is a C string, and `value` has the length that is given with it.
    let value = unsafe {
        checked!(H5Lget_info(group, name, &mut info, H5P_DEFAULT))?;
        if info.type_ == H5L_type_t::H5L_TYPE_HARD {
            return Ok(Some(Link::Hard));
        }
        let mut value = vec![0_u8; MAX_LINK_BYTES];
        checked!(H5Lget_val(group, name, value.as_mut_ptr().cast(), value.len(), H5P_DEFAULT))?;
        value
    };
    // An external link starts with a byte of flags.
    let soft = info.type_ == H5L_type_t::H5L_TYPE_SOFT;
    let mut parts = value[usize::from(!soft)..].split(|&byte| byte == 0);
    match (parts.next(), parts.next()) {
        (Some(path), _) if soft => Ok(Some(Link::Soft(escape_name(path)))),
        (Some(file), Some(path)) => Ok(Some(Link::External {
            file: OsStr::from_bytes(file).into(),
            path: escape_name(path),
        })),
        _ => Err(Error::input("a link is damaged")),
    }
}
