//! The tree of tags that a DM file is. Its structure is big-endian, and its values may not be.

use crate::array::{DType, Numbers};
use crate::error::{Error, Result};
use crate::source::formats::header_reader::HeaderReader;
use crate::source::storage::flat::Fixup;
use crate::source::storage::input_file::InputFile;

const MAX_DEPTH: usize = 64;
const MAX_TAGS: usize = 1 << 24;
const MAX_KEPT_TAGS: usize = 1 << 17;
/// Of the words that describe one tag's type.
const MAX_TYPE_WORDS: u64 = 1 << 10;
/// A longer value stays in the file.
const MAX_HELD_BYTES: u64 = 256;

// The kinds of tag.
const GROUP: u8 = 20;
const VALUE: u8 = 21;
// The types that are made of others.
const STRUCT: u64 = 15;
const STRING: u64 = 18;
const ARRAY: u64 = 20;

/// Only tags of these names are kept, and the members of lists, which have none.
const WANTED: [&str; 21] = [
    "",
    "Brightness",
    "Calibrations",
    "Data",
    "Data Order Swapped",
    "DataType",
    "Dimension",
    "Dimensions",
    "Format",
    "ImageData",
    "ImageIndex",
    "ImageList",
    "ImageTags",
    "Meta Data",
    "Name",
    "Origin",
    "Scale",
    "Signal",
    "Thumbnails",
    "Units",
    "spim",
];

pub(super) enum Tag {
    Group(Vec<(&'static str, Tag)>),
    Value(TagValue),
}

pub(super) struct TagValue {
    pub offset: u64,
    pub bytes: u64,
    /// That of the number, or of each element. `None` for structures.
    pub dtype: Option<DType>,
    is_list: bool,
    /// In this machine's byte order. Empty if there are too many.
    held: Vec<u8>,
}

/// Three words that could start other files too are followed by the root's first tag.
pub(in crate::source) fn is_dm(start: &[u8]) -> bool {
    let (after_length, width) = match start {
        [0, 0, 0, 3, ..] => (start.get(8..), 4),
        [0, 0, 0, 4, ..] => (start.get(12..), 8),
        _ => return false,
    };
    matches!(after_length, Some([0, 0, 0, 0 | 1, 0 | 1, 0 | 1, rest @ ..])
        if matches!(rest.get(width), Some(&(GROUP | VALUE))))
}

/// The root, and whether the values are big-endian.
pub(super) fn read(file: &InputFile) -> Result<(Tag, bool)> {
    let mut reader = HeaderReader::new(file)?;
    let width = if reader.number(4)? == 3 { 4 } else { 8 };
    // Writers disagree on what the stated length counts.
    reader.number(width)?;
    let big_endian = reader.number(4)? == 0;
    let mut parser = Parser { reader, width, big_endian, seen: 0, kept: 0 };
    Ok((parser.group(0, true)?, big_endian))
}

pub(super) fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::input(format!("its DM tags are damaged: {problem}"))
}

struct Parser<'a> {
    reader: HeaderReader<'a>,
    /// The bytes of a count.
    width: usize,
    big_endian: bool,
    seen: usize,
    kept: usize,
}

