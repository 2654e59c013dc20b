//! Handing a rank's units to its threads.
//!
//! A thread reads a batch and computes it, so that the data stays in its cache. One that finds no
//! batch to start, or no memory for it, helps with another thread's.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use super::batch::Batch;
use crate::array::{Ranges, Region};
use crate::engine::stop::Stop;
use crate::schedule::Backlog;

/// A batch that has been read, and whose units any thread may claim.
pub(super) struct LoadedBatch {
    pub batch: Batch,
    units: Vec<usize>,
    claimed: AtomicUsize,
}

impl LoadedBatch {
    pub(super) fn claim(&self) -> Option<usize> {
        self.units.get(self.claimed.fetch_add(1, Relaxed)).copied()
    }
}

pub(super) enum BatchTask {
    /// Read `region` into `batch`, and pass it to [`Queue::share`].
    Read {
        batch: Box<Batch>,
        units: Vec<usize>,
        region: Region,
        following: Option<Region>,
    },
    Help(Arc<LoadedBatch>),
}

struct State {
    backlog: Backlog,
    /// The batches that are not in use. There are as many in all as memory allows.
    free: Vec<Batch>,
    reading: usize,
    shared: Vec<Arc<LoadedBatch>>,
}

pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

impl Queue {
    pub(super) fn new(backlog: Backlog, batches: usize) -> Self {
        let free = std::iter::repeat_with(Batch::default).take(batches).collect();
        Self {
            state: Mutex::new(State { backlog, free, reading: 0, shared: Vec::new() }),
            changed: Condvar::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("never poisoned")
    }

    /// Takes back the thread's last batch, and waits for its next task. `None` once there is none.
    pub(super) fn next(&self, last: Option<Arc<LoadedBatch>>, stop: &Stop) -> Option<BatchTask> {
        let mut state = self.lock();
        if let Some(last) = last {
            state.shared.retain(|loaded| !Arc::ptr_eq(loaded, &last));
            state.free.extend(Arc::into_inner(last).map(|loaded| loaded.batch));
        }
        while !stop.is_set() {
            if !state.free.is_empty()
                && let Some((units, region)) = state.backlog.pop()
            {
                state.reading += 1;
                let following = state.backlog.peek().map(|(_, region)| region);
                return Some(BatchTask::Read {
                    batch: Box::new(state.free.pop()?),
                    units,
                    region,
                    following,
                });
            }
            if let Some(loaded) =
                state.shared.iter().find(|loaded| loaded.claimed.load(Relaxed) < loaded.units.len())
            {
                return Some(BatchTask::Help(loaded.clone()));
            }
            if state.backlog.len() == 0 && state.reading == 0 {
                break;
            }
            // The time-out is for a stop, and for a backlog that another rank has taken.
            state = self
                .changed
                .wait_timeout(state, Duration::from_millis(50))
                .expect("never poisoned")
                .0;
        }
        None
    }

    pub(super) fn share(&self, batch: Batch, units: Vec<usize>) -> Arc<LoadedBatch> {
        let loaded = Arc::new(LoadedBatch { batch, units, claimed: AtomicUsize::new(0) });
        let mut state = self.lock();
        state.reading -= 1;
        state.shared.push(loaded.clone());
        self.changed.notify_all();
        loaded
    }

    /// The number of units that have not been read.
    pub(super) fn backlog(&self) -> usize {
        self.lock().backlog.len()
    }

    pub(super) fn give_away(&self, bundles: &[std::ops::Range<usize>]) -> Ranges {
        self.lock().backlog.give_away(bundles)
    }

    /// Frees the memory of the batches and the backlog.
    pub(super) fn release(&self) {
        let mut state = self.lock();
        state.free.clear();
        state.backlog.clear();
    }
}
