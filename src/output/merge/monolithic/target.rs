//! How each column lies in the monolithic file, and the steps in which writers can share it out.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::array::{Chunking, Grid, Region};
use crate::error::Result;
use crate::h5::{self, Layout, NewFile};
use crate::output::placed::{self, PlacedColumn};
use crate::output::tasks::Span;
use crate::output::{Column, Compression, Form, ResultLayout};

/// Runs this long are worth a write each.
const LONG_RUN_BYTES: usize = 4 << 10;
/// A result this small is contiguous however short its runs.
const SMALL_RESULT_BYTES: usize = 256 << 10;
/// The largest usual page. No two nodes write to one of these.
pub(in crate::output) const PAGE_BYTES: u64 = 64 << 10;
/// A multiple of the usual stripes. Nodes that share a stripe take turns for its lock.
const STRIPE_BYTES: u64 = 4 << 20;
/// A column is cut at stripes if that leaves each writer this many.
const STRIPES_PER_WRITER: u64 = 8;

/// Who writes to the file.
pub(super) struct Writers {
    pub ranks: Vec<usize>,
    pub are_on_one_node: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Target {
    pub column: usize,
    pub storage: Storage,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Storage {
    /// Contiguous, with a step for each unit. Units may share a page, so one node writes them all.
    Units { offset: u64 },
    /// Contiguous, with steps that end where the file's offset is a multiple of `block_bytes`.
    Blocks { offset: u64, block_bytes: u64 },
    /// Chunked, with a step for each chunk. `header` is the address of the dataset's header.
    Chunks { header: u64 },
}

/// Each block that a unit reaches into reads all of the unit, so blocks are at least this long.
fn reach_bytes(column: &Column, grid: &Grid) -> u64 {
    let unit = Region::whole(&column.chunk(grid));
    (unit.reach_in(&Region::whole(&column.shape(grid))) * column.dtype.size()) as u64
}

/// Whether a column is stored in one piece, and not in chunks.
pub(in crate::output) fn is_contiguous(
    column: &Column,
    grid: &Grid,
    form: &Form,
    is_on_one_node: bool,
) -> bool {
    let (whole, unit) = (Region::whole(&column.shape(grid)), Region::whole(&column.chunk(grid)));
    let (run, size) = (unit.run_len(&whole), column.dtype.size());
    let suits_blocks = reach_bytes(column, grid)
        <= (STRIPES_PER_WRITER * STRIPE_BYTES).max((2 * unit.len() * size) as u64);
    let writes_well = run == unit.len()
        || column.bytes(grid) <= SMALL_RESULT_BYTES
        || run * size >= LONG_RUN_BYTES && (is_on_one_node || suits_blocks);
    let is_plain = form.compression == Compression::None
        && form.chunking(&column.path, &whole.shape).is_none();
    whole.len() == 0 || whole.shape.is_empty() || is_plain && writes_well
}

impl Target {
    /// Creates the dataset of a column whose values are in the file already. `None` if that is all
    /// that it needs, and otherwise its chunks are still to be indexed.
    pub(super) fn describe(
        file: &mut NewFile,
        layout: &ResultLayout,
        placed: &PlacedColumn,
        form: &Form,
    ) -> Result<Option<Self>> {
        let (column, shape) = (&layout.columns[placed.index], &placed.chunking.shape);
        match placed.storage {
            placed::Storage::Contiguous { offset } => {
                file.dataset(&column.path, column.dtype, shape, Layout::At(offset)).map(|_| None)
            }
            _ => Self::create_chunked(file, layout, placed.index, form).map(Some),
        }
    }

    fn create_chunked(
        file: &mut NewFile,
        layout: &ResultLayout,
        index: usize,
        form: &Form,
    ) -> Result<Self> {
        let column = &layout.columns[index];
        let Chunking { shape, chunk } = &form.chunking_of(column, &layout.grid);
        let filters = &form.compression.filters(column.dtype.size());
        let chunked = Layout::Chunked { chunk, filters };
        let header = file.dataset(&column.path, column.dtype, shape, chunked)?.address();
        Ok(Self { column: index, storage: Storage::Chunks { header } })
    }

    /// Creates the dataset of column `index`. `None` if it is empty.
    pub(super) fn create(
        file: &mut NewFile,
        layout: &ResultLayout,
        index: usize,
        form: &Form,
        writers: &Writers,
    ) -> Result<Option<Self>> {
        let (column, grid) = (&layout.columns[index], &layout.grid);
        if !is_contiguous(column, grid, form, writers.are_on_one_node) {
            return Self::create_chunked(file, layout, index, form).map(Some);
        }
        let (whole, reach) = (Region::whole(&column.shape(grid)), reach_bytes(column, grid));
        let dataset =
            file.dataset(&column.path, column.dtype, &whole.shape, Layout::Preallocated)?;
        let offset = h5::offset_of(&dataset)?;
        let each = (column.bytes(grid) / writers.ranks.len()) as u64;
        let least =
            if each >= STRIPES_PER_WRITER * STRIPE_BYTES { STRIPE_BYTES } else { PAGE_BYTES };
        let storage = match writers.are_on_one_node {
            true => Storage::Units { offset },
            false => Storage::Blocks { offset, block_bytes: reach.max(1).next_multiple_of(least) },
        };
        Ok((whole.len() > 0).then_some(Self { column: index, storage }))
    }

    pub(super) fn steps(&self, layout: &ResultLayout, form: &Form) -> usize {
        match self.storage {
            Storage::Units { .. } => layout.grid.unit_count(),
            Storage::Blocks { offset, block_bytes } => match self.whole_pages(layout, offset) {
                pages if pages.is_empty() => 0,
                pages => (pages.end.div_ceil(block_bytes) - pages.start / block_bytes) as usize,
            },
            Storage::Chunks { .. } => self.chunking(layout, form).count(),
        }
    }

    fn of<'l>(&self, layout: &'l ResultLayout) -> &'l Column {
        &layout.columns[self.column]
    }

