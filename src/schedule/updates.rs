//! The units and the sums of a job that is kept up to date.

use std::ops::Range;

use crate::array::{AxisCuts, Grid};
use crate::identity::{AxisMap, InputMap};
use crate::output::ResultLayout;
use crate::process::Declaration;
use crate::reduce::Accumulator;

/// Tiles of changing lengths are listed one by one in the manifest.
const MOST_UNEVEN_TILES: usize = 1 << 16;
/// A job that began small has small units. It is cut anew once it has more than so many, and so
/// many times what a new job would.
const MANY_UNITS: usize = 4096;
const TOO_FINE: usize = 8;
/// Sums are kept for about so many runs of units, unless the input's files make more.
const RUNS: usize = 32;
/// A run has at least so many times the bytes of its sums, unless those of all runs fit in so few.
const INPUT_PER_SUMS: usize = 8;
const FREE_SUMS_BYTES: usize = 64 << 20;

/// `grid`, with tiles that end where the input's files do, so that a unit depends on one file.
pub(crate) fn cut_at_parts(mut grid: Grid, main: &InputMap) -> Grid {
    for (cuts, map) in grid.axes.iter_mut().zip(&main.axes) {
        let Some(map) = map.as_ref().filter(|it| it.has_parts() && it.len() > 0) else { continue };
        let (cell, tile) = (cuts.longest_cell(), cuts.longest_tile());
        let parts = || map.pieces(0..map.len(), true).map(|piece| piece.len);
        let tiles = parts().flat_map(|len| [(tile, len / tile), (len % tile, 1)]);
        if parts().count() * cell <= map.len()
            && let Some(own) = AxisCuts::of_repeats(tiles, cell, MOST_UNEVEN_TILES)
        {
            *cuts = own;
        }
    }
    grid
}

/// A grid that has the tiles of the `old` one wherever their positions still lie together, and
/// elsewhere those of the `fresh` one. `None` if that would make too many.
pub(crate) fn carried_grid([old, fresh]: [&Grid; 2], [was, now]: [&InputMap; 2]) -> Option<Grid> {
    let unit_len = |grid: &Grid| grid.unit_shape().iter().product::<usize>().max(1);
    let mut growth = (unit_len(fresh) / unit_len(old)).max(1);
    let axes = (0..fresh.axes.len()).map(|axis| {
        let (old, fresh) = (&old.axes[axis], &fresh.axes[axis]);
        let mut cell = old.longest_cell().max(1);
        // Longer cells leave the old ones as they are only where each is a tile.
        if old.longest_tile() == old.longest_cell() && old.len() < fresh.len() {
            let longer = fresh.longest_cell().clamp(cell, cell * growth);
            (growth, cell) = (growth * cell / longer, longer);
        }
        let kept = kept_tiles(old, [was.axes[axis].as_ref()?, now.axes[axis].as_ref()?]);
        let is_inside = |end: &usize| {
            kept.get(kept.partition_point(|it| it.end <= *end)).is_some_and(|it| it.start < *end)
        };
        let mut ends = Vec::from_iter(fresh.tiles().map(|it| it.end).filter(|it| !is_inside(it)));
        ends.extend(kept.iter().flat_map(|tile| [tile.start, tile.end]).chain([0]));
        ends.sort_unstable();
        let tiles = ends.windows(2).map(|pair| (pair[1] - pair[0], 1));
        AxisCuts::of_repeats(tiles, cell, MOST_UNEVEN_TILES)
    });
    let grid = Grid { axes: axes.collect::<Option<_>>()? };
    (grid.unit_count() <= MANY_UNITS.max(TOO_FINE * fresh.unit_count())).then_some(grid)
}

/// Where the old tiles lie now, rising and apart.
fn kept_tiles(old: &AxisCuts, [was, now]: [&AxisMap; 2]) -> Vec<Range<usize>> {
    let find = now.finder(was);
    let moved = |tile: Range<usize>| {
        Some(find(tile.start)?..find(tile.end - 1)? + 1).filter(|it| it.len() == tile.len())
    };
    let mut kept = Vec::from_iter(old.tiles().filter_map(moved));
    kept.sort_unstable_by_key(|tile| tile.start);
    kept.dedup_by(|later, earlier| later.start < earlier.end);
    kept
}

/// A sum cannot be taken apart, so a changed unit costs all the units whose sums are stored with it.
#[derive(Default)]
pub(crate) struct SumsRuns {
    /// The numbers of the units before which a run ends, rising.
    pub ends: Vec<usize>,
    /// Sums of fewer units are too large to keep apart.
    pub least_units: usize,
}

impl SumsRuns {
    pub(crate) fn new(
        declared: &Declaration,
        layout: &ResultLayout,
        main: &InputMap,
        threads: usize,
    ) -> Self {
        let (grid, units) = (&layout.grid, layout.grid.unit_count());
        let Some(input) = declared.main().filter(|_| layout.has_sums() && units > 0) else {
            return Self::default();
        };
        let input_bytes = input.shape.iter().product::<usize>() * input.dtype().size();
        let sums_bytes = Accumulator::memory_bytes(&layout.reductions) * layout.groups.unwrap_or(1);
        let affordable = FREE_SUMS_BYTES.max(input_bytes / INPUT_PER_SUMS) / sums_bytes.max(1);
        let least_units = units.div_ceil(affordable.max(1));
        // All threads wait for the last at the end of a run.
        let size = least_units.max(units / RUNS).max(threads * threads.ilog2() as usize);
        let mut end = 0;
        let parts = main.axes.iter().take(1).flatten().flat_map(|it| it.pieces(0..it.len(), true));
        let part_ends = Vec::from_iter(parts.map(|piece| {
            end += piece.len;
            end
        }));
        let has_long_parts = part_ends.len() * size <= 2 * units;
        let (mut ends, mut start, mut unit, mut part) = (Vec::new(), 0, 0, 0);
        while unit < units {
            let index = grid.region(unit).start.first().copied().unwrap_or(0);
            let own_part = part_ends.partition_point(|&end| end <= index);
            let begins_part = std::mem::replace(&mut part, own_part) != own_part;
            let is_long = unit - start >= size;
            if if has_long_parts { begins_part || is_long } else { begins_part && is_long } {
                ends.push(unit);
                start = unit;
            }
            unit = grid.tile_of(unit).end;
        }
        ends.push(units);
        Self { ends, least_units }
    }
}
