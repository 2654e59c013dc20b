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
        if shape == chunk {
            return compression.encode(dtype.size(), values, &mut self.encoded);
        }
        let (part, chunk) = (Region::whole(shape), Region::whole(chunk));
        let padded = self.padded.reuse(chunk.len() * dtype.size());
        padded.fill(0);
        copy_region(&part, (values, &part), (padded, &chunk), dtype.size());
        compression.encode(dtype.size(), padded, &mut self.encoded)
    }
}
