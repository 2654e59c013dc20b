//! How many small jobs a rank runs at once.
//!
//! Most of a small job is done on one thread, or spent waiting for the disk. So a rank with several
//! threads divides them and its memory into slots. A small job takes one, and any other takes all.

use crate::cluster::Share;
use crate::engine::launch::OwnJob;

/// A larger input keeps a rank's threads busy by itself.
pub(super) const SMALL_JOB_BYTES: u64 = 32 << 20;
/// With more, jobs would only queue for libhdf5's lock. Each gets several threads instead.
const MOST_SLOTS: usize = 16;
/// Unless the user has chosen the threads. Some jobs compute while the others sync.
const SLOTS_PER_CORE: usize = 8;
const LEAST_SLOT_BYTES: u64 = 64 << 20;
/// The last job has only its slot's threads, which matters little after so many.
const JOBS_PER_SLOT: usize = 4;

pub(super) struct RankSlots {
    whole: Share,
    count: usize,
    pub free: usize,
}

impl RankSlots {
    /// `small_jobs` is how many of them the rank can expect.
    pub(super) fn new(share: &Share, small_jobs: usize, job: OwnJob<'_>) -> Self {
        let OwnJob { options, steps, .. } = job;
        let whole = Share { threads: options.threads.unwrap_or(share.threads), ..share.clone() };
        // An interpreter's generators are seeded for one job at a time. A crash or an overrun
        // ends all jobs, and must be blamed on the right one, but our own hooks do not crash.
        let must_take_turns = steps.iter().any(|step| step.process.seed().is_some())
            || options.keep_going && !steps.iter().all(|step| step.process.is_built_in())
            || options.unit_time_limit.is_some();
        let for_cores = match (options.threads, whole.threads) {
            _ if must_take_turns => 1,
            (None, threads @ 2..) => SLOTS_PER_CORE * threads,
            (_, threads) => threads,
        };
        let for_memory = (whole.budget_bytes / LEAST_SLOT_BYTES) as usize;
        let count = for_cores.min(for_memory).min(small_jobs / JOBS_PER_SLOT).clamp(1, MOST_SLOTS);
        Self { whole, count, free: count }
    }

    /// How many slots a job takes.
    pub(super) fn needed(&self, is_small: bool) -> usize {
        if is_small { 1 } else { self.count }
    }

    /// Whether a job in so many slots has less than the rank could give it.
    pub(super) fn is_part(&self, slots: usize) -> bool {
        slots < self.count
    }

    pub(super) fn share_for(&self, slots: usize) -> Share {
        self.whole.divided(self.count / slots)
    }
}
