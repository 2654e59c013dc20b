//! Workers that are child processes, each with a socket as its standard input.

use std::ffi::OsString;
use std::io::{self, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::dispatch::{Pool, WorkerEvent};
use super::worker::{self, Batch, Port, WorkerReport, pack};
use super::{Config, RunnerError, Tasks};
use crate::cluster::Backoff;

/// How long workers get to end in order, when the runner is closed.
const GRACE: Duration = Duration::from_secs(1);

struct WorkerProcess {
    child: Child,
    stream: UnixStream,
    has_greeted: bool,
}

/// A worker's report, or `None` at its end.
type News = (usize, Option<WorkerReport>);

pub(super) struct Processes {
    command: Vec<OsString>,
    workers: Vec<Option<WorkerProcess>>,
    news: (Sender<News>, Receiver<News>),
    /// Workers in a row that did not get as far as their greeting, and how many may.
    failed_starts: (usize, usize),
    last_end: String,
}

impl Processes {
    pub(super) fn start(config: &Config, command: Vec<OsString>) -> Result<Self, RunnerError> {
        let mut pool = Self {
            command,
            workers: (0..config.workers).map(|_| None).collect(),
            news: mpsc::channel(),
            failed_starts: (0, config.workers.saturating_mul(config.retries.saturating_add(1))),
            last_end: String::new(),
        };
        let cannot =
            |error| RunnerError::Io(format!("cannot start {} workers: {error}", config.workers));
        (0..config.workers).try_for_each(|number| pool.spawn(number)).map_err(cannot)?;
        Ok(pool)
    }

    fn spawn(&mut self, number: usize) -> io::Result<()> {
        let (stream, theirs) = UnixStream::pair()?;
        let (mut reader, news) = (BufReader::new(stream.try_clone()?), self.news.0.clone());
        let child = Command::new(&self.command[0])
            .args(&self.command[1..])
            .stdin(OwnedFd::from(theirs))
            .spawn()?;
        self.workers[number] = Some(WorkerProcess { child, stream, has_greeted: false });
        let listen = move || {
            while let Ok(report) = rmp_serde::from_read(&mut reader) {
                _ = news.send((number, Some(report)));
            }
            _ = news.send((number, None));
        };
        std::thread::Builder::new().spawn(listen).map(drop)
    }

    fn replace_ended(&mut self) {
        for number in 0..self.workers.len() {
            if self.workers[number].is_none()
                && self.failed_starts.0 < self.failed_starts.1
                && let Err(error) = self.spawn(number)
            {
                self.failed_starts.0 += 1;
                self.last_end = format!("cannot start a worker: {error}");
            }
        }
    }

    fn event(&mut self, (number, report): News) -> WorkerEvent {
        let place = &mut self.workers[number];
        if let Some(report) = report {
            place.iter_mut().for_each(|worker| worker.has_greeted = true);
            self.failed_starts.0 = 0;
            return WorkerEvent::Report(number, report);
        }
        if let Some(mut worker) = place.take() {
            self.failed_starts.0 += usize::from(!worker.has_greeted);
            self.last_end = worker.end(Instant::now() + GRACE);
        }
        WorkerEvent::Died(number, self.last_end.clone())
    }
}

impl WorkerProcess {
    /// Says how it ended.
    fn end(&mut self, deadline: Instant) -> String {
        let backoff = Backoff::for_messages();
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            backoff.sleep();
        }
        _ = self.child.kill();
        self.child
            .wait()
            .map_or_else(|error| error.to_string(), |status| format!("it ended with {status}"))
    }
}

impl Pool for Processes {
    fn size(&self) -> usize {
        self.workers.len()
    }

    fn catch_up(&mut self) -> Vec<WorkerEvent> {
        self.failed_starts.0 = 0;
        self.wait(false, Duration::ZERO)
    }

    fn send(&mut self, worker: usize, batch: Batch) {
        // A write fails only if the worker is gone, which its listener reports.
        self.workers[worker].iter_mut().for_each(|it| _ = it.stream.write_all(&pack(&batch)));
    }

    fn wait(&mut self, tasks_wait: bool, patience: Duration) -> Vec<WorkerEvent> {
        if tasks_wait {
            self.replace_ended();
            if self.workers.iter().all(Option::is_none) {
                return vec![WorkerEvent::Exhausted(format!(
                    "no worker is left: {}",
                    self.last_end
                ))];
            }
        }
        let first = self.news.1.recv_timeout(patience).ok();
        let news: Vec<_> = first.into_iter().chain(self.news.1.try_iter()).collect();
        news.into_iter().map(|news| self.event(news)).collect()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        let deadline = Instant::now() + GRACE;
        self.workers
            .iter()
            .flatten()
            .for_each(|it| _ = it.stream.shutdown(std::net::Shutdown::Both));
        self.workers.iter_mut().flatten().for_each(|worker| _ = worker.end(deadline));
    }
}

/// Works for the driver at the other end of `stream`, until that closes it.
pub(super) fn serve(stream: UnixStream, tasks: &Tasks, limit: Option<Duration>) {
    let mut port = SocketPort(BufReader::new(stream));
    port.report(WorkerReport::Free(Vec::new()));
    worker::serve(port, tasks, limit);
}

struct SocketPort(BufReader<UnixStream>);

impl Port for SocketPort {
    fn next_batch(&mut self) -> Option<Batch> {
        rmp_serde::from_read(&mut self.0).ok()
    }

    fn report(&mut self, report: WorkerReport) {
        // Without a driver, `next_batch` ends this worker.
        _ = self.0.get_mut().write_all(&pack(&report));
    }

    fn restart_if_possible(&mut self) {
        // SAFETY: it only ends the process. `exit` would run handlers that may need the task's locks.
        unsafe { libc::_exit(1) }
    }
}
