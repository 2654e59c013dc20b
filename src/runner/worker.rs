//! What a worker does, wherever it runs.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::task::{Call, Outcome, Tasks};

/// How long a worker may keep tasks that it has not begun. Quick tasks travel in batches, yet none
/// waits behind a slow one while another worker is free.
const HOLDING_TIME: Duration = Duration::from_millis(50);

/// Numerical code expects at least a main thread's stack. Pages cost nothing until touched.
const STACK_BYTES: usize = 64 << 20;

/// Tasks, each with its place in the driver's list.
pub(super) type Batch = VecDeque<(usize, Call)>;

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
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
    fn report(&mut self, report: Report);
}

#[derive(Default)]
struct Desk {
    waiting: Batch,
    finished: Vec<(usize, Outcome)>,
}

/// Runs tasks on a second thread, so that this one can answer for them meanwhile.
pub(super) fn serve(mut port: impl Port, tasks: &Tasks) {
    let desk = Mutex::new(Desk::default());
    let desk = || desk.lock().unwrap_or_else(PoisonError::into_inner);
    thread::scope(|scope| {
        let (start, started) = mpsc::channel();
        let (finish, finished) = mpsc::channel();
        let work = move || {
            let next = || desk().waiting.pop_front();
            for () in started {
                while let Some((index, call)) = next() {
                    let outcome = tasks.run(&call);
                    desk().finished.push((index, outcome));
                }
                let _ = finish.send(());
            }
        };
        let thread = thread::Builder::new().name("task".to_owned()).stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, work).expect("a worker can start a thread");

        while let Some(batch) = port.next_batch() {
            desk().waiting = batch;
            start.send(()).expect("panics of tasks are caught");
            if finished.recv_timeout(HOLDING_TIME).is_err() {
                let so_far = take(&mut *desk());
                let returned = so_far.waiting.into_iter().map(|(index, _)| index).collect();
                port.report(Report::Busy { finished: so_far.finished, returned });
                finished.recv().expect("panics of tasks are caught");
            }
            let results = take(&mut desk().finished);
            port.report(Report::Free(results));
        }
    });
}

/// A batch or a report, as it travels between processes.
pub(super) fn pack(message: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(message).expect("the runner's own messages serialise")
}

pub(super) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> T {
    rmp_serde::from_slice(bytes).expect("driver and workers are the same program")
}
