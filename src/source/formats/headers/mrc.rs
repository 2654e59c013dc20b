//! MRC, the format of electron microscopy's maps and stacks: a header of 256 words, and perhaps more.

use std::cmp::Reverse;

use super::{Flat, bytes_at};
use crate::array::DType;
use crate::error::{Error, Result};
use crate::source::codecs::NumberType;
use crate::source::description::axes::Spacing;
use crate::source::storage::input_file::InputFile;
use crate::source::{ArrayDescription, Declared};

const HEADER_BYTES: usize = 1024;
// The numbers of the header's words.
const MODE: usize = 3;
/// Each of these begins three, for x, y and z.
const SAMPLES_IN_CELL: usize = 7;
const CELL_ANGSTROMS: usize = 10;
/// Which of those the columns, the rows and the sections run along, counted from 1.
const DIRECTIONS: usize = 16;
const SECTIONS_PER_VOLUME: usize = 9;
const SPACE_GROUP: usize = 22;
const EXTENDED_BYTES: usize = 23;
const IMOD_STAMP: usize = 38;
const IMOD_FLAGS: usize = 39;
const FORMAT_NAME: usize = 52;
const MACHINE_STAMP: usize = 53;
const LABEL_COUNT: usize = 55;
const FIRST_LABEL: std::ops::Range<usize> = 224..304;
// The bits of IMOD's flags.
const SIGNED_BYTES: u32 = 1;
const TWO_IN_A_BYTE: u32 = 16;
const FOUR_BIT_MODE: u32 = 101;
const IMOD: u32 = u32::from_le_bytes(*b"IMOD");
const SPACE_GROUPS_OF_STACKS: std::ops::RangeInclusive<u32> = 401..=630;

pub(super) fn is_mrc(start: &[u8], len: u64) -> bool {
    // Files from before the year 2000 lack the name, and are known by their exact size.
    let fits = |flat: Flat| flat.reach().is_ok_and(|it| it > 0 && it + flat.offset == len);
    start
        .get(4 * FORMAT_NAME..)
        .is_some_and(|it| it.starts_with(b"MAP ") || it.starts_with(b"MAP\0"))
        || start.len() >= HEADER_BYTES && parse(start, len).is_ok_and(fits)
}

pub(super) fn read(file: &InputFile, len: u64) -> Result<Flat> {
    parse(&bytes_at(file, 0, HEADER_BYTES)?, len)
}

/// Many writers leave the stamp of the byte order blank or wrong, so the file's length decides.
fn parse(header: &[u8], len: u64) -> Result<Flat> {
    let words = header.as_chunks::<4>().0;
    let merit = |(big_endian, flat): &(bool, Result<Flat>)| {
        let needed = flat.as_ref().ok().and_then(|it| it.reach().ok()?.checked_add(it.offset));
        let fits = needed.is_some_and(|needed| needed <= len);
        let is_stamped = words[MACHINE_STAMP][0] == if *big_endian { 0x11 } else { 0x44 };
        let decode = if *big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let largest = words[..=MODE].iter().map(|&it| decode(it)).max();
        (needed == Some(len), fits, flat.is_ok(), !fits && is_stamped, Reverse(largest))
    };
    let readings = [true, false].map(|big_endian| (big_endian, parse_as(header, big_endian)));
    readings.into_iter().max_by_key(merit).expect("there are two").1
}

fn parse_as(header: &[u8], big_endian: bool) -> Result<Flat> {
    let words = header.as_chunks().0;
    let decode = if big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let word = |number: usize| decode(words[number]);
    let [mut columns, rows, sections, each] =
        [0, 1, 2, SECTIONS_PER_VOLUME].map(|it| word(it) as usize);
    let flags = (word(IMOD_STAMP) == IMOD).then(|| word(IMOD_FLAGS));
    // Before there was a flag, SerialEM said so in its label, on frames of half the camera's width.
    let is_labelled = word(LABEL_COUNT) == 1
        && String::from_utf8_lossy(&header[FIRST_LABEL]).contains("4 bits packed")
        && 2 * rows > 3 * columns;
    let is_halved =
        word(MODE) == 0 && (flags.is_some_and(|it| it & TWO_IN_A_BYTE != 0) || is_labelled);
    if is_halved {
        columns *= 2;
    }
    let has_nibbles = is_halved || word(MODE) == FOUR_BIT_MODE;
    let dtype = match word(MODE) {
        _ if has_nibbles => DType::U8,
        0 => DType::I8,
        1 => DType::I16,
        2 => DType::F32,
        3 => DType::ComplexI16,
        4 => DType::ComplexF32,
        6 => DType::U16,
        12 => DType::F16,
        mode => {
            return Err(Error::input(format!(
                "it is an MRC file of mode {mode}, which shardwise does not read; if that is no \
                 damage, convert it with IMOD's `newstack -mode 1`"
            )));
        }
    };
    let shape = match word(SPACE_GROUP) {
        0 if sections == 1 => vec![rows, columns],
        group if !SPACE_GROUPS_OF_STACKS.contains(&group) => vec![sections, rows, columns],
        _ if sections.checked_rem(each) == Some(0) => vec![sections / each, each, rows, columns],
        _ => {
            let problem = format!("its {sections} sections do not make volumes of {each}");
            return Err(Error::input(format!("its MRC header is damaged: {problem}")));
        }
    };
    let offset = HEADER_BYTES as u64 + u64::from(word(EXTENDED_BYTES));
    let mut flat = Flat::new("mrc", NumberType { dtype, big_endian }, shape, offset);
    let is_unsigned = dtype == DType::I8 && flags.is_some_and(|it| it & SIGNED_BYTES == 0);
    let values = Declared { is_unsigned, ..Declared::default() };
    flat.about.description = ArrayDescription::with_spacings(values, &flat.shape, spacings(word));
    Ok(Flat { has_nibbles, ..flat })
}

/// Of the sections, if those make a volume, and of the rows and columns.
fn spacings(word: impl Fn(usize) -> u32) -> Vec<Option<Spacing>> {
    let stated = [0, 1, 2].map(|axis| word(DIRECTIONS + axis).wrapping_sub(1) as usize);
    let directions = if (0..3).all(|it| stated.contains(&it)) { stated } else { [0, 1, 2] };
    let spacing = |&direction: &usize| {
        let cell = f32::from_bits(word(CELL_ANGSTROMS + direction));
        let step = cell / word(SAMPLES_IN_CELL + direction) as f32;
        // Any further digits come of rounding the cell to single precision.
        let step = format!("{step:.5e}").parse().ok()?;
        Spacing::new(['x', 'y', 'z'][direction], step, "angstrom")
    };
    let count = if word(SPACE_GROUP) == 0 { 2 } else { 3 };
    directions[..count].iter().rev().map(spacing).collect()
}
