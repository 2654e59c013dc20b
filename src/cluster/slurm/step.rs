//! What the tasks of the Slurm step around this process are. Every descendant of a task inherits
//! the step's variables, so those alone do not say whether the other tasks run this program too.

use std::fs;
use std::time::Duration;

use super::command;

/// How the names begin of the daemons that Open MPI's and MPICH's `mpirun` start on each node.
const MPI_DAEMONS: [&str; 4] = ["orted", "prted", "hydra_", "pmi_proxy"];

/// Whether the step's tasks are the daemons of an `mpirun`, or a shell that somebody types into.
pub(crate) fn step_runs_something_else() -> bool {
    let task = std::env::var("SLURM_TASK_PID").ok().and_then(|pid| pid.parse().ok());
    let Some(task) = task.filter(|&task| task != std::process::id()) else { return false };
    let is_daemon = |name: String| MPI_DAEMONS.iter().any(|daemon| name.starts_with(daemon));
    fact(task, "Name").is_some_and(is_daemon)
        || (std::env::var_os("SLURM_PTY_PORT").is_some() && descends_from_interactive_shell(task))
}

/// Looks no further up than `task`. Under `srun --pty` only task 0 has the terminal, so the shells
/// of the others end at once, whereas a script runs in every task.
fn descends_from_interactive_shell(task: u32) -> bool {
    let parent = |&pid: &u32| if pid == task { None } else { parent_of(pid) };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent).any(controls_jobs)
}

/// An interactive shell ignores Ctrl-Z, which is meant for the command that it runs.
fn controls_jobs(pid: u32) -> bool {
    let ignored = fact(pid, "SigIgn").and_then(|mask| u128::from_str_radix(&mask, 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (libc::SIGTSTP - 1)) != 0)
}

pub(crate) fn parent_of(pid: u32) -> Option<u32> {
    fact(pid, "PPid")?.parse().ok()
}

/// Unless the user has chosen one, that is the name of the program that `srun` was given.
pub(crate) fn step_name() -> Option<String> {
    let [job, step] = ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(|name| std::env::var(name).ok());
    let steps = format!("--steps={}.{}", job?, step?);
    let squeue = command::new("squeue", ["--noheader", &steps, "--format=%j"]);
    command::run(squeue, b"", Duration::from_secs(5)).ok()
}

fn fact(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}
