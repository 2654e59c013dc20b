//! What a run did.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::output::{JobState, Status};

/// The outcome of [`Job::run`](super::Job::run). Every rank gets one, but only rank 0's lists the
/// shards and the ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The job as it stands now.
    #[serde(flatten)]
    pub status: Status,
    /// The rank that got this report. Let rank 0 print for all.
    #[serde(skip)]
    pub rank: usize,
    /// The positions that this run computed and committed, failed ones too.
    pub computed: usize,
    /// The positions that earlier runs had computed.
    pub reused: usize,
    /// How many storage chunks of the input this run decoded, on all ranks.
    pub chunks_decoded: u64,
    /// How often a job that follows a scan has updated its output, and otherwise 0.
    #[serde(default)]
    pub rounds: usize,
    /// The wall time.
    pub seconds: f64,
    /// What stopped the run early, if something did.
    pub stopped_by: Option<String>,
    /// What each rank did.
    pub ranks: Vec<RankReport>,
    /// Whether it found a merged file noted as damaged.
    #[serde(skip)]
    pub(crate) has_mended: bool,
}

impl Report {
    /// Of a run that has computed nothing.
    pub(super) fn of(status: Status) -> Self {
        let (rank, computed, reused, chunks_decoded, seconds, stopped_by, ranks) =
            Default::default();
        let (rounds, has_mended) = (0, false);
        Self {
            status,
            rank,
            computed,
            reused,
            chunks_decoded,
            rounds,
            seconds,
            stopped_by,
            ranks,
            has_mended,
        }
    }

    /// That of a follower's round, with those that came before it.
    pub(super) fn after_rounds(mut self, earlier: Option<Self>) -> Self {
        let Some(earlier) = earlier else { return Self { rounds: 1, ..self } };
        self.ranks.resize(self.ranks.len().max(earlier.ranks.len()), RankReport::default());
        self.ranks.iter_mut().zip(earlier.ranks).for_each(|(own, earlier)| own.add_round(earlier));
        Self {
            computed: self.computed + earlier.computed,
            reused: self.reused.min(earlier.reused),
            chunks_decoded: self.chunks_decoded + earlier.chunks_decoded,
            rounds: earlier.rounds + 1,
            has_mended: self.has_mended || earlier.has_mended,
            ..self
        }
    }

    /// A stop counts only if it has left work.
    pub(super) fn with_stop(self, reason: Option<&str>) -> Self {
        let is_partial = self.status.state == JobState::Partial;
        Self { stopped_by: if is_partial { reason.map(str::to_owned) } else { None }, ..self }
    }
}

/// What one rank did. Times are summed over its threads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RankReport {
    /// Its node.
    pub host: String,
    /// The threads that it computed on.
    pub threads: usize,
    /// The memory that it could use for the job.
    pub memory_budget_bytes: u64,
    /// The most memory that its whole process has held.
    pub peak_memory_bytes: u64,
    /// The positions that it computed and committed.
    pub computed: usize,
    /// How many batches it read.
    pub batches: usize,
    /// The positions in the largest of them.
    pub largest_batch: usize,
    /// How many storage chunks of the input it decoded.
    pub chunks_decoded: u64,
    /// Reading and decoding.
    pub read_seconds: f64,
    /// Converting, and in the hook.
    pub compute_seconds: f64,
    /// Writing results and adding to reductions.
    pub write_seconds: f64,
    /// Committing, which runs beside the rest.
    pub commit_seconds: f64,
}

impl RankReport {
    fn add_round(&mut self, earlier: Self) {
        *self = Self {
            host: earlier.host,
            threads: self.threads.max(earlier.threads),
            memory_budget_bytes: self.memory_budget_bytes.max(earlier.memory_budget_bytes),
            peak_memory_bytes: self.peak_memory_bytes.max(earlier.peak_memory_bytes),
            computed: self.computed + earlier.computed,
            batches: self.batches + earlier.batches,
            largest_batch: self.largest_batch.max(earlier.largest_batch),
            chunks_decoded: self.chunks_decoded + earlier.chunks_decoded,
            read_seconds: self.read_seconds + earlier.read_seconds,
            compute_seconds: self.compute_seconds + earlier.compute_seconds,
            write_seconds: self.write_seconds + earlier.write_seconds,
            commit_seconds: self.commit_seconds + earlier.commit_seconds,
        };
    }

    pub(super) fn add_batch(&mut self, positions: usize, reading: Duration) {
        self.batches += 1;
        self.largest_batch = self.largest_batch.max(positions);
        self.read_seconds += reading.as_secs_f64();
    }

    pub(super) fn add_unit(&mut self, computing: Duration, writing: Duration) {
        self.compute_seconds += computing.as_secs_f64();
        self.write_seconds += writing.as_secs_f64();
    }

    pub(super) fn add_commit(&mut self, computed: usize, committing: Duration) {
        self.computed += computed;
        self.commit_seconds += committing.as_secs_f64();
    }
}
