//! The division of an index space into numbered units.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{AxisCuts, Region};

/// One axis of a result that units fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ResultAxis {
    /// An axis of the grid, element for element.
    Span(usize),
    /// An axis of the grid, with one element per block.
    Cell(usize),
    /// An axis of this length, which every unit fills.
    Whole(usize),
}

/// Units are numbered tile by tile, and inside a tile cell by cell, both in C order,
/// so the units of one storage chunk have consecutive numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Grid {
    pub axes: Vec<AxisCuts>,
}

impl Grid {
    /// The shape of the index space.
    pub(crate) fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(AxisCuts::len).collect()
    }

    /// The shape of the largest unit.
    pub(crate) fn unit_shape(&self) -> Vec<usize> {
        self.axes.iter().map(AxisCuts::longest_cell).collect()
    }

    pub(crate) fn unit_count(&self) -> usize {
        self.axes.iter().map(AxisCuts::cell_count).product()
    }

    /// Whether it has all units of `other`, with their numbers, and any further ones after them.
    pub(crate) fn extends(&self, other: &Self) -> bool {
        let ([own, own_rest @ ..], [start, rest @ ..]) = (&self.axes[..], &other.axes[..]) else {
            return self == other;
        };
        own_rest == rest
            && own.cell_count() >= start.cell_count()
            && start.tiles().zip(own.tiles()).all(|(old, new)| old == new)
            && (0..start.cell_count()).all(|cell| own.cell(cell) == start.cell(cell))
    }

    /// The cells of the tile that holds `unit`, and the unit's place among them.
    fn locate(&self, mut unit: usize) -> (Region, usize) {
        // The units in one layer of cells across the axes that are still open.
        let mut layer = self.unit_count();
        let tile = self.axes.iter().map(|axis| {
            layer /= axis.cell_count();
            let cells = axis.tile_around(unit / layer);
            unit -= cells.start * layer;
            layer *= cells.len();
            cells
        });
        (tile.collect(), unit)
    }

    /// The units that share a tile with `unit`.
    pub(crate) fn tile_of(&self, unit: usize) -> Range<usize> {
        let (tile, place) = self.locate(unit);
        unit - place..unit - place + tile.len()
    }

    /// The N-d index of a unit's cell.
    pub(crate) fn cell_of(&self, unit: usize) -> Vec<usize> {
        let (tile, place) = self.locate(unit);
        let inside = super::unravel(place, &tile.shape);
        tile.start.iter().zip(inside).map(|(first, inside)| first + inside).collect()
    }

    pub(crate) fn unit_at(&self, cell: &[usize]) -> usize {
        let (mut layer, mut first, mut place) = (self.unit_count(), 0, 0);
        for (axis, &index) in self.axes.iter().zip(cell) {
            let cells = axis.tile_around(index);
            layer /= axis.cell_count();
            first += cells.start * layer;
            layer *= cells.len();
            place = place * cells.len() + index - cells.start;
        }
        first + place
    }

    pub(crate) fn region(&self, unit: usize) -> Region {
        self.axes.iter().zip(self.cell_of(unit)).map(|(axis, index)| axis.cell(index)).collect()
    }

    /// The number of indices in each of some units.
    pub(crate) fn lengths(
        &self,
        units: impl IntoIterator<Item = usize>,
    ) -> impl Iterator<Item = usize> {
        let is_even = self.axes.iter().all(AxisCuts::is_even);
        let longest: usize = self.axes.iter().map(AxisCuts::longest_cell).product();
        units.into_iter().map(move |unit| if is_even { longest } else { self.region(unit).len() })
    }

    /// The cells that overlap a box that is not empty.
    pub(crate) fn cells_touching(&self, region: &Region) -> Region {
        self.axes
            .iter()
            .zip(region.ranges())
            .map(|(axis, range)| axis.cells_touching(range))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_grid(rng: &mut fastrand::Rng) -> Grid {
        let axes = (0..rng.usize(0..4)).map(|_| {
            let tiles: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.usize(1..8)).collect();
            AxisCuts::new(tiles, rng.usize(2..4))
        });
        Grid { axes: axes.collect() }
    }

    #[test]
    fn units_cover_every_index_once_and_tiles_are_boxes() {
        let rng = &mut fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let grid = random_grid(rng);
            let whole = Region::whole(&grid.shape());
            let mut hits = vec![0; whole.len()];
            for unit in 0..grid.unit_count() {
                let region = grid.region(unit);
                let Ok(()) = region.try_for_each_run(&whole, |run| {
                    hits[run].iter_mut().for_each(|count| *count += 1);
                    Ok::<_, std::convert::Infallible>(())
                });
                assert_eq!(grid.unit_at(&grid.cell_of(unit)), unit);
                assert_eq!(grid.cells_touching(&region).start, grid.cell_of(unit));
                assert_eq!(grid.cells_touching(&region).len(), 1);

                let mates: Vec<_> = grid.tile_of(unit).map(|mate| grid.region(mate)).collect();
                let hull = mates.iter().fold(region, |hull, mate| hull.hull(mate));
                assert_eq!(hull.len(), mates.iter().map(Region::len).sum::<usize>());
            }
            assert!(hits.iter().all(|&count| count == 1));
            let stored = serde_json::to_string(&grid).unwrap();
            assert_eq!(serde_json::from_str::<Grid>(&stored).unwrap(), grid);
        }
    }
}
