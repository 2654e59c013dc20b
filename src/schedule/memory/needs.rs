//! What a job needs of any rank's memory.

use serde::{Deserialize, Serialize};

use crate::array::{AxisCuts, Grid, Region};
use crate::output::merge::GATHERING_BYTES;
use crate::output::placed::PlacementPlan;
use crate::output::{Compression, ResultLayout, Total};
use crate::process::{Declaration, Domain, InputSpec, OutputForm};
use crate::reduce::{Accumulator, GroupSums, ReductionSpec};
use crate::schedule::batches::{indices_for_long_runs, input_region};
use crate::schedule::groups::{WINDOW_BYTES, bytes_per_group, most_groups_in_a_unit};
use crate::source::{ChunkAccess, Parts, Selection, Take};

/// The survey, the slices, a shard's slots and the merge each keep a little for every unit.
pub(super) const BOOKKEEPING_BYTES_PER_UNIT: u64 = 256;
/// A unit has a checksum for each column, in up to four places. The figure above allows for four.
const BOOKKEEPING_BYTES_PER_COLUMN: u64 = 16;
/// Compressed, each column of a unit is a chunk, which the shard and the merged file both index.
const BOOKKEEPING_BYTES_PER_CHUNK: u64 = 48;
/// A thread's stack and its share of the allocator.
const THREAD_BYTES: u64 = 256 << 10;
/// The list of one position's ragged rows, with the allocator's least block.
const RAGGED_LIST_BYTES: usize = 64;
/// A position's group, its row and its place, in lists that grow by doubling.
const GROUP_LIST_BYTES: usize = 48;
/// For the lists of the pieces that are spilled, and for marking what is missing.
const SPILLING_BYTES: usize = 1 << 20;
const LEAST_CACHE_BYTES: u64 = 4 << 20;
pub(super) const MAX_CACHE_BYTES: u64 = 1 << 30;
/// What a job needs on any rank, in bytes. A block counts as one position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemoryNeeds {
    /// The input as stored and as converted, the outputs, and copies made to reorder either.
    pub bytes_per_position: u64,
    pub multiplier: f64,
    /// The part of those that lies in a batch.
    pub(super) held_bytes_per_position: u64,
    /// What lies in a batch of several units instead, if each is unpacked or blanked by itself.
    pub(super) raw_bytes_per_position: Option<u64>,
    /// The part of those that is never made, since the hook gets the input as it was read.
    pub(super) unused_bytes_per_position: u64,
    /// An interpreter's own copy of the inputs and the outputs.
    pub(super) copied_bytes_per_position: u64,
    /// The decoder's buffers, one unit's contributions and the process's own scratch space.
    pub bytes_per_thread: u64,
    pub(super) decoder_bytes: u64,
    pub(super) ragged_bytes: u64,
    /// Of one group, where there are groups.
    pub(super) accumulator_bytes: u64,
    /// 0 for none.
    pub(super) groups: u64,
    /// For units that wait for the rest of their chunks in the output.
    pub(super) gathering_bytes: u64,
    /// Large sums of units with failures stay on disk, and small ones need a second accumulator.
    pub(super) has_large_sums: bool,
    /// For joining the reductions or for the merge, when the batches are gone.
    pub finishing_bytes: u64,
    pub unit_positions: u64,
    /// The positions whose chunks are best decoded together.
    pub tile_positions: u64,
    /// Set if a batch need not be a whole tile.
    pub(super) part_of_tile: Option<PartOfTile>,
    pub(super) indices_per_position: u64,
    pub(super) bookkeeping_bytes_per_unit: u64,
    /// For the list of the positions that are taken.
    pub(super) take_bytes: u64,
    /// The most of a cache that a thread can use.
    pub(super) cache_bytes_per_thread: u64,
}

/// A batch that takes only a run from each chunk, and so stays in the processor's cache.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct PartOfTile {
    pub(super) positions: u64,
    /// For the lists of the blocks in all chunks of a tile, if they are compressed.
    pub(super) block_list_bytes: Option<usize>,
}

