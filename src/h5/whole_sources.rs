//! The mappings of a virtual dataset that is tiled with whole datasets.

use std::ffi::c_char;

use hdf5::sync::sync;
use hdf5::{Dataset, Dataspace, h5check};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{
    H5Pget_virtual_count, H5Pget_virtual_dsetname, H5Pget_virtual_filename,
    H5Pget_virtual_srcspace, H5Pget_virtual_vspace,
};
use hdf5_sys::h5s::{H5S_sel_type, H5Sget_select_bounds, H5Sget_select_type};

use super::Plain;
use crate::array::Region;
use crate::error::{Context, Error, Result};

/// A dataset that fills one box of a virtual dataset.
pub(crate) struct WholeSource {
    /// As the index names it, with no escaping.
    pub file: String,
    pub dataset: String,
    pub target: Region,
}

/// Lists the sources without opening them, or gives `None` if the dataset is not virtual.
///
/// A mapping that is not a box, or that visibly takes only some of its source, is an error.
pub(crate) fn whole_sources(dataset: &Dataset) -> Result<Option<Vec<WholeSource>>> {
    let options = dataset.dcpl().plain()?;
    if options.layout() != hdf5::dataset::Layout::Virtual {
        return Ok(None);
    }
    sync(|| {
        let mut count = 0;
        // SAFETY: the list is alive and the lock is held.
        h5check(unsafe { H5Pget_virtual_count(options.id(), &mut count) }).plain()?;
        let read = |index| mapping(options.id(), index).context(|| format!("mapping {index}"));
        (0..count).map(read).collect::<Result<_>>().map(Some)
    })
}

fn mapping(options: hid_t, index: usize) -> Result<WholeSource> {
    let space = |get: unsafe extern "C" fn(hid_t, usize) -> hid_t| {
        // SAFETY: the caller holds the lock, and the new identifier has no other owner.
        unsafe { h5check(get(options, index)).and_then(|id| hdf5::from_id::<Dataspace>(id)) }
            .plain()
    };
    let (target, source) = (space(H5Pget_virtual_vspace)?, space(H5Pget_virtual_srcspace)?);
    // SAFETY: the dataspace is alive and the caller holds the lock.
    let takes_all = matches!(unsafe { H5Sget_select_type(source.id()) }, H5S_sel_type::H5S_SEL_ALL);
    if !takes_all && selected_box(&source)?.start.iter().any(|&start| start != 0) {
        return Err(Error::input("it takes only some of its source"));
    }
    Ok(WholeSource {
        file: name(H5Pget_virtual_filename, options, index)?,
        dataset: name(H5Pget_virtual_dsetname, options, index)?,
        target: selected_box(&target)?,
    })
}

fn selected_box(space: &Dataspace) -> Result<Region> {
    let (mut first, mut last) = (vec![0; space.ndim()], vec![0; space.ndim()]);
    // SAFETY: both lists have one entry per axis, and the caller holds the lock.
    h5check(unsafe { H5Sget_select_bounds(space.id(), first.as_mut_ptr(), last.as_mut_ptr()) })
        .plain()?;
    let bounds = first.into_iter().zip(last);
    let region: Region = bounds.map(|(a, b)| a as usize..(b as usize).saturating_add(1)).collect();
    let len = region.shape.iter().try_fold(1usize, |len, &axis| len.checked_mul(axis));
    if len == Some(space.selection_size()) {
        Ok(region)
    } else {
        Err(Error::input("it is not a box"))
    }
}

type GetName = unsafe extern "C" fn(hid_t, usize, *mut c_char, usize) -> isize;

fn name(get: GetName, options: hid_t, index: usize) -> Result<String> {
    // SAFETY: without a buffer the call only measures. The caller holds the lock.
    let len = h5check(unsafe { get(options, index, std::ptr::null_mut(), 0) }).plain()? as usize;
    let mut bytes = vec![0u8; len + 1];
    // SAFETY: `bytes` has room for the name and its NUL.
    h5check(unsafe { get(options, index, bytes.as_mut_ptr().cast(), len + 1) }).plain()?;
    Ok(String::from_utf8_lossy(&bytes[..len]).replace("%%", "%"))
}
