//! Sharing the pending units among the ranks.

use std::ops::Range;

use crate::array::{Grid, Ranges};

/// One job slice per rank: runs of the pending units, of about equal length.
pub(crate) fn slices(grid: &Grid, pending: &Ranges, ranks: usize) -> Vec<Ranges> {
    slices_around(grid, &[], pending, ranks)
}

/// As [`slices`], and they end with the `bundles`, rising runs of units, where those are short.
pub(crate) fn slices_around(
    grid: &Grid,
    bundles: &[Range<usize>],
    pending: &Ranges,
    ranks: usize,
) -> Vec<Ranges> {
    let units: Vec<_> = pending.iter().collect();
    let mut start = 0;
    let slice = |rank: usize| {
        let ranks_left = ranks - rank;
        let wanted = (units.len() - start).div_ceil(ranks_left);
        let end = start + cut_near(grid, bundles, &units[start..], wanted);
        units[std::mem::replace(&mut start, end)..end].iter().copied().collect()
    };
    (0..ranks).map(slice).collect()
}

/// As [`slices`], for units in any order in which those of a tile are together.
pub(crate) fn slices_in_order<'u>(
    grid: &Grid,
    mut units: &'u [usize],
    ranks: usize,
) -> impl Iterator<Item = &'u [usize]> {
    (1..=ranks).rev().map(move |ranks_left| {
        let len = cut_in_order(grid, units, units.len().div_ceil(ranks_left));
        units.split_off(..len).expect("the cut lies within them")
    })
}

/// As [`cut_near`], for such units.
pub(super) fn cut_in_order(grid: &Grid, units: &[usize], wanted: usize) -> usize {
    let Some(tile) = units.get(wanted).map(|&unit| grid.tile_of(unit)) else { return units.len() };
    let before = units[..wanted].iter().rev().take_while(|unit| tile.contains(unit)).count();
    let after = units[wanted..].iter().take_while(|unit| tile.contains(unit)).count();
    let nearest = if before <= after { wanted - before } else { wanted + after };
    if is_near(nearest, wanted, units.len()) { nearest } else { wanted }
}

fn is_near(cut: usize, wanted: usize, len: usize) -> bool {
    2 * cut.abs_diff(wanted) <= wanted.min(len - wanted)
}

/// A place near `wanted` to cut rising `units`. Both sides of a cut through a tile would decode its
/// chunks, so it moves to the tile's edge, unless that changes the smaller side by over a half.
/// The edge of a bundle is better still.
pub(super) fn cut_near(
    grid: &Grid,
    bundles: &[Range<usize>],
    units: &[usize],
    wanted: usize,
) -> usize {
    let Some(&unit) = units.get(wanted) else { return units.len() };
    let near_edge = |run: &Range<usize>, cut: usize| {
        let edges = [run.start, run.end].map(|edge| units.partition_point(|&unit| unit < edge));
        let nearest = edges.into_iter().min_by_key(|edge| edge.abs_diff(cut)).unwrap_or(cut);
        if is_near(nearest, wanted, units.len()) { nearest } else { cut }
    };
    let cut = near_edge(&grid.tile_of(unit), wanted);
    let bundle = units.get(cut).and_then(|unit| {
        bundles.get(bundles.partition_point(|it| it.end <= *unit)).filter(|it| it.contains(unit))
    });
    bundle.map_or(cut, |bundle| near_edge(bundle, cut))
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
