//! Grouping a job slice into batches: the units that are read together.

use std::collections::VecDeque;

use super::slices::cut_near;
use crate::array::{Grid, Ranges, Region};
use crate::process::Declaration;
use crate::source::Selection;

/// The units of a slice that no thread has started on.
pub(crate) struct Backlog {
    grid: Grid,
    units: VecDeque<usize>,
    /// The most indices of the grid in one batch.
    limit: usize,
}

impl Backlog {
    pub(crate) fn new(grid: &Grid, units: &Ranges, limit: usize) -> Self {
        Self { grid: grid.clone(), units: units.iter().collect(), limit }
    }

    pub(crate) fn len(&self) -> usize {
        self.units.len()
    }

    /// The number of units in the next batch, and the box that holds them: as much of one tile as fits.
    pub(crate) fn peek(&self) -> Option<(usize, Region)> {
        let &first = self.units.front()?;
        let (tile, mut region, mut count) = (self.grid.tile_of(first), self.grid.region(first), 1);
        for &unit in self.units.iter().skip(1).take_while(|unit| tile.contains(unit)) {
            let hull = region.hull(&self.grid.region(unit));
            if hull.len() > self.limit {
                break;
            }
            (region, count) = (hull, count + 1);
        }
        Some((count, region))
    }

    pub(crate) fn pop(&mut self) -> Option<(Vec<usize>, Region)> {
        let (count, region) = self.peek()?;
        Some((self.units.drain(..count).collect(), region))
    }

    pub(crate) fn clear(&mut self) {
        self.units = VecDeque::new();
    }

    /// Removes about the last half, for another rank.
    pub(crate) fn give_away(&mut self) -> Ranges {
        let units = self.units.make_contiguous();
        let kept = cut_near(&self.grid, units, units.len() / 2);
        self.units.drain(kept..).collect()
    }
}

/// The box of an input that a box of the grid needs.
pub(crate) fn input_region(declared: &Declaration, input: &Selection, region: &Region) -> Region {
    let main = declared.main().expect("the job's own input comes first");
    if !declared.has_blocks() {
        return match input.ties {
            Some(_) => input.beside(main.around_positions(region)),
            None => input.around_positions(region),
        };
    }
    let axes = region.ranges().zip(declared.halo()).zip(&main.shape);
    let widened = axes
        .map(|((range, halo), &len)| range.start.saturating_sub(halo)..len.min(range.end + halo));
    input.beside(widened.collect())
}
