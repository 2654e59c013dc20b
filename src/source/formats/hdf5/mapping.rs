//! The geometry of one mapping of a virtual dataset.
//!
//! A mapping pairs two selections element by element, in C order. Their shapes may differ, as
//! when a stack of frames is laid out as a scan.

use std::ops::Range;

use crate::array::unravel;
use crate::h5::Blocks;
use crate::source::Span;

/// The indices that a selection takes along one axis, in rising order.
#[derive(Clone, Debug)]
pub(super) enum Indices {
    /// The first so many indices of the blocks.
    Regular(Blocks, usize),
    /// Ranges that do not overlap, each with how many indices come before it.
    Listed(Vec<(Range<usize>, usize)>),
}

impl Indices {
    pub(super) fn range(range: Range<usize>) -> Self {
        let len = range.len();
        Self::Regular(Blocks { start: range.start, stride: len.max(1), count: 1, len }, len)
    }

    pub(super) fn regular(blocks: Blocks) -> Self {
        if blocks.count <= 1 || blocks.stride == blocks.len {
            return Self::range(blocks.start..blocks.start + blocks.count * blocks.len);
        }
        Self::Regular(blocks, blocks.count * blocks.len)
    }

    /// The indices that any of `ranges` holds.
    pub(super) fn union(mut ranges: Vec<Range<usize>>) -> Self {
        ranges.sort_by_key(|range| range.start);
        let (mut listed, mut end, mut before) = (Vec::new(), 0, 0);
        for range in ranges {
            let new = range.start.max(end)..range.end;
            if !new.is_empty() {
                listed.push((new.clone(), before));
                (end, before) = (new.end, before + new.len());
            }
        }
        Self::Listed(listed)
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Regular(_, len) => *len,
            Self::Listed(ranges) => ranges.last().map_or(0, |(range, before)| before + range.len()),
        }
    }

    pub(super) fn nth(&self, n: usize) -> usize {
        match self {
            Self::Regular(blocks, _) => {
                blocks.start + n / blocks.len * blocks.stride + n % blocks.len
            }
            Self::Listed(ranges) => {
                let (range, before) =
                    &ranges[ranges.partition_point(|(_, before)| *before <= n) - 1];
                range.start + (n - before)
            }
        }
    }

    /// From the first index to just past the last.
    pub(super) fn bounds(&self) -> Range<usize> {
        self.len().checked_sub(1).map_or(0..0, |last| self.nth(0)..self.nth(last) + 1)
    }

    /// Whether the last index can be worked out without overflow.
    pub(super) fn is_in_range(&self) -> bool {
        match self {
            Self::Regular(blocks, _) => blocks.is_in_range(),
            Self::Listed(_) => true,
        }
    }

    fn has_gaps(&self) -> bool {
        self.bounds().len() != self.len()
    }

    /// The inverse of `nth`, for an index inside the bounds.
    fn position(&self, index: usize) -> Option<usize> {
        match self {
            Self::Regular(Blocks { start, stride, len, .. }, _) => {
                let (block, inside) = ((index - start) / stride, (index - start) % stride);
                (inside < *len).then_some(block * len + inside)
            }
            Self::Listed(ranges) => {
                let (range, before) = &ranges[ranges.partition_point(|(it, _)| it.end <= index)];
                range.contains(&index).then(|| before + (index - range.start))
            }
        }
    }
}

/// Both selections have the same number of elements, which is not 0.
pub(super) struct Mapping {
    pub to: Vec<Indices>,
    pub from: Vec<Indices>,
}

/// Neighbouring axes of the two selections that hold the same number of elements.
struct AxisGroup<'a> {
    to: Range<usize>,
    from: &'a [Indices],
}

/// Evenly spaced elements of the target that come from one line of a group's source axes.
#[derive(Clone, Copy)]
struct Run {
    offset: usize,
    stride: usize,
    /// Counts the lines along the group's last source axis.
    line: usize,
    along: Span,
}

/// One read of the source, and where in the target it goes.
pub(super) struct SourceRead {
    pub spans: Vec<Span>,
    pub offset: usize,
    pub strides: Vec<usize>,
}

