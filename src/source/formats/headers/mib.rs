//! The Merlin detector's format: each frame after a line of text, `MQ1,NUMBER,BYTES,CHIPS,WIDTH,HEIGHT,TYPE,...`.

use std::fs::File;

use super::{Flat, bytes_at};
use crate::array::DType;
use crate::error::{Context, Error, Result};
use crate::source::codecs::NumberType;

pub(super) const MAGIC: &[u8] = b"MQ1,";
/// The fields that matter lie within this many bytes.
const FIELD_BYTES: usize = 64;

#[derive(PartialEq)]
struct Frame {
    header_bytes: usize,
    shape: [usize; 2],
    dtype: DType,
}

pub(super) fn read(file: &File, len: u64) -> Result<Flat> {
    let first = frame_at(file, 0)?;
    let Frame { header_bytes, shape: [rows, columns], dtype } = first;
    let each = (header_bytes + rows * columns * dtype.size()) as u64;
    let (count, rest) = (len / each, len % each);
    if rest > 0 {
        return Err(Error::input(format!(
            "it is truncated: it has {count} whole frames, and {rest} of the next one's {each} bytes"
        )));
    }
    if frame_at(file, len - each).context("its last frame")? != first {
        return Err(Error::input("its last frame has another shape or type than its first"));
    }
    let (number, shape) =
        (NumberType { dtype, big_endian: true }, vec![count as usize, rows, columns]);
    Ok(Flat { gap: header_bytes, ..Flat::new("mib", number, shape, header_bytes as u64) })
}

fn frame_at(file: &File, offset: u64) -> Result<Frame> {
    let header = bytes_at(file, offset, FIELD_BYTES)?;
    let header = String::from_utf8_lossy(&header);
    let damaged = || Error::input("its MIB header is damaged");
    let ["MQ1", _, bytes, _, width, height, kind, ..] = Vec::from_iter(header.split(','))[..]
    else {
        return Err(damaged());
    };
    let dtype = match kind {
        "U01" | "U08" => DType::U8,
        "U16" => DType::U16,
        "U32" => DType::U32,
        "U64" => DType::U64,
        "R64" => {
            return Err(Error::input(
                "it is a MIB file in Merlin's raw mode (R64), which shardwise does not read; \
                 convert it with LiberTEM, or record with raw mode off",
            ));
        }
        _ => return Err(damaged()),
    };
    let number = |text: &str| text.trim().parse::<u16>().map(usize::from).map_err(|_| damaged());
    match number(bytes)? {
        header_bytes @ FIELD_BYTES.. if header_bytes % dtype.size() == 0 => {
            Ok(Frame { header_bytes, shape: [number(height)?, number(width)?], dtype })
        }
        _ => Err(damaged()),
    }
}
