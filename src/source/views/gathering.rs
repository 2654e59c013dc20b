//! Reading the taken positions of an array, in boxes that leave out the chunks without any.

use std::ops::Range;
use std::sync::Mutex;

use super::taken::Take;
use crate::array::{Buffer, Region, c_strides, leading_box, lock, ravel, unravel};
use crate::error::Result;
use crate::source::storage::window::{CopyLoop, CopyLoops};
use crate::source::{AxisSlice, Span};

/// So much is read at once in order to pick some of it, or else one chunk.
const STAGE_BYTES: usize = 512 << 10;
/// Positions that lie this far apart in a file are worth a read each.
const OWN_READ_BYTES: usize = 2 << 10;
/// Closer ones are read through their gaps, in stretches of this size.
const STRETCH_BYTES: usize = 32 << 10;
const RUNS_AT_ONCE: usize = 1024;

/// An array before the take is called the inner one.
pub(in crate::source) struct Gathering {
    /// Along the inner axes.
    pub take: Take,
    /// The axis that takes their place.
    pub axis: usize,
    shape: Vec<usize>,
    /// For each inner axis, what it has of a stored one, and the length of a chunk along that.
    chunks: Option<Vec<(AxisSlice, usize)>>,
    /// A chunk costs the same however little of it is read.
    is_encoded: bool,
    stages: Mutex<Vec<Buffer>>,
}

/// A box of the picks' shape, and each of its rows from the first wanted pick to the last.
struct Found<'a> {
    region: Region,
    rows: &'a [Range<usize>],
}

/// Neighbouring positions: their offsets in the stage and the target, and their number.
type Run = (usize, usize, usize);

impl Gathering {
    pub(in crate::source) fn new(
        (take, axis): (Take, usize),
        shape: Vec<usize>,
        chunks: Option<Vec<(AxisSlice, usize)>>,
        is_encoded: bool,
    ) -> Self {
        let is_encoded = is_encoded && chunks.is_some();
        Self { take, axis, shape, chunks, is_encoded, stages: Mutex::default() }
    }

    pub(in crate::source) fn taken_shape(&self) -> Vec<usize> {
        let mut shape = Vec::from_iter(self.other_axes().map(|axis| self.shape[axis]));
        shape.insert(self.axis, self.take.picks.count());
        shape
    }

