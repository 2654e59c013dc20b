//! From a rank's memory budget to its threads and batch size.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::batches::{indices_for_long_runs, input_region};
use super::groups::{WINDOW_BYTES, bytes_per_group, most_groups_in_a_unit};
use crate::array::{AxisCuts, Grid, Region};
use crate::error::{Error, ErrorKind, Result};
use crate::output::merge::GATHERING_BYTES;
use crate::output::placed::PlacementPlan;
use crate::output::{Compression, ResultLayout, Total};
use crate::process::{Declaration, Domain, InputSpec, OutputForm};
use crate::reduce::{Accumulator, GroupSums, ReductionSpec};
use crate::source::{ChunkAccess, Parts, Selection, Take};

/// The survey, the slices, a shard's slots and the merge each keep a little for every unit.
const BOOKKEEPING_BYTES_PER_UNIT: u64 = 256;
/// A unit has a checksum for each column, in up to four places. The figure above allows for four.
const BOOKKEEPING_BYTES_PER_COLUMN: u64 = 16;
/// Compressed, each column of a unit is a chunk, which the shard and the merged file both index.
const BOOKKEEPING_BYTES_PER_CHUNK: u64 = 48;
/// A thread's stack and its share of the allocator.
const THREAD_BYTES: u64 = 256 << 10;
/// Threads share a large accumulator, since each locks only a stripe of it at a time.
const THREADS_PER_LARGE_SUM: u64 = 8;
/// A smaller one has too few stripes for that.
const SHARED_SUM_BYTES: u64 = 12 << 20;
/// The list of one position's ragged rows, with the allocator's least block.
const RAGGED_LIST_BYTES: usize = 64;
/// A position's group, its row and its place, in lists that grow by doubling.
const GROUP_LIST_BYTES: usize = 48;
/// For the lists of the pieces that are spilled, and for marking what is missing.
const SPILLING_BYTES: usize = 1 << 20;
const LEAST_CACHE_BYTES: u64 = 4 << 20;
const MAX_CACHE_BYTES: u64 = 1 << 30;
/// A smaller tile that fits is decoded whole sooner than its blocks are listed and read one by one.
const LARGE_TILE_BYTES: u64 = 64 << 20;
/// The system's cache is taken to hold so much of a file, however small the budget.
const CACHED_FILE_BYTES: u64 = 1 << 30;

/// What a job needs on any rank, in bytes. A block counts as one position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemoryNeeds {
    /// The input as stored and as converted, the outputs, and copies made to reorder either.
    pub bytes_per_position: u64,
    pub multiplier: f64,
    /// The part of those that lies in a batch.
    held_bytes_per_position: u64,
    /// What lies in a batch of several units instead, if each is unpacked or blanked by itself.
    raw_bytes_per_position: Option<u64>,
    /// The part of those that is never made, since the hook gets the input as it was read.
    unused_bytes_per_position: u64,
    /// An interpreter's own copy of the inputs and the outputs.
    copied_bytes_per_position: u64,
    /// The decoder's buffers, one unit's contributions and the process's own scratch space.
    pub bytes_per_thread: u64,
    decoder_bytes: u64,
    ragged_bytes: u64,
    /// Of one group, where there are groups.
    accumulator_bytes: u64,
    /// 0 for none.
    groups: u64,
    /// For units that wait for the rest of their chunks in the output.
    gathering_bytes: u64,
    /// Large sums of units with failures stay on disk, and small ones need a second accumulator.
    has_large_sums: bool,
    /// For joining the reductions or for the merge, when the batches are gone.
    pub finishing_bytes: u64,
    pub unit_positions: u64,
    /// The positions whose chunks are best decoded together.
    pub tile_positions: u64,
    /// Set if a batch need not be a whole tile.
    part_of_tile: Option<PartOfTile>,
    indices_per_position: u64,
    bookkeeping_bytes_per_unit: u64,
    /// For the list of the positions that are taken.
    take_bytes: u64,
    /// The most of a cache that a thread can use.
    cache_bytes_per_thread: u64,
}

/// A batch that takes only a run from each chunk, and so stays in the processor's cache.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct PartOfTile {
    positions: u64,
    /// For the lists of the blocks in all chunks of a tile, if they are compressed.
    block_list_bytes: Option<usize>,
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

