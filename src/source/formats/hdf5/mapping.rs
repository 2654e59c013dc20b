//! The geometry of one mapping of a virtual dataset.
//!
//! A mapping pairs two selections element by element, in C order. Their shapes may differ, as
//! when a stack of frames is laid out as a scan.

use std::ops::Range;

use crate::array::{Region, unravel};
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

    /// How many of them lie below `index`.
    fn count_below(&self, index: usize) -> usize {
        match self {
            Self::Regular(Blocks { start, stride, len, .. }, count) => {
                let past = index.saturating_sub(*start);
                (past / stride * len + (past % stride).min(*len)).min(*count)
            }
            Self::Listed(ranges) => match ranges[..ranges.partition_point(|it| it.0.start < index)]
            {
                [.., (ref range, before)] => before + (index.min(range.end) - range.start),
                [] => 0,
            },
        }
    }

    /// Its runs of neighbouring indices, as far as they lie in `range`.
    pub(super) fn runs(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.runs_at(self.count_below(range.start)..self.count_below(range.end))
    }

    /// Likewise, of those that have these places among them.
    fn runs_at(&self, mut places: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let first = places.clone().next()?;
            let end = match self {
                Self::Regular(blocks, _) => first - first % blocks.len + blocks.len,
                Self::Listed(ranges) => {
                    let next = ranges.get(ranges.partition_point(|it| it.1 <= first));
                    next.map_or(places.end, |it| it.1)
                }
            };
            places.start = end.min(places.end);
            Some(self.nth(first)..self.nth(first) + (places.start - first))
        })
    }

    /// After how many indices it repeats within each of its [`Indices::periodic_stretches`].
    pub(super) fn period(&self) -> usize {
        match self {
            Self::Regular(blocks, _) if self.has_gaps() => blocks.stride,
            _ => 1,
        }
    }

    /// Ranges that hold all of its indices. They reach to multiples of the period where they can,
    /// so that those of writers that take turns are the same.
    pub(super) fn periodic_stretches(&self) -> Vec<Range<usize>> {
        let Range { start, end } = self.bounds();
        match self {
            Self::Regular(Blocks { stride, len, .. }, count) if self.has_gaps() => {
                let (gap, phase) = (stride - len, start % stride);
                let after = end.next_multiple_of(*stride);
                let start = if phase <= gap { start - phase } else { start };
                let end = if count % len == 0 && after - end <= gap { after } else { end };
                std::iter::once(start..end).collect()
            }
            _ => self.runs(start..end).collect(),
        }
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
struct ElementRun {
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

fn at_most<T>(items: impl Iterator<Item = T>, limit: usize) -> Option<Vec<T>> {
    Some(Vec::from_iter(items.take(limit + 1))).filter(|all| all.len() <= limit)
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

    /// Where it puts a patch of its source, unless that makes more than `limit` patches or runs.
    pub(super) fn image(&self, patch: &[Indices], limit: usize) -> Option<Vec<Vec<Indices>>> {
        let misses = |(from, own): (&Indices, &Indices)| own.runs(from.bounds()).next().is_none();
        if self.from.iter().zip(patch).any(misses) {
            return Some(Vec::new());
        }
        let (mut images, mut patch) = (vec![Vec::new()], patch.iter());
        for group in self.groups() {
            // The patch's elements, by their places in the C order of the group.
            let mut places = Vec::from_iter(std::iter::once(0..1));
            for (from, own) in group.from.iter().zip(&mut patch) {
                let (bounds, len) = (from.bounds(), from.len());
                if own.count_below(bounds.end) - own.count_below(bounds.start) == bounds.len() {
                    places.iter_mut().for_each(|it| *it = it.start * len..it.end * len);
                    continue;
                }
                let lines = places.into_iter().flatten().flat_map(|line| {
                    let place = move |index| line * len + from.count_below(index);
                    own.runs(bounds.clone()).map(move |run| place(run.start)..place(run.end))
                });
                places = at_most(lines, limit)?;
                places.retain(|it| !it.is_empty());
            }
            let to = &self.to[group.to];
            let lens = Vec::from_iter(to.iter().map(Indices::len));
            let indices = |(to, places): (&Indices, Range<usize>)| match places.len() == to.len() {
                true => Some(to.clone()),
                false => at_most(to.runs_at(places), limit).map(Indices::union),
            };
            let parts: Vec<Vec<_>> = match to {
                [] => vec![Vec::new(); places.len()],
                _ => {
                    let boxes = places.into_iter().flat_map(|run| Region::of_run(&lens, run));
                    let part = |it: Region| to.iter().zip(it.ranges()).map(indices).collect();
                    boxes.map(part).collect::<Option<_>>()?
                }
            };
            let longer =
                images.iter().flat_map(|it| parts.iter().map(|part| [&it[..], part].concat()));
            images = at_most(longer, limit)?;
        }
        Some(images)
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

    fn runs(&self, group: &AxisGroup, spans: &[Span], strides: &[usize]) -> Vec<ElementRun> {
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
                ElementRun { offset: first * stride, stride, line: 0, along }
            });
            return run.into_iter().collect();
        }
        let mut runs: Vec<ElementRun> = Vec::new();
        for_each_hit(to, spans, strides, 0, 0, &mut |offset, number| {
            let (line, index) = match group.from.last() {
                Some(last) => (number / last.len(), last.nth(number % last.len())),
                None => (0, 0),
            };
            if !runs.last_mut().is_some_and(|run| run.line == line && run.extend(offset, index)) {
                runs.push(ElementRun {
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

impl ElementRun {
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