    fn other_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.shape.len()).filter(|&axis| !self.take.has(axis))
    }

    /// The most of an inner axis that one chunk holds.
    fn extent(&self, axis: usize) -> usize {
        let Some(chunks) = &self.chunks else { return self.shape[axis].max(1) };
        let (slice, chunk) = chunks[axis];
        chunk.div_ceil(slice.step.unsigned_abs()).min(slice.len).max(1)
    }

    fn chunk_end(&self, axis: usize, index: usize) -> usize {
        let Some(chunks) = &self.chunks else { return self.shape[axis] };
        let (slice, chunk) = chunks[axis];
        index + slice.left_in_chunk(index, chunk)
    }

    /// The most that a read allocates for each of its threads.
    pub(in crate::source) fn stage_bytes(&self, size: usize) -> usize {
        let chunk = (0..self.shape.len()).map(|axis| self.extent(axis));
        STAGE_BYTES.max(if self.is_encoded { chunk.product::<usize>() * size } else { 0 })
    }

    /// The end of the positions that share a layer of chunks with the taken one of this number.
    /// No chunk has positions of two layers.
    pub(super) fn layer_end(&self, number: usize) -> usize {
        let Take { picks, axes } = &self.take;
        let is_thick = |axis: &Option<usize>| axis.is_some_and(|it| self.extent(it) > 1);
        let Some(thick) = axes.iter().position(is_thick) else { return number + 1 };
        let slab: usize = picks.shape()[thick + 1..].iter().product();
        let line = picks.flat(number) / slab;
        let index = line % picks.shape()[thick];
        let end = self.chunk_end(axes[thick].expect("it is thick"), index);
        picks.count_before((line - index + end) * slab)
    }

    /// Whether each taken position has chunks of its own.
    pub(super) fn has_thin_chunks(&self) -> bool {
        self.take.axes.iter().all(|axis| axis.is_some_and(|it| self.extent(it) == 1))
    }

    /// Visits an inner box for each chunk that holds a taken position of `region`. Along the other
    /// axes, the box has all of `region`.
    pub(super) fn for_each_chunk(
        &self,
        region: &Region,
        mut visit: impl FnMut(&Region) -> Result<()>,
    ) -> Result<()> {
        let cells = vec![usize::MAX; self.take.axes.len()];
        self.find(region, (&cells, 0), |found| visit(&self.inner(region, &found.region)))
    }

    /// Visits the inner boxes that [`Gathering::read`] needs.
    pub(super) fn for_each_box(
        &self,
        region: &Region,
        size: usize,
        mut visit: impl FnMut(&Region),
    ) {
        _ = self.find(region, (&self.cells(size), usize::MAX), |found| {
            visit(&self.inner(region, &found.region));
            Ok(())
        });
    }

    /// The inner box that has `taken` along the axes of the take, and `region` along the others.
    fn inner(&self, region: &Region, taken: &Region) -> Region {
        let mut others = region.ranges().enumerate().filter(|it| it.0 != self.axis);
        let range = |axis| match self.take.place_of(axis) {
            Some(place) => taken.range(place),
            None => others.next().expect("one for each").1,
        };
        (0..self.shape.len()).map(range).collect()
    }

    /// The inner axes that lie within a position in the file.
    fn later_axes(&self) -> Range<usize> {
        self.take.axes.iter().flatten().max().map_or(0, |last| last + 1)..self.shape.len()
    }

    /// Along each axis of the take, the most that is read for one position's sake.
    fn cells(&self, size: usize) -> Vec<usize> {
        if self.is_encoded {
            return vec![usize::MAX; self.take.axes.len()];
        }
        let stride = self.later_axes().map(|axis| self.extent(axis)).product::<usize>() * size;
        let room = if stride < OWN_READ_BYTES { STRETCH_BYTES / stride } else { 1 };
        leading_box(self.take.axes.iter().map(|axis| axis.map_or(1, |it| self.extent(it))), room)
    }

    /// Visits boxes that hold each taken position of `region` once. A box has cells that lie side
    /// by side along the last axis, none of them empty, and several only up to `most` positions.
    fn find(
        &self,
        region: &Region,
        (cells, most): (&[usize], usize),
        mut visit: impl FnMut(Found<'_>) -> Result<()>,
    ) -> Result<()> {
        if region.len() == 0 {
            return Ok(());
        }
        let (Take { picks, axes }, numbers) = (&self.take, region.range(self.axis));
        let (shape, last) = (picks.shape(), axes.len() - 1);
        let wanted = picks.flat(numbers.start)..picks.flat(numbers.end - 1) + 1;
        let cell_end = |place: usize, index: usize| match axes[place] {
            Some(axis) => {
                let start = index - index % cells[place];
                self.chunk_end(axis, index).min(start.saturating_add(cells[place]))
            }
            None => shape[place],
        };
        let bounds = Region::of_run(shape, wanted.clone()).into_iter().reduce(|a, b| a.hull(&b));
        let bounds = bounds.expect("something is wanted");
        let outer = bounds.ranges().take(last).enumerate();
        let outer = outer.map(|(place, range)| cut(range, |index| cell_end(place, index)));
        let mut rows = Vec::new();
        for_each_product(outer.collect(), |outer| {
            let start_of = |row: Region| ravel(row.start.into_iter().zip(shape.iter().copied()));
            let starts = Vec::from_iter(outer.pieces(1).map(|row| start_of(row) * shape[last]));
            let own = axes.iter().zip(&outer.shape).filter(|(axis, _)| axis.is_some());
            let most = most / own.map(|(_, len)| len).product::<usize>();
            let in_row = |row: usize, range: Range<usize>| {
                wanted.start.max(row + range.start)..wanted.end.min(row + range.end)
            };
            let first_from = |index: usize| {
                let first =
                    |&row: &usize| Some(picks.first_in(in_row(row, index..shape[last]))? - row);
                starts.iter().filter_map(first).min()
            };
            let mut next = first_from(0);
            while let Some(start) = next {
                let mut end = cell_end(last, start);
                while let Some(first) = {
                    next = first_from(end);
                    next
                } && let further = cell_end(last, end)
                    && first < further
                    && further - start <= most
                {
                    end = further;
                }
                rows.clear();
                rows.extend(starts.iter().filter_map(|&it| picks.hull_in(in_row(it, start..end))));
                visit(Found { region: hull_of(&rows, shape), rows: &rows })?;
            }
            Ok(())
        })
    }

    /// Fills `target` with a box of the taken array. `read` does the same for the inner one, on up
    /// to `threads` threads.
    pub(in crate::source) fn read(
        &self,
        region: &Region,
        target: &mut [u8],
        (size, threads): (usize, usize),
        read: &dyn Fn(&Region, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (picks, first) = (&self.take.picks, region.start[self.axis]);
        let strides = c_strides(&region.shape, size);
        let one = self.inner(region, &Region::whole(&vec![1; self.take.axes.len()]));
        let unbroken = if self.is_encoded { 0..one.shape.len() } else { self.later_axes() };
        let least = unbroken.map(|axis| self.extent(axis).min(one.shape[axis])).product::<usize>();
        let room = self.stage_bytes(size) * if self.is_encoded { threads } else { 1 } / size;
        let is_in_order = region.shape[..self.axis].iter().all(|&len| len == 1)
            && self
                .take
                .axes
                .iter()
                .copied()
                .eq((self.axis..).map(Some).take(self.take.axes.len()));
        let mut stage = lock(&self.stages).pop().unwrap_or_default();
        self.find(region, (&self.cells(size), room / least.max(1)), |found| {
            let (inner, len) = (self.inner(region, &found.region), found.region.len());
            let flat = found.rows[0].start..found.rows[found.rows.len() - 1].end;
            let numbers = picks.count_before(flat.start)..picks.count_before(flat.end);
            if is_in_order && flat.len() == len && numbers.len() == len {
                let [start, end] = [numbers.start, numbers.end].map(|it| it - first);
                return read(
                    &inner,
                    &mut target[start * strides[self.axis]..end * strides[self.axis]],
                );
            }
            for_each_product(self.pieces(&inner, room), |piece| {
                let stage = stage.reuse(piece.len() * size);
                read(&piece, stage)?;
                self.pick(&found, (stage, &piece, &inner), (target, &strides, first), size);
                Ok(())
            })
        })?;
        // One that several threads have filled is more than this thread may keep.
        if threads == 1 || !self.is_encoded {
            lock(&self.stages).push(stage);
        }
        Ok(())
    }

    /// The cuts of each axis that make pieces of up to `room` elements, or of one chunk.
    fn pieces(&self, inner: &Region, room: usize) -> Vec<Vec<Range<usize>>> {
        let least = |axis: usize| match inner.shape[axis] {
            len if self.take.has(axis) => len,
            len if self.is_encoded => len.min(self.extent(axis)),
            _ => 1,
        };
        let axes = 0..inner.shape.len();
        let counts = axes.clone().map(|axis| match inner.shape[axis] {
            _ if self.take.has(axis) => 1,
            len if self.is_encoded => {
                cut(inner.range(axis), |it| self.chunk_end(axis, it)).len().min(len)
            }
            len => len,
        });
        let groups = leading_box(counts, room / axes.clone().map(least).product::<usize>());
        let cuts = axes.zip(groups).map(|(axis, group)| match inner.range(axis) {
            range if self.take.has(axis) => vec![range],
            range if self.is_encoded => {
                cut(range, |start| (0..group).fold(start, |it, _| self.chunk_end(axis, it)))
            }
            range => cut(range, |start| start + group),
        });
        cuts.collect()
    }

    /// Copies the taken positions from a piece of the `inner` box. The target starts with the
    /// position of the number `first`.
    fn pick(
        &self,
        found: &Found<'_>,
        (stage, piece, inner): (&[u8], &Region, &Region),
        (target, strides, first): (&mut [u8], &[usize], usize),
        size: usize,
    ) {
        let (Take { picks, axes }, from) = (&self.take, c_strides(&piece.shape, size));
        let mut to = strides.to_vec();
        let to_step = to.remove(self.axis);
        let skipped = self.other_axes().map(|axis| piece.start[axis] - inner.start[axis]);
        let target = &mut target[skipped.zip(&to).map(|(len, stride)| len * stride).sum()..];
        let span = |axis: usize| Span { start: 0, step: 1, len: piece.shape[axis] };
        let (spans, others): (Vec<_>, Vec<_>) =
            self.other_axes().map(|axis| (span(axis), from[axis])).unzip();
        let one = CopyLoops::new(&spans, &others, &to, size);
        let steps = Vec::from_iter(axes.iter().map(|axis| axis.map_or(0, |it| from[it])));
        let (from_step, mut runs) = (steps[steps.len() - 1], Vec::<Run>::new());
        let mut copy = |runs: &mut Vec<Run>| {
            copy_runs(&one.axes, (runs, one.run), (stage, from_step), (target, to_step));
            runs.clear();
        };
        for row in found.rows {
            let index = unravel(row.start, picks.shape()).into_iter().zip(&found.region.start);
            let offset: usize = index.zip(&steps).map(|((at, start), by)| (at - start) * by).sum();
            let mut number = picks.count_before(row.start) - first;
            picks.for_each_run(row.clone(), |run| {
                runs.push((
                    offset + (run.start - row.start) * from_step,
                    number * to_step,
                    run.len(),
                ));
                number += run.len();
                if runs.len() == RUNS_AT_ONCE {
                    copy(&mut runs);
                }
            });
        }
        copy(&mut runs);
    }
}

/// Each position has `bytes` for each turn of `loops`. The steps lead from one position to the next.
fn copy_runs(
    loops: &[CopyLoop],
    (runs, bytes): (&[Run], usize),
    (source, from_step): (&[u8], usize),
    (target, to_step): (&mut [u8], usize),
) {
    if let [outer, inner @ ..] = loops {
        for turn in 0..outer.len {
            let (source, target) = (&source[turn * outer.from..], &mut target[turn * outer.to..]);
            copy_runs(inner, (runs, bytes), (source, from_step), (target, to_step));
        }
        return;
    }
    let is_dense = from_step == bytes && to_step == bytes;
    for &(from, to, len) in runs {
        let (turns, bytes) = if is_dense { (1, len * bytes) } else { (len, bytes) };
        for turn in 0..turns {
            let (from, to) = (from + turn * from_step, to + turn * to_step);
            target[to..to + bytes].copy_from_slice(&source[from..from + bytes]);
        }
    }
}

/// `end` gives the end of the part that starts at an index.
fn cut(range: Range<usize>, end: impl Fn(usize) -> usize) -> Vec<Range<usize>> {
    let part = |start: usize| (start < range.end).then(|| start..end(start).min(range.end));
    std::iter::successors(part(range.start), |before| part(before.end)).collect()
}

/// Visits each box that has one of the ranges of every axis, in C order.
fn for_each_product(
    cuts: Vec<Vec<Range<usize>>>,
    mut visit: impl FnMut(Region) -> Result<()>,
) -> Result<()> {
    let counts = Vec::from_iter(cuts.iter().map(Vec::len));
    (0..counts.iter().product()).try_for_each(|number| {
        visit(cuts.iter().zip(unravel(number, &counts)).map(|(all, at)| all[at].clone()).collect())
    })
}

/// The least box of `shape` that holds these parts of its rows.
fn hull_of(rows: &[Range<usize>], shape: &[usize]) -> Region {
    let mut ranges = Vec::from_iter(shape.iter().map(|&len| len..0));
    for mut flat in rows.iter().flat_map(|row| [row.start, row.end - 1]) {
        for (range, len) in ranges.iter_mut().zip(shape).rev() {
            *range = range.start.min(flat % len)..range.end.max(flat % len + 1);
            flat /= len;
        }
    }
    ranges.into_iter().collect()
}
