//! The driver's side: submits the workers' jobs, hears from them, and replaces those that end.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::mem::take;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::mailbox::{self, FileMailbox};
use super::scratch::{self, ScratchFolder};
use super::worker;
use crate::cluster::Backoff;
use crate::cluster::slurm::{self, Delay, Failure, JobId, PollTimer, QueueState};
use crate::runner::dispatch::{Pool, WorkerEvent};
use crate::runner::worker::{Batch, WorkerReport};
use crate::runner::{Config, RunnerError};

const LOG_TAIL_BYTES: u64 = 1000;

struct SlurmJob {
    id: JobId,
    log: PathBuf,
    first_worker: usize,
    workers: Vec<SlurmWorker>,
    greeted: bool,
    gave_results: bool,
}

struct SlurmWorker {
    mailbox: FileMailbox,
    owes_report: bool,
}

pub(in crate::runner) struct Jobs {
    config: Config,
    working_directory: PathBuf,
    scratch: ScratchFolder,
    /// One place for each job that the configuration asks for.
    places: Vec<Option<SlurmJob>>,
    submitted: usize,
    /// Jobs that achieved nothing since the last result, and how the latest one ended.
    fruitless: usize,
    last_end: String,
    /// The reasons for pending that the user has been told of.
    reasons_told: BTreeSet<String>,
    timer: PollTimer,
    /// Started anew by every batch and report.
    quiet: Backoff,
    events: Vec<WorkerEvent>,
}

impl Jobs {
    /// With no `command` for the workers, they are copies of this program.
    pub(in crate::runner) fn submit(
        config: &Config,
        command: Option<Vec<OsString>>,
    ) -> Result<Self, RunnerError> {
        let unusable = |error| scratch_error(&config.scratch, error);
        let mut jobs = Self {
            config: config.clone(),
            working_directory: std::env::current_dir().map_err(unusable)?,
            scratch: ScratchFolder::new(&config.scratch, config.driver_timeout, command)
                .map_err(unusable)?,
            places: (0..config.workers.div_ceil(config.workers_per_job)).map(|_| None).collect(),
            submitted: 0,
            fruitless: 0,
            last_end: String::new(),
            reasons_told: BTreeSet::new(),
            timer: PollTimer::new(),
            quiet: mailbox::backoff(),
            events: Vec::new(),
        };
        (0..jobs.places.len()).try_for_each(|place| jobs.fill(place))?;
        Ok(jobs)
    }

    fn workers_of(&self, place: usize) -> Range<usize> {
        let first = place * self.config.workers_per_job;
        first..self.config.workers.min(first.saturating_add(self.config.workers_per_job))
    }

    fn fill(&mut self, place: usize) -> Result<(), RunnerError> {
        self.submitted += 1;
        let folder = self.scratch.folder();
        let unusable = |error| scratch_error(folder, error);
        self.scratch.prepare().map_err(unusable)?;
        let log = folder.join(format!("{}.log", self.submitted));
        let stem = |worker| folder.join(format!("{}-{worker}", self.submitted));
        let stems: Vec<_> = self.workers_of(place).map(stem).collect();
        let worker = |stem: &PathBuf| {
            Ok(SlurmWorker { mailbox: FileMailbox::create(stem)?, owes_report: true })
        };
        let workers = stems.iter().map(worker).collect::<io::Result<_>>().map_err(unusable)?;

        let script =
            worker::script(&self.config, &self.scratch, &self.working_directory, &log, &stems);
        let id = slurm::submit(&script.map_err(RunnerError::InvalidConfig)?);
        let id = id.map_err(|failure| match failure {
            Failure::Missing(_) => RunnerError::SbatchNotFound,
            Failure::Said(words) => RunnerError::Rejected(words),
        })?;
        let first_worker = self.workers_of(place).start;
        self.places[place] =
            Some(SlurmJob { id, log, first_worker, workers, greeted: false, gave_results: false });
        self.timer = PollTimer::new();
        Ok(())
    }

    /// Submits jobs for the empty places, until too many in a row have achieved nothing.
    fn replace_ended(&mut self) {
        let allowed = self.places.len().saturating_mul(self.config.retries.saturating_add(1));
        let alive = self.ids().len();
        if alive == 0 && self.fruitless >= allowed {
            let how = format!("no worker is left: {}", self.last_end);
            return self.events.push(WorkerEvent::Exhausted(how));
        }
        let empty: Vec<_> = (0..self.places.len()).filter(|&p| self.places[p].is_none()).collect();
        for place in empty.into_iter().take(allowed.saturating_sub(self.fruitless + alive)) {
            if let Err(error) = self.fill(place) {
                self.fruitless += 1;
                self.last_end = format!("cannot submit another job: {error}");
                return log::warn!("{}", self.last_end);
            }
        }
    }

    fn read_reports(&mut self) {
        for job in self.places.iter_mut().flatten() {
            for (number, worker) in (job.first_worker..).zip(&mut job.workers) {
                while worker.owes_report
                    && let Some(report) = worker.mailbox.take_report()
                {
                    worker.owes_report = matches!(report, WorkerReport::Busy { .. });
                    job.greeted = true;
                    if let WorkerReport::Free(finished) | WorkerReport::Busy { finished, .. } =
                        &report
                        && !finished.is_empty()
                    {
                        (job.gave_results, self.fruitless) = (true, 0);
                    }
                    self.events.push(WorkerEvent::Report(number, report));
                }
            }
        }
    }