    fn end(&self, layout: &ResultLayout, offset: u64) -> u64 {
        offset + self.of(layout).bytes(&layout.grid) as u64
    }

    /// The pages that hold nothing but this column.
    fn whole_pages(&self, layout: &ResultLayout, offset: u64) -> Range<u64> {
        let end = self.end(layout, offset);
        let start = offset.next_multiple_of(PAGE_BYTES).min(end);
        start..start.max(end / PAGE_BYTES * PAGE_BYTES)
    }

    /// What some steps of a contiguous column are to write.
    pub(super) fn span(&self, layout: &ResultLayout, steps: Range<usize>) -> Option<Span> {
        match self.storage {
            Storage::Units { offset } => {
                let (within, units) = (offset..self.end(layout, offset), steps.into());
                Some(Span { column: self.column, offset, within, units })
            }
            Storage::Blocks { offset, block_bytes } => {
                let pages = self.whole_pages(layout, offset);
                let edge = |step: usize| {
                    ((pages.start / block_bytes + step as u64) * block_bytes)
                        .clamp(pages.start, pages.end)
                };
                self.span_within(layout, offset, edge(steps.start)..edge(steps.end))
            }
            Storage::Chunks { .. } => None,
        }
    }

    /// What no step covers: the column's ends, in pages that also hold what rank 0 has laid out.
    pub(super) fn ends(&self, layout: &ResultLayout) -> Vec<Span> {
        let Storage::Blocks { offset, .. } = self.storage else { return Vec::new() };
        let pages = self.whole_pages(layout, offset);
        let ends = [offset..pages.start, pages.end..self.end(layout, offset)];
        ends.into_iter().filter_map(|within| self.span_within(layout, offset, within)).collect()
    }

    fn span_within(&self, layout: &ResultLayout, offset: u64, within: Range<u64>) -> Option<Span> {
        if within.is_empty() {
            return None;
        }
        let (column, grid) = (self.of(layout), &layout.grid);
        let [start, end] = [within.start, within.end].map(|at| (at - offset) as usize);
        let elements = start / column.dtype.size()..end.div_ceil(column.dtype.size());
        let units = column.units_in(grid, Region::of_run(&column.shape(grid), elements));
        Some(Span { column: self.column, offset, within, units })
    }

    pub(super) fn chunking(&self, layout: &ResultLayout, form: &Form) -> Chunking {
        form.chunking_of(self.of(layout), &layout.grid)
    }
}
