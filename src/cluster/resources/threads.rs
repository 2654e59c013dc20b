//! Divides a node's cores among its ranks.

use std::collections::HashMap;

use super::cgroup::GroupId;
use super::probe::Probe;

/// Who competes for the cores of one node.
pub(super) struct Cores {
    ranks: u64,
    ranks_by_cpu: Vec<u32>,
    ranks_by_group: HashMap<GroupId, u64>,
}

impl Cores {
    pub fn among(probes: &[&Probe]) -> Self {
        let mut ranks_by_cpu = Vec::new();
        for cpu in probes.iter().flat_map(|probe| probe.cpus.iter()) {
            if cpu >= ranks_by_cpu.len() {
                ranks_by_cpu.resize(cpu + 1, 0);
            }
            ranks_by_cpu[cpu] += 1;
        }
        let mut ranks_by_group = HashMap::new();
        for quota in probes.iter().flat_map(|probe| &probe.quotas) {
            *ranks_by_group.entry(quota.group).or_default() += 1;
        }
        Self { ranks: probes.len() as u64, ranks_by_cpu, ranks_by_group }
    }

    pub fn threads_for(&self, probe: &Probe) -> usize {
        let wanted = match probe.slurm.cpus_per_task {
            // Where nothing binds the rank, only Slurm knows how much of the node is the rank's.
            Some(cpus) if !probe.is_bound => cpus,
            Some(cpus) => cpus.min(self.share_of_mask(probe)),
            None => self.share_of_mask(probe),
        };
        let quotas = probe.quotas.iter().map(|it| it.cores / self.ranks_by_group[&it.group]);
        let allocated = probe.slurm.cpus_on_node.map(|cpus| cpus / self.ranks);
        quotas.chain(allocated).fold(wanted, u64::min).max(1) as usize
    }

    /// Each CPU counts for one part in as many as may run on it.
    fn share_of_mask(&self, probe: &Probe) -> u64 {
        let parts = probe.cpus.iter().map(|cpu| 1.0 / f64::from(self.ranks_by_cpu[cpu]));
        // Six sixths add up to just under one.
        (parts.sum::<f64>() + 1e-9) as u64
    }
}