    fn ids(&self) -> Vec<&JobId> {
        self.places.iter().flatten().map(|job| &job.id).collect()
    }

    fn notice_ends(&mut self) {
        let states = match slurm::states(&self.ids()) {
            Ok(states) => states,
            // The jobs run on while the controller is away.
            Err(failure) => return log::warn!("cannot ask Slurm about the workers: {failure}"),
        };
        // Only now, so that nothing a job wrote before it ended is missed.
        self.read_reports();
        let taken: Vec<_> = (0..self.places.len()).filter(|&p| self.places[p].is_some()).collect();
        // While some workers run, a limit that holds back the others stops nothing.
        let none_runs = !states.contains(&QueueState::Active);
        for (place, state) in taken.into_iter().zip(states) {
            match state {
                QueueState::Ended { state } => self.bury(place, &state),
                QueueState::Pending { reason, delay: Delay::Endless } => {
                    self.abandon(place, &format!("it can never start: {reason}"));
                }
                QueueState::Pending { reason, delay: Delay::Uncertain } if none_runs => {
                    self.tell_of_delay(place, reason);
                }
                _ => {}
            }
        }
    }

    fn tell_of_delay(&mut self, place: usize, reason: String) {
        let Some(SlurmJob { id, .. }) = &self.places[place] else { return };
        let warning = format!(
            "no worker is running, and Slurm holds back job {id} ({reason}). \
             The runner waits until that is lifted"
        );
        if !self.reasons_told.insert(reason) {
            return;
        }
        // A program without a logger would otherwise wait in silence, perhaps for ever.
        if log::max_level() == log::LevelFilter::Off {
            let _ = writeln!(io::stderr(), "shardwise: warning: {warning}");
        }
        log::warn!("{warning}");
    }

    fn abandon(&mut self, place: usize, why: &str) {
        let job: Vec<_> = self.places[place].iter().map(|job| &job.id).collect();
        if let Err(failure) = slurm::cancel(&job) {
            log::warn!("cannot cancel a job of the workers: {failure}");
        }
        self.bury(place, why);
    }

    fn bury(&mut self, place: usize, state: &str) {
        let Some(job) = self.places[place].take() else { return };
        let how = format!(
            "job {} ended ({state}){}",
            job.id,
            match log_tail(&job.log) {
                Ok(tail) if tail.is_empty() => String::new(),
                Ok(tail) => format!("; its log ends: {tail}"),
                Err(_) if state == "FAILED" =>
                    " with no log; do the nodes see the scratch folder?".into(),
                Err(_) => String::new(),
            }
        );
        log::warn!("{how}");
        // Other deaths count against the tasks that caused them.
        let fruitless = !job.greeted || (!job.gave_results && state == "TIMEOUT");
        self.fruitless += usize::from(fruitless);
        self.events
            .extend(self.workers_of(place).map(|worker| WorkerEvent::Died(worker, how.clone())));
        self.last_end = how;
        self.timer = PollTimer::new();
    }
}

impl Pool for Jobs {
    fn size(&self) -> usize {
        self.config.workers
    }

    fn catch_up(&mut self) -> Vec<WorkerEvent> {
        if self.timer.is_due() {
            self.notice_ends();
        }
        self.fruitless = 0;
        take(&mut self.events)
    }

    fn send(&mut self, number: usize, batch: Batch) {
        let place = number / self.config.workers_per_job;
        let Some(job) = &mut self.places[place] else { return };
        let worker = &mut job.workers[number - job.first_worker];
        (worker.owes_report, self.quiet) = (true, mailbox::backoff());
        if let Err(error) = worker.mailbox.send_batch(&batch) {
            self.abandon(place, &scratch_error(self.scratch.folder(), error).to_string());
        }
    }

    fn wait(&mut self, tasks_wait: bool, patience: Duration) -> Vec<WorkerEvent> {
        let began = Instant::now();
        loop {
            if self.timer.is_due() {
                // First, because `tasks_wait` does not yet count the tasks of a job that just ended.
                if tasks_wait {
                    self.replace_ended();
                }
                self.notice_ends();
            }
            self.read_reports();
            if !self.events.is_empty() {
                self.quiet = mailbox::backoff();
                return take(&mut self.events);
            }
            self.quiet.sleep();
            if began.elapsed() >= patience {
                return Vec::new();
            }
        }
    }

    fn close(&mut self) -> Result<(), RunnerError> {
        let cancelled = slurm::cancel(&self.ids());
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let is_over = |state: &QueueState| matches!(state, QueueState::Ended { .. });
        while cancelled.is_ok()
            && backoff.waited() < Duration::from_secs(10)
            && slurm::states(&self.ids()).is_ok_and(|states| !states.iter().all(is_over))
        {
            backoff.sleep();
        }
        self.places.clear();
        let folder = self.scratch.folder();
        scratch::remove(folder).map_err(|error| scratch_error(folder, error))?;
        cancelled.map_err(|failure| RunnerError::Rejected(failure.to_string()))
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::warn!("cannot close the runner: {error}");
        }
    }
}

fn scratch_error(folder: &Path, error: io::Error) -> RunnerError {
    RunnerError::Io(format!("cannot use {} for scratch files: {error}", folder.display()))
}

fn log_tail(log: &Path) -> io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    let mut tail = Vec::new();
    file.read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).trim().to_owned())
}
