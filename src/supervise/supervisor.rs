//! What is remembered between the attempts at a job on one machine.

use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::policy::{Attempt, decide};
use super::{Decision, Ending, Progress, SupervisedJob};
use crate::engine::{Job, Report};

/// Follows the attempts that a caller starts, and tells it whether to start another.
pub struct Supervisor {
    job: SupervisedJob,
    began: Instant,
    /// The stamp of the results that `--overwrite` has yet to discard.
    to_discard: Option<String>,
    reused: usize,
    retried_after: Option<SystemTime>,
    /// As of the last death. It is not read sooner, since most jobs never die.
    progress: Progress,
    fruitless: usize,
    has_restarted: bool,
    has_exited: bool,
}

/// What an attempt must know of those before it, so that they pass for one run.
#[derive(Serialize, Deserialize)]
pub struct EarlierAttempts {
    /// Whether `--overwrite` still holds.
    overwrite: bool,
    /// What is left of `--time-limit`.
    time_left: Option<Duration>,
    time_spent: Duration,
    /// The positions that were done before the first of them.
    reused: usize,
    /// Without this, each attempt under `--each` would retry what the earlier ones have retried.
    retried_after: Option<SystemTime>,
    has_exited: bool,
}

impl EarlierAttempts {
    /// The job as the next attempt has to run it.
    pub(crate) fn resume<'p>(&self, job: Job<'p>) -> Job<'p> {
        let job = job.overwrite(self.overwrite).retried_after(self.retried_after);
        let job = job.follows_an_exit(self.has_exited);
        self.time_left.into_iter().fold(job, Job::time_limit)
    }

    /// Makes the last attempt's report that of them all.
    pub(crate) fn add_to(&self, mut report: Report) -> Report {
        let settled = report.status.done + report.status.failed;
        report.reused = report.reused.min(self.reused);
        report.computed = settled.saturating_sub(report.reused);
        report.seconds += self.time_spent.as_secs_f64();
        report
    }
}

impl Supervisor {
    /// Comes before the first attempt.
    pub(crate) fn of(job: SupervisedJob) -> Self {
        Self {
            began: Instant::now(),
            to_discard: (job.keep_going && job.overwrite).then(|| job.stamp()),
            reused: if job.keep_going { job.reusable() } else { 0 },
            retried_after: (job.keep_going && job.retry_failed)
                .then(|| job.last_finish().unwrap_or(SystemTime::UNIX_EPOCH)),
            progress: Progress::default(),
            fruitless: 0,
            has_restarted: false,
            has_exited: false,
            job,
        }
    }

    /// `None` before the first attempt.
    pub fn earlier_attempts(&self) -> Option<EarlierAttempts> {
        let spent = self.began.elapsed();
        self.has_restarted.then(|| EarlierAttempts {
            overwrite: self.to_discard.is_some(),
            time_left: self.job.time_limit.map(|limit| limit.saturating_sub(spent)),
            time_spent: spent,
            retried_after: self.retried_after,
            reused: self.reused,
            has_exited: self.has_exited,
        })
    }

    /// Notes whether a process that has died gave an exit status, which the job's files cannot show.
    pub fn note_exit(&mut self, has_exited: bool) {
        self.has_exited = has_exited;
    }

    /// `has_learned` says that the caller itself now knows how to get further.
    pub fn after(&mut self, ending: Ending, is_cancelled: bool, has_learned: bool) -> Decision {
        let keep_going = self.job.keep_going;
        if ending == Ending::Died && keep_going && !is_cancelled {
            let earlier = std::mem::replace(&mut self.progress, self.job.progress());
            let got_further = has_learned || self.progress.is_beyond(&earlier);
            self.fruitless = if got_further { 0 } else { self.fruitless + 1 };
            self.to_discard.take_if(|stamp| *stamp != self.job.stamp());
        }
        let fruitless = self.fruitless;
        let decision =
            decide(Attempt { ending, keep_going, fruitless, is_cancelled, allocation: None });
        self.has_restarted |= decision == Decision::StartAgain;
        decision
    }

    /// Where the hook was when the last attempt died, such as `positions [4:8]`.
    pub fn place_of_death(&self) -> Option<String> {
        self.job.place_of_death()
    }

    pub(super) fn has_yet_to_overwrite(&self) -> bool {
        self.to_discard.as_ref().is_some_and(|stamp| *stamp == self.job.stamp())
    }

    /// Whether the files tell of a death since the last that [`Supervisor::after`] was given.
    pub(super) fn sees_new_death(&self) -> bool {
        self.job.progress().has_deaths_since(&self.progress)
    }
}
