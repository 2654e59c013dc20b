//! Decides which worker gets which task, and what becomes of those that a dead worker held.

use std::collections::{BTreeSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use super::task::{Outcome, TaskCall};
use super::worker::{Batch, WorkerReport};
use super::{RunnerError, TaskError};

const MOST_TASKS_PER_BATCH: usize = 4096;
/// A batch takes no further task beyond this size.
const BATCH_BYTES: usize = 1 << 20;

pub(super) enum WorkerEvent {
    Report(usize, WorkerReport),
    /// This worker died like this. A successor will greet under the same number.
    Died(usize, String),
    /// No worker is left, and none will come in this round.
    Exhausted(String),
}

/// Workers, numbered from 0, as the driver sees them.
pub(super) trait Pool {
    fn size(&self) -> usize;

    /// Begins a round, telling what has happened since the last.
    fn catch_up(&mut self) -> Vec<WorkerEvent> {
        Vec::new()
    }

    /// Gives work to a free worker.
    fn send(&mut self, worker: usize, batch: Batch);

    /// Waits for news, for about `patience` at most. Dead workers are replaced only if `tasks_wait`.
    fn wait(&mut self, tasks_wait: bool, patience: Duration) -> Vec<WorkerEvent>;

    fn close(&mut self) -> Result<(), RunnerError> {
        Ok(())
    }
}

#[derive(Clone, Default)]
struct WorkerLoad {
    held: BTreeSet<usize>,
    /// How many tasks it seems able to finish promptly.
    appetite: usize,
    /// Whether its present batch outlasted the holding time.
    slow: bool,
}

pub(super) struct Dispatcher {
    pool: Box<dyn Pool>,
    workers: Vec<WorkerLoad>,
    free: VecDeque<usize>,
    retries: usize,
}

impl Dispatcher {
    pub(super) fn new(pool: Box<dyn Pool>, retries: usize) -> Self {
        let workers = vec![WorkerLoad::default(); pool.size()];
        Self { pool, workers, free: VecDeque::new(), retries }
    }

    pub(super) fn workers(&self) -> usize {
        self.workers.len()
    }

    pub(super) fn close(&mut self) -> Result<(), RunnerError> {
        self.pool.close()
    }

    pub(super) fn execute(&mut self, calls: Vec<Result<TaskCall, TaskError>>) -> Vec<Outcome> {
        let mut round = Round::new(calls);
        let mut events = self.pool.catch_up();
        loop {
            events.into_iter().for_each(|event| self.note(event, &mut round));
            if round.unsettled == 0 && self.workers.iter().all(|worker| !worker.slow) {
                return round.outcomes();
            }
            self.hand_out(&mut round);
            events = self.pool.wait(!round.queue.is_empty(), Duration::MAX);
        }
    }

    /// Adds a task to a round that never ends, and returns its index.
    pub(super) fn add(&mut self, round: &mut Round, call: TaskCall) -> usize {
        if round.unsettled == 0 {
            self.pool.catch_up().into_iter().for_each(|event| self.note(event, round));
        }
        round.queue.push_back(round.entries.len());
        round.entries.push(TaskState::Open { call, deaths: None });
        round.unsettled += 1;
        round.entries.len() - 1
    }

    /// One step of such a round. Returns the tasks that it has settled.
    pub(super) fn advance(
        &mut self,
        round: &mut Round,
        patience: Duration,
    ) -> Vec<(usize, Outcome)> {
        self.hand_out(round);
        let events = self.pool.wait(!round.queue.is_empty(), patience);
        events.into_iter().for_each(|event| self.note(event, round));
        take(&mut round.settled)
    }

    /// How many more tasks the free workers would take now. One always waits, so that dead workers
    /// are replaced.
    pub(super) fn room(&self, round: &Round) -> usize {
        let appetites = self.free.iter().map(|&number| self.workers[number].appetite.max(1));
        appetites.sum::<usize>().max(1).saturating_sub(round.queue.len())
    }

    fn hand_out(&mut self, round: &mut Round) {
        let share = round.queue.len().div_ceil(self.workers.len());
        while !round.queue.is_empty()
            && let Some(number) = self.free.pop_front()
        {
            let worker = &mut self.workers[number];
            let batch = round.next_batch(worker.appetite.clamp(1, share));
            worker.held = batch.iter().map(|(index, _)| *index).collect();
            self.pool.send(number, batch);
        }
    }

    fn note(&mut self, event: WorkerEvent, round: &mut Round) {
        match event {
            WorkerEvent::Report(number, WorkerReport::Free(finished)) => {
                let worker = &mut self.workers[number];
                if !take(&mut worker.slow) {
                    let more = (4 * finished.len()).min(MOST_TASKS_PER_BATCH);
                    worker.appetite = worker.appetite.max(more);
                }
                worker.held.clear();
                finished.into_iter().for_each(|(index, outcome)| round.settle(index, outcome));
                self.free.push_back(number);
            }
            WorkerEvent::Report(number, WorkerReport::Busy { finished, returned }) => {
                let worker = &mut self.workers[number];
                (worker.slow, worker.appetite) = (true, finished.len());
                for (index, outcome) in finished {
                    worker.held.remove(&index);
                    round.settle(index, outcome);
                }
                for index in returned.into_iter().rev() {
                    worker.held.remove(&index);
                    round.queue.push_front(index);
                }
            }
            WorkerEvent::Report(number, WorkerReport::Restarted(how)) => {
                self.note(WorkerEvent::Died(number, how), round);
                self.free.push_back(number);
            }
            WorkerEvent::Died(number, how) => {
                self.free.retain(|&free| free != number);
                round.recover(take(&mut self.workers[number]).held, &how, self.retries);
            }
            WorkerEvent::Exhausted(how) => {
                for index in take(&mut round.queue) {
                    round.settle(index, Err(TaskError::Lost(how.clone())));
                }
            }
        }
    }
}

enum TaskState {
    /// `deaths` is `Some` once a worker has died holding it: from then on it travels alone.
    Open {
        call: TaskCall,
        deaths: Option<usize>,
    },
    Settled,
}

/// The tasks of one list.
#[derive(Default)]
pub(super) struct Round {
    /// In the order in which they came.
    settled: Vec<(usize, Outcome)>,
    entries: Vec<TaskState>,
    queue: VecDeque<usize>,
    unsettled: usize,
}

impl Round {
    fn new(calls: Vec<Result<TaskCall, TaskError>>) -> Self {
        let queue: VecDeque<_> = (0..calls.len()).filter(|&index| calls[index].is_ok()).collect();
        let mut settled = Vec::new();
        let entry = |(index, call)| match call {
            Ok(call) => TaskState::Open { call, deaths: None },
            Err(error) => {
                settled.push((index, Err(error)));
                TaskState::Settled
            }
        };
        let entries = calls.into_iter().enumerate().map(entry).collect();
        Self { settled, entries, unsettled: queue.len(), queue }
    }

    fn next_batch(&mut self, most: usize) -> Batch {
        let (mut batch, mut bytes) = (Batch::new(), 0);
        while let Some(&index) = self.queue.front()
            && let TaskState::Open { call, deaths } = &self.entries[index]
            && (batch.is_empty() || deaths.is_none())
        {
            self.queue.pop_front();
            batch.push_back((index, call.clone()));
            bytes += call.task.len();
            if deaths.is_some() || batch.len() == most || bytes >= BATCH_BYTES {
                break;
            }
        }
        batch
    }

    fn settle(&mut self, index: usize, outcome: Outcome) {
        self.entries[index] = TaskState::Settled;
        self.settled.push((index, outcome));
        self.unsettled -= 1;
    }

    /// Queues a dead worker's tasks last, so that one which kills its workers delays no other.
    /// A death counts against a task only if no other can have caused it.
    fn recover(&mut self, held: BTreeSet<usize>, how: &str, retries: usize) {
        for &index in &held {
            let TaskState::Open { deaths, .. } = &mut self.entries[index] else { continue };
            let count = *deaths.insert(deaths.unwrap_or(0) + usize::from(held.len() == 1));
            if count > retries {
                let how = format!("its worker died on try {count} of {count}: {how}");
                self.settle(index, Err(TaskError::Lost(how)));
            } else {
                self.queue.push_back(index);
            }
        }
    }

    fn outcomes(mut self) -> Vec<Outcome> {
        self.settled.sort_unstable_by_key(|(index, _)| *index);
        self.settled.into_iter().map(|(_, outcome)| outcome).collect()
    }
}
