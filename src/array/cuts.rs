//! The division of one axis into tiles and cells.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// One axis, cut into tiles, and each tile into cells of one length but for a shorter last.
///
/// A tile ends where a storage chunk ends, so no chunk is shared between two tiles. Equal tiles
/// are kept as one run, so that every rank can hold the cuts of any number of units.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredCuts", into = "StoredCuts")]
pub(crate) struct AxisCuts {
    cell_len: usize,
    runs: Vec<TileRun>,
    len: usize,
    cell_count: usize,
}

/// Neighbouring tiles of one length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct TileRun {
    start: usize,
    first_cell: usize,
    tile_len: usize,
    tiles: usize,
}

#[derive(Serialize, Deserialize)]
struct StoredCuts {
    cell: usize,
    /// `[length, repeats]` pairs.
    tiles: Vec<(usize, usize)>,
}

impl From<AxisCuts> for StoredCuts {
    fn from(cuts: AxisCuts) -> Self {
        let tiles = cuts.runs.iter().map(|run| (run.tile_len, run.tiles)).collect();
        Self { cell: cuts.cell_len, tiles }
    }
}

impl From<StoredCuts> for AxisCuts {
    fn from(StoredCuts { cell, tiles }: StoredCuts) -> Self {
        let longest = tiles.iter().map(|&(len, _)| len).max().unwrap_or(0);
        let mut cuts =
            Self { cell_len: cell.min(longest), runs: Vec::new(), len: 0, cell_count: 0 };
        for (tile_len, tiles) in tiles {
            cuts.runs.push(TileRun {
                start: cuts.len,
                first_cell: cuts.cell_count,
                tile_len,
                tiles,
            });
            cuts.len += tiles * tile_len;
            cuts.cell_count += tiles * tile_len.div_ceil(cuts.cell_len);
        }
        cuts
    }
}

impl AxisCuts {
    /// No length is 0.
    #[cfg(test)]
    pub(crate) fn new(tile_lengths: impl IntoIterator<Item = usize>, cell: usize) -> Self {
        let tiles = tile_lengths.into_iter().map(|len| (len, 1));
        Self::of_repeats(tiles, cell, usize::MAX).expect("no limit")
    }

    /// From tile lengths, each with how often it repeats. `None` if the length changes more than
    /// `max_runs` times.
    pub(crate) fn of_repeats(
        lengths: impl IntoIterator<Item = (usize, usize)>,
        cell: usize,
        max_runs: usize,
    ) -> Option<Self> {
        let mut tiles: Vec<(usize, usize)> = Vec::new();
        for (len, count) in lengths.into_iter().filter(|&(len, count)| len > 0 && count > 0) {
            match tiles.last_mut() {
                Some((last, repeats)) if *last == len => *repeats += count,
                _ => tiles.push((len, count)),
            }
            if tiles.len() > max_runs {
                return None;
            }
        }
        Some(StoredCuts { cell, tiles }.into())
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn cell_count(&self) -> usize {
        self.cell_count
    }

    pub(crate) fn longest_cell(&self) -> usize {
        self.cell_len
    }

    pub(crate) fn longest_tile(&self) -> usize {
        self.runs.iter().map(|run| run.tile_len).max().unwrap_or(0)
    }

    pub(crate) fn tiles(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs.iter().flat_map(|&TileRun { start, tile_len, tiles, .. }| {
            (0..tiles).map(move |tile| start + tile * tile_len..start + (tile + 1) * tile_len)
        })
    }

    /// Whether all cells have one length.
    pub(super) fn is_even(&self) -> bool {
        self.len == self.cell_count * self.cell_len
    }

    /// Whether all cells have one length, but for a shorter last one.
    pub(crate) fn is_regular(&self) -> bool {
        let ends_the_axis = |run: &TileRun| run.start + run.tile_len == self.len;
        self.runs.iter().all(|run| run.tile_len % self.cell_len == 0 || ends_the_axis(run))
    }

    pub(crate) fn cell(&self, index: usize) -> Range<usize> {
        let (tile, cells) = self.tile_of_cell(index);
        let start = tile.start + (index - cells.start) * self.cell_len;
        start..tile.end.min(start + self.cell_len)
    }

    /// The cells that overlap a range that is not empty.
    pub(super) fn cells_touching(&self, range: Range<usize>) -> Range<usize> {
        self.cell_at(range.start)..self.cell_at(range.end - 1) + 1
    }

    /// The cells of the tile that holds `cell`.
    pub(super) fn tile_around(&self, cell: usize) -> Range<usize> {
        self.tile_of_cell(cell).1
    }

    pub(crate) fn cell_at(&self, index: usize) -> usize {
        let run = &self.runs[self.runs.partition_point(|run| run.start <= index) - 1];
        let (tile, inside) =
            ((index - run.start) / run.tile_len, (index - run.start) % run.tile_len);
        run.first_cell + tile * run.tile_len.div_ceil(self.cell_len) + inside / self.cell_len
    }

    /// The indices and the cells of the tile that holds `cell`.
    fn tile_of_cell(&self, cell: usize) -> (Range<usize>, Range<usize>) {
        let run = &self.runs[self.runs.partition_point(|run| run.first_cell <= cell) - 1];
        let cells = run.tile_len.div_ceil(self.cell_len);
        let tile = (cell - run.first_cell) / cells;
        let (start, first_cell) = (run.start + tile * run.tile_len, run.first_cell + tile * cells);
        (start..start + run.tile_len, first_cell..first_cell + cells)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_those_of_a_plain_list() {
        let rng = &mut fastrand::Rng::with_seed(8);
        for _ in 0..500 {
            let tiles: Vec<_> = (0..rng.usize(1..9)).map(|_| rng.usize(3..7)).collect();
            let (cell, mut end, mut plain) = (rng.usize(1..8), 0, Vec::new());
            for tile in &tiles {
                end += tile;
                plain.extend((end - tile..end).step_by(cell).map(|at| at..end.min(at + cell)));
            }
            let cuts = AxisCuts::new(tiles, cell);
            assert!((0..cuts.cell_count()).map(|index| cuts.cell(index)).eq(plain.clone()));
            assert!((0..end).all(|index| plain[cuts.cell_at(index)].contains(&index)));
            let longest = plain.iter().map(Range::len).max().unwrap();
            assert_eq!(cuts.longest_cell(), longest);
            let is_regular = plain.iter().rev().skip(1).all(|cell| cell.len() == longest);
            assert_eq!(cuts.is_regular(), is_regular);
        }
    }

    #[test]
    fn a_long_axis_takes_no_more_room_than_a_short_one() {
        let cuts = AxisCuts::new(std::iter::repeat_n(1009, 100_000).chain([5]), 64);
        assert_eq!((cuts.cell_count(), cuts.runs.len()), (1_600_001, 2));
        let stored = serde_json::to_string(&cuts).unwrap();
        assert_eq!(stored, r#"{"cell":64,"tiles":[[1009,100000],[5,1]]}"#);
    }
}
