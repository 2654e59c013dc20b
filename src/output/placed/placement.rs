//! Which columns go straight to the draft, how they lie there, and what memory that takes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::array::{Chunking, Grid, Region, ResultAxis};
use crate::output::merge::{PAGE_BYTES, is_contiguous};
use crate::output::zarr::ZarrArray;
use crate::output::{Column, Compression, Form, ResultLayout};

/// A result of up to this size is copied sooner than a draft is made and synced.
const SMALL_RESULT_BYTES: usize = 1 << 20;
/// A unit lists each chunk that it touches, which is not worth it for less than this of each.
const LEAST_PART_BYTES: usize = 512;
/// A chunk is appended by one call, which the system cuts short at 2 GiB.
const MOST_CHUNK_BYTES: usize = 1 << 30;
/// The state of a codec at its usual levels.
const CODEC_BYTES: usize = 2 << 20;
/// What rank 0 keeps of each chunk while it finishes the draft.
const BOOKKEEPING_BYTES_PER_CHUNK: usize = 128;
/// Ranks are not told of more groups of units than this, since cutting one then costs little.
const MOST_BUNDLES: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub form: Form,
    /// Never empty.
    pub columns: Vec<PlacedColumn>,
    /// In HDF5, where the fixed places end and appended chunks begin.
    pub fixed_end: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlacedColumn {
    /// Among the layout's columns.
    pub index: usize,
    pub chunking: Chunking,
    pub storage: Storage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Storage {
    /// Units may share a page, so one node writes them all.
    Contiguous { offset: u64 },
    /// Uncompressed chunks, each at a fixed place.
    Slots { offset: u64, stride: u64 },
    /// Compressed chunks at the file's end. Only the ranks of one node can share that.
    Appended,
    /// Each file is written by the slice that has created it.
    Zarr(ZarrArray),
}

/// A placement, and the memory that each rank sets aside for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PlacementPlan {
    pub placement: Placement,
    /// By placed column, for units that wait for the rest of their chunks.
    pub gathering_bytes: Vec<usize>,
    pub bytes_per_thread: usize,
}

impl PlacementPlan {
    /// For ranks with up to so many threads and at least this budget. `None` if no column gains.
    pub(crate) fn new(
        (layout, form): (&ResultLayout, &Form),
        is_on_one_node: bool,
        (threads, budget_bytes): (usize, usize),
    ) -> Option<Self> {
        let (grid, is_compressed) = (&layout.grid, form.compression != Compression::None);
        let mut plan = Self {
            placement: Placement { form: form.clone(), columns: Vec::new(), fixed_end: PAGE_BYTES },
            gathering_bytes: Vec::new(),
            bytes_per_thread: 0,
        };
        for (index, (column, array)) in layout.columns.iter().zip(layout.arrays()).enumerate() {
            if array.bytes() <= SMALL_RESULT_BYTES {
                continue;
            }
            let (chunking, size) = (form.chunking_of(column, grid), column.dtype.size());
            let (chunk_bytes, offset) = (chunking.chunk_len() * size, plan.placement.fixed_end);
            let (mut fixed_bytes, mut gathering) = (0, 0);
            let storage = if form.is_zarr {
                Storage::Zarr(ZarrArray::new(&array, chunking.clone(), form.compression))
            } else if is_on_one_node && is_contiguous(column, grid, form, true) {
                fixed_bytes = array.bytes() as u64;
                Storage::Contiguous { offset }
            } else if is_on_one_node && is_compressed {
                Storage::Appended
            } else {
                let alignment = if is_on_one_node { 1 } else { PAGE_BYTES };
                let stride = (chunk_bytes as u64).next_multiple_of(alignment);
                if is_compressed || stride > (chunk_bytes + chunk_bytes / 4) as u64 {
                    continue;
                }
                fixed_bytes = stride * chunking.count() as u64;
                Storage::Slots { offset, stride }
            };
            if !matches!(storage, Storage::Contiguous { .. }) {
                let share = array.bytes() as f64 / layout.column_bytes() as f64;
                let room = (budget_bytes as f64 / 3.0 * share) as usize;
                let layer = layer_bytes(column, grid, &chunking);
                let part = chunking.chunk.iter().zip(column.chunk(grid)).map(|(&a, b)| a.min(b));
                let is_cut_fine = column.is_cut_by(&chunking, grid)
                    && part.product::<usize>() * size < LEAST_PART_BYTES;
                let books = chunking.count() * BOOKKEEPING_BYTES_PER_CHUNK;
                if is_cut_fine || layer.max(books) > room || chunk_bytes > MOST_CHUNK_BYTES {
                    continue;
                }
                gathering = room.min(2 * (threads + 1) * layer);
                let buffers =
                    chunk_bytes + if is_compressed { chunk_bytes + CODEC_BYTES } else { 0 };
                plan.bytes_per_thread = plan.bytes_per_thread.max(buffers);
            }
            plan.placement.fixed_end = (offset + fixed_bytes).next_multiple_of(PAGE_BYTES);
            plan.placement.columns.push(PlacedColumn { index, chunking, storage });
            plan.gathering_bytes.push(gathering);
        }
        (!plan.gathering_bytes.is_empty()).then_some(plan)
    }
}

