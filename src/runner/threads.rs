//! Workers that are threads of the driver.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::dispatch::{Pool, WorkerEvent};
use super::worker::{self, Batch, Port, WorkerReport};
use super::{RunnerError, Tasks};

pub(super) struct Threads {
    workers: Vec<(Sender<Batch>, JoinHandle<()>)>,
    events: Receiver<WorkerEvent>,
}

impl Threads {
    pub(super) fn new(
        count: usize,
        tasks: &Tasks,
        limit: Option<Duration>,
    ) -> Result<Self, RunnerError> {
        let (reports, events) = mpsc::channel();
        let start = |number| {
            let (sender, batches) = mpsc::channel();
            let mut port = ChannelPort { number, batches, reports: reports.clone() };
            port.report(WorkerReport::Free(Vec::new()));
            let tasks = tasks.clone();
            match thread::Builder::new().spawn(move || worker::serve(port, &tasks, limit)) {
                Ok(thread) => Ok((sender, thread)),
                Err(error) => {
                    Err(RunnerError::Io(format!("cannot start {count} workers: {error}")))
                }
            }
        };
        Ok(Self { workers: (0..count).map(start).collect::<Result<_, _>>()?, events })
    }

    pub(super) fn wait_at_most(&self, patience: Duration) -> Option<WorkerEvent> {
        self.events.recv_timeout(patience).ok()
    }
}

impl Pool for Threads {
    fn size(&self) -> usize {
        self.workers.len()
    }

    fn send(&mut self, worker: usize, batch: Batch) {
        self.workers[worker].0.send(batch).expect("panics of tasks are caught");
    }

    fn wait(&mut self, _: bool, patience: Duration) -> Vec<WorkerEvent> {
        self.wait_at_most(patience).into_iter().chain(self.events.try_iter()).collect()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for (batches, thread) in self.workers.drain(..) {
            drop(batches);
            let _ = thread.join();
        }
    }
}

struct ChannelPort {
    number: usize,
    batches: Receiver<Batch>,
    reports: Sender<WorkerEvent>,
}

impl Port for ChannelPort {
    fn next_batch(&mut self) -> Option<Batch> {
        self.batches.recv().ok()
    }

    fn report(&mut self, report: WorkerReport) {
        // Without a driver, `next_batch` ends this worker.
        let _ = self.reports.send(WorkerEvent::Report(self.number, report));
    }
}
