//! What a worker does, wherever it runs.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::TaskError;
use super::task::{Outcome, TaskCall, Tasks};
use crate::array::lock;

/// How long a worker may keep tasks that it has not begun. Quick tasks travel in batches, yet none
/// waits behind a slow one while another worker is free.
const HOLDING_TIME: Duration = Duration::from_millis(50);

/// Numerical code expects at least a main thread's stack. Pages cost nothing until touched.
const STACK_BYTES: usize = 64 << 20;

/// Tasks, each with its place in the driver's list.
pub(super) type Batch = VecDeque<(usize, TaskCall)>;

#[derive(Serialize, Deserialize)]
pub(super) enum WorkerReport {
    /// The worker is free, with these results since its last report. Also its greeting.
    Free(Vec<(usize, Outcome)>),
    /// The worker is in a slow task, and gives back those that it has not begun.
    Busy { finished: Vec<(usize, Outcome)>, returned: Vec<usize> },
    /// The worker died like this, and has been started again.
    Restarted(String),
}

/// A worker's connection to the driver.
pub(super) trait Port {
    /// Waits for work. `None` means stop.
    fn next_batch(&mut self) -> Option<Batch>;
    fn report(&mut self, report: WorkerReport);
    /// Ends this process, and so a task that hangs in it, where something will start another.
    fn restart_if_possible(&mut self) {}
}

#[derive(Default)]
struct BatchState {
    waiting: Batch,
    running: Option<(usize, Arc<TaskCall>)>,
    finished: Vec<(usize, Outcome)>,
}

/// A thread that runs its waiting tasks each time that it is told to start.
struct TaskThread {
    state: Arc<Mutex<BatchState>>,
    start: Sender<()>,
    finished: Receiver<()>,
    handle: JoinHandle<()>,
}

impl TaskThread {
    fn spawn(tasks: Tasks) -> Self {
        let state = Arc::new(Mutex::new(BatchState::default()));
        let (start, started) = mpsc::channel();
        let (finish, finished) = mpsc::channel();
        let shared = Arc::clone(&state);
        let work = move || {
            let next = || {
                let mut state = lock(&shared);
                state.running = state.waiting.pop_front().map(|(index, call)| (index, call.into()));
                state.running.clone()
            };
            for () in started {
                while let Some((index, call)) = next() {
                    let outcome = tasks.run(&call);
                    let mut state = lock(&shared);
                    state.running = None;
                    state.finished.push((index, outcome));
                }
                let _ = finish.send(());
            }
        };
        let thread = thread::Builder::new().name("task".to_owned()).stack_size(STACK_BYTES);
        let handle = thread.spawn(work).expect("a worker can start a thread");
        Self { state, start, finished, handle }
    }

    /// Waits for the end of the batch. After `limit`, returns the task that is still running.
    fn wait(&self, limit: Duration) -> Option<(usize, Arc<TaskCall>)> {
        loop {
            match self.finished.recv_timeout(limit) {
                Ok(()) => return None,
                Err(RecvTimeoutError::Disconnected) => unreachable!("panics of tasks are caught"),
                Err(RecvTimeoutError::Timeout) => {
                    if let Some(running) = lock(&self.state).running.take() {
                        return Some(running);
                    }
                }
            }
        }
    }
}

/// Runs tasks on a second thread, so that this one can answer for them meanwhile, and give up one
/// that outlasts `limit`.
pub(super) fn serve(mut port: impl Port, tasks: &Tasks, limit: Option<Duration>) {
    let limit = limit.unwrap_or(Duration::MAX);
    let mut thread = TaskThread::spawn(tasks.clone());
    while let Some(batch) = port.next_batch() {
        lock(&thread.state).waiting = batch;
        thread.start.send(()).expect("panics of tasks are caught");
        if thread.finished.recv_timeout(HOLDING_TIME).is_err() {
            let mut state = lock(&thread.state);
            let returned = state.waiting.drain(..).map(|(index, _)| index).collect();
            let finished = take(&mut state.finished);
            drop(state);
            port.report(WorkerReport::Busy { finished, returned });

            if let Some((index, call)) = thread.wait(limit) {
                let (kind, limit) = (&call.kind, humantime::format_duration(limit));
                let how =
                    format!("{kind}, at index {index}, outlasted the task_timeout of {limit}");
                let finished = vec![(index, Err(TaskError::Lost(how)))];
                port.report(WorkerReport::Busy { finished, returned: Vec::new() });
                port.restart_if_possible();
                // A thread cannot be stopped, so the old one is left to itself.
                thread = TaskThread::spawn(tasks.clone());
            }
        }
        let results = take(&mut lock(&thread.state).finished);
        port.report(WorkerReport::Free(results));
    }
    drop(thread.start);
    let _ = thread.handle.join();
}

/// A batch or a report, as it travels between processes.
pub(super) fn pack(message: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(message).expect("the runner's own messages serialise")
}

pub(super) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> T {
    rmp_serde::from_slice(bytes).expect("driver and workers are the same program")
}
