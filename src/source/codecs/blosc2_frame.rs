//! The HDF5 Blosc2 filter, which stores each chunk as a frame that holds one Blosc2 chunk.

use std::mem;

use super::blosc2_chunk::{Blosc2Chunk, repeat, special_value};
use super::cursor::Cursor;
use super::{CodecState, damaged, exactly, room};
use crate::array::{Region, checked_bytes, copy_region, unravel};
use crate::error::Result;

// The header is MessagePack with fields of fixed width, so they lie at fixed places.
const MAGIC: (usize, &[u8]) = (2, b"b2frame\0");
const HEADER_LEN: usize = 11;
const DECODED_LEN: usize = 30;
const STORED_LEN: usize = 39;
const ELEMENT_SIZE: usize = 48;
const LAYER_COUNT: usize = 92;

/// An array stored as N-d blocks, each in C order and padded to its full shape.
struct Blocked {
    shape: Vec<usize>,
    chunk: Vec<usize>,
    block: Vec<usize>,
}

pub(super) fn decode(frame: &[u8], target: &mut [u8], state: &mut CodecState) -> Result<usize> {
    let field = |place, len| Cursor::at(frame, place)?.big_endian(len);
    if Cursor::at(frame, MAGIC.0)?.take(MAGIC.1.len())? != MAGIC.1 {
        return Err(damaged("it is not a Blosc2 frame"));
    }
    let (element_size, blocked) = (field(ELEMENT_SIZE, 4)?, blocked(frame)?);
    let len = match &blocked {
        Some(blocked) => checked_bytes(&blocked.shape, element_size).unwrap_or(usize::MAX),
        None => field(DECODED_LEN, 8)?,
    };
    let target = room(target, len)?;

    // The offsets of the frame's chunks follow them, as a chunk of their own.
    let mut body = Cursor::at(frame, field(HEADER_LEN, 4)?)?;
    let (chunks, mut offset) = (body.take(field(STORED_LEN, 8)?)?, [0; 8]);
    Blosc2Chunk::parse(body.0)?.decode(&mut offset, state)?;
    let Ok(start) = usize::try_from(i64::from_le_bytes(offset)) else {
        repeat(&special_value(offset[7] & 7, element_size)?, target);
        return Ok(len);
    };
    let chunk = Blosc2Chunk::parse(Cursor::at(chunks, start)?.0)?;
    match blocked {
        Some(blocked) => blocked.decode(&chunk, element_size, target, state)?,
        None => chunk.decode(target, state)?,
    }
    Ok(len)
}

/// Reads the `b2nd` layer of the header, if there is one.
fn blocked(frame: &[u8]) -> Result<Option<Blocked>> {
    let mut layers = Cursor::at(frame, LAYER_COUNT)?;
    for _ in 0..layers.big_endian(2)? {
        let name_len = layers.byte()? & 31;
        let (name, _marker) = (layers.take(name_len.into())?, layers.byte()?);
        let place = layers.big_endian(4)?;
        if name == b"b2nd" {
            // The layer's length, the number of its fields and its version come first.
            let mut layer = Cursor::at(frame, place + 7)?;
            let axes = layer.byte()?;
            let mut lengths = |width| {
                layer.byte()?;
                (0..axes).map(|_| layer.byte().and_then(|_| layer.big_endian(width))).collect()
            };
            let [shape, chunk, block]: [Result<_>; 3] = [8, 4, 4].map(&mut lengths);
            return Ok(Some(Blocked { shape: shape?, chunk: chunk?, block: block? }));
        }
    }
    Ok(None)
}

impl Blocked {
    fn decode(
        &self,
        chunk: &Blosc2Chunk,
        size: usize,
        target: &mut [u8],
        state: &mut CodecState,
    ) -> Result<()> {
        let fits = checked_bytes(&self.block, size) == Some(chunk.block_len)
            && chunk.block_len <= 2 * target.len() + (1 << 20);
        if !fits || self.shape != self.chunk {
            return Err(damaged("its Blosc2 blocks do not fit it"));
        }
        let counts: Vec<_> =
            self.shape.iter().zip(&self.block).map(|(len, &block)| len.div_ceil(block)).collect();
        let count: usize = counts.iter().product();
        exactly(chunk.len, count.saturating_mul(chunk.block_len))?;
        let (whole, mut first) = (Region::whole(&self.shape), Vec::new());
        let mut block = mem::take(&mut state.blocks[2]);
        for index in 0..count {
            chunk.decode_block(index, &first, block.reuse(chunk.block_len), state)?;
            if index == 0 && chunk.needs_first_block() {
                first = block.to_vec();
            }
            let cell = unravel(index, &counts).into_iter().zip(&self.block);
            let held: Region = cell.map(|(cell, len)| cell * len..(cell + 1) * len).collect();
            if let Some(part) = held.intersection(&whole) {
                copy_region(&part, (&block, &held), (target, &whole), size);
            }
        }
        state.blocks[2] = block;
        Ok(())
    }
}
