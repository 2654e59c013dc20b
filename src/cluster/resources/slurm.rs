//! What Slurm granted on this node, as its environment variables tell it.
//!
//! They are set alike under `srun`, under `mpirun` in an allocation, and for a program that a
//! batch script starts directly. Slurm's task counts are not used, since only under `srun` are
//! they the number of ranks.

use serde::{Deserialize, Serialize};

use super::machine::Machine;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Allocation {
    pub bytes_per_node: Option<u64>,
    pub bytes_per_cpu: Option<u64>,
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
            cpus_on_node: count("SLURM_CPUS_ON_NODE"),
            cpus_per_task: count("SLURM_CPUS_PER_TASK"),
        }
    }

    /// What `--mem-per-cpu` comes to on a node that runs `ranks`.
    pub fn bytes_for_cpus(&self, ranks: usize) -> Option<u64> {
        let asked = self.cpus_per_task.unwrap_or(1).saturating_mul(ranks as u64);
        Some(self.bytes_per_cpu?.saturating_mul(self.cpus_on_node.unwrap_or(asked)))
    }
}
