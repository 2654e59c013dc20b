//! What CBF and EDF share: a file is a row of blocks, each a text and then an image.

use std::ops::Range;

use memchr::memmem;

use super::Flat;
use super::encoded::{Coding, Encoding, Places};
use crate::error::{Error, Result};
use crate::source::codecs::NumberType;
use crate::source::description::axes::Spacing;
use crate::source::formats::catalog::{Description, ListedArray, Listing, normalised};
use crate::source::input::check_shape;
use crate::source::storage::flat::read_exactly;
use crate::source::storage::input_file::InputFile;
use crate::source::{ArrayDescription, Declared};

const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_BLOCKS: usize = 1 << 20;
const MAX_KINDS: usize = 256;
/// Most texts are shorter.
const FIRST_READ_BYTES: usize = 2048;

/// What a block's text says of its image.
pub(super) struct ImageKind {
    pub number: NumberType,
    pub shape: Vec<usize>,
    pub coding: Coding,
    pub values: Declared,
    pub spacings: Vec<Option<Spacing>>,
    /// It holds the variances of another block's values.
    pub is_ancillary: bool,
}

pub(super) struct Blocks {
    layout: &'static str,
    file_len: u64,
    kinds: Vec<ImageKind>,
    /// The number of each one's kind, and the bytes of its image.
    all: Vec<(usize, Range<u64>)>,
}

/// The text from `offset` to the first of the `marks`, and where that mark ends. Without a mark, all
/// the rest of the file.
pub(super) fn text_before(
    marks: &[&[u8]],
    file: &InputFile,
    Range { start: offset, end: file_len }: Range<u64>,
) -> Result<(String, Option<u64>)> {
    let (mut bytes, rest) = (Vec::new(), (file_len - offset) as usize);
    loop {
        let known = bytes.len();
        bytes.resize((4 * known).clamp(FIRST_READ_BYTES, MAX_TEXT_BYTES).min(rest), 0);
        read_exactly(file, offset + known as u64, &mut bytes[known..])?;
        let found = marks.iter().filter_map(|it| Some((memmem::find(&bytes, it)?, it.len()))).min();
        if found.is_some() || bytes.len() == rest {
            let text = String::from_utf8_lossy(&bytes[..found.map_or(rest, |it| it.0)]);
            return Ok((text.into_owned(), found.map(|(at, len)| offset + (at + len) as u64)));
        }
        if bytes.len() == MAX_TEXT_BYTES {
            return Err(Error::input(format!(
                "its header at byte {offset} is past the limit of 4 MiB"
            )));
        }
    }
}

impl ImageKind {
    /// Of its decoded values.
    pub(super) fn bytes(&self) -> Result<usize> {
        let size = self.number.dtype.size();
        check_shape(&self.shape, size)?;
        match self.shape.iter().product::<usize>() * size {
            0 => Err(Error::input("its image has no pixels")),
            bytes => Ok(bytes),
        }
    }

    fn is_stored_like(&self, other: &Self) -> bool {
        let form = |it: &Self| (it.number.dtype, it.number.big_endian, it.coding);
        self.shape == other.shape && form(self) == form(other)
    }

    fn is_like(&self, other: &Self) -> bool {
        self.is_stored_like(other)
            && self.values.unpacks_like(&other.values)
            && (&self.spacings, self.is_ancillary) == (&other.spacings, other.is_ancillary)
    }
}

