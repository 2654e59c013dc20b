//! Submits, watches and cancels jobs. Needs no accounting database.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::process::Command;
use std::time::{Duration, Instant};

use super::command::{self, Failure};
use super::{Delay, Script, environment};
use crate::cluster::Backoff;

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JobId {
    number: u64,
    /// Given where the job went to another cluster.
    cluster: Option<String>,
}

impl JobId {
    pub(crate) fn number(&self) -> u64 {
        self.number
    }
}

impl Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// Where a job is, in Slurm's words.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum QueueState {
    Pending {
        reason: String,
        delay: Delay,
    },
    Active,
    /// Its processes are being ended, after which it may be queued again.
    Completing,
    Ended {
        state: String,
    },
}

impl QueueState {
    fn new(state: &str, partitions: &str, reason: &str) -> Self {
        match state {
            "PENDING" => {
                Self::Pending { reason: reason.to_owned(), delay: Delay::new(reason, partitions) }
            }
            "COMPLETING" => Self::Completing,
            "BOOT_FAIL" | "CANCELLED" | "COMPLETED" | "DEADLINE" | "FAILED" | "NODE_FAIL"
            | "OUT_OF_MEMORY" | "PREEMPTED" | "TIMEOUT" => Self::Ended { state: state.to_owned() },
            _ => Self::Active,
        }
    }
}

pub(crate) fn submit(script: &Script) -> Result<JobId, Failure> {
    let mut sbatch = command::new("sbatch", ["--parsable"]);
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if environment::is_withheld(&name, script) {
            sbatch.env_remove(name);
        }
    }
    let answer = command::run(sbatch, script.to_string().as_bytes(), PATIENCE)?;
    // Sites wrap `sbatch` in scripts that print notices.
    let id = answer.lines().rev().find_map(|line| {
        let (number, cluster) = line.split_once(';').map_or((line, None), |(n, c)| (n, Some(c)));
        Some(JobId { number: number.parse().ok()?, cluster: cluster.map(str::to_owned) })
    });
    id.ok_or_else(|| Failure::Said(format!("sbatch gave no job id: {answer}")))
}

/// The state of each of `jobs`.
pub(crate) fn states(jobs: &[&JobId]) -> Result<Vec<QueueState>, Failure> {
    let mut listings = BTreeMap::new();
    for (cluster, numbers) in by_cluster(jobs) {
        let numbers = numbers.join(",");
        let options = ["--noheader", "--states=all", "--format=%A %T %P %r", "--jobs", &numbers];
        let listing = match run_on(cluster, command::new("squeue", options)) {
            Err(Failure::Said(words)) if words.contains("Invalid job id") => String::new(),
            answer => answer?,
        };
        listings.insert(cluster, listing);
    }
    let state_of = |job: &&JobId| {
        let number = job.to_string();
        let read = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            [id, state, partitions, reason] if id == number => {
                Some(QueueState::new(state, partitions, reason))
            }
            _ => None,
        };
        let state = listings[&job.cluster.as_deref()].lines().find_map(read);
        state.unwrap_or_else(|| QueueState::Ended { state: "no longer in the queue".to_owned() })
    };
    Ok(jobs.iter().map(state_of).collect())
}

/// Cancels those of `jobs` that have not ended.
pub(crate) fn cancel(jobs: &[&JobId]) -> Result<(), Failure> {
    // A cluster that does not answer is no reason to leave the jobs of the others.
    let mut outcome = Ok(());
    for (cluster, numbers) in by_cluster(jobs) {
        let mut scancel = command::new("scancel", ["--quiet"]);
        scancel.args(numbers);
        outcome = outcome.and(run_on(cluster, scancel).map(drop));
    }
    outcome
}

/// Given several clusters, `sbatch` chooses one for each job, and each numbers its jobs by itself.
fn by_cluster<'a>(jobs: &[&'a JobId]) -> BTreeMap<Option<&'a str>, Vec<String>> {
    let mut numbers = BTreeMap::<_, Vec<_>>::new();
    for job in jobs {
        numbers.entry(job.cluster.as_deref()).or_default().push(job.to_string());
    }
    numbers
}

fn run_on(cluster: Option<&str>, mut command: Command) -> Result<String, Failure> {
    if let Some(cluster) = cluster {
        command.arg(format!("--clusters={cluster}")).env_remove("SLURM_CLUSTERS");
    }
    command::run(command, b"", PATIENCE)
}

/// Says when to ask the controller again: soon after a change, and seldom when nothing happens.
pub(crate) struct PollTimer {
    backoff: Backoff,
    next: Instant,
}

impl PollTimer {
    pub(crate) fn new() -> Self {
        let backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
        Self { next: Instant::now() + backoff.pause(), backoff }
    }

    /// Whether it is time, in which case the next wait begins.
    pub(crate) fn is_due(&mut self) -> bool {
        let due = Instant::now() >= self.next;
        if due {
            self.next = Instant::now() + self.backoff.pause();
        }
        due
    }
}
