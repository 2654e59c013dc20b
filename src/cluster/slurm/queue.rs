//! Submits, watches and cancels jobs. Needs no accounting database.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use super::Script;
use super::command::{self, Failure};
use crate::cluster::Backoff;

const PATIENCE: Duration = Duration::from_secs(120);

/// Settings of Slurm's commands, as opposed to facts about the job that they run in.
const SETTINGS: [&str; 3] = ["SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT"];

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
    },
    Active,
    /// Its processes are being ended, after which it may be queued again.
    Completing,
    Ended {
        state: String,
    },
}

impl QueueState {
    fn new(state: &str, reason: &str) -> Self {
        match state {
            "PENDING" => Self::Pending { reason: reason.to_owned() },
            "COMPLETING" => Self::Completing,
            "BOOT_FAIL" | "CANCELLED" | "COMPLETED" | "DEADLINE" | "FAILED" | "NODE_FAIL"
            | "OUT_OF_MEMORY" | "PREEMPTED" | "TIMEOUT" => Self::Ended { state: state.to_owned() },
            _ => Self::Active,
        }
    }
}

pub(crate) fn submit(script: &Script) -> Result<JobId, Failure> {
    let mut sbatch = command::new("sbatch", ["--parsable"]);
    let inside_a_job = std::env::var_os("SLURM_JOB_ID").is_some();
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        // The new job would take the size, memory and ranks of the present one for its own.
        let inherited = ["SLURM_", "SRUN_", "PMI_", "PMIX_"].iter().any(|p| name.starts_with(p))
            && !SETTINGS.iter().any(|setting| name.starts_with(setting));
        if (inside_a_job && inherited) || script.overridden.contains(&name.as_str()) {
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

/// The state of each of `jobs`, which are on one cluster.
pub(crate) fn states(jobs: &[&JobId]) -> Result<Vec<QueueState>, Failure> {
    let Some(first) = jobs.first() else { return Ok(Vec::new()) };
    let numbers = jobs.iter().map(|job| job.to_string()).collect::<Vec<_>>().join(",");
    let options = ["--noheader", "--states=all", "--format=%A %T %r", "--jobs", &numbers];
    let mut squeue = command::new("squeue", options);
    squeue.args(first.cluster.iter().map(|cluster| format!("--clusters={cluster}")));
    let listing = match command::run(squeue, b"", PATIENCE) {
        Err(Failure::Said(words)) if words.contains("Invalid job id") => String::new(),
        answer => answer?,
    };
    let state_of = |job: &&JobId| {
        let fields =
            |line| str::strip_prefix(line, &job.to_string())?.strip_prefix(' ')?.split_once(' ');
        match listing.lines().find_map(fields) {
            Some((state, reason)) => QueueState::new(state, reason),
            None => QueueState::Ended { state: "no longer in the queue".to_owned() },
        }
    };
    Ok(jobs.iter().map(state_of).collect())
}

/// Cancels those of `jobs`, on one cluster, that have not ended.
pub(crate) fn cancel(jobs: &[&JobId]) -> Result<(), Failure> {
    let Some(first) = jobs.first() else { return Ok(()) };
    let mut scancel = command::new("scancel", ["--quiet"]);
    scancel.args(first.cluster.iter().map(|cluster| format!("--clusters={cluster}")));
    scancel.args(jobs.iter().map(|job| job.to_string()));
    command::run(scancel, b"", PATIENCE).map(drop)
}

/// Whether `srun` would start ranks that cannot find each other, unless told `--mpi`.
pub(crate) fn lacks_mpi_default() -> bool {
    let ask =
        || command::run(command::new("scontrol", ["show", "config"]), b"", Duration::from_secs(5));
    let is_none = |line: &str| {
        matches!(
            line.split_whitespace().collect::<Vec<_>>()[..],
            ["MpiDefault", "=", "none" | "(null)"]
        )
    };
    std::env::var_os("SLURM_MPI_TYPE").is_none()
        && ask().is_ok_and(|config| config.lines().any(is_none))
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
