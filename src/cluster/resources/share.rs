//! Divides each node's memory among its ranks.

use crate::option::names::MAX_MEMORY;
use std::collections::{BTreeSet, HashMap};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::cgroup::GroupId;
use super::probe::Probe;
use super::threads::Cores;

const MIB: u64 = 1 << 20;
/// For what libhdf5, thread stacks and the allocator take after the probe.
const ALLOWANCE: u64 = 8 * MIB;
/// Coarse enough that a rank's resident size mostly rounds the same way from run to run.
pub(crate) const RESIDENT_STEP: u64 = 4 * MIB;
/// For page tables and fragmentation, which grow with the memory in use.
const OVERHEAD_PERCENT: u64 = 3;

/// What one rank may use, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    pub host: String,
    pub limits: Vec<Limit>,
    /// Set aside for the program itself, and for its part of the arrays in shared memory.
    pub margin_bytes: u64,
    /// Those arrays, for all ranks of the node.
    pub shared_bytes: u64,
    /// The least of the limits' `bytes / ranks`, less the margin.
    pub budget_bytes: u64,
    pub threads: usize,
}

/// An amount of memory, and the number of ranks that share it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Limit {
    pub name: String,
    pub bytes: u64,
    pub ranks: usize,
}

/// Every rank's share, in the order of `probes`. `max_memory` is per node.
pub(crate) fn shares(probes: &[Probe], max_memory: Option<u64>) -> Vec<Share> {
    let mut by_host: HashMap<&str, Vec<&Probe>> = HashMap::new();
    for probe in probes {
        by_host.entry(&probe.host).or_default().push(probe);
    }
    let nodes: HashMap<&str, (NodeMemory, Cores)> = by_host
        .iter()
        .map(|(&host, probes)| (host, (NodeMemory::among(probes), Cores::among(probes))))
        .collect();
    let share = |probe: &Probe| {
        let (memory, cores) = &nodes[probe.host.as_str()];
        let (limits, threads) = match &probe.allotted {
            Some(share) => (share.limits.clone(), share.threads),
            None => (memory.limits_for(probe, max_memory), cores.threads_for(probe)),
        };
        let parts = limits.iter().map(|it| (it.bytes / it.ranks as u64, it.ranks as u64));
        let (least, ranks) = parts.min_by_key(|&(bytes, _)| bytes).unwrap_or((0, 1));
        let margin_bytes = margin(probe.resident_bytes, least) + memory.shared_bytes / ranks;
        Share {
            host: probe.host.clone(),
            limits,
            margin_bytes,
            shared_bytes: memory.shared_bytes,
            budget_bytes: least.saturating_sub(margin_bytes),
            threads,
        }
    };
    probes.iter().map(share).collect()
}

impl Share {
    /// What each of so many jobs gets, if the rank runs them at once.
    pub fn divided(&self, jobs: usize) -> Self {
        let limits = self.limits.iter().map(|it| Limit { ranks: it.ranks * jobs, ..it.clone() });
        Self {
            limits: limits.collect(),
            budget_bytes: self.budget_bytes / jobs as u64,
            threads: self.threads.div_ceil(jobs),
            ..self.clone()
        }
    }

    fn tightest(&self) -> Option<&Limit> {
        self.limits.iter().min_by_key(|limit| limit.bytes / limit.ranks as u64)
    }

    /// A sentence that says where the budget comes from, if there is a limit.
    pub fn origin(&self) -> Option<String> {
        let Limit { name, bytes, ranks } = self.tightest()?;
        let shared = self.shared_bytes / *ranks as u64;
        let [bytes, own] = [*bytes, self.margin_bytes - shared].map(ByteSize);
        let arrays = match shared {
            0 => String::new(),
            _ => format!(" and {} for its part of the arrays in memory", ByteSize(shared)),
        };
        Some(format!(
            "The budget is {name} ({bytes}) over {ranks} rank(s), less {own} for the program{arrays}."
        ))
    }

    /// About how many MiB its tightest limit would need to leave `budget`, if there is a limit.
    pub fn mebibytes_for(&self, budget: u64) -> Option<u64> {
        let limit = self.tightest()?;
        let each = budget.saturating_add(self.margin_bytes + RESIDENT_STEP).div_ceil(MIB);
        Some((each * 100).div_ceil(100 - OVERHEAD_PERCENT) * limit.ranks as u64)
    }
}

fn margin(resident_bytes: u64, share_bytes: u64) -> u64 {
    let overhead = share_bytes / 100 * OVERHEAD_PERCENT;
    resident_bytes.next_multiple_of(RESIDENT_STEP) + ALLOWANCE + overhead / MIB * MIB
}