impl Blocks {
    pub(super) fn new(layout: &'static str, file_len: u64) -> Self {
        Self { layout, file_len, kinds: Vec::new(), all: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Says where an error lies, if that is past the first block.
    pub(super) fn in_next(&self, error: Error) -> Error {
        if self.is_empty() { error } else { error.within(format!("its block /{}", self.all.len())) }
    }

    /// Adds an image for which its text allows `len` bytes from `start` on.
    pub(super) fn add(&mut self, kind: ImageKind, start: u64, len: u64) -> Result<()> {
        let least = kind.coding.least_bytes(kind.bytes()?) as u64;
        if len < least {
            return Err(Error::input(format!(
                "its header is damaged: {len} bytes cannot hold an image of its shape and type"
            )));
        }
        let end = start.saturating_add(if kind.coding == Coding::Plain { least } else { len });
        if end > self.file_len {
            let len = self.file_len;
            return Err(Error::input(format!("it is truncated: it has {len} of {end} bytes")));
        }
        let known = self.kinds.iter().rposition(|it| it.is_like(&kind));
        self.all.push((known.unwrap_or(self.kinds.len()), start..end));
        if known.is_none() {
            self.kinds.push(kind);
        }
        if self.all.len() > MAX_BLOCKS || self.kinds.len() > MAX_KINDS {
            return Err(Error::input(format!(
                "it is past the limit of {MAX_BLOCKS} images, of {MAX_KINDS} different kinds"
            )));
        }
        Ok(())
    }

    /// The block that `name` gives the number of, or else all as one array.
    pub(super) fn array(&self, name: Option<&str>) -> Result<Flat> {
        let name = normalised(name);
        let chosen = match name[1..].parse().ok().and_then(|it: usize| self.all.get(it)) {
            Some(block) => vec![block],
            None if name == "/" => self.main().ok_or_else(|| self.choice())?,
            None => return Err(self.listing().not_found(&name)),
        };
        let (first, place) = (&self.kinds[chosen[0].0], &chosen[0].1);
        let (mut values, mut spacings) = (first.values.clone(), first.spacings.clone());
        for kind in chosen.chunk_by(|a, b| a.0 == b.0).map(|run| &self.kinds[run[0].0]) {
            if !kind.values.unpacks_like(&first.values) {
                let problem = "its images differ in their scaling or in their missing values";
                values.problem = Some(Error::input(problem));
            }
            if kind.spacings != first.spacings {
                spacings.clear();
            }
        }
        let new_axis = usize::from(chosen.len() > 1);
        let shape = [&[chosen.len()][..new_axis], &first.shape].concat();
        let mut flat = Flat::new(self.layout, first.number, shape, place.start);
        flat.about.is_image &= chosen.len() == 1;
        flat.about.description = ArrayDescription::with_spacings(values, &flat.shape, spacings);

        let gap_of = |pair: &[&(usize, Range<u64>)]| (pair[1].1.start - pair[0].1.end) as usize;
        let gap = chosen.windows(2).next().map_or(0, gap_of);
        let is_even = chosen.len() == 1
            || first.shape.len() <= 2
                && gap.is_multiple_of(first.number.dtype.size())
                && chosen.windows(2).all(|it| gap_of(it) == gap);
        if first.coding == Coding::Plain && is_even {
            return Ok(Flat { gap, ..flat });
        }
        let places = Places::Listed(chosen.iter().map(|it| it.1.clone()).collect());
        let chunk = [&[1][..new_axis], &first.shape].concat();
        Ok(Flat { encoding: Some(Encoding { coding: first.coding, places, chunk }), ..flat })
    }

    /// The blocks that the file's bare name stands for, unless they are unlike.
    fn main(&self) -> Option<Vec<&(usize, Range<u64>)>> {
        let are_all_ancillary = self.kinds.iter().all(|it| it.is_ancillary);
        let counts = |kind: &ImageKind| are_all_ancillary || !kind.is_ancillary;
        let first = self.kinds.iter().find(|it| counts(it))?;
        let are_alike = self.kinds.iter().all(|it| !counts(it) || it.is_stored_like(first));
        are_alike.then(|| self.all.iter().filter(|it| counts(&self.kinds[it.0])).collect())
    }

    fn choice(&self) -> Error {
        self.listing().choice().expect_err("it has no default")
    }

    /// `None` if the bare name gives all that the file holds.
    pub(super) fn listing_if_several(&self) -> Option<Listing> {
        match self.main() {
            Some(main) if main.len() == self.all.len() => None,
            Some(_) => Some(Listing { default: Some("/".into()), ..self.listing() }),
            None => Some(self.listing()),
        }
    }

    pub(super) fn listing(&self) -> Listing {
        let entry = |(number, (kind, _)): (usize, &(usize, Range<u64>))| {
            let (ImageKind { shape, number: of_values, .. }, layout) =
                (&self.kinds[*kind], self.layout);
            let (shape, dtype) = (shape.clone(), of_values.dtype.to_string());
            let array = Description { shape, dtype, numeric: true, layout, ..Default::default() };
            ListedArray { path: format!("/{number}"), array: Ok(array) }
        };
        Listing { entries: self.all.iter().enumerate().map(entry).collect(), default: None }
    }
}
