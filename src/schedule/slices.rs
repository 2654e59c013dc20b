//! Sharing the pending units among the ranks.

use crate::array::{Grid, Ranges};

/// One job slice per rank: runs of the pending units, of about equal length.
pub(crate) fn slices(grid: &Grid, pending: &Ranges, ranks: usize) -> Vec<Ranges> {
    let units: Vec<_> = pending.iter().collect();
    let mut start = 0;
    let slice = |rank: usize| {
        let ranks_left = ranks - rank;
        let end =
            start + cut_near(grid, &units[start..], (units.len() - start).div_ceil(ranks_left));
        units[std::mem::replace(&mut start, end)..end].iter().copied().collect()
    };
    (0..ranks).map(slice).collect()
}

/// A place near `wanted` to cut rising `units`. Both sides of a cut through a tile would decode its
/// chunks, so it moves to the tile's edge, unless that changes the smaller side by over a half.
pub(super) fn cut_near(grid: &Grid, units: &[usize], wanted: usize) -> usize {
    let Some(&unit) = units.get(wanted) else { return units.len() };
    let tile = grid.tile_of(unit);
    let edges = [tile.start, tile.end].map(|edge| units.partition_point(|&unit| unit < edge));
    let nearest = edges.into_iter().min_by_key(|edge| edge.abs_diff(wanted)).unwrap_or(wanted);
    if 2 * nearest.abs_diff(wanted) <= wanted.min(units.len() - wanted) { nearest } else { wanted }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::AxisCuts;

    fn grid(tiles: usize, units_per_tile: usize) -> Grid {
        Grid { axes: vec![AxisCuts::new(vec![units_per_tile; tiles], 1)] }
    }

    #[test]
    fn every_pending_unit_goes_to_one_rank() {
        let rng = &mut fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let (grid, ranks) = (grid(rng.usize(1..9), rng.usize(1..9)), rng.usize(1..12));
            let pending: Ranges = (0..grid.unit_count()).filter(|_| rng.u8(..4) > 0).collect();
            let slices = slices(&grid, &pending, ranks);
            assert_eq!(slices.len(), ranks);
            assert!(slices.iter().flat_map(Ranges::iter).eq(pending.iter()));
            assert!(
                slices.iter().all(|slice| slice.len() <= 2 * pending.len().div_ceil(ranks) + 1)
            );
        }
    }

    #[test]
    fn chunks_stay_whole_unless_ranks_would_idle() {
        let lengths = |tiles, ranks| {
            let grid = grid(tiles, 10);
            slices(&grid, &(0..grid.unit_count()).collect(), ranks)
                .iter()
                .map(Ranges::len)
                .collect::<Vec<_>>()
        };
        assert_eq!(lengths(7, 3), [20, 20, 30]);
        assert_eq!(lengths(1, 2), [5, 5]);
    }
}
