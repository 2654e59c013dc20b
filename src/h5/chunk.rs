//! Chunks as they are stored, so that filters can run outside the library's lock.

use hdf5::sync::sync;
use hdf5::{Dataset, h5check};
use hdf5_sys::h5::{herr_t, hsize_t};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;

use super::Plain;
use super::raw::sizes;
use crate::array::Buffer;
use crate::error::{Error, Result};

unsafe extern "C" {
    // Not in the bindings. `H5Dget_chunk_info_by_coord` would do, but is quadratic in HDF5 1.10.
    fn H5Dget_chunk_storage_size(
        dataset: hid_t,
        start: *const hsize_t,
        size: *mut hsize_t,
    ) -> herr_t;
}

fn chunk_start(dataset: &Dataset, start: &[usize]) -> Vec<hsize_t> {
    assert_eq!(start.len(), dataset.ndim(), "a chunk's start has one number per axis");
    sizes(start)
}

/// Reads the chunk whose first element is `start`, still encoded, and returns its filter mask.
///
/// A chunk that was never written, or that claims more than `max_bytes`, is an error.
pub(crate) fn read_chunk(
    dataset: &Dataset,
    start: &[usize],
    max_bytes: usize,
    chunk: &mut Buffer,
) -> Result<u32> {
    let mask = read_chunk_into(dataset, start, |size| {
        if size > max_bytes as u64 {
            return Err(Error::io(format!("the chunk claims an impossible size, {size} bytes")));
        }
        Ok(chunk.reuse(size as usize))
    });
    mask?.ok_or_else(|| Error::io("the chunk was never written"))
}

/// Like [`read_chunk`], into the buffer that `landing` gives for the stored size.
/// `None` if the chunk was never written.
pub(crate) fn read_chunk_into<'a>(
    dataset: &Dataset,
    start: &[usize],
    landing: impl FnOnce(u64) -> Result<&'a mut [u8]>,
) -> Result<Option<u32>> {
    // The library reports an unwritten chunk as it does damage, so only its words tell them apart.
    let unwritten = ["storage is not allocated", "chunk address isn't defined"];
    match read_stored(dataset, start, landing) {
        Err(error) if unwritten.iter().any(|words| error.to_string().contains(words)) => Ok(None),
        other => other,
    }
}

pub(crate) fn has_chunk(dataset: &Dataset, start: &[usize]) -> Result<bool> {
    // The size is known before any byte is read, so the read is called off there.
    let mut is_there = false;
    let read = read_chunk_into(dataset, start, |_| {
        is_there = true;
        Err(Error::io("only its size was wanted"))
    });
    if is_there { Ok(true) } else { read.map(|_| false) }
}

fn read_stored<'a>(
    dataset: &Dataset,
    start: &[usize],
    landing: impl FnOnce(u64) -> Result<&'a mut [u8]>,
) -> Result<Option<u32>> {
    let start = chunk_start(dataset, start);
    sync(|| {
        let mut size = 0;
        // SAFETY: `start` has one entry per axis, and the library's lock is held.
        h5check(unsafe { H5Dget_chunk_storage_size(dataset.id(), start.as_ptr(), &mut size) })
            .plain()?;
        if size == 0 {
            return Ok(None);
        }
        let (id, mut mask) = (dataset.id(), 0);
        let bytes = landing(size)?[..size as usize].as_mut_ptr().cast();
        // SAFETY: as above, and `bytes` has the size that the library has just given for this chunk.
        h5check(unsafe {
            #[cfg(not(hdf5_2))]
            let status =
                hdf5_sys::h5d::H5Dread_chunk(id, H5P_DEFAULT, start.as_ptr(), &mut mask, bytes);
            #[cfg(hdf5_2)]
            let status = {
                let mut room = size as usize;
                hdf5_sys::h5d::H5Dread_chunk(
                    id,
                    H5P_DEFAULT,
                    start.as_ptr(),
                    &mut mask,
                    bytes,
                    &mut room,
                )
            };
            status
        })
        .plain()?;
        Ok(Some(mask))
    })
}
