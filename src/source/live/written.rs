//! How far a writer has got in an array.
//!
//! A shape can be flushed before its values, and a chunk exists before it is full. But a writer
//! goes in C order, so all is written up to the last element that is not the fill value.

use std::cmp::Ordering;
use std::sync::OnceLock;

use crate::array::{Buffer, Region, c_strides, unravel};
use crate::error::Result;
use crate::source::input::Reader;
use crate::source::storage::absence::Absences;
use crate::source::storage::window::Window;
use crate::source::{ChunkAccess, Source, Span};

/// About so much is read at once in search of a value.
const PIECE_BYTES: usize = 256 << 10;
/// So many indices are searched at once for an absent one.
const BAND_LEN: usize = 1024;

/// How the end of what was written is found.
#[derive(Clone, Copy)]
pub(in crate::source) enum Doubt {
    /// Quickly, and it may be put too early.
    WhileWriting,
    /// Exactly, after the last measurement that was begun. That has so many of the last axes.
    Afterwards {
        item_axes: usize,
        /// A chunk exists only once something has been written to it.
        allocates_late: bool,
    },
    /// The same, for a writer that has closed the array. Only if its last chunk is absent has it
    /// stopped early, and then only the chunks that it began last may be partly blank.
    InBegunChunks { item_axes: usize },
}

/// A stored array in which all is absent after the last sign of its writer.
struct Doubted {
    inner: Box<dyn Reader>,
    shape: Vec<usize>,
    fill: Vec<u8>,
    doubt: Doubt,
    /// The index of the first absent element, without its last zeros.
    end: OnceLock<Vec<usize>>,
}

pub(in crate::source) fn doubted(
    inner: Box<dyn Reader>,
    (shape, fill): (&[usize], Vec<u8>),
    doubt: Doubt,
) -> Box<dyn Reader> {
    if shape.is_empty() || shape.contains(&0) {
        return inner;
    }
    Box::new(Doubted { inner, shape: shape.to_vec(), fill, doubt, end: OnceLock::new() })
}

impl Doubted {
    fn end(&self) -> &[usize] {
        self.end.get_or_init(|| {
            let count = self.written_count();
            if count == self.shape.iter().product::<usize>() {
                return vec![self.shape[0]];
            }
            let mut end = unravel(count, &self.shape);
            end.truncate(end.iter().rposition(|&it| it > 0).map_or(1, |axis| axis + 1));
            end
        })
    }

    /// In elements, in C order.
    fn written_count(&self) -> usize {
        let (len, row_bytes) = (self.shape[0], c_strides(&self.shape, self.fill.len())[0]);
        let chunk = self.inner.chunk().map_or(1, |chunk| chunk[0]);
        let step = (PIECE_BYTES / row_bytes).max(1).next_multiple_of(chunk);
        let in_layer = |number: usize| {
            let mut layer = Region::whole(&self.shape);
            (layer.start[0], layer.shape[0]) = (number * step, step.min(len - number * step));
            self.last_sign(&layer)
        };
        let layers = len.div_ceil(step);
        match self.doubt {
            Doubt::Afterwards { .. } => return (0..layers).rev().find_map(in_layer).unwrap_or(0),
            Doubt::InBegunChunks { .. } => {
                return self.end_in_begun_chunks(chunk).unwrap_or(self.shape.iter().product());
            }
            Doubt::WhileWriting => {}
        }
        // The search goes back in growing steps, and then halves the last of them.
        let (mut blank, mut back) = (layers, 1);
        let (mut signed, mut count) = loop {
            let number = blank.saturating_sub(back);
            match in_layer(number) {
                Some(count) => break (number, count),
                None if number == 0 => return 0,
                None => (blank, back) = (number, 2 * back),
            }
        };
        while signed + 1 < blank {
            let middle = signed.midpoint(blank);
            match in_layer(middle) {
                Some(found) => (signed, count) = (middle, found),
                None => blank = middle,
            }
        }
        count
    }

    /// `None` unless the writer stopped within a chunk. A chunk is `chunk` long on the first axis.
    fn end_in_begun_chunks(&self, chunk: usize) -> Option<usize> {
        let element = |start| Region { start, shape: vec![1; self.shape.len()] };
        if self.has_chunks(&element(self.shape.iter().map(|len| len - 1).collect())) {
            return None;
        }
        let layer_at = |start: usize| {
            let mut layer = Region::whole(&self.shape);
            (layer.start[0], layer.shape[0]) = (start, chunk.min(self.shape[0] - start));
            layer
        };
        let mut layers = (0..self.shape[0]).step_by(chunk).rev().map(layer_at);
        let count = self.last_sign(&layers.find(|it| self.has_chunks(it))?)?;
        self.has_chunks(&element(unravel(count, &self.shape))).then_some(count)
    }

    fn has_chunks(&self, region: &Region) -> bool {
        let (spans, mut found) = (Span::all_of(region), Absences::thorough());
        let marks = Window { bytes: &mut [0], strides: &vec![0; spans.len()] };
        self.inner.find_absent(&spans, marks, &mut found).is_err() || found.has_written
    }

