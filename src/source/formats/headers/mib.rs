//! The Merlin detector's format: each frame after a line of text, `MQ1,NUMBER,BYTES,CHIPS,WIDTH,HEIGHT,TYPE,...`.

use std::fs::File;

use super::{Flat, bytes_at};
use crate::array::DType;
use crate::error::{Context, Error, Result};
use crate::source::codecs::NumberType;
use crate::source::live::Growth;
use crate::source::views::Gap;

pub(super) const MAGIC: &[u8] = b"MQ1,";
/// The fields that matter lie within this many bytes.
const FIELD_BYTES: usize = 64;

#[derive(PartialEq)]
struct Frame {
    header_bytes: usize,
    shape: [usize; 2],
    dtype: DType,
}

/// A file that `is_followed` may end in the middle of a frame.
pub(super) fn read(file: &File, len: u64, is_followed: bool) -> Result<Flat> {
    let (first, first_number) = frame_at(file, 0)?;
    let Frame { header_bytes, shape: [rows, columns], dtype } = first;
    let each = (header_bytes + rows * columns * dtype.size()) as u64;
    let (count, rest) = (len / each, len % each);
    if rest > 0 && (count == 0 || !is_followed) {
        return Err(Error::input(format!(
            "it is truncated: it has {count} whole frames, and {rest} of the next one's {each} bytes"
        )));
    }
    let number_at = |index: usize| {
        let place = format!("its frame {} of {count}", index + 1);
        match frame_at(file, index as u64 * each).context(&place)? {
            (frame, number) if frame == first => Ok(number),
            _ => Err(Error::input(format!("{place} has another shape or type than its first"))),
        }
    };
    let (last, mut lost) = (count as usize - 1, Vec::new());
    let numbers = [first_number, number_at(last)?];
    find_lost([0, last], numbers, &number_at, &mut lost, &mut 0)?;
    let (number, shape) = (NumberType { dtype, big_endian: true }, vec![last + 1, rows, columns]);
    let mut flat = Flat::new("mib", number, shape, header_bytes as u64);
    flat.about.growth = Growth { is_being_written: rest > 0, can_grow: true, planned: None };
    flat.about.frame_numbers = Some(numbers);
    flat.about.rearranged =
        (!lost.is_empty()).then(|| "frames at the places of their numbers".into());
    Ok(Flat { gap: header_bytes, lost, ..flat })
}

/// Looks for skipped numbers between two frames by halving, so a file with none costs no read.
/// A number that does not rise begins another acquisition. `lost` counts the frames of the `gaps`.
fn find_lost(
    [start, end]: [usize; 2],
    [first, last]: [usize; 2],
    number_at: &impl Fn(usize) -> Result<usize>,
    gaps: &mut Vec<Gap>,
    lost: &mut usize,
) -> Result<()> {
    if last == first + (end - start) {
        return Ok(());
    }
    if end - start > 1 {
        let middle = start.midpoint(end);
        let number = number_at(middle)?;
        find_lost([start, middle], [first, number], number_at, gaps, lost)?;
        return find_lost([middle, end], [number, last], number_at, gaps, lost);
    }
    if last > first {
        let count = last - first - 1;
        let cause = Error::input(format!("its frame numbers skip from {first} to {last}"));
        gaps.push(Gap { indices: end + *lost..end + *lost + count, cause });
        *lost += count;
    }
    Ok(())
}

/// Also returns the frame's number.
fn frame_at(file: &File, offset: u64) -> Result<(Frame, usize)> {
    let header = bytes_at(file, offset, FIELD_BYTES)?;
    let header = String::from_utf8_lossy(&header);
    let damaged = || Error::input("its MIB header is damaged");
    let ["MQ1", serial, bytes, _, width, height, kind, ..] = Vec::from_iter(header.split(','))[..]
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
    let serial = serial.trim().parse::<u32>().map_err(|_| damaged())? as usize;
    match number(bytes)? {
        header_bytes @ FIELD_BYTES.. if header_bytes % dtype.size() == 0 => {
            Ok((Frame { header_bytes, shape: [number(height)?, number(width)?], dtype }, serial))
        }
        _ => Err(damaged()),
    }
}
