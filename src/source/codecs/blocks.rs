//! Formats that frame compressed blocks: bitshuffle, and the two framings of LZ4.

use super::cursor::Cursor;
use super::libraries::lz4;
use super::shuffle::unshuffle_bits;
use super::{CodecState, Workspace, damaged, exactly, room};
use crate::array::{Buffer, elements_mut};
use crate::error::Result;
use crate::simd::fetch_ahead;

/// A 32-bit length, then one LZ4 block.
pub(super) fn lz4_sized(source: &[u8], target: &mut [u8]) -> Result<usize> {
    let mut source = Cursor(source);
    let len = source.little_endian(4)?;
    exactly(lz4(source.0, room(target, len)?)?, len)?;
    Ok(len)
}

/// The whole length and the block length, then each block after its stored length.
pub(super) fn lz4_blocks(source: &[u8], target: &mut [u8]) -> Result<usize> {
    let mut source = Cursor(source);
    let (len, block_len) = (source.big_endian(8)?, source.big_endian(4)?);
    for block in room(target, len)?.chunks_mut(block_len.max(1)) {
        let stored = next_block(&mut source)?;
        if stored.len() == block.len() {
            block.copy_from_slice(stored);
        } else {
            exactly(lz4(stored, block)?, block.len())?;
        }
    }
    Ok(len)
}

fn next_block<'a>(source: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let len = source.big_endian(4)?;
    source.take(len)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::source) enum BlockCompression {
    None,
    Lz4,
    Zstd,
}

/// The HDF5 bitshuffle filter.
#[derive(Clone, Copy, Debug)]
pub(in crate::source) struct Bitshuffle {
    pub element_size: usize,
    /// Elements per block, or 0 for the default. A compressed chunk carries its own.
    pub block_len: usize,
    pub compression: BlockCompression,
}

impl Bitshuffle {
    /// As the dataset declares it.
    pub(in crate::source) fn block_bytes(&self) -> usize {
        self.bytes_of_block(self.block_len)
    }

    fn bytes_of_block(&self, len: usize) -> usize {
        let size = self.element_size;
        size.saturating_mul(if len == 0 { (8192 / size / 8 * 8).max(128) } else { len })
    }

    /// The bytes of a chunk and of each of its blocks.
    fn header(&self, source: &mut Cursor<'_>) -> Result<(usize, usize)> {
        let (len, block_len) = match self.compression {
            BlockCompression::None => (source.0.len(), self.block_len),
            _ => (source.big_endian(8)?, source.big_endian(4)? / self.element_size),
        };
        if block_len % 8 != 0 {
            return Err(damaged(format!("a bitshuffle block cannot have {block_len} elements")));
        }
        Ok((len, self.bytes_of_block(block_len)))
    }

    pub(super) fn decode(
        &self,
        source: &[u8],
        target: &mut [u8],
        state: &mut CodecState,
    ) -> Result<usize> {
        let mut source = Cursor(source);
        let (len, block_bytes) = self.header(&mut source)?;
        self.decode_blocks(source, block_bytes, room(target, len)?, state).map(|()| len)
    }

    /// Where each block of a compressed chunk starts and the last ends, counted from `offset`.
    /// `None` unless the chunk has `len` bytes in blocks of the declared size.
    pub(in crate::source) fn list_blocks(
        &self,
        chunk: &[u8],
        offset: u64,
        len: usize,
    ) -> Result<Option<Buffer>> {
        let (mut source, block_bytes) = (Cursor(chunk), self.block_bytes());
        if self.header(&mut source)? != (len, block_bytes) {
            return Ok(None);
        }
        let mut list = Buffer::zeroed(size_of::<u64>() * (len.div_ceil(block_bytes) + 1));
        let place = |source: &Cursor<'_>| offset + (chunk.len() - source.0.len()) as u64;
        let (end, starts) = elements_mut::<u64>(&mut list).split_last_mut().expect("it has an end");
        let rest = len % (8 * self.element_size);
        for (first, start) in (0..).step_by(block_bytes).zip(starts) {
            *start = place(&source);
            if first < len - rest {
                next_block(&mut source)?;
            }
        }
        source.take(rest)?;
        *end = place(&source);
        Ok(Some(list))
    }

    /// Decodes a run of the listed blocks, which has been read into the workspace.
    pub(in crate::source) fn decode_some(
        &self,
        target: &mut [u8],
        work: &mut Workspace,
    ) -> Result<()> {
        self.decode_blocks(Cursor(&work.stored), self.block_bytes(), target, &mut work.state)
    }

    fn decode_blocks(
        &self,
        mut source: Cursor<'_>,
        block_bytes: usize,
        target: &mut [u8],
        state: &mut CodecState,
    ) -> Result<()> {
        let (size, len) = (self.element_size, target.len());
        // Elements are shuffled eight at a time; the last few are stored as they are.
        let (shuffled, rest) = target.split_at_mut(len - len % (8 * size));
        let [bits, planes, _] = &mut state.blocks;
        for block in shuffled.chunks_mut(block_bytes) {
            let len = block.len();
            // Decompressing leaves the memory idle, and the block is seldom in the cache.
            fetch_ahead(block);
            let bits = if self.compression == BlockCompression::None {
                source.take(len)?
            } else {
                // With room to spare, the decoder needs no slower ending.
                let (stored, bits) = (next_block(&mut source)?, bits.reuse(len + 64));
                let written = match self.compression {
                    BlockCompression::Zstd => state.decompressors.zstd(stored, bits)?,
                    _ => lz4(stored, bits)?,
                };
                exactly(written, len)?;
                &bits[..len]
            };
            unshuffle_bits(size, bits, block, planes);
        }
        rest.copy_from_slice(source.take(rest.len())?);
        Ok(())
    }
}
