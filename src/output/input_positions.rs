//! Naming positions as the input has them, whatever `--select` has cut.

use super::{Fingerprint, Manifest, ResultLayout};
use crate::array::Region;
use crate::source::Selection;

/// The entries of a fingerprint that say how the results' axes lie in the input.
const SELECT_ENTRY: &str = "--select";
const SIGNAL_AXES_ENTRY: &str = "--signal-axes";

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
}

impl<'a> InputPositions<'a> {
    fn new(axes: Option<Vec<StoredAxis>>, layout: &'a ResultLayout) -> Self {
        let unsliced = || layout.grid.axes.iter().map(|_| StoredAxis::Sliced { first: 0, step: 1 });
        Self { layout, axes: axes.unwrap_or_else(|| unsliced().collect()) }
    }

    pub(crate) fn of_input(input: Option<&Selection>, layout: &'a ResultLayout) -> Self {
        let axes = input.map(|input| {
            let slices = input.slices.iter().zip(&input.is_signal);
            let kept = slices.filter(|&(_, is_signal)| layout.has_blocks() || !is_signal);
            kept.map(|(slice, _)| match slice.dropped {
                true => StoredAxis::Fixed(slice.first),
                false => StoredAxis::Sliced { first: slice.first, step: slice.step },
            })
            .collect()
        });
        Self::new(axes, layout)
    }

    /// The input's coordinates of the position at `index` in the results. Those of a block are
    /// the coordinates of its first element.
    pub(crate) fn of(&self, index: &[usize]) -> Vec<usize> {
        let on_grid = |(axis, &at): (usize, &usize)| match self.layout.has_blocks() {
            true => self.layout.grid.axes[axis].cell(at).start,
            false => at,
        };
        let mut on_grid = index.iter().enumerate().map(on_grid);
        let stored = |axis: &StoredAxis| match *axis {
            StoredAxis::Fixed(at) => at,
            StoredAxis::Sliced { first, step } => {
                first.wrapping_add_signed(on_grid.next().unwrap_or(0) as isize * step)
            }
        };
        self.axes.iter().map(stored).collect()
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

    /// A box of the grid, as NumPy would take it from the input.
    fn slices(&self, region: &Region) -> String {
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
        InputPositions::new(stored_axes(&self.fingerprint, &self.layout), &self.layout)
    }
}

/// `None` for a job with no input.
fn stored_axes(fingerprint: &Fingerprint, layout: &ResultLayout) -> Option<Vec<StoredAxis>> {
    let signal_axes = fingerprint.0.get(SIGNAL_AXES_ENTRY)?.split(['(', ',', ')']);
    let signal_axes: Vec<usize> = signal_axes.filter_map(|axis| axis.trim().parse().ok()).collect();
    let slices = fingerprint.0.get(SELECT_ENTRY)?.split_terminator(',').enumerate();
    let kept = slices.filter(|(axis, _)| layout.has_blocks() || !signal_axes.contains(axis));
    let parse = |(_, slice): (usize, &str)| {
        Some(match slice.split(':').collect::<Vec<_>>()[..] {
            [at] => StoredAxis::Fixed(at.parse().ok()?),
            [first, _] => StoredAxis::Sliced { first: first.parse().ok()?, step: 1 },
            [first, _, step] => {
                StoredAxis::Sliced { first: first.parse().ok()?, step: step.parse().ok()? }
            }
            _ => return None,
        })
    };
    kept.map(parse).collect()
}
