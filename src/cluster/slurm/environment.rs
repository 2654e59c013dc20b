//! Which of this process's variables must not reach `sbatch`, and through it the new job.

use super::Script;

/// Never passed on. A name that ends in `_` stands for all that begin with it.
const HARMFUL: [&str; 23] = [
    // `sbatch` would start several jobs, split the log, or not return until the job has ended.
    "SBATCH_ARRAY_INX",
    "SBATCH_ERROR",
    "SBATCH_WAIT",
    // These would pass for facts about the new job, wherever Slurm does not set them anew.
    "SLURM_CPUS_PER_TASK",
    "SLURM_MEM_PER_",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_NTASKS_PER_",
    "SLURM_RESTART_COUNT",
    // `srun` would send its output elsewhere, change folder, stop early or misreport its status.
    "SLURM_DEPENDENCY",
    "SLURM_EXIT_ERROR",
    "SLURM_EXIT_IMMEDIATE",
    "SLURM_IMMEDIATE",
    "SLURM_REMOTE_CWD",
    "SLURM_SIGNAL",
    "SLURM_STDERRMODE",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_TIMELIMIT",
    "SLURM_WORKING_DIR",
    "SRUN_ERROR",
    "SRUN_INPUT",
    "SRUN_OUTPUT",
];

/// Inside a job, these describe it. The new one would take its size, memory and ranks for its own.
const OF_THIS_JOB: [&str; 6] =
    ["SLURM_", "SRUN_", "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL"];

/// How those of them begin that are the user's or the site's settings.
const SETTINGS: [&str; 4] = ["SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_PMIX_FENCE"];

/// Whether `variable` is kept from the job that `script` describes.
pub(super) fn is_withheld(variable: &str, script: &Script) -> bool {
    let is_set = |name| std::env::var_os(name).is_some();
    let begins_with_any = |starts: &[&str]| starts.iter().any(|start| variable.starts_with(start));
    // `srun` tells its tasks the type that it used. Elsewhere the variable is somebody's choice.
    let is_setting =
        begins_with_any(&SETTINGS) || (variable == "SLURM_MPI_TYPE" && !is_set("SLURM_STEP_ID"));
    HARMFUL.iter().any(|pattern| matches(pattern, variable))
        || (is_set("SLURM_JOB_ID") && begins_with_any(&OF_THIS_JOB) && !is_setting)
        || script.option_names().any(|option| overrides(variable, option))
}

/// `sbatch` lets a variable win over the script, though the script says what this job needs.
fn overrides(variable: &str, option: &str) -> bool {
    let patterns: &[&str] = match option {
        "mem" | "mem-per-cpu" | "mem-per-gpu" => &["SBATCH_MEM_PER_"],
        "requeue" | "no-requeue" => &["SBATCH_REQUEUE", "SBATCH_NO_REQUEUE"],
        "clusters" | "cluster" => &["SBATCH_CLUSTERS", "SLURM_CLUSTERS"],
        "hint" => &["SBATCH_HINT", "SLURM_HINT"],
        "switches" => &["SBATCH_REQ_SWITCH", "SBATCH_WAIT4SWITCH"],
        "time" => &["SBATCH_TIMELIMIT"],
        _ => &[&format!("SBATCH_{}", option.to_uppercase().replace('-', "_"))],
    };
    patterns.iter().any(|pattern| matches(pattern, variable))
}

fn matches(pattern: &str, variable: &str) -> bool {
    variable == pattern || (pattern.ends_with('_') && variable.starts_with(pattern))
}