/// The units from the first that touches a box to the last.
fn units_around(column: &Column, grid: &Grid, region: &Region) -> Range<usize> {
    let cells = column.cells_touching(grid, region);
    let last: Vec<_> = cells.ranges().map(|range| range.end - 1).collect();
    grid.unit_at(&cells.start)..grid.unit_at(&last) + 1
}

/// What is held of units that come in order, until a chunk is whole. 0 if no chunk has two units.
fn layer_bytes(column: &Column, grid: &Grid, chunking: &Chunking) -> usize {
    const SAMPLES: usize = 64;
    let ends_with_units = |(axis, &chunk): (&ResultAxis, &usize)| match *axis {
        ResultAxis::Span(axis) => {
            let cuts = &grid.axes[axis];
            cuts.cell_count() == 1 || cuts.is_regular() && cuts.longest_cell().is_multiple_of(chunk)
        }
        ResultAxis::Cell(_) => chunk == 1,
        ResultAxis::Whole(_) => true,
    };
    if column.axes.iter().zip(&chunking.chunk).all(ends_with_units) {
        return 0;
    }
    let count = chunking.count();
    let chunks = (0..count).step_by((count / SAMPLES) | 1);
    let spans = chunks.map(|it| units_around(column, grid, &chunking.region(&chunking.cell(it))));
    (spans.map(|units| units.len()).max().unwrap_or(0) + 1) * column.chunk_bytes(grid)
}

impl Placement {
    /// The number among the placed columns of the layout's column `index`.
    pub(crate) fn number_of(&self, index: usize) -> Option<usize> {
        self.columns.iter().position(|column| column.index == index)
    }

    pub(crate) fn bytes(&self, layout: &ResultLayout) -> u64 {
        self.columns.iter().map(|it| layout.columns[it.index].bytes(&layout.grid) as u64).sum()
    }

    /// Runs of units that share a chunk or a file of the largest column, in rising order. Where
    /// ranks part in one, some of it is written twice.
    pub(crate) fn bundles(&self, layout: &ResultLayout) -> Vec<Range<usize>> {
        let bytes = |it: &&PlacedColumn| layout.columns[it.index].bytes(&layout.grid);
        let placed = self.columns.iter().max_by_key(bytes).expect("never empty");
        let files = placed.files();
        if matches!(placed.storage, Storage::Contiguous { .. }) || files.count() > MOST_BUNDLES {
            return Vec::new();
        }
        let (column, grid) = (&layout.columns[placed.index], &layout.grid);
        let spans =
            files.regions().map(|it| units_around(column, grid, &placed.chunking.region(&it)));
        let (mut spans, mut bundles) = (Vec::from_iter(spans), Vec::<Range<usize>>::new());
        spans.sort_unstable_by_key(|units| units.start);
        for units in spans.into_iter().filter(|units| units.len() > 1) {
            match bundles.last_mut() {
                Some(last) if units.start < last.end => last.end = last.end.max(units.end),
                _ => bundles.push(units),
            }
        }
        bundles
    }
}

impl PlacedColumn {
    /// The grid of chunks, cut into those that one writer puts in place together: a file in Zarr,
    /// and a single chunk in HDF5.
    pub(crate) fn files(&self) -> Chunking {
        match &self.storage {
            Storage::Zarr(array) => array.files.clone(),
            _ => Chunking::new(&self.chunking.counts(), std::iter::repeat(1)),
        }
    }

    /// The numbers of the chunks that overlap a box that is not empty, in rising order.
    pub(crate) fn chunks_touching(&self, region: &Region) -> Vec<usize> {
        self.chunking.numbers(&self.chunking.cells_touching(region))
    }

    pub(crate) fn chunk_region(&self, number: usize) -> Region {
        self.chunking.region(&self.chunking.cell(number))
    }

    /// A chunk's box as it is stored, which may reach past the array's edge.
    pub(super) fn padded_region(&self, number: usize) -> Region {
        Region { shape: self.chunking.chunk.clone(), ..self.chunk_region(number) }
    }

    /// The units that fill a chunk.
    pub(super) fn units_of(
        &self,
        layout: &ResultLayout,
        chunk: usize,
    ) -> impl ExactSizeIterator<Item = usize> {
        let cells =
            layout.columns[self.index].cells_touching(&layout.grid, &self.chunk_region(chunk));
        (0..cells.len()).map(move |place| {
            let inside = crate::array::unravel(place, &cells.shape);
            let cell = cells.start.iter().zip(inside).map(|(first, inside)| first + inside);
            layout.grid.unit_at(&Vec::from_iter(cell))
        })
    }
}
