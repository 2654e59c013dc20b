//! Workers that are the program's own MPI ranks. Rank 0 drives, and works on a thread.

use std::ops::Range;
use std::time::Duration;

use super::dispatch::{Pool, WorkerEvent};
use super::threads::Threads;
use super::worker::{self, Batch, Port, WorkerReport, pack, unpack};
use super::{RunnerError, Tasks};
use crate::cluster::{self, Backoff, World};

pub(super) struct Ranks {
    world: World,
    own: Threads,
    unannounced: Range<usize>,
}

impl Ranks {
    pub(super) fn new(
        world: World,
        tasks: &Tasks,
        limit: Option<Duration>,
    ) -> Result<Self, RunnerError> {
        Ok(Self { unannounced: 1..world.size(), own: Threads::new(1, tasks, limit)?, world })
    }
}

impl Pool for Ranks {
    fn size(&self) -> usize {
        self.world.size()
    }

    fn send(&mut self, worker: usize, batch: Batch) {
        match worker {
            0 => self.own.send(0, batch),
            rank => self.world.send_bytes(rank, pack(&Some(batch))),
        }
    }

    fn wait(&mut self, _: bool, patience: Duration) -> Vec<WorkerEvent> {
        let backoff = Backoff::for_messages();
        loop {
            let mut events: Vec<_> = std::iter::from_fn(|| self.world.try_receive_bytes())
                .map(|(rank, report)| WorkerEvent::Report(rank, unpack(&report)))
                .collect();
            let pause = if events.is_empty() { backoff.pause() } else { Duration::ZERO };
            events.extend(self.own.wait_at_most(pause));
            if !events.is_empty() || backoff.waited() >= patience {
                return events;
            }
        }
    }

    fn catch_up(&mut self) -> Vec<WorkerEvent> {
        // Every rank has joined already, so none needs to greet.
        let ranks = std::mem::replace(&mut self.unannounced, 0..0);
        ranks.map(|rank| WorkerEvent::Report(rank, WorkerReport::Free(Vec::new()))).collect()
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        (1..self.world.size()).for_each(|rank| self.world.send_bytes(rank, pack(&None::<Batch>)));
    }
}

/// Works for rank 0 until it has finished, then exits.
pub(super) fn serve(world: World, tasks: &Tasks, limit: Option<Duration>) -> ! {
    worker::serve(RankPort(world), tasks, limit);
    cluster::finalize();
    std::process::exit(0)
}

struct RankPort(World);

impl Port for RankPort {
    fn next_batch(&mut self) -> Option<Batch> {
        let backoff = Backoff::for_messages();
        loop {
            match self.0.try_receive_bytes() {
                Some((_, batch)) => return unpack(&batch),
                // The driver may exit without dropping its runner.
                None if cluster::ready_to_leave() => return None,
                None => backoff.sleep(),
            }
        }
    }

    fn report(&mut self, report: WorkerReport) {
        self.0.send_bytes(0, pack(&report));
    }
}