impl Mapping {
    fn groups(&self) -> Vec<AxisGroup<'_>> {
        let (mut groups, mut to, mut from) = (Vec::new(), 0, 0);
        let is_single =
            |axes: &[Indices], axis| axes.get(axis).is_some_and(|a: &Indices| a.len() == 1);
        while to < self.to.len() || from < self.from.len() {
            let (first_to, first_from) = (to, from);
            if is_single(&self.to, to) {
                to += 1;
            } else if is_single(&self.from, from) {
                from += 1;
            } else {
                let (mut to_len, mut from_len) = (1, 1);
                while to == first_to || to_len != from_len {
                    if to_len <= from_len {
                        to_len *= self.to[to].len();
                        to += 1;
                    } else {
                        from_len *= self.from[from].len();
                        from += 1;
                    }
                }
            }
            groups.push(AxisGroup { to: first_to..to, from: &self.from[first_from..from] });
        }
        groups
    }

    /// The reads that fill this mapping's share of a target that holds `spans` with `strides`.
    pub(super) fn pieces(
        &self,
        spans: &[Span],
        strides: &[usize],
    ) -> impl Iterator<Item = SourceRead> {
        let groups = self.groups();
        let runs: Vec<_> = groups.iter().map(|group| self.runs(group, spans, strides)).collect();
        let counts: Vec<_> = runs.iter().map(Vec::len).collect();
        (0..counts.iter().product()).map(move |number| {
            let mut piece = SourceRead { spans: Vec::new(), offset: 0, strides: Vec::new() };
            for ((group, runs), index) in groups.iter().zip(&runs).zip(unravel(number, &counts)) {
                let run = runs[index];
                piece.offset += run.offset;
                if let Some((_, leading)) = group.from.split_last() {
                    let lens: Vec<_> = leading.iter().map(Indices::len).collect();
                    for (indices, n) in leading.iter().zip(unravel(run.line, &lens)) {
                        piece.spans.push(Span { start: indices.nth(n), step: 1, len: 1 });
                        piece.strides.push(0);
                    }
                    piece.spans.push(run.along);
                    piece.strides.push(run.stride);
                }
            }
            piece
        })
    }

    fn runs(&self, group: &AxisGroup, spans: &[Span], strides: &[usize]) -> Vec<Run> {
        let axes = group.to.clone();
        let (to, spans, strides) = (&self.to[axes.clone()], &spans[axes.clone()], &strides[axes]);
        if let ([to], [from], [span], &[stride]) = (to, group.from, spans, strides)
            && !to.has_gaps()
            && !from.has_gaps()
        {
            let hits = span.within(to.bounds());
            let run = hits.clone().next().map(|first| {
                let start = from.nth(span.start + first * span.step - to.nth(0));
                let along = Span { start, step: span.step, len: hits.len() };
                Run { offset: first * stride, stride, line: 0, along }
            });
            return run.into_iter().collect();
        }
        let mut runs: Vec<Run> = Vec::new();
        for_each_hit(to, spans, strides, 0, 0, &mut |offset, number| {
            let (line, index) = match group.from.last() {
                Some(last) => (number / last.len(), last.nth(number % last.len())),
                None => (0, 0),
            };
            if !runs.last_mut().is_some_and(|run| run.line == line && run.extend(offset, index)) {
                runs.push(Run {
                    offset,
                    stride: 0,
                    line,
                    along: Span { start: index, step: 1, len: 1 },
                });
            }
        });
        runs
    }

    /// The box of the virtual dataset that one of the source's chunks covers, roughly.
    pub(super) fn chunk(&self, source_chunk: &[usize]) -> Vec<usize> {
        let (mut chunk, mut source_chunk) = (vec![1; self.to.len()], source_chunk.iter());
        for group in self.groups() {
            let held = group.from.iter().zip(&mut source_chunk);
            let mut room: usize = held.map(|(from, &len)| len.min(from.len())).product();
            for axis in group.to.rev() {
                let (to, len) = (&self.to[axis], room.clamp(1, self.to[axis].len()));
                // Where sources take turns, a chunk reaches up to the start of the next one.
                let spread =
                    (len > 1 && len < to.len() && to.nth(1) > to.nth(0) + 1).then(|| to.nth(len));
                chunk[axis] = spread.unwrap_or(to.nth(len - 1) + 1) - to.nth(0);
                room /= to.len();
            }
        }
        chunk
    }
}

impl Run {
    /// Takes in one more element, if it keeps the spacing on both sides.
    fn extend(&mut self, offset: usize, index: usize) -> bool {
        if self.along.len == 1 && offset >= self.offset {
            (self.stride, self.along.step) = (offset - self.offset, index - self.along.start);
        }
        let Span { start, step, len } = self.along;
        let fits = offset == self.offset + len * self.stride && index == start + len * step;
        self.along.len += usize::from(fits);
        fits
    }
}

/// Visits the elements that are both read and selected, with each one's offset in the target
/// and its number in the selection.
fn for_each_hit(
    selected: &[Indices],
    spans: &[Span],
    strides: &[usize],
    offset: usize,
    number: usize,
    visit: &mut impl FnMut(usize, usize),
) {
    let [indices, inner @ ..] = selected else {
        return visit(offset, number);
    };
    for turn in spans[0].within(indices.bounds()) {
        if let Some(n) = indices.position(spans[0].start + turn * spans[0].step) {
            let (offset, number) = (offset + turn * strides[0], number * indices.len() + n);
            for_each_hit(inner, &spans[1..], &strides[1..], offset, number, visit);
        }
    }
}
