//! Turning a box of values into a stored chunk.

use super::Compression;
use crate::array::{Buffer, DType, Region, copy_region};

#[derive(Default)]
pub(super) struct ChunkEncoder {
    padded: Buffer,
    encoded: Buffer,
}

impl ChunkEncoder {
    /// Returns the filter mask and the bytes. HDF5 stores a chunk at an edge at full size too.
    pub(super) fn encode<'a>(
        &'a mut self,
        compression: Compression,
        values: &'a [u8],
        shape: &[usize],
        chunk: &[usize],
        dtype: DType,
    ) -> (u32, &'a [u8]) {
        let values = padded(values, shape, chunk, dtype, &mut self.padded);
        compression.encode(dtype.size(), values, &mut self.encoded)
    }
}

/// The values of a box of `shape`, with zeros up to the shape of a whole chunk.
pub(super) fn padded<'a>(
    values: &'a [u8],
    shape: &[usize],
    chunk: &[usize],
    dtype: DType,
    buffer: &'a mut Buffer,
) -> &'a [u8] {
    if shape == chunk {
        return values;
    }
    let (part, chunk) = (Region::whole(shape), Region::whole(chunk));
    let padded = buffer.reuse(chunk.len() * dtype.size());
    padded.fill(0);
    copy_region(&part, (values, &part), (padded, &chunk), dtype.size());
    padded
}