impl PartOfTile {
    fn of(declared: &Declaration, grid: &Grid, indices_per_position: usize) -> Option<Self> {
        let main = declared.main()?;
        let tile: Region = grid.axes.iter().map(|axis| 0..axis.longest_tile()).collect();
        let (tile, size) = (input_region(declared, main, &tile), main.stored_size());
        let block_list_bytes = match main.source.access().parts {
            Parts::Elements => None,
            Parts::Blocks(block) => {
                let chunk: usize = main.source.info().chunk.iter().flatten().product();
                Some(main.chunks_touching(&tile) * ChunkAccess::list_bytes(chunk * size, block))
            }
            Parts::None => return None,
        };
        let positions = indices_for_long_runs(declared, grid)?.div_ceil(indices_per_position);
        Some(Self { positions: positions as u64, block_list_bytes })
    }
}

impl MemoryNeeds {
    pub(crate) fn new(
        declared: &Declaration,
        mask: Option<&Selection>,
        layout: &ResultLayout,
        multiplier: f64,
        compression: Compression,
    ) -> Self {
        let unit_shape = layout.grid.unit_shape();
        let unit_indices = unit_shape.iter().product::<usize>().max(1);
        let indices_per_position = if declared.has_blocks() { unit_indices } else { 1 };
        let block_with_halo: Vec<_> =
            unit_shape.iter().zip(declared.halo()).map(|(len, halo)| len + 2 * halo).collect();
        let elements = |input: &InputSpec| match declared.has_blocks() {
            true => input.elements_per_block(&block_with_halo),
            false => input.selection.signal_len(),
        };
        let inputs = declared.inputs.iter().map(|input| {
            let (selection, stored) = (&input.selection, input.held_type());
            let is_cut_and_converted =
                stored != input.dtype && selection.source.info().chunk.is_some();
            let needs_spare = declared.has_blocks()
                || mask.is_some()
                || selection.ties.is_some()
                || !selection.is_in_hook_order()
                || is_cut_and_converted;
            elements(input)
                * (stored.size() + input.widest_element() * (1 + usize::from(needs_spare)))
        });
        let is_transposed = declared.main().is_some_and(|main| !main.is_in_hook_order());
        let outputs = layout.columns.iter().enumerate().map(|(index, column)| {
            let is_reordered = match declared.outputs.get(index).map(|output| &output.form) {
                Some(OutputForm::LikeInput) => is_transposed,
                Some(OutputForm::OfSeries { .. }) => true,
                _ => false,
            };
            column.elements(1, indices_per_position)
                * column.dtype.size()
                * (1 + usize::from(is_reordered))
        });
        let mask_bytes = mask.map_or(0, |mask| {
            indices_per_position * (mask.dtype().size() + 2) + size_of::<usize>()
        });

        let sources = || declared.read_inputs().map(|input| &input.selection).chain(mask);
        let decoder: usize = sources().map(Selection::scratch_bytes).sum();
        let take_bytes = declared.main().and_then(Selection::take).map_or(0, Take::copied_bytes);
        let reductions: usize = layout.reductions.iter().map(ReductionSpec::bytes).sum();
        let totals: usize = layout.totals.iter().map(Total::bytes).sum();
        let on_disk = declared.summaries.iter().filter(|it| it.is_large);
        let on_disk: usize =
            on_disk.map(|it| it.shape.iter().product::<usize>() * it.dtype.size()).sum();
        let totals = totals / layout.groups.unwrap_or(1) - on_disk;
        let merging =
            layout.largest_chunk_bytes() * if compression == Compression::None { 2 } else { 4 };
        let tile_indices: usize = layout.grid.axes.iter().map(AxisCuts::longest_tile).product();
        let row_lists = declared.row_sources.len() * 2 * size_of::<&[u8]>()
            + declared.ragged.len() * RAGGED_LIST_BYTES;
        let gathering = if layout.ragged.is_empty() { 0 } else { GATHERING_BYTES + merging };
        let has_large_sums = Accumulator::is_large(&layout.reductions);
        let is_in_place =
            |it: &&InputSpec| has_large_sums && mask.is_none() && declared.is_read_in_place(it);
        let in_place = declared.inputs.iter().filter(is_in_place);
        let unused: usize = in_place.map(|it| it.selection.signal_len() * it.dtype.size()).sum();
        let has_groups = layout.groups.is_some();
        let packs = has_large_sums || has_groups;
        let packing = if packs { Accumulator::packing_bytes(&layout.reductions) } else { 0 };
        let accumulator_bytes = match has_groups {
            true => GroupSums::memory_bytes(&layout.reductions),
            false => Accumulator::memory_bytes(&layout.reductions),
        };
        // A result grows as its state is freed, and `finish` may make a copy of each summary.
        let finishing = (reductions + 2 * totals)
            .saturating_sub(if has_large_sums && !has_groups { accumulator_bytes } else { 0 });
        let outputs: usize = outputs.sum();
        let seen = declared.inputs.iter().map(|input| elements(input) * input.dtype.size());
        let (mut by_group, mut contributions, mut finishing) =
            (0, declared.contribution_bytes(), finishing);
        if let Some(count) = layout.groups {
            let groups = most_groups_in_a_unit(declared, &layout.grid);
            let is_split = contributions > 0 && groups > 1 || declared.step_with_passes.is_some();
            let picked = if declared.has_blocks() { 0 } else { seen.clone().sum() };
            by_group = indices_per_position * GROUP_LIST_BYTES
                + if is_split { picked + outputs } else { 0 };
            contributions =
                groups * bytes_per_group(declared) + count * size_of::<u32>() + SPILLING_BYTES;
            finishing += 2 * WINDOW_BYTES + SPILLING_BYTES + declared.state_bytes;
        }
        let outputs = outputs + declared.between_bytes;
        let copied = if declared.is_interpreted { seen.sum::<usize>() + outputs } else { 0 };
        let in_batch = |size: fn(&InputSpec) -> usize| {
            let inputs = declared.inputs.iter().map(|input| elements(input) * size(input));
            (inputs.sum::<usize>() + mask_bytes) as u64
        };
        let is_raw = tile_indices > unit_indices
            && declared.inputs.first().is_some_and(|main| !main.is_ready_as_stored());
        let columns = layout.columns.len() as u64;
        let chunks = if compression == Compression::None { 0 } else { columns };
        Self {
            held_bytes_per_position: in_batch(|input| input.held_type().size()),
            raw_bytes_per_position: is_raw.then(|| in_batch(InputSpec::raw_size)),
            part_of_tile: PartOfTile::of(declared, &layout.grid, indices_per_position),
            unused_bytes_per_position: unused as u64,
            copied_bytes_per_position: copied as u64,
            has_large_sums,
            decoder_bytes: decoder as u64,
            ragged_bytes: declared.ragged_bytes() as u64,
            bytes_per_position: (inputs.sum::<usize>()
                + outputs
                + mask_bytes
                + row_lists
                + by_group) as u64,
            multiplier,
            bytes_per_thread: THREAD_BYTES
                + (decoder + contributions + packing + declared.state_bytes) as u64
                + declared.ragged_bytes() as u64,
            accumulator_bytes: accumulator_bytes as u64,
            groups: layout.groups.unwrap_or(0) as u64,
            gathering_bytes: 0,
            finishing_bytes: merging.max(finishing + packing + gathering + declared.finish_bytes)
                as u64,
            unit_positions: (unit_indices / indices_per_position) as u64,
            tile_positions: tile_indices.div_ceil(indices_per_position).max(1) as u64,
            indices_per_position: indices_per_position as u64,
            bookkeeping_bytes_per_unit: BOOKKEEPING_BYTES_PER_UNIT
                + BOOKKEEPING_BYTES_PER_COLUMN * columns.saturating_sub(4)
                + BOOKKEEPING_BYTES_PER_CHUNK * chunks,
            take_bytes: take_bytes as u64,
            cache_bytes_per_thread: match &declared.domain {
                _ if sources().count() > 1 => MAX_CACHE_BYTES,
                Domain::Blocks(blocks) if blocks.shape.is_some() => MAX_CACHE_BYTES,
                Domain::Blocks(_) => halo_cache_bytes(declared),
                _ => 0,
            },
        }
    }

