//! What `mpirun` or `srun` says about this process, read from the environment.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, ErrorKind};

/// Set to `1`, it makes each task of a launcher an independent program.
const ALONE: &str = "SHARDWISE_ALONE";

// `SLURM_NTASKS` and a bare `SLURM_PROCID` are set for any program in a batch script.
const STEP_TASKS: &str = "SLURM_STEP_NUM_TASKS";
const TASK_COUNTS: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", STEP_TASKS];
const RANKS: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

static RANKS_TAKEN: AtomicBool = AtomicBool::new(false);
static REFUSED: AtomicBool = AtomicBool::new(false);

/// From now on this process acts as if it had no launcher: the other ranks have work of their own.
pub(crate) fn work_alone() {
    RANKS_TAKEN.store(true, Ordering::Relaxed);
}

/// A launch that may have several tasks.
#[derive(Debug, PartialEq)]
pub(crate) struct Launch {
    rank: usize,
    /// The largest count that any launcher gives. Some give none.
    pub(super) tasks: Option<usize>,
    /// Whether the launcher offers MPI a way to find the other tasks.
    pub(super) connected: bool,
}

impl Launch {
    /// `None` with no launcher or a single task: starting MPI would only cost time.
    pub(crate) fn detect() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok()?.parse().ok())
            .filter(|_| !RANKS_TAKEN.load(Ordering::Relaxed))
    }

    fn from_variables(number: impl Fn(&str) -> Option<usize>) -> Option<Self> {
        let tasks = TASK_COUNTS.into_iter().filter_map(&number).max();
        let mpi_rank = RANKS.into_iter().find_map(&number);
        let several = tasks.map_or(mpi_rank.is_some(), |tasks| tasks > 1);
        (several && number(ALONE) != Some(1)).then(|| Self {
            rank: mpi_rank.or_else(|| number("SLURM_PROCID")).unwrap_or(0),
            tasks,
            connected: mpi_rank.is_some(),
        })
    }

    /// Refuses a launch in which every task would do the whole job, into the same files.
    pub(super) fn refusal(&self, cause_and_fix: &str) -> Error {
        REFUSED.store(true, Ordering::Relaxed);
        let tasks = self.tasks.map_or("several".to_owned(), |tasks| tasks.to_string());
        Error::of_kind(
            ErrorKind::Cluster,
            format!(
                "the launcher started {tasks} tasks, but {cause_and_fix}. \
                 If the tasks are meant to be independent programs, set {ALONE}=1"
            ),
        )
    }
}

/// If so, nothing connects the tasks, and none can wait for another.
pub(crate) fn launch_was_refused() -> bool {
    REFUSED.load(Ordering::Relaxed)
}

/// This process's rank among several, known without starting MPI.
pub(crate) fn launcher_rank() -> Option<usize> {
    Launch::detect().map(|launch| launch.rank)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(variables: &[(&str, usize)]) -> Option<(usize, Option<usize>, bool)> {
        let number = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1);
        Launch::from_variables(number).map(|launch| (launch.rank, launch.tasks, launch.connected))
    }

    #[test]
    fn a_batch_script_or_a_single_task_is_no_launch() {
        assert_eq!(detect(&[]), None);
        assert_eq!(detect(&[("SLURM_NTASKS", 8), ("SLURM_PROCID", 0)]), None);
        assert_eq!(detect(&[(STEP_TASKS, 1), ("PMIX_RANK", 0)]), None);
        assert_eq!(detect(&[(STEP_TASKS, 4), ("PMIX_RANK", 1), (ALONE, 1)]), None);
    }

    #[test]
    fn the_rank_that_mpi_will_give_comes_before_the_task_of_the_step() {
        let step = [(STEP_TASKS, 2), ("SLURM_PROCID", 1)];
        assert_eq!(detect(&step), Some((1, Some(2), false)));
        let nested = [step[0], step[1], ("OMPI_COMM_WORLD_SIZE", 8), ("OMPI_COMM_WORLD_RANK", 5)];
        assert_eq!(detect(&nested), Some((5, Some(8), true)));
        assert_eq!(detect(&[("PMIX_RANK", 3)]), Some((3, None, true)));
    }
}
