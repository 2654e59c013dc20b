//! Arrays of strings, read as numbers, so that they are joined, sliced and turned as any others.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use xxhash_rust::xxh3::xxh3_64;

use super::detect::{Detected, Format};
use super::headers::Header;
use super::{hdf5, headers, netcdf, zarr};
use crate::array::{Buffer, DType, LazyArray, Region, elements_mut, lock};
use crate::error::{Error, Result};
use crate::source::description::axes::MAX_LABELS;
use crate::source::description::sliced;
use crate::source::input::{OpenArray, Reader, SourceMetadata, check_shape};
use crate::source::storage::cache::Shared;
use crate::source::storage::window::Window;
use crate::source::{ArrayDescription, ArrayPath, AxisSlice, Span};

/// The most bytes of one string.
const MAX_TEXT_BYTES: usize = 1 << 10;
/// So many strings are held at a time.
const PIECE_LEN: usize = 2 << 10;

/// The strings that have been read, by their numbers. The empty one is 0.
#[derive(Default)]
pub(crate) struct TextNumbers(Mutex<HashMap<u64, String>>);

impl TextNumbers {
    /// It is a hash, so every part of a joined array gives the same.
    pub(crate) fn number(&self, text: &str) -> Result<u64> {
        if text.is_empty() {
            return Ok(0);
        }
        let (number, mut known) = (xxh3_64(text.as_bytes()) | 1, lock(&self.0));
        if known.len() >= MAX_LABELS && !known.contains_key(&number) {
            return Err(Error::input(format!("it has over {MAX_LABELS} different strings")));
        }
        check_width(text.len())?;
        match known.entry(number).or_insert_with(|| text.to_owned()) {
            same if same == text => Ok(number),
            other => Err(Error::input(format!("'{text}' and '{other}' hash alike; rename one"))),
        }
    }

    pub(in crate::source) fn text(&self, number: u64) -> Option<String> {
        lock(&self.0).get(&number).cloned()
    }
}

pub(super) fn check_width(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT_BYTES {
        return Err(Error::input(format!("its strings are longer than {MAX_TEXT_BYTES} bytes")));
    }
    Ok(())
}

pub(super) type ReadTexts = Box<dyn Fn(&Region) -> Result<Vec<String>> + Send + Sync>;

/// A stored array of strings.
pub(super) struct TextArray {
    pub shape: Vec<usize>,
    /// Gives those of a box, in C order.
    pub read: ReadTexts,
    pub description: ArrayDescription,
    pub file: PathBuf,
}

/// How strings of one width are stored.
#[derive(Clone, Copy)]
pub(super) struct FixedText {
    pub bytes: usize,
    /// For UTF-32, whether it is big-endian.
    pub wide: Option<bool>,
}

impl FixedText {
    /// From NumPy's name of a type, such as `<U3` or `|S8`.
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (order, count) = name.split_once(['U', 'S'])?;
        let (count, is_wide) = (count.parse::<u32>().ok()? as usize, name.contains('U'));
        let bytes = if is_wide { 4 * count } else { count };
        (bytes > 0).then_some(Self { bytes, wide: is_wide.then_some(order == ">") })
    }

    /// Reads them from an array of bytes, whose last axis is so many times as long.
    pub(super) fn in_bytes(self, bytes: LazyArray) -> Result<ReadTexts> {
        check_width(if self.wide.is_some() { self.bytes / 4 } else { self.bytes })?;
        Ok(Box::new(move |region| {
            let mut wide =
                if region.shape.is_empty() { Region::whole(&[1]) } else { region.clone() };
            let last = wide.shape.len() - 1;
            wide.start[last] *= self.bytes;
            wide.shape[last] *= self.bytes;
            let mut stored = Buffer::zeroed(wide.len());
            bytes.read(&wide, &mut stored)?;
            Ok(stored.chunks(self.bytes).map(|one| self.decode(one)).collect())
        }))
    }

    pub(super) fn decode(self, stored: &[u8]) -> String {
        let text = match self.wide {
            None => String::from_utf8_lossy(stored).into_owned(),
            Some(is_big) => {
                let code = if is_big { u32::from_be_bytes } else { u32::from_le_bytes };
                let codes = stored.as_chunks().0.iter().map(|&bytes| char::from_u32(code(bytes)));
                codes.map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
            }
        };
        text.split('\0').next().unwrap_or_default().to_owned()
    }
}

impl TextNumbers {
    /// `None` unless the array holds strings.
    pub(in crate::source) fn open(
        self: &Arc<Self>,
        Detected { format, file, .. }: &Detected,
        path: &ArrayPath,
        shared: &Arc<Shared>,
    ) -> Result<Option<OpenArray>> {
        let found = match (format, file) {
            (Format::Hdf5, _) => hdf5::open_texts(path)?,
            (Format::Zarr, _) => zarr::open_texts(path, shared)?,
            (Format::Netcdf, _) => netcdf::open_texts(path)?,
            (Format::Flat(Header::Npy | Header::Npz), Some(file)) => {
                headers::open_texts(path, file.clone(), shared)?
            }
            _ => None,
        };
        let Some(TextArray { shape, read, description, file }) = found else { return Ok(None) };
        check_shape(&shape, size_of::<u64>())?;
        let known = self.clone();
        let numbers = LazyArray::new(DType::U64, shape.clone(), move |region, target| {
            let mut slots = elements_mut::<u64>(target).iter_mut();
            for piece in region.pieces(PIECE_LEN) {
                for (text, slot) in read(&piece)?.iter().zip(&mut slots) {
                    *slot = known.number(text)?;
                }
            }
            Ok(())
        });
        let about = SourceMetadata {
            layout: TEXT_LAYOUT,
            is_image: shape.len() == 2,
            description,
            ..SourceMetadata::default()
        };
        let reader = Box::new(Numbered(numbers));
        let opened = OpenArray::of_file(path, (shape, DType::U64), reader, about, shared)?;
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Some(OpenArray { files: Box::new(move |visit| visit(&name, &file)), ..opened }))
    }
}

/// The layout of an array whose numbers stand for strings.
pub(in crate::source) const TEXT_LAYOUT: &str = "strings";

struct Numbered(LazyArray);

impl Reader for Numbered {
    fn read(&self, spans: &[Span], target: Window<'_>, _threads: usize) -> Result<()> {
        let slice = |&Span { start, step, len }: &Span| AxisSlice {
            first: start,
            step: step as isize,
            ..AxisSlice::all(len)
        };
        let wanted = sliced(self.0.clone(), spans.iter().map(slice).collect());
        let (whole, size) = (Region::whole(&wanted.shape), size_of::<u64>());
        let mut numbers = Buffer::zeroed(whole.len() * size);
        wanted.read(&whole, &mut numbers)?;
        target.copy_from(&whole.shape, &numbers, size);
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        2 * PIECE_LEN * MAX_TEXT_BYTES
    }
}