    /// With room to put the results straight in their place.
    pub(crate) fn with_placement(mut self, plan: &PlacementPlan) -> Self {
        self.gathering_bytes = plan.gathering_bytes.iter().sum::<usize>() as u64;
        self.bytes_per_thread += plan.bytes_per_thread as u64;
        self
    }

    pub(super) fn bytes_for(&self, positions: u64) -> u64 {
        (positions as f64 * self.position_cost()).ceil() as u64
    }

    pub(super) fn position_cost(&self) -> f64 {
        self.bytes_per_position as f64 * self.multiplier - self.unused_bytes_per_position as f64
            + self.copied_bytes_per_position as f64
    }

    /// What one position of a batch of several units takes.
    pub(crate) fn batch_bytes_per_position(&self) -> u64 {
        self.raw_bytes_per_position.unwrap_or(self.held_bytes_per_position).max(1)
    }

    pub(super) fn bookkeeping_bytes(&self, units: usize) -> u64 {
        self.bookkeeping_bytes_per_unit * units as u64 + self.take_bytes
    }

    pub(crate) fn without_bookkeeping(&self, budget: u64, units: usize) -> u64 {
        budget.saturating_sub(self.bookkeeping_bytes(units))
    }

    /// For batches of so many units, read from scratch space through a buffer of `piece_bytes`.
    pub(crate) fn after_reslicing(&self, units: usize, piece_bytes: usize) -> Self {
        let positions = self.tile_positions.min(units as u64 * self.unit_positions);
        Self {
            tile_positions: positions,
            part_of_tile: (self.part_of_tile).map(|it| PartOfTile {
                positions,
                block_list_bytes: it.block_list_bytes.and(Some(0)),
            }),
            bytes_per_thread: self.bytes_per_thread + piece_bytes as u64,
            ..self.clone()
        }
    }

