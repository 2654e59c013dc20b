//! What Slurm granted on this node.
//!
//! The variables are set alike under `srun`, under `mpirun` in an allocation, and for a program that a
//! batch script starts directly. Slurm's task counts are not used, since only under `srun` are
//! they the number of ranks.

use serde::{Deserialize, Serialize};

use super::machine::{Machine, number_after};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Allocation {
    bytes_per_node: Option<u64>,
    bytes_per_cpu: Option<u64>,
    step_bytes: Option<u64>,
    pub cpus_on_node: Option<u64>,
    pub cpus_per_task: Option<u64>,
}

impl Allocation {
    pub fn on(machine: &Machine) -> Self {
        // Zero is Slurm's way to ask for all there is.
        let count = |name: &str| machine.environment.get(name)?.parse().ok().filter(|&n| n > 0);
        let mebibytes = |name| count(name).map(|n: u64| n.saturating_mul(1 << 20));
        Self {
            bytes_per_node: mebibytes("SLURM_MEM_PER_NODE"),
            bytes_per_cpu: mebibytes("SLURM_MEM_PER_CPU"),
            step_bytes: count("SLURM_JOB_ID").and_then(|_| resident_limit(machine)),
            cpus_on_node: count("SLURM_CPUS_ON_NODE"),
            cpus_per_task: count("SLURM_CPUS_PER_TASK"),
        }
    }

    /// The amounts, by name, that a node running `ranks` must stay within.
    pub fn memory(&self, ranks: usize) -> [(&'static str, Option<u64>); 3] {
        let asked = self.cpus_per_task.unwrap_or(1).saturating_mul(ranks as u64);
        let cpus = self.cpus_on_node.unwrap_or(asked);
        let for_cpus = self.bytes_per_cpu.map(|bytes| bytes.saturating_mul(cpus));
        let is_news = |bytes: &u64| ![self.bytes_per_node, for_cpus].contains(&Some(*bytes));
        [
            ("Slurm --mem", self.bytes_per_node),
            ("Slurm --mem-per-cpu", for_cpus),
            ("Slurm allocation", self.step_bytes.filter(is_news)),
        ]
    }
}

/// Slurm sets `RLIMIT_RSS` to the step's memory on this node. In 22.05 that is the only trace of
/// a site's default, or of a `--mem` or `--mem-per-cpu` given to `srun` itself.
fn resident_limit(machine: &Machine) -> Option<u64> {
    let limits = machine.text("/proc/self/limits");
    number_after(limits.lines().find(|line| line.starts_with("Max resident set"))?, "set")
}
