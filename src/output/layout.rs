//! The geometry of a job's results: which box of each result a unit fills.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Marks;
use crate::array::{Chunking, DType, Grid, Numbers, Ranges, Region, ResultAxis, unravel};
use crate::reduce::ReductionSpec;

pub(crate) const CHECKSUMS: &str = "shardwise/checksums";

/// The values of `/status`.
pub(crate) mod position_status {
    pub(crate) const PENDING: u8 = 0;
    pub(crate) const DONE: u8 = 1;
    pub(crate) const FAILED: u8 = 2;
    pub(crate) const MASKED: u8 = 3;
}

/// A dataset that units fill box by box: an output, or the status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    /// Its path in the merged files, without the leading slash.
    pub path: String,
    pub dtype: DType,
    pub axes: Vec<ResultAxis>,
    #[serde(default, skip_serializing_if = "Marks::is_empty")]
    pub marks: Marks,
}

impl Column {
    /// The bytes of one element that was not computed.
    pub(crate) fn fill_bytes(&self) -> Vec<u8> {
        self.marks.fill.as_ref().map_or_else(|| self.dtype.fill_bytes(), Numbers::integer_bytes)
    }

    fn lengths(&self, span: impl Fn(usize) -> usize, cell: impl Fn(usize) -> usize) -> Vec<usize> {
        let length = |axis: &ResultAxis| match *axis {
            ResultAxis::Span(axis) => span(axis),
            ResultAxis::Cell(axis) => cell(axis),
            ResultAxis::Whole(len) => len,
        };
        self.axes.iter().map(length).collect()
    }

    pub(crate) fn shape(&self, grid: &Grid) -> Vec<usize> {
        self.lengths(|axis| grid.axes[axis].len(), |axis| grid.axes[axis].cell_count())
    }

    pub(crate) fn bytes(&self, grid: &Grid) -> usize {
        self.shape(grid).iter().product::<usize>() * self.dtype.size()
    }

    /// The shape of the largest unit's box, which is also the chunk shape where there are chunks.
    pub(crate) fn chunk(&self, grid: &Grid) -> Vec<usize> {
        self.lengths(|axis| grid.axes[axis].longest_cell(), |_| 1)
    }

    pub(crate) fn chunk_bytes(&self, grid: &Grid) -> usize {
        self.chunk(grid).iter().product::<usize>() * self.dtype.size()
    }

    /// A chunk for each unit.
    pub(crate) fn unit_chunking(&self, grid: &Grid) -> Chunking {
        Chunking::new(&self.shape(grid), self.chunk(grid))
    }

    /// Whether such a chunk takes only a part of the units that it touches.
    pub(crate) fn is_cut_by(&self, chunking: &Chunking, grid: &Grid) -> bool {
        chunking.chunk.iter().zip(self.chunk(grid)).any(|(&chunk, unit)| chunk < unit)
    }

    /// The box of the unit in `cell`.
    pub(crate) fn region(&self, grid: &Grid, cell: &[usize]) -> Region {
        let range = |axis: &ResultAxis| match *axis {
            ResultAxis::Span(axis) => grid.axes[axis].cell(cell[axis]),
            ResultAxis::Cell(axis) => cell[axis]..cell[axis] + 1,
            ResultAxis::Whole(len) => 0..len,
        };
        self.axes.iter().map(range).collect()
    }

    fn is_per_block(&self) -> bool {
        self.axes.iter().any(|axis| matches!(axis, ResultAxis::Cell(_)))
    }

    /// The elements that belong to `units` units which cover `indices` indices of the grid.
    pub(crate) fn elements(&self, units: usize, indices: usize) -> usize {
        let item: usize = self.lengths(|_| 1, |_| 1).iter().product();
        item * if self.is_per_block() { units } else { indices }
    }

    /// Whether every unit's box is exactly one chunk.
    pub(crate) fn units_are_chunks(&self, grid: &Grid) -> bool {
        self.is_per_block() || grid.axes.iter().all(|axis| axis.is_regular())
    }

    /// The cells of the units that fill part of a box.
    pub(crate) fn cells_touching(&self, grid: &Grid, region: &Region) -> Region {
        let mut on_grid: Vec<Range<usize>> = vec![0..0; grid.axes.len()];
        for (axis, range) in self.axes.iter().zip(region.ranges()) {
            if let ResultAxis::Span(axis) | ResultAxis::Cell(axis) = *axis {
                on_grid[axis] = range;
            }
        }
        let on_grid = on_grid.into_iter().collect();
        if self.is_per_block() { on_grid } else { grid.cells_touching(&on_grid) }
    }

    /// The units that fill part of some boxes.
    pub(crate) fn units_in(&self, grid: &Grid, boxes: impl IntoIterator<Item = Region>) -> Ranges {
        let cells = boxes.into_iter().flat_map(|part| self.cells_touching(grid, &part).pieces(1));
        let units = cells.map(|cell| grid.unit_at(&cell.start));
        Ranges::union(units.map(|unit| unit..unit + 1))
    }
}

