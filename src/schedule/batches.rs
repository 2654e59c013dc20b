//! Grouping a job slice into batches: the units that are read together.

use std::collections::VecDeque;
use std::iter::successors;

use super::slices::{cut_in_order, cut_near};
use crate::array::{AxisCuts, Grid, Ranges, Region, leading_box};
use crate::process::Declaration;
use crate::source::{Parts, Selection};

/// So much stays in the second-level cache, beside its flags.
const PIECE_BYTES: usize = 256 << 10;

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

    /// The units of a tile are together, and rise.
    pub(crate) fn in_order(grid: &Grid, units: Vec<usize>, limit: usize) -> Self {
        Self { grid: grid.clone(), units: units.into(), limit }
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
    pub(crate) fn give_away(&mut self, bundles: &[std::ops::Range<usize>]) -> Ranges {
        let units = self.units.make_contiguous();
        let kept = match units.is_sorted() {
            true => cut_near(&self.grid, bundles, units, units.len() / 2),
            false => cut_in_order(&self.grid, units, units.len() / 2),
        };
        Ranges::of_any(&Vec::from_iter(self.units.drain(kept..)))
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

/// The fewest indices of the grid in a batch that takes long runs from each chunk of the job's own
/// input. `None` if that is most of a tile.
pub(super) fn indices_for_long_runs(declared: &Declaration, grid: &Grid) -> Option<usize> {
    let (main, unit) = (declared.main()?, grid.unit_shape());
    let tile = Vec::from_iter(grid.axes.iter().map(AxisCuts::longest_tile));
    let cells = Vec::from_iter(tile.iter().zip(&unit).map(|(all, one)| all.div_ceil(*one.max(&1))));
    let most = cells.iter().product::<usize>() / 2;
    let counts = (0..usize::BITS).map(|power| 1 << power).take_while(|&count| count <= most);
    let mut batches = counts.map(|count| {
        let lengths = leading_box(cells.iter().copied(), count).into_iter().zip(&unit).zip(&tile);
        lengths.map(|((count, unit), &tile)| 0..tile.min(count * unit)).collect::<Region>()
    });
    let wanted = main.source.access().run_bytes;
    let is_long = |it: &Region| main.run_bytes(&input_region(declared, main, it).shape) >= wanted;
    batches.find(is_long).map(|batch| batch.len())
}

/// The elements in each of the [pieces](Region::pieces) in which a box costs no more to read than at once.
pub(crate) fn piece_len(input: &Selection, held: &Region, threads: usize) -> usize {
    let access = input.source.access();
    let is_cheap = |&len: &usize| match access.parts {
        Parts::Elements => {
            input.run_bytes(&leading_box(held.shape.iter().copied(), len)) >= access.run_bytes
        }
        _ => {
            let decodes: usize = held.pieces(len).map(|it| input.chunks_touching(&it)).sum();
            threads == 1 && decodes == input.chunks_touching(held)
        }
    };
    let lengths = successors(Some(PIECE_BYTES / input.dtype().size()), |len| len.checked_mul(4));
    lengths.take_while(|&len| len < held.len()).find(is_cheap).unwrap_or(held.len())
}
