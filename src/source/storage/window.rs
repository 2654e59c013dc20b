//! Strided pieces of a buffer, and copies between them.

use crate::array::{Region, c_strides, fill_with};
use crate::source::Span;

/// Where a read puts its elements: `strides[axis]` bytes lie between neighbours along an axis.
pub(crate) struct Window<'a> {
    pub bytes: &'a mut [u8],
    pub strides: &'a [usize],
}

impl Window<'_> {
    /// The same window, starting `offset` bytes further on.
    pub(in crate::source) fn at(&mut self, offset: usize) -> Window<'_> {
        Window { bytes: &mut self.bytes[offset..], strides: self.strides }
    }

    /// Sets every element that `spans` count to `value`.
    pub(in crate::source) fn fill(&mut self, spans: &[Span], value: &[u8]) {
        if value.iter().all(|&byte| byte == value[0]) {
            self.for_each_run(spans, value.len(), &|run| run.fill(value[0]));
        } else {
            self.for_each_run(spans, value.len(), &|run| fill_with(run, value));
        }
    }

    /// Changes the elements of `size` bytes that `spans` count, in the longest runs.
    pub(in crate::source) fn for_each_run(
        &mut self,
        spans: &[Span],
        size: usize,
        change: &impl Fn(&mut [u8]),
    ) {
        let axes = spans.iter().zip(self.strides);
        let axes = axes.map(|(span, &to)| CopyLoop { len: span.len, from: to, to });
        let CopyLoops { axes, run, .. } = CopyLoops::merging(axes, 0, size);
        for_each_run(&axes, run, self.bytes, change);
    }

    /// Fills it with the elements of an array of `shape` in C order.
    pub(in crate::source) fn copy_from(self, shape: &[usize], elements: &[u8], size: usize) {
        let (spans, strides) = (Span::all_of(&Region::whole(shape)), c_strides(shape, size));
        CopyLoops::new(&spans, &strides, self.strides, size).copy(elements, self.bytes);
    }

    /// Sets to 1 the bytes that `spans` count, where an axis with a stride of 0 has only one.
    pub(in crate::source) fn mark(&mut self, spans: &[Span]) {
        let own = |(span, &stride): (&Span, _)| Span {
            len: if stride == 0 { 1 } else { span.len },
            ..*span
        };
        self.fill(&Vec::from_iter(spans.iter().zip(self.strides).map(own)), &[1]);
    }
}

/// One loop of a copy: how many turns, and the bytes that each moves on in the source and target.
#[derive(Clone, Copy)]
pub(in crate::source) struct CopyLoop {
    pub len: usize,
    pub from: usize,
    pub to: usize,
}

/// A copy as the fewest nested loops around the longest run of bytes.
pub(in crate::source) struct CopyLoops {
    /// Where the first run starts in the source.
    pub start: usize,
    pub axes: Vec<CopyLoop>,
    pub run: usize,
}

impl CopyLoops {
    /// Takes `spans`, none of them empty, from a source with strides `from` to one with `to`.
    pub(in crate::source) fn new(
        spans: &[Span],
        from: &[usize],
        to: &[usize],
        element_size: usize,
    ) -> Self {
        let start = spans.iter().zip(from).map(|(span, stride)| span.start * stride).sum();
        let axes = spans.iter().zip(from).zip(to).filter(|((span, _), _)| span.len > 1);
        let axes =
            axes.map(|((span, from), &to)| CopyLoop { len: span.len, from: from * span.step, to });
        Self::merging(axes, start, element_size)
    }

    fn merging(
        loops: impl DoubleEndedIterator<Item = CopyLoop>,
        start: usize,
        mut run: usize,
    ) -> Self {
        let mut axes: Vec<CopyLoop> = Vec::new();
        for axis in loops.rev().filter(|axis| axis.len > 1) {
            match axes.last_mut() {
                None if axis.from == run && axis.to == run => run *= axis.len,
                Some(inner)
                    if axis.from == inner.from * inner.len && axis.to == inner.to * inner.len =>
                {
                    inner.len *= axis.len;
                }
                _ => axes.push(axis),
            }
        }
        axes.reverse();
        Self { start, axes, run }
    }

    pub(in crate::source) fn copy(&self, source: &[u8], target: &mut [u8]) {
        copy(&self.axes, self.run, &source[self.start..], target);
    }
}

/// The bytes of the source from the start of the first run to the end of the last.
pub(in crate::source) fn reach(axes: &[CopyLoop], run: usize) -> usize {
    run + axes.iter().map(|axis| (axis.len - 1) * axis.from).sum::<usize>()
}

pub(in crate::source) fn copy(axes: &[CopyLoop], run: usize, source: &[u8], target: &mut [u8]) {
    match (axes, run) {
        ([], _) => target[..run].copy_from_slice(&source[..run]),
        ([axis], 1) => copy_short::<1>(axis, source, target),
        ([axis], 2) => copy_short::<2>(axis, source, target),
        ([axis], 4) => copy_short::<4>(axis, source, target),
        ([axis], 8) => copy_short::<8>(axis, source, target),
        ([axis], 16) => copy_short::<16>(axis, source, target),
        ([axis], 32) => copy_short::<32>(axis, source, target),
        ([axis], 64) => copy_short::<64>(axis, source, target),
        ([axis, inner @ ..], _) => (0..axis.len).for_each(|turn| {
            copy(inner, run, &source[turn * axis.from..], &mut target[turn * axis.to..]);
        }),
    }
}

/// With the run's length known, a copy is one instruction instead of a call.
fn copy_short<const RUN: usize>(axis: &CopyLoop, source: &[u8], target: &mut [u8]) {
    for turn in 0..axis.len {
        target[turn * axis.to..][..RUN].copy_from_slice(&source[turn * axis.from..][..RUN]);
    }
}

fn for_each_run(axes: &[CopyLoop], run: usize, target: &mut [u8], change: &impl Fn(&mut [u8])) {
    let [axis, inner @ ..] = axes else { return change(&mut target[..run]) };
    (0..axis.len).for_each(|turn| for_each_run(inner, run, &mut target[turn * axis.to..], change));
}
