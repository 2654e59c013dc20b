//! The mappings of a virtual dataset, as the file describes them.

use std::ffi::c_char;
use std::ptr::null_mut;

use hdf5::plist::DatasetCreate;
use hdf5::sync::sync;
use hdf5::{Dataspace, from_id};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{
    H5Pget_virtual_count, H5Pget_virtual_dsetname, H5Pget_virtual_filename,
    H5Pget_virtual_srcspace, H5Pget_virtual_vspace,
};
use hdf5_sys::h5s::{
    H5S_sel_type, H5Sget_regular_hyperslab, H5Sget_select_hyper_blocklist,
    H5Sget_select_hyper_nblocks, H5Sget_select_type, H5Sis_regular_hyperslab,
};

use super::{Plain, escape_name};
use crate::array::Region;
use crate::error::{Error, Result};

/// Along one axis, `count` runs of `len` indices that start `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blocks {
    pub start: usize,
    pub stride: usize,
    pub count: usize,
    pub len: usize,
}

impl Blocks {
    /// As `count` or `len`: as many as the source has.
    pub(crate) const UNLIMITED: usize = usize::MAX;

    /// Whether arithmetic on its indices is safe from overflow.
    pub(crate) fn is_in_range(&self) -> bool {
        let [count, len] =
            [self.count, self.len].map(|it| if it == Self::UNLIMITED { 1 } else { it });
        let reach = (count.saturating_sub(1) as u128) * self.stride.max(len) as u128;
        reach + self.start as u128 + len as u128 <= isize::MAX as u128
    }
}

pub(crate) enum Selection {
    All,
    Regular(Vec<Blocks>),
    /// Boxes that do not overlap.
    Boxes(Vec<Region>),
}

/// In the names, `%%` stands for `%`, and `%b` for the number of a block of `to`.
pub(crate) struct StoredMapping {
    pub file: String,
    pub dataset: String,
    pub from: Selection,
    pub to: Selection,
}

/// The mappings in the order in which they were made; a later one hides an earlier one.
pub(crate) fn mappings(
    properties: &DatasetCreate,
) -> Result<impl Iterator<Item = Result<StoredMapping>>> {
    let (id, mut count) = (properties.id(), 0);
    // SAFETY: the call writes one number.
    unsafe { checked!(H5Pget_virtual_count(id, &mut count))? };
    Ok((0..count).map(move |index| {
        // SAFETY: each call returns a new identifier, which its `Dataspace` then owns.
        let (from, to) = unsafe {
            let from = from_id(checked!(H5Pget_virtual_srcspace(id, index))?).plain()?;
            (from, from_id(checked!(H5Pget_virtual_vspace(id, index))?).plain()?)
        };
        Ok(StoredMapping {
            file: name(H5Pget_virtual_filename, id, index)?,
            dataset: name(H5Pget_virtual_dsetname, id, index)?,
            from: selection(&from)?,
            to: selection(&to)?,
        })
    }))
}

/// Frees what the library keeps for reuse, which is about 25 kB for each mapping that it has read.
pub(crate) fn release_spare_memory() -> Result<()> {
    if !crate::array::holds_much_memory() {
        return Ok(());
    }
    // SAFETY: the call takes no pointers, and only releases memory that holds nothing.
    unsafe { checked!(hdf5_sys::h5::H5garbage_collect()) }?;
    crate::array::return_freed_memory();
    Ok(())
}

type NameGetter = unsafe extern "C" fn(hid_t, usize, *mut c_char, usize) -> isize;

fn name(get: NameGetter, properties: hid_t, index: usize) -> Result<String> {
    // SAFETY: with no buffer the call only gives the length, and then it gets that much room.
    unsafe {
        let len = checked!(get(properties, index, null_mut(), 0))?.unsigned_abs();
        let mut name = vec![0_u8; len + 1];
        checked!(get(properties, index, name.as_mut_ptr().cast(), name.len()))?;
        Ok(escape_name(&name[..len]))
    }
}

fn selection(space: &Dataspace) -> Result<Selection> {
    let (id, axes) = (space.id(), space.ndim());
    // SAFETY: the four arrays have one entry per axis, and `corners` has two corners per box.
    unsafe {
        match sync(|| H5Sget_select_type(id)) {
            H5S_sel_type::H5S_SEL_ALL => return Ok(Selection::All),
            H5S_sel_type::H5S_SEL_NONE => return Ok(Selection::Boxes(Vec::new())),
            H5S_sel_type::H5S_SEL_HYPERSLABS if axes > 0 => {}
            _ => return Err(Error::input("a mapping has a selection of an unknown kind")),
        }
        if checked!(H5Sis_regular_hyperslab(id))? > 0 {
            let mut arrays = [(); 4].map(|()| vec![0; axes]);
            let [start, stride, count, len] = arrays.each_mut().map(|array| array.as_mut_ptr());
            checked!(H5Sget_regular_hyperslab(id, start, stride, count, len))?;
            let blocks = (0..axes).map(|axis| {
                let [start, stride, count, len] = arrays.each_ref().map(|a| a[axis] as usize);
                Blocks { start, stride, count, len }
            });
            let blocks: Vec<_> = blocks.collect();
            if !blocks.iter().all(Blocks::is_in_range) {
                return Err(Error::input("a mapping reaches past the limit of 8 EiB"));
            }
            return Ok(Selection::Regular(blocks));
        }
        let count = checked!(H5Sget_select_hyper_nblocks(id))?.unsigned_abs();
        let mut corners = vec![0; count as usize * 2 * axes];
        checked!(H5Sget_select_hyper_blocklist(id, 0, count, corners.as_mut_ptr()))?;
        let boxes = corners.chunks(2 * axes).map(|corners| {
            (0..axes)
                .map(|k| corners[k] as usize..(corners[axes + k] as usize).saturating_add(1))
                .collect()
        });
        Ok(Selection::Boxes(boxes.collect()))
    }
}
