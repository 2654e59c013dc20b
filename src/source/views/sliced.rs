//! A slice of an array, as `[0:100]` after its name takes it.

use ndarray::{ArrayViewMutD, Axis, ShapeBuilder};

use crate::error::Result;
use crate::source::input::{OpenArray, Reader};
use crate::source::storage::absence::Absences;
use crate::source::storage::access::ChunkAccess;
use crate::source::storage::window::Window;
use crate::source::views::selection::reverse;
use crate::source::{AxisSlice, Span, View, views::slicing};

struct Sliced {
    inner: Box<dyn Reader>,
    slices: Vec<AxisSlice>,
    element_size: usize,
}

pub(in crate::source) fn slice(mut input: OpenArray, text: &str) -> Result<OpenArray> {
    let slices =
        slicing::resolve_as("the slice", text, &input.info.shape, &input.about.description)?;
    input.about.slice = Some(AxisSlice::text_of(&slices));
    if let Some((first, rest)) = input.info.shape.split_first() {
        // A slice that would take no more of a longer scan is complete.
        let (growth, longer) = (&mut input.about.growth, [&[usize::MAX >> 16], rest].concat());
        let later = || slicing::resolve(text, &longer, &Default::default());
        let is_complete = growth.planned == Some(*first)
            || growth.is_being_written && later().is_ok_and(|it| it[0] == slices[0]);
        growth.planned = is_complete.then_some(slices[0].len);
    }
    // With a slice, the user has asked for the rows of a ragged result as they lie.
    input.about.description.values.is_ragged = false;
    Ok(with_slices(input, slices))
}

pub(in crate::source) fn with_slices(mut input: OpenArray, slices: Vec<AxisSlice>) -> OpenArray {
    let shape = slices.iter().filter(|slice| !slice.dropped).map(|slice| slice.len).collect();
    let view = View::Sliced(slices.clone());
    let element_size = input.info.dtype.size();
    input.reader = Box::new(Sliced { inner: input.reader, slices, element_size });
    input.seen_as(view, shape)
}

impl Sliced {
    /// The same indices in the inner array, rising, and the strides that go with its axes.
    fn inner(&self, spans: &[Span], strides: &[usize]) -> (Vec<Span>, Vec<usize>) {
        let mut own = spans.iter().zip(strides);
        let span = |slice: &AxisSlice| {
            let one = (&Span { start: 0, step: 1, len: 1 }, &0);
            let (span, &stride) =
                if slice.dropped { one } else { own.next().expect("one for each") };
            let start = slice.stored(if slice.step < 0 { span.last() } else { span.start });
            (Span { start, step: span.step * slice.step.unsigned_abs(), len: span.len }, stride)
        };
        self.slices.iter().map(span).unzip()
    }

    fn reversed_axes(&self) -> impl Iterator<Item = usize> {
        let kept = self.slices.iter().filter(|slice| !slice.dropped).enumerate();
        kept.filter(|(_, slice)| slice.step < 0).map(|(axis, _)| axis)
    }
}

impl Reader for Sliced {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        let (inner, strides) = self.inner(spans, target.strides);
        self.inner.read(&inner, Window { bytes: target.bytes, strides: &strides }, threads)?;
        for axis in self.reversed_axes() {
            let shape: Vec<_> =
                spans.iter().map(|span| span.len).chain([self.element_size]).collect();
            let shape = shape.strides([target.strides, &[1]].concat());
            reverse(ArrayViewMutD::from_shape(shape, &mut *target.bytes)?, Axis(axis));
        }
        Ok(())
    }

    fn find_absent(
        &self,
        spans: &[Span],
        mut marks: Window<'_>,
        found: &mut Absences,
    ) -> Result<()> {
        // Earlier marks must stay where they are, so a reversed axis is gone through index by index.
        if let Some(axis) =
            self.reversed_axes().find(|&it| spans[it].len > 1 && marks.strides[it] > 0)
        {
            let (Span { start, step, len }, mut one) = (spans[axis], spans.to_vec());
            return (0..len).try_for_each(|turn| {
                one[axis] = Span { start: start + turn * step, step, len: 1 };
                self.find_absent(&one, marks.at(turn * marks.strides[axis]), found)
            });
        }
        let (inner, strides) = self.inner(spans, marks.strides);
        self.inner.find_absent(&inner, Window { bytes: marks.bytes, strides: &strides }, found)
    }

    fn prefetch(&self, spans: &[Span]) {
        self.inner.prefetch(&self.inner(spans, &vec![0; spans.len()]).0);
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        let kept = self.inner.chunk()?.into_iter().zip(&self.slices).filter(|(_, it)| !it.dropped);
        Some(kept.map(|(len, slice)| len.div_ceil(slice.step.unsigned_abs())).collect())
    }

    fn access(&self) -> ChunkAccess {
        self.inner.access()
    }

    fn scratch_bytes(&self) -> usize {
        self.inner.scratch_bytes()
    }
}
