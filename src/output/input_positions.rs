//! Naming positions as the input has them, whatever `--select` and `--take` have cut.

use super::{Manifest, ResultLayout};
use crate::array::Region;
use crate::source::{AxisSlice, Selection, Take};

/// A stored axis that positions lie along.
enum StoredAxis {
    /// A bare index took it out of the results.
    Fixed(usize),
    Sliced {
        first: usize,
        step: isize,
    },
}

pub(crate) struct InputPositions<'a> {
    layout: &'a ResultLayout,
    axes: Vec<StoredAxis>,
    /// Along `axes`.
    take: Option<Take>,
}

impl<'a> InputPositions<'a> {
    fn new(axes: Option<(Vec<StoredAxis>, Option<Take>)>, layout: &'a ResultLayout) -> Self {
        let unsliced = || layout.grid.axes.iter().map(|_| StoredAxis::Sliced { first: 0, step: 1 });
        let (axes, take) = axes.unwrap_or_else(|| (unsliced().collect(), None));
        Self { layout, axes, take }
    }

    pub(crate) fn of_input(input: Option<&Selection>, layout: &'a ResultLayout) -> Self {
        let axes =
            input.map(|it| stored_axes((&it.slices, it.take()), |axis| it.is_signal[axis], layout));
        Self::new(axes, layout)
    }

    /// The input's coordinates of the position at `index` in the results. Those of a block are
    /// the coordinates of its first element.
    pub(crate) fn of(&self, index: &[usize]) -> Vec<usize> {
        let on_grid = |(axis, &at): (usize, &usize)| match self.layout.has_blocks() {
            true => self.layout.grid.axes[axis].cell(at).start,
            false => at,
        };
        self.of_element(Vec::from_iter(index.iter().enumerate().map(on_grid)))
    }

    /// The same for an index of the grid.
    fn of_element(&self, mut index: Vec<usize>) -> Vec<usize> {
        if let Some(take) = &self.take {
            let is_sliced = |&axis: &usize| matches!(self.axes[axis], StoredAxis::Sliced { .. });
            index = take.spread((0..self.axes.len()).filter(is_sliced), &index);
        }
        let mut on_grid = index.into_iter();
        let stored = |axis: &StoredAxis| match *axis {
            StoredAxis::Fixed(at) => at,
            StoredAxis::Sliced { first, step } => {
                first.wrapping_add_signed(on_grid.next().unwrap_or(0) as isize * step)
            }
        };
        self.axes.iter().map(stored).collect()
    }

    /// The same as a first coordinate and a step for each of the input's axes. One that is not in
    /// the results has no step.
    pub(crate) fn firsts_and_steps(&self) -> Vec<(usize, Option<isize>)> {
        let mut strides = self.layout.grid.axes.iter().map(|axis| {
            if self.layout.has_blocks() && axis.cell_count() > 1 { axis.cell(1).start } else { 1 }
        });
        let along = |axis: &StoredAxis| match *axis {
            StoredAxis::Fixed(at) => (at, None),
            StoredAxis::Sliced { first, step } => {
                (first, Some(strides.next().unwrap_or(1) as isize * step))
            }
        };
        self.axes.iter().map(along).collect()
    }

    /// What comes between an index in the results and those steps.
    pub(crate) fn take(&self) -> Option<Take> {
        self.take.clone()
    }

    /// Such as `positions [3, 0:16]`, or with a place `position [3, 7]`.
    pub(crate) fn name(&self, unit: usize, place: Option<usize>) -> String {
        let grid = &self.layout.grid;
        if self.layout.has_blocks() {
            return format!(
                "block {:?} at {}",
                grid.cell_of(unit),
                self.slices(&grid.region(unit))
            );
        }
        let region = match place {
            Some(place) => {
                self.layout.index_of(unit, place).into_iter().map(|at| at..at + 1).collect()
            }
            None => grid.region(unit),
        };
        format!("position{} {}", if region.len() == 1 { "" } else { "s" }, self.slices(&region))
    }

    /// A box of the grid, as NumPy would take it from the input. Taken positions make no such box,
    /// so the first and the last are named.
    fn slices(&self, region: &Region) -> String {
        if self.take.is_some() {
            let last = Vec::from_iter(region.ranges().map(|range| range.end.saturating_sub(1)));
            let [first, last] = [region.start.clone(), last].map(|it| self.of_element(it));
            return if first == last {
                format!("{first:?}")
            } else {
                format!("{first:?} to {last:?}")
            };
        }
        let mut ranges = region.ranges();
        let text = |axis: &StoredAxis| match *axis {
            StoredAxis::Fixed(at) => at.to_string(),
            StoredAxis::Sliced { first, step } => {
                let range = ranges.next().unwrap_or(0..1);
                let stored = |at: usize| first as isize + at as isize * step;
                let (start, stop) = (stored(range.start), stored(range.end - 1) + step.signum());
                match step {
                    _ if range.len() == 1 => start.to_string(),
                    1 => format!("{start}:{stop}"),
                    _ if stop < 0 => format!("{start}::{step}"),
                    _ => format!("{start}:{stop}:{step}"),
                }
            }
        };
        format!("[{}]", self.axes.iter().map(text).collect::<Vec<_>>().join(", "))
    }
}

impl Manifest {
    /// For a stored job of any release, without its input.
    pub(crate) fn input_positions(&self) -> InputPositions<'_> {
        let axes = self.identity.selection().map(|(slices, signal_axes)| {
            stored_axes(
                (slices, self.identity.take()),
                |axis| signal_axes.contains(&axis),
                &self.layout,
            )
        });
        InputPositions::new(axes, &self.layout)
    }
}

fn stored_axes(
    (slices, take): (&[AxisSlice], Option<&Take>),
    is_signal: impl Fn(usize) -> bool,
    layout: &ResultLayout,
) -> (Vec<StoredAxis>, Option<Take>) {
    let kept = (0..slices.len()).filter(|&axis| layout.has_blocks() || !is_signal(axis));
    let kept = Vec::from_iter(kept);
    let stored = |&axis: &usize| match slices[axis] {
        AxisSlice { dropped: true, first, .. } => StoredAxis::Fixed(first),
        AxisSlice { first, step, .. } => StoredAxis::Sliced { first, step },
    };
    let take = take.and_then(|take| take.renumbered(|axis| kept.binary_search(&axis).ok()));
    (kept.iter().map(stored).collect(), take)
}