    /// If so, no size of unit makes the job fit.
    pub(crate) fn is_mostly_decoding(&self, budget: u64) -> bool {
        self.decoder_bytes > budget
    }

    /// If so, a lower limit on the rows of ragged results helps most.
    pub(crate) fn is_mostly_ragged(&self, units: usize) -> bool {
        self.ragged_bytes > self.least_bytes(units) / 2
    }

    /// If so, larger units would need less memory, since there would be fewer.
    pub(crate) fn is_mostly_bookkeeping(&self, units: usize) -> bool {
        self.bookkeeping_bytes(units) - self.take_bytes > self.bytes_for(self.unit_positions)
    }

    /// The accumulators and the bookkeeping, and what one thread needs besides.
    pub(super) fn standing_and_thread_bytes(&self, units: usize) -> (u64, u64) {
        let accumulators = if self.has_large_sums || self.groups > 0 { 1 } else { 2 };
        (
            accumulators * self.accumulator_bytes
                + self.gathering_bytes
                + self.bookkeeping_bytes(units),
            self.bytes_per_thread.saturating_add(self.bytes_for(self.unit_positions)),
        )
    }

    pub(crate) fn least_bytes(&self, units: usize) -> u64 {
        let (standing, one_thread) = self.standing_and_thread_bytes(units);
        standing.saturating_add(one_thread.max(self.finishing_bytes))
    }

    /// The accumulators of all groups, or the one of a job without any.
    pub(crate) fn all_sums_bytes(&self) -> u64 {
        self.accumulator_bytes.saturating_mul(self.groups.max(1))
    }

    /// How many windows of groups can be finished side by side, while the rank `holds` all sums or none.
    pub(crate) fn finishing_windows(&self, budget: u64, units: usize, holds: bool) -> usize {
        let held = if holds { self.all_sums_bytes() } else { 0 };
        let room = self.without_bookkeeping(budget, units).saturating_sub(held);
        (room / (self.accumulator_bytes + self.finishing_bytes).max(1)).max(1) as usize
    }

    /// If so, the size of the units makes no difference.
    pub(crate) fn is_mostly_finishing(&self) -> bool {
        self.finishing_bytes > self.standing_and_thread_bytes(0).1
    }
}

/// Blocks are taken in C order, so a chunk is needed only while they pass through the layers of
/// chunks beside it, along the first axis that has a halo. Keeping it longer would only cost new pages.
fn halo_cache_bytes(declared: &Declaration) -> u64 {
    let (main, halo) = (&declared.inputs[0].selection, declared.halo());
    let (Some(first), Some(chunk)) =
        (halo.iter().position(|&it| it > 0), &main.source.info().chunk)
    else {
        return 0;
    };
    let count = |axis: usize| match main.chunk_extent(axis).unwrap_or(1) {
        _ if axis < first => 1,
        extent if axis == first => 2 + 2 * halo[axis].div_ceil(extent),
        extent => 1 + main.shape[axis].div_ceil(extent),
    };
    let factors = (0..main.shape.len()).map(count).chain(chunk.iter().copied());
    // Twice that, for the cache's own bookkeeping of tiny chunks and for threads that run ahead.
    let bytes = factors.fold(2 * main.dtype().size(), usize::saturating_mul);
    (bytes as u64).clamp(LEAST_CACHE_BYTES, MAX_CACHE_BYTES)
}
