//! The Merlin detector's format: each frame after a line of text, `MQ1,NUMBER,BYTES,CHIPS,WIDTH,HEIGHT,TYPE,...`.

mod hdr;
mod raw;

use std::path::Path;

pub(in crate::source) use hdr::Hdr;
pub(crate) use hdr::StatedScan;
pub(super) use raw::RawFrame;

use super::encoded::{Coding, Encoding, Places};
use super::{Flat, bytes_at};
use crate::array::DType;
use crate::error::{Context, Error, Result};
use crate::source::codecs::NumberType;
use crate::source::description::axes::Spacing;
use crate::source::live::Growth;
use crate::source::storage::input_file::InputFile;
use crate::source::views::Gap;
use crate::source::{ArrayDescription, Declared};

pub(super) const MAGIC: &[u8] = b"MQ1,";
/// The fields that tell a frame's number, shape and type lie within this many bytes.
const FIELD_BYTES: usize = 64;
// The numbers of further fields.
const CHIPS: usize = 3;
const LAYOUT: usize = 7;
const COLOUR_MODE: usize = 12;
/// The counter's depth is the third field after this word, in software that writes it.
const EXTENSION: &str = "MQ1A";
/// Of the Medipix3 chip. In colour mode, four of its pixels make one.
const PIXEL_MICROMETRES: f64 = 55.0;

#[derive(PartialEq)]
struct Frame {
    header_bytes: usize,
    shape: [usize; 2],
    /// `None` in raw mode.
    dtype: Option<DType>,
}

/// A file that `is_followed` may end in the middle of a frame.
pub(super) fn read(path: &Path, file: &InputFile, len: u64, is_followed: bool) -> Result<Flat> {
    let (first, first_number) = frame_at(file, 0)?;
    let header = bytes_at(file, 0, first.header_bytes)?;
    let header = String::from_utf8_lossy(&header);
    let fields = Vec::from_iter(header.split(',').map(str::trim));
    let ([rows, columns], dtype, raw) = match first.dtype {
        Some(dtype) => (first.shape, dtype, None),
        None => {
            raw_frame(path, &fields, first.shape).map(|it| (it.shape(), it.dtype(), Some(it)))?
        }
    };
    let frame_bytes = raw.map_or(rows * columns * dtype.size(), RawFrame::stored_bytes);
    let (start, each) = (first.header_bytes as u64, (first.header_bytes + frame_bytes) as u64);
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
    let (last, mut lost) = ((count as usize).saturating_sub(1), Vec::new());
    let numbers = [first_number, number_at(last)?];
    find_lost([0, last], numbers, &number_at, &mut lost, &mut 0)?;
    let (number, shape) =
        (NumberType { dtype, big_endian: raw.is_none() }, vec![last + 1, rows, columns]);
    let mut flat = Flat::new("mib", number, shape, start);
    flat.about.growth = Growth { is_being_written: rest > 0, can_grow: true, planned: None };
    flat.about.frame_numbers = Some(numbers);
    flat.about.rearranged =
        (!lost.is_empty()).then(|| "frames at the places of their numbers".into());
    let pixel = PIXEL_MICROMETRES * if fields.get(COLOUR_MODE) == Some(&"1") { 2.0 } else { 1.0 };
    let spacings = Spacing::of_image([pixel; 2], "um");
    flat.about.description =
        ArrayDescription::with_spacings(Declared::default(), &flat.shape, spacings);
    let encoding = raw.map(|frame| Encoding {
        coding: Coding::MerlinRaw(frame),
        places: Places::Even(start..each, each),
        chunk: vec![1, rows, columns],
    });
    Ok(Flat { gap: first.header_bytes, lost, encoding, ..flat })
}

fn raw_frame(path: &Path, fields: &[&str], stored: [usize; 2]) -> Result<RawFrame> {
    let number = |field: usize| fields.get(field)?.trim_end_matches('\0').parse().ok();
    let own = fields.iter().position(|&it| it == EXTENSION).and_then(|at| number(at + 3));
    let bits = own.or_else(|| Hdr::beside(path)?.counter_bits()).ok_or_else(|| {
        Error::input(
            "it is a MIB file in raw mode, and neither its frames nor a .hdr file beside it give \
             the counter's depth",
        )
    })?;
    let (chips, layout) = number(CHIPS).zip(fields.get(LAYOUT)).ok_or_else(damaged)?;
    RawFrame::new(bits, (chips, layout), stored)
}

fn damaged() -> Error {
    Error::input("its MIB header is damaged")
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
fn frame_at(file: &InputFile, offset: u64) -> Result<(Frame, usize)> {
    let header = bytes_at(file, offset, FIELD_BYTES)?;
    let header = String::from_utf8_lossy(&header);
    let ["MQ1", serial, bytes, _, width, height, kind, ..] = Vec::from_iter(header.split(','))[..]
    else {
        return Err(damaged());
    };
    let dtype = match kind {
        "U01" | "U08" => Some(DType::U8),
        "U16" => Some(DType::U16),
        "U32" => Some(DType::U32),
        "U64" => Some(DType::U64),
        "R64" => None,
        _ => return Err(damaged()),
    };
    let number = |text: &str| text.trim().parse::<u16>().map(usize::from).map_err(|_| damaged());
    let serial = serial.trim().parse::<u32>().map_err(|_| damaged())? as usize;
    match number(bytes)? {
        header_bytes @ FIELD_BYTES.. if header_bytes % dtype.map_or(1, DType::size) == 0 => {
            Ok((Frame { header_bytes, shape: [number(height)?, number(width)?], dtype }, serial))
        }
        _ => Err(damaged()),
    }
}