impl Parser<'_> {
    fn group(&mut self, depth: usize, is_kept: bool) -> Result<Tag> {
        if depth > MAX_DEPTH {
            return Err(Error::input(format!("its tags are past the limit of {MAX_DEPTH} levels")));
        }
        // Whether it is sorted, and whether it is open.
        self.reader.skip(2)?;
        let (count, mut members) = (self.reader.number(self.width)?, Vec::new());
        self.seen = self.seen.saturating_add(count as usize);
        if self.seen > MAX_TAGS {
            return Err(Error::input(format!("it has more than the limit of {MAX_TAGS} tags")));
        }
        for _ in 0..count {
            let (place, kind) = (self.reader.position(), self.reader.bytes(1)?[0]);
            let name_len = self.reader.number(2)? as usize;
            let name = self.reader.bytes(name_len)?;
            let name = if is_kept { WANTED.iter().find(|it| it.as_bytes() == name) } else { None };
            if self.width == 8 {
                // Not every writer fills in the tag's length.
                self.reader.skip(8)?;
            }
            let tag = match kind {
                GROUP => self.group(depth + 1, name.is_some())?,
                VALUE if self.reader.bytes(4)? == b"%%%%" => {
                    Tag::Value(self.value(name.is_some())?)
                }
                _ => return Err(damaged(format!("no tag starts at byte {place}"))),
            };
            self.kept += usize::from(name.is_some());
            if self.kept > MAX_KEPT_TAGS {
                return Err(Error::input(format!(
                    "its images are described by more than the limit of {MAX_KEPT_TAGS} tags"
                )));
            }
            members.extend(name.map(|&name| (name, tag)));
        }
        Ok(Tag::Group(members))
    }

    fn value(&mut self, is_kept: bool) -> Result<TagValue> {
        let place = self.reader.position();
        let unknown = || damaged(format!("the type at byte {place} is unknown"));
        let count = self.reader.number(self.width)?;
        if count > MAX_TYPE_WORDS {
            return Err(unknown());
        }
        let words = (0..count).map(|_| self.reader.number(self.width));
        let words = words.collect::<Result<Vec<_>>>()?;
        let (offset, bytes) = (self.reader.position(), bytes_of(&words).ok_or_else(unknown)?);
        let dtype = match words[..] {
            [code] | [ARRAY, code, _] => number_type(code),
            [STRING, _] => Some(DType::U8),
            _ => None,
        };
        let mut held = Vec::new();
        match dtype {
            Some(dtype) if is_kept && bytes <= MAX_HELD_BYTES => {
                held.extend(self.reader.bytes(bytes as usize)?);
                Fixup::new(dtype, self.big_endian).apply(&mut held);
            }
            _ => self.reader.skip(bytes)?,
        }
        Ok(TagValue { offset, bytes, dtype, is_list: count > 1, held })
    }
}

fn number_type(code: u64) -> Option<DType> {
    Some(match code {
        2 => DType::I16,
        3 => DType::I32,
        4 => DType::U16,
        5 => DType::U32,
        6 => DType::F32,
        7 => DType::F64,
        8 | 10 => DType::U8,
        9 => DType::I8,
        11 => DType::I64,
        12 => DType::U64,
        _ => return None,
    })
}

/// The size of a value of the type that `words` describe.
fn bytes_of(words: &[u64]) -> Option<u64> {
    match words {
        &[code] => Some(number_type(code)?.size() as u64),
        &[STRING, len] => Some(len),
        // The type of each field follows the length of a name that is not there.
        [STRUCT, _, count, fields @ ..] if count.checked_mul(2)? == fields.len() as u64 => {
            fields.chunks(2).map(|field| bytes_of(&field[1..])).sum()
        }
        [ARRAY, element @ .., count] => bytes_of(element)?.checked_mul(*count),
        _ => None,
    }
}

impl Tag {
    /// `path` has a colon between names, as in DigitalMicrograph.
    pub(super) fn get(&self, path: &str) -> Option<&Self> {
        path.split(':').try_fold(self, |tag, name| match tag {
            Self::Group(members) => members.iter().find(|it| it.0 == name).map(|it| &it.1),
            Self::Value(_) => None,
        })
    }

    /// The members of the group at `path`, if there is one.
    pub(super) fn list(&self, path: &str) -> impl Iterator<Item = &Self> {
        let members = match self.get(path) {
            Some(Self::Group(members)) => &members[..],
            _ => &[],
        };
        members.iter().map(|it| &it.1)
    }

    pub(super) fn value(&self) -> Option<&TagValue> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    pub(super) fn as_number(&self) -> Option<f64> {
        let value = self.value().filter(|it| !it.is_list)?;
        Some(Numbers::of_elements(value.dtype?, &value.held).values().pop()?.float())
    }

    pub(super) fn number(&self, path: &str) -> Option<f64> {
        self.get(path)?.as_number()
    }

    /// Empty if there is none.
    pub(super) fn text(&self, path: &str) -> String {
        let Some(value) = self.get(path).and_then(Self::value).filter(|it| it.is_list) else {
            return String::new();
        };
        let text = match value.dtype {
            Some(DType::U16) => {
                let codes = value.held.as_chunks().0.iter().map(|&it| u16::from_ne_bytes(it));
                String::from_utf16_lossy(&Vec::from_iter(codes))
            }
            Some(DType::U8) => String::from_utf8(value.held.clone())
                .unwrap_or_else(|_| value.held.iter().copied().map(char::from).collect()),
            _ => String::new(),
        };
        text.trim_matches([' ', '\0']).to_owned()
    }
}
