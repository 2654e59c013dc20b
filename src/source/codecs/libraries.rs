//! The decompressors that libraries provide. Each returns the bytes that it wrote.

use std::ffi::c_int;
use std::io::Read;
use std::ptr::NonNull;

use libdeflate_sys as deflate;

use super::{damaged, room};
use crate::error::Result;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Those that are costly to set up, each made when it is first needed.
#[derive(Default)]
pub(super) struct Decompressors {
    deflate: Option<libdeflater::Decompressor>,
    gzip: Option<Gzip>,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Decompressors {
    pub(super) fn zlib(&mut self, source: &[u8], target: &mut [u8]) -> Result<usize> {
        let deflate = self.deflate.get_or_insert_with(libdeflater::Decompressor::new);
        deflate.zlib_decompress(source, target).map_err(|_| damaged("it does not inflate"))
    }

    /// A gzip stream may have several members, one after another.
    pub(super) fn gzip(&mut self, mut source: &[u8], target: &mut [u8]) -> Result<usize> {
        let (gzip, mut filled) = (self.gzip.get_or_insert_with(Gzip::new), 0);
        loop {
            let (read, written) = gzip.member(source, &mut target[filled..])?;
            (source, filled) = (&source[read..], filled + written);
            if !source.starts_with(&GZIP_MAGIC) {
                return Ok(filled);
            }
        }
    }

    pub(super) fn zstd(&mut self, source: &[u8], target: &mut [u8]) -> Result<usize> {
        let decoded = self.zstd.get_or_insert_default().decompress_to_buffer(source, target);
        decoded.map_err(|error| damaged(format!("zstd: {error}")))
    }
}

/// libdeflate's decompressor. Its wrapper in `libdeflater` does not say where a member ends.
struct Gzip(NonNull<deflate::libdeflate_decompressor>);

// SAFETY: the decompressor is plain memory, with one owner.
unsafe impl Send for Gzip {}

impl Gzip {
    fn new() -> Self {
        // SAFETY: the call takes nothing.
        let decompressor = unsafe { deflate::libdeflate_alloc_decompressor() };
        Self(NonNull::new(decompressor).expect("there is memory for a decompressor"))
    }

    /// Decodes the first member, and returns the bytes that it read and wrote.
    fn member(&mut self, source: &[u8], target: &mut [u8]) -> Result<(usize, usize)> {
        let (mut read, mut written) = (0, 0);
        // SAFETY: the function stays within the two lengths, whatever the source holds.
        let status = unsafe {
            deflate::libdeflate_gzip_decompress_ex(
                self.0.as_ptr(),
                source.as_ptr().cast(),
                source.len(),
                target.as_mut_ptr().cast(),
                target.len(),
                &mut read,
                &mut written,
            )
        };
        match status {
            deflate::libdeflate_result_LIBDEFLATE_SUCCESS => Ok((read, written)),
            _ => Err(damaged("it does not inflate")),
        }
    }
}

impl Drop for Gzip {
    fn drop(&mut self) {
        // SAFETY: it was allocated by the library, and is freed once.
        unsafe { deflate::libdeflate_free_decompressor(self.0.as_ptr()) }
    }
}

pub(super) fn lz4(source: &[u8], target: &mut [u8]) -> Result<usize> {
    let [len, room] = [source.len(), target.len()].map(|n| n.try_into().unwrap_or(c_int::MAX));
    let (source, target) = (source.as_ptr().cast(), target.as_mut_ptr().cast());
    // SAFETY: this function stays within the two lengths, whatever the source holds.
    let written = unsafe { lz4_sys::LZ4_decompress_safe(source, target, len, room) };
    written.try_into().map_err(|_| damaged("it is not valid LZ4"))
}

pub(super) fn lzf(source: &[u8], target: &mut [u8]) -> Result<usize> {
    let [len, room] = [source.len(), target.len()].map(|n| n.try_into().unwrap_or(u32::MAX));
    let (source, target) = (source.as_ptr().cast(), target.as_mut_ptr().cast());
    // SAFETY: liblzf stays within the two lengths, provided that the source is not empty.
    match (len > 0).then(|| unsafe { lzf_sys::lzf_decompress(source, len, target, room) }) {
        Some(written @ 1..) => Ok(written as usize),
        _ => Err(damaged("it is not valid LZF")),
    }
}

/// `source` has exactly the length that its header gives.
pub(super) fn blosc(source: &[u8], target: &mut [u8]) -> Result<usize> {
    let invalid = || damaged("it is not valid Blosc");
    let (bytes, mut len) = (source.as_ptr().cast(), 0);
    // SAFETY: the function reads at most `source.len()` bytes.
    if unsafe { blosc_src::blosc_cbuffer_validate(bytes, source.len(), &mut len) } != 0 {
        return Err(invalid());
    }
    let target = room(target, len)?.as_mut_ptr().cast();
    // SAFETY: a validated buffer is safe to decompress, and `target` has `len` bytes. With one
    // thread, the call keeps no global state and starts no threads.
    let written = unsafe { blosc_src::blosc_decompress_ctx(bytes, target, len, 1) };
    written.try_into().map_err(|_| invalid())
}

pub(super) fn bzip2(source: &[u8], target: &mut [u8]) -> Result<usize> {
    drain(bzip2::bufread::MultiBzDecoder::new(source), target)
}

pub(super) fn xz(source: &[u8], target: &mut [u8]) -> Result<usize> {
    drain(lzma_rust2::XzReader::new(source, true), target)
}

/// Reads to the stream's end, where its checksum is, and fails if `target` is too small.
fn drain(mut stream: impl Read, mut target: &mut [u8]) -> Result<usize> {
    std::io::copy(&mut stream, &mut target).map(|len| len as usize).map_err(damaged)
}