/// Keeps the six leading bits of a reading, so that a machine's small stirrings change no plan.
fn steady(bytes: u64) -> u64 {
    let dropped = (u64::BITS - bytes.leading_zeros()).saturating_sub(6);
    bytes >> dropped << dropped
}

/// Who competes for the memory of one node. Ranks read at different moments, and the least
/// hopeful reading counts for them all.
#[derive(Default)]
struct NodeMemory<'p> {
    ranks: usize,
    available_bytes: Option<u64>,
    /// The margins stand for these, so what the system reports as free gets them back.
    shared_bytes: u64,
    callers_bytes: u64,
    unbound_ranks: usize,
    by_sockets: HashMap<&'p BTreeSet<u64>, SocketUse>,
    by_group: HashMap<GroupId, GroupUse>,
}

struct SocketUse {
    ranks: usize,
    available_bytes: u64,
}

#[derive(Default)]
struct GroupUse {
    ranks: usize,
    used_bytes: u64,
    used_by_ranks_bytes: u64,
}

impl<'p> NodeMemory<'p> {
    fn among(probes: &[&'p Probe]) -> Self {
        let mut memory = Self {
            ranks: probes.len(),
            available_bytes: probes.iter().filter_map(|probe| probe.node_available_bytes).min(),
            shared_bytes: probes.iter().map(|probe| probe.shared_bytes).max().unwrap_or(0),
            callers_bytes: probes.iter().map(|probe| probe.callers_bytes).sum(),
            unbound_ranks: probes.iter().filter(|probe| probe.sockets.is_none()).count(),
            ..Self::default()
        };
        for probe in probes {
            if let Some(sockets) = &probe.sockets {
                let unused = SocketUse { ranks: 0, available_bytes: u64::MAX };
                let total = memory.by_sockets.entry(&sockets.ids).or_insert(unused);
                total.ranks += 1;
                total.available_bytes = total.available_bytes.min(sockets.available_bytes);
            }
            for headroom in &probe.headrooms {
                let total = memory.by_group.entry(headroom.group).or_default();
                total.ranks += 1;
                total.used_bytes = total.used_bytes.max(headroom.used_bytes);
                total.used_by_ranks_bytes += probe.private_bytes;
            }
        }
        memory
    }

    fn limits_for(&self, probe: &Probe, max_memory: Option<u64>) -> Vec<Limit> {
        let mut limits = Vec::from_iter(match &probe.sockets {
            Some(sockets) => Some(self.socket_limit(&sockets.ids)),
            None => {
                let available = self.available_bytes.map(|it| steady(it + self.shared_bytes));
                self.node_limit("node available", available)
            }
        });
        limits.extend(probe.headrooms.iter().map(|headroom| {
            let total = &self.by_group[&headroom.group];
            // The margin already stands for what the ranks themselves hold.
            let used_by_others =
                total.used_bytes.saturating_sub(total.used_by_ranks_bytes + self.shared_bytes);
            Limit {
                name: format!("cgroup {} headroom", headroom.name),
                bytes: steady(headroom.limit_bytes.saturating_sub(used_by_others)),
                ranks: total.ranks,
            }
        }));
        let granted = probe.slurm.memory(self.ranks).into_iter();
        limits.extend(granted.filter_map(|(name, bytes)| {
            self.node_limit(name, bytes.map(|it| it.saturating_sub(self.callers_bytes)))
        }));
        limits.extend(self.node_limit(&MAX_MEMORY.to_string(), max_memory));
        if limits.is_empty() {
            limits.extend(self.node_limit(&format!("unknown memory (give {MAX_MEMORY})"), Some(0)));
        }
        limits
    }

    fn node_limit(&self, name: &str, bytes: Option<u64>) -> Option<Limit> {
        Some(Limit { name: name.into(), bytes: bytes?, ranks: self.ranks })
    }

    /// Every rank that may take memory from these sockets counts, so no socket is promised twice.
    fn socket_limit(&self, ids: &BTreeSet<u64>) -> Limit {
        let overlapping = self.by_sockets.iter().filter(|(other, _)| !other.is_disjoint(ids));
        let numbers = Vec::from_iter(ids.iter().map(u64::to_string)).join(", ");
        Limit {
            name: format!("socket{} {numbers} available", if ids.len() > 1 { "s" } else { "" }),
            bytes: steady(self.by_sockets[ids].available_bytes + self.shared_bytes),
            ranks: self.unbound_ranks + overlapping.map(|(_, total)| total.ranks).sum::<usize>(),
        }
    }
}
