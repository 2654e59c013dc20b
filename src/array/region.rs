//! Boxes in an N-dimensional array, and copies between them. All data is in C order.

use std::convert::Infallible;
use std::fmt;
use std::ops::Range;

/// A box of an array.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    pub start: Vec<usize>,
    pub shape: Vec<usize>,
}

impl Region {
    pub(crate) fn whole(shape: &[usize]) -> Self {
        Self { start: vec![0; shape.len()], shape: shape.to_vec() }
    }

    /// The number of elements.
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn range(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.start[axis] + self.shape[axis]
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.shape.len()).map(|axis| self.range(axis))
    }

    pub(crate) fn intersection(&self, other: &Self) -> Option<Self> {
        let pairs = self.ranges().zip(other.ranges());
        pairs
            .map(|(a, b)| Some(a.start.max(b.start)..a.end.min(b.end)).filter(|r| !r.is_empty()))
            .collect()
    }

    /// The smallest box that holds both.
    pub(crate) fn hull(&self, other: &Self) -> Self {
        let pairs = self.ranges().zip(other.ranges());
        pairs.map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)).collect()
    }

    /// Cuts this box into boxes of `shape`, smaller at the far edges, in C order.
    pub(crate) fn tiles(&self, shape: Vec<usize>) -> impl Iterator<Item = Self> + use<> {
        let counts: Vec<_> =
            self.shape.iter().zip(&shape).map(|(len, tile)| len.div_ceil(*tile)).collect();
        let whole = self.clone();
        (0..counts.iter().product()).map(move |number| {
            let axes = whole.ranges().zip(&shape).zip(unravel(number, &counts));
            axes.map(|((range, len), index)| {
                range.start + index * len..range.end.min(range.start + (index + 1) * len)
            })
            .collect()
        })
    }

    /// Cuts this box into consecutive runs of its C order, each a box of at most `max_len` elements.
    pub(crate) fn pieces(&self, max_len: usize) -> impl Iterator<Item = Self> + use<> {
        let mut room = max_len.max(1);
        let mut shape = self.shape.clone();
        for len in shape.iter_mut().rev() {
            *len = (*len).clamp(1, room);
            room /= *len;
        }
        self.tiles(shape)
    }

    /// The last axis on which this box is narrower than `outer`, or 0.
    fn run_axis(&self, outer: &Self) -> usize {
        (0..self.shape.len()).rfind(|&axis| self.shape[axis] != outer.shape[axis]).unwrap_or(0)
    }

    /// How many elements of this box lie side by side in `outer`, which contains it.
    pub(crate) fn run_len(&self, outer: &Self) -> usize {
        self.shape[self.run_axis(outer)..].iter().product()
    }

    /// The index of this box's first element in `outer`.
    pub(crate) fn offset_in(&self, outer: &Self) -> usize {
        (0..self.shape.len()).fold(0, |offset, axis| {
            offset * outer.shape[axis] + self.start[axis] - outer.start[axis]
        })
    }

    /// Calls `visit` with the elements of `outer` that each run of this box covers, in C order.
    pub(crate) fn try_for_each_run<E>(
        &self,
        outer: &Self,
        mut visit: impl FnMut(Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (axis, run) = (self.run_axis(outer), self.run_len(outer));
        if run == 0 {
            return Ok(());
        }
        let (strides, first) = (strides(&outer.shape), self.offset_in(outer));
        walk(&self.shape[..axis], [&strides], [first], |[at]| visit(at..at + run))
    }
}

impl FromIterator<Range<usize>> for Region {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let (start, shape) = ranges.into_iter().map(|range| (range.start, range.len())).unzip();
        Self { start, shape }
    }
}

/// As NumPy would index it: `[3, 0:16]`.
impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = self.ranges().map(|range| match range.len() {
            1 => range.start.to_string(),
            _ => format!("{}:{}", range.start, range.end),
        });
        write!(f, "[{}]", axes.collect::<Vec<_>>().join(", "))
    }
}

/// A shape or an index as NumPy prints it: `(3, 4)`, `(3,)`.
pub(crate) fn shape_text(shape: &[usize]) -> String {
    let lengths: Vec<_> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", lengths.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// The bytes of an array, or `None` if its shape is too large to index.
pub(crate) fn checked_bytes(shape: &[usize], element_size: usize) -> Option<usize> {
    let span = shape.iter().try_fold(element_size, |bytes, &len| bytes.checked_mul(len.max(1)))?;
    isize::try_from(span).ok()?;
    Some(if shape.contains(&0) { 0 } else { span })
}

/// The N-d index of element number `flat`.
pub(crate) fn unravel(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (slot, &len) in index.iter_mut().zip(shape).rev() {
        *slot = flat % len;
        flat /= len;
    }
    index
}

fn strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// Visits every index of `shape` in C order, with its offset in each of `N` strided arrays.
fn walk<const N: usize, E>(
    shape: &[usize],
    strides: [&[usize]; N],
    mut offsets: [usize; N],
    mut visit: impl FnMut([usize; N]) -> Result<(), E>,
) -> Result<(), E> {
    if shape.contains(&0) {
        return Ok(());
    }
    let mut index = vec![0; shape.len()];
    'next: loop {
        visit(offsets)?;
        for axis in (0..shape.len()).rev() {
            if index[axis] + 1 < shape[axis] {
                index[axis] += 1;
                (0..N).for_each(|array| offsets[array] += strides[array][axis]);
                continue 'next;
            }
            (0..N).for_each(|array| offsets[array] -= index[axis] * strides[array][axis]);
            index[axis] = 0;
        }
        return Ok(());
    }
}

