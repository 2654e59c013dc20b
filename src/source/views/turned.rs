//! An array that is transposed or reversed, so that it fits another.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::sliced::with_slices;
use crate::array::{Buffer, Region, c_strides, leading_box, shape_text};
use crate::error::Result;
use crate::source::input::{OpenArray, Reader};
use crate::source::storage::absence::Absences;
use crate::source::storage::access::ChunkAccess;
use crate::source::storage::window::{CopyLoops, Window};
use crate::source::{AxisSlice, Span, View};

/// So much is transposed at once, or else one chunk.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Turn {
    /// For each axis, the stored one that it is.
    pub(super) order: Vec<usize>,
    /// The axes that then run the other way.
    pub(super) reversed: Vec<usize>,
}

/// It goes into fingerprints.
impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut phrases = Vec::new();
        if !self.order.is_sorted() {
            phrases.push(format!("transposed to its axes {}", shape_text(&self.order)));
        }
        phrases.extend(self.reversed.iter().map(|axis| format!("reversed along axis {axis}")));
        f.write_str(&phrases.join(" and "))
    }
}

pub(in crate::source) fn turn(mut input: OpenArray, turn: Option<&Turn>) -> OpenArray {
    let Some(turn @ Turn { order, reversed }) = turn else { return input };
    let shape = Vec::from_iter(order.iter().map(|&axis| input.info.shape[axis]));
    if !order.is_sorted() {
        let chunk = input.info.chunk.clone().unwrap_or(vec![1; shape.len()]);
        let cell = chunk.iter().zip(&input.info.shape).map(|(a, b)| *a.min(b).max(&1)).collect();
        let (inner, element_size) = (input.reader, input.info.dtype.size());
        input.reader = Box::new(Transposed { inner, order: order.clone(), cell, element_size });
        let view = View::Rearranged(order.iter().copied().map(Some).collect());
        input = input.seen_as(view, shape.clone());
    }
    if !reversed.is_empty() {
        let mut slices = Vec::from_iter(shape.iter().copied().map(AxisSlice::all));
        for &axis in reversed {
            (slices[axis].first, slices[axis].step) = (shape[axis].saturating_sub(1), -1);
        }
        input = with_slices(input, slices);
    }
    let earlier = input.about.rearranged.take().map_or(String::new(), |it| it + ", then ");
    input.about.rearranged = Some(format!("{earlier}{turn}"));
    input
}

struct Transposed {
    inner: Box<dyn Reader>,
    order: Vec<usize>,
    /// The inner array's chunk, or one element. No piece cuts through one.
    cell: Vec<usize>,
    element_size: usize,
}

impl Transposed {
    /// Puts what each axis has in the order of the inner array.
    fn as_stored<T: Copy>(&self, own: &[T]) -> Vec<T> {
        let mut stored = own.to_vec();
        self.order.iter().zip(own).for_each(|(&axis, &it)| stored[axis] = it);
        stored
    }

    fn cell_bytes(&self) -> usize {
        self.cell.iter().product::<usize>() * self.element_size
    }
}

impl Reader for Transposed {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        let (spans, strides) = (self.as_stored(spans), self.as_stored(target.strides));
        let touched = |(span, cell): (&Span, &usize)| span.start / cell..span.last() / cell + 1;
        let cells: Region = spans.iter().zip(&self.cell).map(touched).collect();
        let mut buffer = Buffer::default();
        for tile in cells.tiles(leading_box(cells.shape.clone(), PIECE_BYTES / self.cell_bytes())) {
            let (mut piece, mut offset) = (spans.clone(), 0);
            for (axis, span) in piece.iter_mut().enumerate() {
                let (cells, cell) = (tile.range(axis), self.cell[axis]);
                let kept = span.within(cells.start * cell..cells.end * cell);
                (span.start, span.len) = (span.start + kept.start * span.step, kept.len());
                offset += kept.start * strides[axis];
            }
            let lens = Vec::from_iter(piece.iter().map(|span| span.len));
            if lens.contains(&0) {
                continue;
            }
            let bytes = buffer.reuse(lens.iter().product::<usize>() * self.element_size);
            let dense = c_strides(&lens, self.element_size);
            self.inner.read(&piece, Window { bytes, strides: &dense }, threads)?;
            CopyLoops::new(
                &Span::all_of(&Region::whole(&lens)),
                &dense,
                &strides,
                self.element_size,
            )
            .copy(bytes, &mut target.bytes[offset..]);
        }
        Ok(())
    }

    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        let marks = Window { bytes: marks.bytes, strides: &self.as_stored(marks.strides) };
        self.inner.find_absent(&self.as_stored(spans), marks, found)
    }

    fn prefetch(&self, spans: &[Span]) {
        self.inner.prefetch(&self.as_stored(spans));
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        self.inner.chunk().map(|chunk| self.order.iter().map(|&axis| chunk[axis]).collect())
    }

    fn access(&self) -> ChunkAccess {
        // What looks like a run is none in the file.
        ChunkAccess { run_bytes: usize::MAX, ..self.inner.access() }
    }

    fn scratch_bytes(&self) -> usize {
        self.inner.scratch_bytes() + PIECE_BYTES.max(self.cell_bytes())
    }
}
