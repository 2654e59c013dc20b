//! What `mpirun` or `srun` says about this process, read from the environment.

use std::sync::atomic::{AtomicBool, Ordering};

use super::slurm::step_runs_something_else;
use crate::{Error, ErrorKind};

/// Set to `1`, it makes each task of a launcher an independent program.
const ALONE: &str = "SHARDWISE_ALONE";

// `SLURM_NTASKS` and a bare `SLURM_PROCID` are set for any program in a batch script.
const STEP_TASKS: &str = "SLURM_STEP_NUM_TASKS";
const OPEN_MPI_SIZE: &str = "OMPI_COMM_WORLD_SIZE";
/// Only Hydra, the `mpirun` of MPICH and its relatives, sets this.
const RANKS_ON_NODE: &str = "MPI_LOCALNRANKS";
/// With `-pmi-port`, Hydra gives the rank by this name, and no count of all the ranks.
const PORT_RANK: &str = "PMI_ID";

static RANKS_TAKEN: AtomicBool = AtomicBool::new(false);
static REFUSED: AtomicBool = AtomicBool::new(false);

/// From now on this process acts as if it had no launcher: the other ranks have work of their own.
pub(crate) fn work_alone() {
    RANKS_TAKEN.store(true, Ordering::Relaxed);
}

/// A launch that may have several tasks.
#[derive(Debug, PartialEq)]
pub(crate) struct Launch {
    pub(super) rank: usize,
    /// The largest count that any launcher gives. Some give none.
    pub(super) tasks: Option<usize>,
    /// Whether the launcher offers MPI a way to find the other tasks.
    pub(super) connected: bool,
}

impl Launch {
    /// `None` with no launcher or a single task: starting MPI would only cost time.
    pub(crate) fn detect() -> Option<Self> {
        if RANKS_TAKEN.load(Ordering::Relaxed) {
            return None;
        }
        let number = |name: &str| std::env::var(name).ok()?.parse().ok();
        Self::from_variables(number, step_runs_something_else())
    }

    fn from_variables(
        number: impl Fn(&str) -> Option<usize>,
        step_runs_something_else: bool,
    ) -> Option<Self> {
        let by_hydra = number(RANKS_ON_NODE).or(number(PORT_RANK)).is_some();
        let by_mpirun = by_hydra || number(OPEN_MPI_SIZE).is_some();
        if number(ALONE) == Some(1) || (step_runs_something_else && !by_mpirun) {
            return None;
        }
        let ranks: &[&str] = if by_hydra {
            &[PORT_RANK, "PMI_RANK"]
        } else {
            &["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"]
        };
        let mpi_rank = ranks.iter().find_map(|name| number(name));

        let mut counts = vec![number(OPEN_MPI_SIZE), number(RANKS_ON_NODE)];
        // `srun --mpi=pmi2` sets `PMI_SIZE` too, so that may be the step's.
        if by_hydra || !step_runs_something_else {
            counts.push(number("PMI_SIZE"));
        }
        if !step_runs_something_else {
            counts.push(number(STEP_TASKS));
        }
        let mut tasks = counts.into_iter().flatten().max();
        if tasks == Some(1) && by_hydra && number("PMI_SIZE").is_none() {
            // There may be more on other nodes.
            tasks = None;
        }
        tasks.map_or(mpi_rank.is_some(), |tasks| tasks > 1).then(|| Self {
            rank: mpi_rank.or_else(|| number("SLURM_PROCID")).unwrap_or(0),
            tasks,
            connected: mpi_rank.is_some(),
        })
    }

    /// Refuses a launch whose tasks this MPI library cannot connect.
    pub(super) fn unconnected(&self, library: &str) -> Error {
        self.refusal(&format!(
            "{library} cannot connect them, so each would do the whole job. Use that library's \
             own mpirun, or srun with --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH)"
        ))
    }

    /// Open MPI would abort, once for each task, with advice on how to rebuild it.
    pub(super) fn would_abort(&self, library: &str) -> bool {
        !self.connected && library.starts_with("Open MPI")
    }

    /// Whether MPI has made a world of one task where there are several.
    pub(super) fn is_missed_by(&self, world_size: usize) -> bool {
        world_size == 1 && (self.tasks.is_some() || self.rank > 0)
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

    type Seen = Option<(usize, Option<usize>, bool)>;

    fn detect_in(variables: &[(&str, usize)], step_runs_something_else: bool) -> Seen {
        let number = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1);
        let launch = Launch::from_variables(number, step_runs_something_else)?;
        Some((launch.rank, launch.tasks, launch.connected))
    }

    fn detect(variables: &[(&str, usize)]) -> Seen {
        detect_in(variables, false)
    }

    #[test]
    fn in_a_step_of_shells_or_daemons_only_mpirun_counts() {
        let step = [(STEP_TASKS, 4), ("PMI_SIZE", 4), ("PMI_RANK", 0), ("PMIX_RANK", 0)];
        let within = |own: &[(&str, usize)]| detect_in(&[own, &step].concat(), true);
        assert_eq!(within(&[]), None);
        assert_eq!(within(&[(OPEN_MPI_SIZE, 1), ("OMPI_COMM_WORLD_RANK", 0)]), None);
        assert_eq!(within(&[(RANKS_ON_NODE, 1), ("PMI_SIZE", 1)]), None);
        let hydra = [(RANKS_ON_NODE, 1), ("PMI_SIZE", 2), ("PMI_RANK", 1)];
        assert_eq!(within(&hydra), Some((1, Some(2), true)));
    }

    #[test]
    fn hydra_with_a_port_gives_a_rank_but_no_total() {
        assert_eq!(detect(&[(PORT_RANK, 1), (RANKS_ON_NODE, 2)]), Some((1, Some(2), true)));
        let one_for_each_node = [(PORT_RANK, 1), (RANKS_ON_NODE, 1), (STEP_TASKS, 1)];
        assert_eq!(detect(&one_for_each_node), Some((1, None, true)));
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
