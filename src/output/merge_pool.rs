//! A few threads for sealing, merging and verifying, which stop when asked.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::ResultLayout;
use crate::array::on_threads;
use crate::error::Result;

/// Each keeps a shard open, and more would only queue for the disk.
const MAX_THREADS: usize = 8;
/// Less is done before a further thread has opened a shard.
const SMALL_RESULTS_BYTES: u64 = 128 << 10;
/// A thread holds at most a chunk as stored, decoded, cut to size, assembled, padded and encoded.
const CHUNKS_PER_THREAD: usize = 6;

/// Tells whether work should stop.
pub(crate) type StopCheck<'a> = &'a (dyn Fn() -> bool + Sync);

#[derive(Clone, Copy)]
pub(crate) struct MergePool<'a> {
    threads: usize,
    budget_bytes: usize,
    is_stopped: StopCheck<'a>,
}

impl<'a> MergePool<'a> {
    /// As many of `threads` as `budget_bytes` allow, and at least one.
    pub(crate) fn new(
        layout: &ResultLayout,
        threads: usize,
        budget_bytes: u64,
        is_stopped: StopCheck<'a>,
    ) -> Self {
        let is_small = layout.column_bytes() < SMALL_RESULTS_BYTES && layout.ragged.is_empty();
        let threads = if is_small { 1 } else { threads.min(MAX_THREADS) };
        Self { threads, budget_bytes: budget_bytes as usize, is_stopped }
            .for_chunks_of(layout.largest_chunk_bytes())
    }

    /// With fewer threads, if chunks of this size need that.
    pub(crate) fn for_chunks_of(self, bytes: usize) -> Self {
        let affordable = self.budget_bytes / (CHUNKS_PER_THREAD * bytes).max(1);
        Self { threads: self.threads.min(affordable).max(1), ..self }
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    pub(crate) fn bytes_per_thread(&self) -> usize {
        self.budget_bytes / self.threads
    }

    /// Runs `task` on `0..count`, about in order, each thread with a state from `start`.
    /// Returns `false` if it was stopped first.
    pub(crate) fn for_each<S>(
        &self,
        count: usize,
        start: impl Fn() -> Result<S> + Sync,
        task: impl Fn(&mut S, usize) -> Result<()> + Sync,
    ) -> Result<bool> {
        let (next, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || -> Result<()> {
            let mut state = start()?;
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for number in numbers.take_while(|&number| number < count && !(self.is_stopped)()) {
                task(&mut state, number).inspect_err(|_| next.store(count, Relaxed))?;
                finished.fetch_add(1, Relaxed);
            }
            Ok(())
        };
        on_threads(self.threads.min(count), work)?;
        Ok(finished.into_inner() == count)
    }
}
