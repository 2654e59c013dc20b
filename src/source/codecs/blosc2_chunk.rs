//! One Blosc2 chunk: a header, then blocks that were filtered and compressed one by one.
//!
//! The C library cannot be used, since it exports the same symbols as Blosc 1.

use std::mem;

use super::cursor::Cursor;
use super::libraries::{Decompressors, lz4};
use super::shuffle::{unshuffle, unshuffle_bits};
use super::{CodecState, blosclz, damaged, exactly};
use crate::error::{Error, Result};

const HEADER_BYTES: usize = 32;

const HAS_LONG_HEADER: u8 = 0b101;
const IS_UNCOMPRESSED: u8 = 0b10;
const IS_NOT_SPLIT: u8 = 0b1_0000;

const SHUFFLE: u8 = 1;
const BITSHUFFLE: u8 = 2;
const DELTA: u8 = 3;
const TRUNCATE: u8 = 4;

pub(super) struct Blosc2Chunk<'a> {
    bytes: &'a [u8],
    flags: u8,
    element_size: usize,
    pub len: usize,
    pub block_len: usize,
    /// Each with its parameter, in the order in which they were applied.
    filters: Vec<(u8, u8)>,
    /// The value that the whole chunk repeats, if it is stored that way.
    repeated: Option<Vec<u8>>,
}

fn unsupported(feature: impl std::fmt::Display) -> Error {
    Error::input(format!(
        "it uses Blosc2's {feature}, which shardwise does not decode; store it with LZ4 or zstd"
    ))
}

/// The element that a chunk with no data of its own repeats.
pub(super) fn special_value(kind: u8, element_size: usize) -> Result<Vec<u8>> {
    match (kind, element_size) {
        (1 | 4, _) => Ok(vec![0]),
        (2, 4) => Ok(f32::NAN.to_le_bytes().into()),
        (2, 8) => Ok(f64::NAN.to_le_bytes().into()),
        _ => Err(damaged("it repeats an unknown value")),
    }
}

pub(super) fn repeat(value: &[u8], target: &mut [u8]) {
    target.iter_mut().zip(value.iter().cycle()).for_each(|(to, from)| *to = *from);
}

impl<'a> Blosc2Chunk<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut header = Cursor::at(bytes, 2)?;
        let (flags, element_size) = (header.byte()?, usize::from(header.byte()?));
        let (len, block_len) = (header.little_endian(4)?, header.little_endian(4)?);
        let bytes = Cursor(bytes).take(header.little_endian(4)?)?;
        if flags & HAS_LONG_HEADER != HAS_LONG_HEADER || element_size == 0 || block_len == 0 {
            return Err(damaged("it is not valid Blosc2"));
        }
        let (filters, parameters) = (header.take(8)?, header.take(6)?);
        let filters = filters.iter().copied().zip(parameters.iter().copied());
        let filters = filters.filter(|(filter, _)| ![0, TRUNCATE].contains(filter)).collect();
        if header.byte()? & 1 != 0 {
            return Err(unsupported("blocks of varying length"));
        }
        let more_flags = header.byte()?;
        if more_flags & 1 != 0 {
            return Err(unsupported("dictionaries"));
        }
        let repeated = match more_flags >> 4 & 7 {
            0 => None,
            3 => Some(header.take(element_size)?.to_vec()),
            kind => Some(special_value(kind, element_size)?),
        };
        Ok(Self { bytes, flags, element_size, len, block_len, filters, repeated })
    }

    /// Decodes the whole chunk.
    pub(super) fn decode(&self, target: &mut [u8], state: &mut CodecState) -> Result<()> {
        exactly(self.len, target.len())?;
        let (first, others) = target.split_at_mut(self.block_len.min(self.len));
        self.decode_block(0, &[], first, state)?;
        let mut others = others.chunks_mut(self.block_len).zip(1..);
        others.try_for_each(|(block, index)| self.decode_block(index, first, block, state))
    }

    /// Whether later blocks can be decoded only with the first at hand.
    pub(super) fn needs_first_block(&self) -> bool {
        self.filters.iter().any(|&(filter, _)| filter == DELTA)
    }

    /// Decodes one block into a `target` of its length. `first` is block 0, once that is decoded.
    pub(super) fn decode_block(
        &self,
        index: usize,
        first: &[u8],
        target: &mut [u8],
        state: &mut CodecState,
    ) -> Result<()> {
        let (len, size) = (target.len(), self.element_size);
        if let Some(value) = &self.repeated {
            repeat(value, target);
            return Ok(());
        }
        if self.flags & IS_UNCOMPRESSED != 0 {
            let mut block = Cursor::at(self.bytes, HEADER_BYTES + index * self.block_len)?;
            target.copy_from_slice(block.take(len)?);
            return Ok(());
        }
        let [spare, planes, _] = &mut state.blocks;
        // Each shuffle moves the block to the other buffer, and the last must leave it in `target`.
        let (mut from, mut to) = (target, spare.reuse(len));
        if self.filters.iter().filter(|&&(filter, _)| filter != DELTA).count() % 2 == 1 {
            mem::swap(&mut from, &mut to);
        }
        self.decompress(index, from, &mut state.decompressors)?;
        for &(filter, parameter) in self.filters.iter().rev() {
            match filter {
                SHUFFLE => {
                    unshuffle(if parameter == 0 { size } else { parameter.into() }, from, to)
                }
                BITSHUFFLE => unshuffle_bits(size, from, to, planes),
                DELTA => {
                    undo_delta(size, first, from);
                    continue;
                }
                other => return Err(unsupported(format!("filter {other}"))),
            }
            mem::swap(&mut from, &mut to);
        }
        Ok(())
    }

    /// A full block may be split into one stream for each byte of an element.
    fn decompress(&self, index: usize, block: &mut [u8], with: &mut Decompressors) -> Result<()> {
        let start = Cursor::at(self.bytes, HEADER_BYTES + 4 * index)?.little_endian(4)?;
        let mut source = Cursor::at(self.bytes, start)?;
        let split = self.flags & IS_NOT_SPLIT == 0 && block.len() == self.block_len;
        let stream_len = block.len() / if split { self.element_size } else { 1 };
        for stream in block.chunks_mut(stream_len.max(1)) {
            let stored = source.little_endian(4)? as i32;
            if stored <= 0 {
                // A run of one byte, which a marker follows unless the byte is 0.
                source.take(usize::from(stored < 0))?;
                stream.fill(stored.unsigned_abs() as u8);
                continue;
            }
            let stored = source.take(stored as usize)?;
            let written = match self.flags >> 5 {
                _ if stored.len() == stream.len() => {
                    stream.copy_from_slice(stored);
                    stored.len()
                }
                0 => blosclz::decode(stored, stream)?,
                1 => lz4(stored, stream)?,
                3 => with.zlib(stored, stream)?,
                4 => with.zstd(stored, stream)?,
                _ => return Err(unsupported("plug-in codecs")),
            };
            exactly(written, stream.len())?;
        }
        Ok(())
    }
}

/// Block 0 was XORed with itself one word earlier, and every other block with block 0.
fn undo_delta(element_size: usize, first: &[u8], block: &mut [u8]) {
    let word = match element_size {
        1 | 2 | 4 => element_size,
        size if size % 8 == 0 => 8,
        _ => 1,
    };
    let whole = block.len() - block.len() % word;
    if first.is_empty() {
        (word..whole).for_each(|index| block[index] ^= block[index - word]);
    } else {
        block[..whole].iter_mut().zip(first).for_each(|(byte, first)| *byte ^= first);
    }
}
