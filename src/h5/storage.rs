//! How and where a dataset's bytes are stored.

use std::ffi::CStr;

use hdf5::Dataset;
use hdf5::plist::DatasetCreate;
use hdf5_sys::h5::HADDR_UNDEF;
use hdf5_sys::h5d::H5Dget_chunk_info_by_coord;
use hdf5_sys::h5p::{H5Pget_filter2, H5Pget_nfilters};
use hdf5_sys::h5z::H5Zfilter_avail;

use super::raw::sizes;
use crate::error::Result;

/// One filter of a dataset's pipeline, as the file describes it.
pub(crate) struct StoredFilter {
    pub id: i32,
    pub name: String,
    pub parameters: Vec<u32>,
}

impl StoredFilter {
    /// Whether the library has this filter, built in or as a plug-in.
    pub(crate) fn is_available(&self) -> bool {
        // SAFETY: the call takes only a number.
        let is_found = || unsafe { checked!(H5Zfilter_avail(self.id)) }.is_ok_and(|it| it > 0);
        is_found() || super::plugins::add_plugin_folder() && is_found()
    }
}

/// The pipeline, in the order in which it was applied.
pub(crate) fn filters(properties: &DatasetCreate) -> Result<Vec<StoredFilter>> {
    let filter = |index| {
        let (mut parameters, mut name) = (vec![0; 32], [0_u8; 256]);
        let (mut count, mut flags, mut config) = (parameters.len(), 0, 0);
        // SAFETY: both buffers have the lengths that are given with them.
        let id = unsafe {
            checked!(H5Pget_filter2(
                properties.id(),
                index,
                &mut flags,
                &mut count,
                parameters.as_mut_ptr(),
                name.len(),
                name.as_mut_ptr().cast(),
                &mut config,
            ))?
        };
        parameters.truncate(count);
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        Ok(StoredFilter { id, name: name.into_owned(), parameters })
    };
    // SAFETY: the call takes only an identifier.
    let count = unsafe { checked!(H5Pget_nfilters(properties.id()))? };
    (0..count.unsigned_abs()).map(filter).collect()
}

#[derive(Clone, Copy)]
pub(crate) struct ChunkAddress {
    pub offset: u64,
    pub len: u64,
    pub filter_mask: u32,
}

/// Where the chunk whose first element is `start` lies, or `None` if it was never written.
///
/// Each call walks the whole index. Releases of the library disagree on whether the offset
/// includes a user block, and some confuse the chunks of a dataset that can grow along any axis
/// but the first.
pub(crate) fn chunk_address(dataset: &Dataset, start: &[usize]) -> Result<Option<ChunkAddress>> {
    assert_eq!(start.len(), dataset.ndim(), "a chunk's start has one number per axis");
    let (start, mut found) = (sizes(start), ChunkAddress { offset: 0, len: 0, filter_mask: 0 });
    let ChunkAddress { offset, len, filter_mask } = &mut found;
    // SAFETY: `start` has one entry per axis.
    unsafe {
        checked!(H5Dget_chunk_info_by_coord(
            dataset.id(),
            start.as_ptr(),
            filter_mask,
            offset,
            len
        ))?
    };
    Ok((found.offset != HADDR_UNDEF).then_some(found))
}
