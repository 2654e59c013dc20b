//! MRC, the format of electron microscopy's maps and stacks: a header of 256 words, and perhaps more.

use std::fs::File;

use super::{Flat, bytes_at};
use crate::array::DType;
use crate::error::{Error, Result};
use crate::source::codecs::NumberType;

const HEADER_BYTES: usize = 1024;
// The numbers of the header's words.
const MODE: usize = 3;
const SECTIONS_PER_VOLUME: usize = 9;
const SPACE_GROUP: usize = 22;
const EXTENDED_BYTES: usize = 23;
const IMOD_STAMP: usize = 38;
const IMOD_FLAGS: usize = 39;
const FORMAT_NAME: usize = 52;
const IMOD: u32 = u32::from_le_bytes(*b"IMOD");
const SPACE_GROUPS_OF_STACKS: std::ops::RangeInclusive<u32> = 401..=630;

pub(super) fn is_mrc(start: &[u8], len: u64) -> bool {
    // Files from before the year 2000 lack the name, and are known by their exact size.
    let fits = |flat: Flat| flat.reach().is_ok_and(|it| it > 0 && it + flat.offset == len);
    start
        .get(4 * FORMAT_NAME..)
        .is_some_and(|it| it.starts_with(b"MAP ") || it.starts_with(b"MAP\0"))
        || start.len() >= HEADER_BYTES && parse(start).is_ok_and(fits)
}

pub(super) fn read(file: &File) -> Result<Flat> {
    parse(&bytes_at(file, 0, HEADER_BYTES)?)
}

fn parse(header: &[u8]) -> Result<Flat> {
    let words = header.as_chunks().0;
    // Many writers leave the stamp of the byte order blank or wrong, and these numbers are all small.
    let size = |decode: fn([u8; 4]) -> u32| words[..=MODE].iter().map(|&it| decode(it)).max();
    let big_endian = size(u32::from_be_bytes) < size(u32::from_le_bytes);
    let decode = if big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let word = |number: usize| decode(words[number]);
    let dtype = match word(MODE) {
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
    let [columns, rows, sections, each] =
        [0, 1, 2, SECTIONS_PER_VOLUME].map(|it| word(it) as usize);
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
    flat.about.description.values.is_unsigned =
        dtype == DType::I8 && word(IMOD_STAMP) == IMOD && word(IMOD_FLAGS) & 1 == 0;
    Ok(flat)
}