    /// How many elements lie up to the last sign of the writer in `layer`, if it has any.
    fn last_sign(&self, layer: &Region) -> Option<usize> {
        if !self.has_chunks(layer) {
            return None;
        }
        let (size, chunk) = (self.fill.len(), self.inner.chunk());
        let (item_len, chunks_tell) = match self.doubt {
            Doubt::WhileWriting => (1, false),
            Doubt::InBegunChunks { item_axes } => {
                (self.shape.iter().rev().take(item_axes).product(), false)
            }
            Doubt::Afterwards { item_axes, allocates_late } => {
                let positions = self.shape.len().saturating_sub(item_axes);
                let has_one = chunk.is_some_and(|it| it[..positions].iter().all(|&len| len == 1));
                (self.shape[positions..].iter().product(), allocates_late && has_one)
            }
        };
        let (whole, mut values) = (Region::whole(&self.shape), Buffer::default());
        let pieces = layer.pieces(if chunks_tell { item_len } else { PIECE_BYTES / size });
        let count = Vec::from_iter(pieces).into_iter().rev().find_map(|piece| {
            let start = piece.offset_in(&whole);
            if !self.has_chunks(&piece) {
                return None;
            } else if chunks_tell {
                return Some(start + piece.len());
            }
            let (bytes, strides) =
                (values.reuse(piece.len() * size), c_strides(&piece.shape, size));
            let read =
                self.inner.read(&Span::all_of(&piece), Window { bytes, strides: &strides }, 1);
            match (read, self.doubt) {
                (Ok(()), _) => {
                    Some(start + values.chunks(size).rposition(|it| it != self.fill)? + 1)
                }
                (Err(_), Doubt::WhileWriting) => None,
                // Damage is for the unit that meets it to report.
                (Err(_), _) => Some(start + piece.len()),
            }
        })?;
        Some(count.next_multiple_of(item_len))
    }
}

impl Reader for Doubted {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        self.inner.read(spans, target, threads)
    }

    fn find_absent(
        &self,
        spans: &[Span],
        mut marks: Window<'_>,
        found: &mut Absences,
    ) -> Result<()> {
        let (end, mut layer, mut offset) = (self.end(), spans.to_vec(), 0);
        if end == [self.shape[0]] {
            return self.inner.find_absent(spans, marks, found);
        }
        for (axis, &at) in end.iter().enumerate() {
            // Along the last of these axes, the index `at` is the first absent one.
            let after = at + usize::from(axis + 1 < end.len());
            let span = layer[axis];
            let parts = [
                (Ordering::Less, 0..at),
                (Ordering::Greater, after..usize::MAX),
                (Ordering::Equal, at..after),
            ];
            for (side, range) in parts {
                let kept = span.within(range);
                let start = offset + kept.start * marks.strides[axis];
                layer[axis] =
                    Span { start: span.start + kept.start * span.step, len: kept.len(), ..span };
                match side {
                    Ordering::Equal if kept.is_empty() => return Ok(()),
                    _ if kept.is_empty() => {}
                    Ordering::Less => self.inner.find_absent(&layer, marks.at(start), found)?,
                    Ordering::Equal => offset = start,
                    Ordering::Greater => {
                        found.add_chunks(1, &self.fill);
                        found.chunks_seen += 1;
                        marks.at(start).mark(&layer);
                    }
                }
            }
        }
        Ok(())
    }

    fn prefetch(&self, spans: &[Span]) {
        self.inner.prefetch(spans);
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        self.inner.chunk()
    }

    fn access(&self) -> ChunkAccess {
        self.inner.access()
    }

    fn scratch_bytes(&self) -> usize {
        self.inner.scratch_bytes()
    }
}

/// How many of the first indices along `axis` lack nothing. So many are `known` not to.
pub(in crate::source) fn whole_len(array: &dyn Source, axis: usize, known: usize) -> Result<usize> {
    let mut spans = Span::all_of(&Region::whole(&array.info().shape));
    let (mut len, mut strides) = (spans[axis].len, vec![0; spans.len()]);
    strides[axis] = 1;
    // A virtual dataset has no mappings yet for the frames of a writer that is behind.
    let masks = array.description().values.masks.iter();
    for mask in masks.filter(|it| it.is_of_holes && it.axes.first() == Some(&axis)) {
        len = len.min(first_marked(&mask.open()?, known)?);
    }
    for start in (known..len).step_by(BAND_LEN) {
        spans[axis] = Span { start, step: 1, len: BAND_LEN.min(len - start) };
        let (mut bytes, mut found) = (vec![0; spans[axis].len], Absences::thorough());
        array.find_absent(&spans, Window { bytes: &mut bytes, strides: &strides }, &mut found)?;
        if let Some(place) = bytes.iter().position(|&it| it != 0) {
            return Ok(start + place);
        }
    }
    Ok(len)
}

/// The first index of the first axis, from `start` on, that has a flag set; or else its length.
pub(super) fn first_marked(flags: &crate::array::LazyArray, start: usize) -> Result<usize> {
    let (whole, mut bytes) = (Region::whole(&flags.shape), Buffer::default());
    let (mut rest, len) = (whole.clone(), flags.shape[0]);
    (rest.start[0], rest.shape[0]) = (start.min(len), len.saturating_sub(start));
    for piece in rest.pieces(PIECE_BYTES) {
        flags.read(&piece, bytes.reuse(piece.len()))?;
        if let Some(place) = bytes.iter().position(|&it| it != 0) {
            return Ok((piece.offset_in(&whole) + place) / (whole.len() / len));
        }
    }
    Ok(len)
}
