//! From a rank's memory budget to its threads and batch size.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::needs::{MAX_CACHE_BYTES, MemoryNeeds, PartOfTile};
use crate::error::{Error, ErrorKind, Result};

/// Threads share a large accumulator, since each locks only a stripe of it at a time.
const THREADS_PER_LARGE_SUM: u64 = 8;
/// A smaller one has too few stripes for that.
const SHARED_SUM_BYTES: u64 = 12 << 20;
/// A smaller tile that fits is decoded whole sooner than its blocks are listed and read one by one.
const LARGE_TILE_BYTES: u64 = 64 << 20;
/// The system's cache is taken to hold so much of a file, however small the budget.
const CACHED_FILE_BYTES: u64 = 1 << 30;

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::memory::needs::BOOKKEEPING_BYTES_PER_UNIT;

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