/// Copies `part` between two buffers, each holding a box of the same array that contains `part`.
pub(crate) fn copy_region(
    part: &Region,
    (source, source_box): (&[u8], &Region),
    (target, target_box): (&mut [u8], &Region),
    element_size: usize,
) {
    let axis = part.run_axis(source_box).max(part.run_axis(target_box));
    let run = part.shape[axis..].iter().product::<usize>() * element_size;
    if run == 0 {
        return;
    }
    let strides = [strides(&source_box.shape), strides(&target_box.shape)];
    let first = [part.offset_in(source_box), part.offset_in(target_box)];
    let Ok(()) = walk(&part.shape[..axis], [&strides[0], &strides[1]], first, |[from, to]| {
        target[to * element_size..][..run].copy_from_slice(&source[from * element_size..][..run]);
        Ok::<_, Infallible>(())
    });
}

/// Transposes: axis `k` of `target` is axis `order[k]` of `source`, whose shape is `shape`.
pub(crate) fn permute(
    source: &[u8],
    shape: &[usize],
    order: &[usize],
    target: &mut [u8],
    element_size: usize,
) {
    match element_size {
        1 => permute_elements::<1>(source, shape, order, target),
        2 => permute_elements::<2>(source, shape, order, target),
        4 => permute_elements::<4>(source, shape, order, target),
        8 => permute_elements::<8>(source, shape, order, target),
        16 => permute_elements::<16>(source, shape, order, target),
        other => unreachable!("no element has {other} bytes"),
    }
}

fn permute_elements<const SIZE: usize>(
    source: &[u8],
    shape: &[usize],
    order: &[usize],
    target: &mut [u8],
) {
    let (source, target) = (source.as_chunks::<SIZE>().0, target.as_chunks_mut::<SIZE>().0);
    let source_strides = strides(shape);
    let moving = order.iter().filter(|&&axis| shape[axis] != 1);
    let (mut lengths, mut steps): (Vec<_>, Vec<_>) =
        moving.map(|&axis| (shape[axis], source_strides[axis])).unzip();
    let (row_len, step) = (lengths.pop().unwrap_or(1), steps.pop().unwrap_or(1));
    if row_len == 0 {
        return;
    }
    let Ok(()) = walk(&lengths, [&steps, &strides(&lengths)], [0, 0], |[from, row]| {
        let row = &mut target[row * row_len..][..row_len];
        if step == 1 {
            row.copy_from_slice(&source[from..][..row_len]);
        } else {
            row.iter_mut()
                .zip(source[from..].iter().step_by(step))
                .for_each(|(to, from)| *to = *from);
        }
        Ok::<_, Infallible>(())
    });
}

#[cfg(test)]
mod tests {
    use ndarray::{ArrayD, Slice};

    use super::*;
    use crate::array::bytes_of;

    fn random_box(rng: &mut fastrand::Rng, outer: &Region) -> Region {
        let pick = |range: Range<usize>| {
            let start = if rng.bool() { range.start } else { rng.usize(range.clone()) };
            start..if rng.bool() { range.end } else { rng.usize(start..range.end) + 1 }
        };
        outer.ranges().map(pick).collect()
    }

    fn random_array(rng: &mut fastrand::Rng) -> ArrayD<u16> {
        let shape: Vec<_> = (0..rng.usize(0..5)).map(|_| rng.usize(1..6)).collect();
        ArrayD::from_shape_simple_fn(shape, || rng.u16(1..))
    }

    fn cut(array: &ArrayD<u16>, region: &Region) -> Vec<u16> {
        let view = array.slice_each_axis(|axis| Slice::from(region.range(axis.axis.index())));
        view.iter().copied().collect()
    }

    #[test]
    fn copies_and_runs_agree_with_ndarray() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let array = random_array(rng);
            let whole = Region::whole(array.shape());
            let held = random_box(rng, &whole);
            let part = random_box(rng, &held);
            let mut target = vec![0_u16; array.len()];
            let source = cut(&array, &held);
            let target_bytes = bytemuck::cast_slice_mut(&mut target);
            copy_region(&part, (bytes_of(&source), &held), (target_bytes, &whole), 2);

            let mut in_runs = Vec::new();
            let Ok(()) = part.try_for_each_run(&whole, |run| {
                in_runs.extend_from_slice(&target[run]);
                Ok::<_, Infallible>(())
            });
            assert_eq!(in_runs, cut(&array, &part));
            assert_eq!(target.iter().filter(|&&value| value != 0).count(), part.len());
        }
    }

    #[test]
    fn permute_agrees_with_ndarray() {
        let rng = &mut fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let array = random_array(rng);
            let mut order: Vec<_> = (0..array.ndim()).collect();
            rng.shuffle(&mut order);
            let mut target = vec![0_u16; array.len()];
            let source = bytes_of(array.as_slice().unwrap());
            permute(source, array.shape(), &order, bytemuck::cast_slice_mut(&mut target), 2);
            assert!(array.permuted_axes(order).iter().eq(&target));
        }
    }
}