/// A result that belongs to the whole job: a reduction, or a summary from `finish`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Total {
    pub path: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Total {
    pub(crate) fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }
}

/// A result with any number of rows at each position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RaggedResult {
    pub path: String,
    pub dtype: DType,
    pub row_shape: Vec<usize>,
    /// The column of `i64` that has the number of rows at each position.
    pub counts: usize,
}

impl RaggedResult {
    /// Never 0.
    pub(crate) fn row_bytes(&self) -> usize {
        self.row_shape.iter().product::<usize>() * self.dtype.size()
    }

    /// As the merged files have it, if there are so many rows in all.
    pub(crate) fn array_of(&self, rows: usize) -> Total {
        let shape = [&[rows], &self.row_shape[..]].concat();
        Total { path: self.path.clone(), dtype: self.dtype, shape }
    }
}

/// Stored shards carry a digest of its JSON, so a new field must be left out where it is not used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ResultLayout {
    /// Over the position axes, or for blocks over all axes.
    pub grid: Grid,
    /// The outputs, and last the status.
    pub columns: Vec<Column>,
    pub reductions: Vec<ReductionSpec>,
    pub totals: Vec<Total>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ragged: Vec<RaggedResult>,
    /// How many there are, if any. The totals are then stacked, and the reductions are one group's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<usize>,
}

impl ResultLayout {
    pub(crate) fn status(&self) -> &Column {
        self.columns.last().expect("the status is always a column")
    }

    /// Whether units count only with a file of sums, which also has each group's number of positions.
    pub(crate) fn has_sums(&self) -> bool {
        !self.reductions.is_empty() || self.groups.is_some()
    }

    /// The path, type and shape of each column, and then of each total.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = Total> {
        let whole = |it: &Column| Total {
            path: it.path.clone(),
            dtype: it.dtype,
            shape: it.shape(&self.grid),
        };
        self.columns.iter().map(whole).chain(self.totals.iter().cloned())
    }

    /// The monolithic file's table of a checksum for each unit and column.
    pub(crate) fn checksums(&self) -> Total {
        let shape = vec![self.grid.unit_count(), self.columns.len()];
        Total { path: CHECKSUMS.to_owned(), dtype: DType::U32, shape }
    }

    /// The number of positions, where a block counts as one.
    pub(crate) fn positions(&self) -> usize {
        self.status().bytes(&self.grid)
    }

    /// Whether the column at `path` has the counts of a ragged result, which are 0 where a position
    /// is not done.
    pub(crate) fn counts_rows(&self, path: &str) -> bool {
        self.ragged.iter().any(|result| self.columns[result.counts].path == path)
    }

    pub(crate) fn has_blocks(&self) -> bool {
        self.status().is_per_block()
    }

    /// A unit's box of the status.
    pub(crate) fn positions_of(&self, unit: usize) -> Region {
        self.status().region(&self.grid, &self.grid.cell_of(unit))
    }

    /// The box of the status that tells of a box of a column, which is not empty.
    pub(crate) fn positions_under(&self, column: &Column, region: &Region) -> Region {
        let cells = column.cells_touching(&self.grid, region);
        let range = |(index, axis): (usize, &ResultAxis)| {
            let shared = column.axes.iter().position(|own| own == axis);
            shared.map_or(cells.range(index), |at| region.range(at))
        };
        self.status().axes.iter().enumerate().map(range).collect()
    }

    /// The index in the status of the position at `place` in a unit's C order.
    pub(crate) fn index_of(&self, unit: usize, place: usize) -> Vec<usize> {
        let positions = self.positions_of(unit);
        let inside = unravel(place, &positions.shape);
        positions.start.iter().zip(inside).map(|(start, inside)| start + inside).collect()
    }

    /// The unit in which a box of the grid begins, and the place there.
    pub(crate) fn place_of(&self, region: &Region) -> (usize, usize) {
        let unit = self.grid.unit_at(&self.grid.cells_touching(region).start);
        (unit, region.offset_in(&self.grid.region(unit)))
    }

    pub(crate) fn positions_in(&self, unit: usize) -> usize {
        self.status().elements(1, self.grid.region(unit).len())
    }

    pub(crate) fn column_bytes(&self) -> u64 {
        self.columns.iter().map(|column| column.bytes(&self.grid) as u64).sum()
    }

    /// Whether the whole-job results are large enough that storing them twice would be felt.
    pub(crate) fn has_large_totals(&self) -> bool {
        self.totals.iter().map(Total::bytes).sum::<usize>() >= 1 << 20
    }

    pub(crate) fn largest_chunk_bytes(&self) -> usize {
        self.columns.iter().map(|column| column.chunk_bytes(&self.grid)).max().unwrap_or(0)
    }
}

/// Where a result of this name lies in the merged files.
pub(crate) fn result_path(name: &str) -> String {
    format!("results/{name}")
}
