//! A TIFF's chain of directories, each a list of tags.
//!
//! The `tiff` crate refuses pages that lack a tag for display, as detectors write them, and inverts
//! the values of some others. So the tags are read here.

use std::path::Path;

use crate::error::{Error, Result};
use crate::source::codecs::Cursor;
use crate::source::storage::flat::read_exactly;
use crate::source::storage::input_file::{InputFile, start_of};

const MAX_TAGS: usize = 4096;
const HEAD_BYTES: usize = 1024;
pub(super) const MAX_VALUE_BYTES: usize = 64 << 20;

pub(super) struct TiffFile {
    pub file: InputFile,
    pub len: u64,
    pub big_endian: bool,
    /// Of an offset or a count: 4, or 8 in BigTIFF.
    word_bytes: usize,
    pub first: u64,
    /// The file's start. It usually has the first directory, which is read several times.
    head: Vec<u8>,
}

pub(super) struct Directory<'f> {
    file: &'f TiffFile,
    entries: Vec<u8>,
    /// 0 after the last.
    pub next: u64,
}

/// Bounds what one walk along the pages reads of their tags. Pages may all point at one large
/// value, and reading that for each would take a time that grows with the square of the file.
pub(super) struct TagBudget {
    bytes_left: u64,
}

impl TagBudget {
    /// Writers do share small values, such as the bits of each sample.
    const BYTES_PER_PAGE: u64 = 4096;
    const FILE_LENGTHS: u64 = 4;

    pub(super) fn of(file: &TiffFile) -> Self {
        Self { bytes_left: file.len.saturating_mul(Self::FILE_LENGTHS) }
    }

    /// Call it before these tags of a page are read.
    pub(super) fn spend(&mut self, page: &Directory<'_>, tags: &[u64]) -> Result<()> {
        let (file, entries) = (page.file, page.entries.chunks(page.file.entry_bytes()));
        let own = entries.filter(|entry| tags.contains(&file.number(&entry[..2])));
        let lengths = own.filter_map(|entry| {
            let (kind, count, _) = file.fields(entry);
            let len = count.checked_mul(value_bytes(kind)?)?;
            // Any other is refused without being read.
            (len <= MAX_VALUE_BYTES && len as u64 <= file.len).then_some(len as u64)
        });
        let left = self.bytes_left.saturating_add(Self::BYTES_PER_PAGE).checked_sub(lengths.sum());
        self.bytes_left = left.ok_or_else(|| {
            damaged("its pages share large tags, which add up to far more than the file holds")
        })?;
        Ok(())
    }
}

/// Of one value of a type of tag, if those are whole numbers or letters.
fn value_bytes(kind: u64) -> Option<usize> {
    match kind {
        1 | 2 | 6 | 7 => Some(1),
        3 | 8 => Some(2),
        4 | 9 | 13 => Some(4),
        16..=18 => Some(8),
        _ => None,
    }
}

pub(super) fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::input(format!("it is a damaged TIFF: {reason}"))
}

