//! Blosc 1.
//!
//! LZ4 after either shuffle, which most writers use, is decoded here: the library's build has only
//! SSE2 to unshuffle with, and allocates its buffers anew for every chunk.

use super::cursor::Cursor;
use super::libraries::{self, lz4};
use super::shuffle::{unshuffle, unshuffle_bits};
use super::{CodecState, exactly, room};
use crate::error::Result;

const HEADER_BYTES: usize = 16;
const FORMAT_VERSION: u8 = 2;
const LZ4_FORMAT_VERSION: u8 = 1;
const SHUFFLED_LZ4: u8 = 0b10_0001;
const BITSHUFFLED_LZ4: u8 = 0b10_0100;
const IS_NOT_SPLIT: u8 = 0b1_0000;
/// Whatever the flags say, a block of larger or fewer elements is one stream.
const MOST_STREAMS: usize = 16;
const LEAST_STREAM_BYTES: usize = 128;

pub(super) fn decode(source: &[u8], target: &mut [u8], state: &mut CodecState) -> Result<usize> {
    let mut header = Cursor(source);
    let (versions, flags) = ((header.byte()?, header.byte()?), header.byte()?);
    let (size, len) = (usize::from(header.byte()?), header.little_endian(4)?);
    let (block_len, stored_len) = (header.little_endian(4)?, header.little_endian(4)?);
    // Some writers pad the stream.
    let source = Cursor(source).take(stored_len)?;
    let kind = flags & !IS_NOT_SPLIT;
    if versions != (FORMAT_VERSION, LZ4_FORMAT_VERSION)
        || ![SHUFFLED_LZ4, BITSHUFFLED_LZ4].contains(&kind)
        || size == 0
        || block_len == 0
        || block_len % size != 0
    {
        return libraries::blosc(source, target);
    }
    let is_split =
        flags & IS_NOT_SPLIT == 0 && size <= MOST_STREAMS && block_len / size >= LEAST_STREAM_BYTES;
    let mut starts = Cursor::at(source, HEADER_BYTES)?;
    for block in room(target, len)?.chunks_mut(block_len) {
        let mut streams = Cursor::at(source, starts.little_endian(4)?)?;
        let [shuffled, planes, _] = &mut state.blocks;
        let shuffled = shuffled.reuse(block.len());
        let count = if is_split && block.len() == block_len { size } else { 1 };
        for stream in shuffled.chunks_mut(block.len() / count) {
            let stored_len = streams.little_endian(4)?;
            match streams.take(stored_len)? {
                plain if plain.len() == stream.len() => stream.copy_from_slice(plain),
                packed => exactly(lz4(packed, stream)?, stream.len())?,
            }
        }
        match kind {
            SHUFFLED_LZ4 => unshuffle(size, shuffled, block),
            // Bits are shuffled only in a block of whole eights of elements.
            _ if block.len() / size % 8 == 0 => unshuffle_bits(size, shuffled, block, planes),
            _ => block.copy_from_slice(shuffled),
        }
    }
    Ok(len)
}