/// How one rank uses its budget.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemoryPlan {
    pub threads: usize,
    /// Accumulators, bookkeeping and the threads' own needs.
    pub fixed_bytes: u64,
    /// How many positions the rank could compute at once.
    pub max_positions: u64,
    /// How many batches may be in memory at once, and the most positions in each.
    pub batches: usize,
    pub batch_positions: u64,
    /// The same, in indices of the grid.
    pub batch_indices: usize,
    /// A batch of several units holds the values as they are stored.
    pub has_raw_batches: bool,
    /// Set if the input is decoded block by block: the room for the lists of those, or 0.
    pub block_list_bytes: Option<usize>,
    /// Accumulators for threads to add to without waiting for each other.
    pub partial_sums: usize,
    /// How many groups' accumulators may be in memory at once.
    pub group_slots: usize,
    pub cache_bytes: u64,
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
        let totals = totals / layout.groups.unwrap_or(1);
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

    fn bytes_for(&self, positions: u64) -> u64 {
        (positions as f64 * self.position_cost()).ceil() as u64
    }

    fn position_cost(&self) -> f64 {
        self.bytes_per_position as f64 * self.multiplier - self.unused_bytes_per_position as f64
            + self.copied_bytes_per_position as f64
    }

    /// What one position of a batch of several units takes.
    pub(crate) fn batch_bytes_per_position(&self) -> u64 {
        self.raw_bytes_per_position.unwrap_or(self.held_bytes_per_position).max(1)
    }

    /// What so many threads need for their units, besides the batches.
    fn working_bytes(&self, threads: u64) -> u64 {
        let positions = threads * self.unit_positions;
        let in_batch = if self.raw_bytes_per_position.is_some() { 0 } else { positions };
        self.bytes_for(positions).saturating_sub(in_batch * self.held_bytes_per_position)
    }

    /// `None` where batches in `room` bytes take whole chunks.
    fn part_of_tile(&self, room: u64) -> Option<PartOfTile> {
        let tile_bytes = self.tile_positions.saturating_mul(self.batch_bytes_per_position());
        let is_large = tile_bytes > room.min(LARGE_TILE_BYTES);
        self.part_of_tile.filter(|part| part.block_list_bytes.is_none() || is_large)
    }

    /// How many batches there are in `room` bytes, and the positions in each.
    fn batches(&self, part: Option<PartOfTile>, room: u64, threads: u64) -> (u64, u64) {
        let (fitting, tile) = (room / self.batch_bytes_per_position(), self.tile_positions);
        let each = (fitting / threads).min(tile);
        match part {
            _ if each < self.unit_positions => (threads, self.unit_positions),
            Some(PartOfTile { positions, .. }) if positions > each => (threads, each),
            // Short runs are cheap only while the system's cache keeps what lies between them.
            Some(PartOfTile { positions, .. })
                if tile * self.batch_bytes_per_position() <= room.max(CACHED_FILE_BYTES) =>
            {
                (threads, positions)
            }
            Some(PartOfTile { positions, .. }) => (threads, each - each % positions),
            None => {
                // Where whole tiles do not fit side by side, the threads share fewer and larger batches.
                let batches = (fitting / tile).clamp(1, threads);
                (batches, (fitting / batches).min(tile))
            }
        }
    }

    fn bookkeeping_bytes(&self, units: usize) -> u64 {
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
    fn standing_and_thread_bytes(&self, units: usize) -> (u64, u64) {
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

    /// The threads, each of which needs a group to add to, and the slots for groups. Those get all
    /// of `room` that the batches and the cache have little use for. One slot lies outside it.
    fn threads_and_group_slots(&self, room: u64, one_thread: u64, threads: u64) -> (u64, u64) {
        let threads = threads.min(1 + (room - one_thread) / (one_thread + self.accumulator_bytes));
        let free = room - threads * one_thread - (threads - 1) * self.accumulator_bytes;
        let tiles = self.tile_positions.saturating_mul(threads * self.batch_bytes_per_position());
        let cache = (threads * self.cache_bytes_per_thread).min(free / 4);
        let spare = free - tiles.saturating_add(cache).min(free / 2);
        // Units with failures have sums of their own.
        (threads, (threads + spare / self.accumulator_bytes).min(2 * self.groups))
    }

    /// If so, the size of the units makes no difference.
    pub(crate) fn is_mostly_finishing(&self) -> bool {
        self.finishing_bytes > self.standing_and_thread_bytes(0).1
    }

    /// Uses fewer than `threads` if they do not fit. `units` is how many the rank keeps books on.
    pub(crate) fn plan(&self, budget: u64, threads: usize, units: usize) -> Result<MemoryPlan> {
        let ((standing, one_thread), least) =
            (self.standing_and_thread_bytes(units), self.least_bytes(units));
        if least > budget {
            let (unit, books) =
                (self.bytes_for(self.unit_positions), self.bookkeeping_bytes(units));
            let rest = least.saturating_sub(unit).saturating_sub(books);
            return Err(Error::of_kind(
                ErrorKind::Memory,
                format!(
                    "not enough memory: the job needs {least} bytes ({}) and {budget} bytes ({}) are available. \
                     One unit of {} position(s) takes {}; the bookkeeping of {units} unit(s) takes {}; \
                     decoding, accumulators and the final results take {}",
                    ByteSize(least),
                    ByteSize(budget),
                    self.unit_positions,
                    ByteSize(unit),
                    ByteSize(books),
                    ByteSize(rest),
                ),
            ));
        }
        let (threads, group_slots) = match self.groups {
            0 => ((threads as u64).min((budget - standing) / one_thread), 0),
            _ => self.threads_and_group_slots(budget - standing, one_thread, threads as u64),
        };
        let standing = standing + group_slots.saturating_sub(1) * self.accumulator_bytes;
        let fixed_bytes = standing + threads * self.bytes_per_thread;
        let ceiling = ((budget - fixed_bytes) as f64 / self.position_cost()) as u64;
        let max_positions = ceiling.max(threads * self.unit_positions);
        let free =
            (budget - fixed_bytes).saturating_sub(self.bytes_for(threads * self.unit_positions));
        let room = (budget - fixed_bytes).saturating_sub(self.working_bytes(threads));
        let part = self.part_of_tile(room);
        // A cache that holds only some of the lists would lose each before it is needed again.
        let lists = part.and_then(|it| it.block_list_bytes);
        let block_list_bytes = lists.map(|bytes| if bytes as u64 <= free / 2 { bytes } else { 0 });
        let room = room.saturating_sub(block_list_bytes.unwrap_or(0) as u64);
        let (batches, batch_positions) = self.batches(part, room, threads);

        let held = (batches * batch_positions).max(threads * self.unit_positions);
        let spare = room.saturating_sub(held * self.batch_bytes_per_position());
        let is_shared = self.accumulator_bytes >= SHARED_SUM_BYTES;
        let threads_per_sum = if is_shared { THREADS_PER_LARGE_SUM } else { 1 };
        let further_sums = (spare / 2)
            .checked_div(self.accumulator_bytes)
            .unwrap_or(0)
            .min(if self.groups > 0 { 0 } else { (threads - 1) / threads_per_sum });
        let cache_bytes = (spare - further_sums * self.accumulator_bytes).min(MAX_CACHE_BYTES);
        Ok(MemoryPlan {
            threads: threads as usize,
            fixed_bytes,
            max_positions,
            batches: batches as usize,
            batch_positions,
            batch_indices: (batch_positions * self.indices_per_position) as usize,
            has_raw_batches: self.raw_bytes_per_position.is_some(),
            block_list_bytes,
            partial_sums: 1 + further_sums as usize,
            group_slots: group_slots as usize,
            cache_bytes: cache_bytes.min(threads * self.cache_bytes_per_thread),
        })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_never_spends_more_than_the_budget() {
        let (rng, mut planned) = (&mut fastrand::Rng::with_seed(8), 0);
        for _ in 0..2000 {
            let unit_positions = rng.u64(1..100);
            let (held_bytes, tile_units) = (rng.u64(1..50_000), rng.u64(1..50));
            let groups = rng.u64(..2) * rng.u64(..100);
            let needs = MemoryNeeds {
                bytes_per_position: held_bytes + rng.u64(..50_000),
                held_bytes_per_position: held_bytes,
                raw_bytes_per_position: rng.bool().then(|| rng.u64(1..=held_bytes)),
                part_of_tile: rng.bool().then(|| PartOfTile {
                    positions: unit_positions * rng.u64(1..=tile_units),
                    block_list_bytes: rng.bool().then(|| rng.usize(..20 << 20)),
                }),
                multiplier: 1.0 + 4.0 * rng.f64(),
                bytes_per_thread: rng.u64(..5 << 20),
                accumulator_bytes: rng.u64(..2) * rng.u64(..5 << 20) + groups.min(1),
                groups,
                gathering_bytes: 0,
                has_large_sums: rng.bool(),
                unused_bytes_per_position: 0,
                copied_bytes_per_position: 0,
                decoder_bytes: 0,
                ragged_bytes: 0,
                finishing_bytes: 0,
                unit_positions,
                tile_positions: unit_positions * tile_units,
                indices_per_position: 1,
                bookkeeping_bytes_per_unit: BOOKKEEPING_BYTES_PER_UNIT,
                take_bytes: 0,
                cache_bytes_per_thread: MAX_CACHE_BYTES,
            };
            let budget = rng.u64(..100 << 20);
            let Ok(plan) = needs.plan(budget, rng.usize(1..9), 100) else { continue };
            let at_work = plan.threads as u64 * unit_positions;
            let in_batches = plan.batches as u64 * plan.batch_positions;
            let batches = match needs.raw_bytes_per_position {
                _ if plan.batch_positions == unit_positions => 0,
                Some(raw_bytes) => in_batches * raw_bytes,
                None => in_batches.saturating_sub(at_work) * held_bytes,
            };
            let partial_sums = (plan.partial_sums as u64 - 1) * needs.accumulator_bytes;
            let caches = plan.cache_bytes + plan.block_list_bytes.unwrap_or(0) as u64;
            assert!(
                plan.fixed_bytes + needs.bytes_for(at_work) + batches + partial_sums + caches
                    <= budget
            );
            assert!((1..=plan.threads).contains(&plan.batches));
            assert!(plan.batch_positions >= unit_positions);
            planned += 1;
        }
        assert!(planned > 1000);
    }
}