impl TiffFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        // A description may name anything as a further file, and opening a pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(Error::input("it is no ordinary file"));
        }
        Self::of(InputFile::open(path)?)
    }

    pub(super) fn of(file: InputFile) -> Result<Self> {
        let head = start_of(&file, HEAD_BYTES)?;
        let Some(start @ ([b'I', b'I', 42 | 43, 0] | [b'M', b'M', 0, 42 | 43])) =
            head.first_chunk().copied()
        else {
            return Err(Error::input("it is no TIFF"));
        };
        let (len, big_endian) = (file.len()?, start[0] == b'M');
        let mut tiff = Self { file, len, big_endian, word_bytes: 4, first: 0, head };
        tiff.word_bytes = if start.contains(&43) { 8 } else { 4 };
        tiff.first = tiff.number(&tiff.bytes(tiff.word_bytes as u64, tiff.word_bytes)?);
        Ok(tiff)
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        Ok(Self { file: self.file.clone(), head: self.head.clone(), ..*self })
    }

    pub(super) fn check_holds(&self, offset: u64, len: u64) -> Result<()> {
        match offset.saturating_add(len) {
            end if end > self.len => {
                Err(Error::input(format!("it is truncated: it has {} of {end} bytes", self.len)))
            }
            _ => Ok(()),
        }
    }

    fn bytes(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        self.check_holds(offset, len as u64)?;
        if let Some(bytes) = self.head.get(offset as usize..offset as usize + len) {
            return Ok(bytes.to_vec());
        }
        let mut bytes = vec![0; len];
        read_exactly(&self.file, offset, &mut bytes).map(|()| bytes)
    }

    fn number(&self, bytes: &[u8]) -> u64 {
        let read = if self.big_endian { Cursor::big_endian } else { Cursor::little_endian };
        read(&mut Cursor(bytes), bytes.len()).expect("it takes what is there") as u64
    }

    fn entry_bytes(&self) -> usize {
        4 + 2 * self.word_bytes
    }

    /// An entry's type, its count, and the word that holds its values or their offset.
    fn fields<'e>(&self, entry: &'e [u8]) -> (u64, usize, &'e [u8]) {
        let (count, word) = entry[4..].split_at(self.word_bytes);
        (self.number(&entry[2..4]), self.number(count) as usize, word)
    }

    pub(super) fn directory(&self, offset: u64) -> Result<Directory<'_>> {
        let count_bytes = if self.word_bytes == 8 { 8 } else { 2 };
        let count = self.number(&self.bytes(offset, count_bytes)?) as usize;
        if count > MAX_TAGS {
            return Err(damaged(format!("a page has {count} tags, and the limit is {MAX_TAGS}")));
        }
        let len = count * self.entry_bytes();
        let mut entries = self.bytes(offset + count_bytes as u64, len + self.word_bytes)?;
        let next = self.number(&entries.split_off(len));
        Ok(Directory { file: self, entries, next })
    }
}

impl Directory<'_> {
    /// The fields of each entry of a tag.
    fn entries(&self, tag: u64) -> impl Iterator<Item = (u64, usize, &[u8])> {
        let (file, entries) = (self.file, self.entries.chunks(self.file.entry_bytes()));
        entries.filter(move |entry| file.number(&entry[..2]) == tag).map(|entry| file.fields(entry))
    }

    pub(super) fn count(&self, tag: u64) -> usize {
        self.entries(tag).next().map_or(0, |(_, count, _)| count)
    }

    /// The values of an entry of a tag, and the bytes of each.
    fn values(&self, tag: u64, entry: (u64, usize, &[u8])) -> Result<(Vec<u8>, usize)> {
        let (kind, count, word) = entry;
        let size = value_bytes(kind)
            .ok_or_else(|| damaged(format!("tag {tag} does not hold whole numbers")))?;
        let bytes = match count.saturating_mul(size) {
            len if len <= word.len() => word[..len].to_vec(),
            len @ ..=MAX_VALUE_BYTES => self.file.bytes(self.file.number(word), len)?,
            _ => return Err(damaged(format!("tag {tag} is past the limit of 64 MiB"))),
        };
        Ok((bytes, size))
    }

    pub(super) fn numbers(&self, tag: u64) -> Result<Vec<u64>> {
        let Some(entry) = self.entries(tag).next() else { return Ok(Vec::new()) };
        let (bytes, size) = self.values(tag, entry)?;
        Ok(bytes.chunks(size).map(|bytes| self.file.number(bytes)).collect())
    }

    /// Of a tag that has one value, or the same for each sample.
    pub(super) fn number(&self, tag: u64, default: usize) -> Result<usize> {
        match &self.numbers(tag)?[..] {
            [] => Ok(default),
            [first, rest @ ..] if rest.iter().all(|it| it == first) => Ok(*first as usize),
            _ => Err(Error::input(format!("its samples differ in TIFF tag {tag}"))),
        }
    }

    /// `None` unless the tag holds one fraction.
    pub(super) fn fraction(&self, tag: u64) -> Option<f64> {
        const RATIONAL: u64 = 5;
        const LONG: u64 = 4;
        let (RATIONAL, 1, word) = self.entries(tag).next()? else { return None };
        let (bytes, size) = self.values(tag, (LONG, 2, word)).ok()?;
        let (above, below) = bytes.split_at(size);
        Some(self.file.number(above) as f64 / self.file.number(below) as f64)
    }

    /// A page may have two descriptions, such as the user's and the writer's own.
    pub(super) fn texts(&self, tag: u64) -> Result<Vec<String>> {
        let text = |entry| {
            let (bytes, _) = self.values(tag, entry)?;
            Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
        };
        self.entries(tag).take(2).map(text).collect()
    }
}
