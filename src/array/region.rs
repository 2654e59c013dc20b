//! Boxes in an N-dimensional array. All data is in C order.

use std::fmt;
use std::ops::Range;

use super::{c_strides, leading_box, unravel};

/// A box of an array.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Region {
    pub start: Vec<usize>,
    pub shape: Vec<usize>,
}

impl Region {
    pub(crate) fn whole(shape: &[usize]) -> Self {
        Self { start: vec![0; shape.len()], shape: shape.to_vec() }
    }

    /// A few boxes that make up a run of the C order of `shape`.
    pub(crate) fn of_run(shape: &[usize], mut run: Range<usize>) -> Vec<Self> {
        let (strides, mut boxes) = (c_strides(shape, 1), Vec::new());
        while !run.is_empty() {
            let mut part = Self { start: unravel(run.start, shape), shape: shape.to_vec() };
            let fits = |&stride: &usize| run.start.is_multiple_of(stride) && stride <= run.len();
            if let Some(axis) = strides.iter().position(fits) {
                part.shape[..axis].fill(1);
                part.shape[axis] = (run.len() / strides[axis]).min(shape[axis] - part.start[axis]);
            }
            run.start += part.len();
            boxes.push(part);
        }
        boxes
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
        self.tiles(leading_box(self.shape.iter().copied(), max_len))
    }

    /// The last axis on which this box is narrower than `outer`, or 0.
    pub(super) fn run_axis(&self, outer: &Self) -> usize {
        (0..self.shape.len()).rfind(|&axis| self.shape[axis] != outer.shape[axis]).unwrap_or(0)
    }

    /// How many elements of this box lie side by side in `outer`, which contains it.
    pub(crate) fn run_len(&self, outer: &Self) -> usize {
        self.shape[self.run_axis(outer)..].iter().product()
    }

    /// How many elements of `outer` lie from this box's first to its last.
    pub(crate) fn reach_in(&self, outer: &Self) -> usize {
        let axes = self.shape.iter().zip(c_strides(&outer.shape, 1));
        1 + axes.map(|(len, stride)| len.saturating_sub(1) * stride).sum::<usize>()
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
        let (strides, first) = (c_strides(&outer.shape, 1), self.offset_in(outer));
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

/// Visits every index of `shape` in C order, with its offset in each of `N` strided arrays.
pub(super) fn walk<const N: usize, E>(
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boxes_of_a_run_hold_its_elements_in_order() {
        for shape in [&[][..], &[5], &[3, 1, 4], &[2, 3, 2, 2]] {
            let whole = Region::whole(shape);
            for (start, end) in (0..=whole.len()).flat_map(|end| (0..=end).map(move |at| (at, end)))
            {
                let (boxes, mut found) = (Region::of_run(shape, start..end), Vec::new());
                for part in &boxes {
                    let add = |run| {
                        found.extend(run);
                        Ok::<_, ()>(())
                    };
                    part.try_for_each_run(&whole, add).unwrap();
                }
                assert_eq!(found, Vec::from_iter(start..end), "in {shape:?}");
                assert!(boxes.len() <= (2 * shape.len()).max(1));
            }
        }
    }
}
