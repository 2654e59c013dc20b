//! The CPUs that a rank may run on, and the memory that lies next to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::machine::{Machine, number_in, sum_of, text_of};

/// A set of CPUs or NUMA nodes, as the kernel lists them: `0-3,8`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct IdList(Vec<RangeInclusive<usize>>);

impl IdList {
    pub fn parse(text: &str) -> Self {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        Self(text.trim().split(',').filter_map(range).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().cloned().flatten()
    }

    pub fn contains(&self, id: usize) -> bool {
        self.0.iter().any(|range| range.contains(&id))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<usize> for IdList {
    fn from_iter<I: IntoIterator<Item = usize>>(ids: I) -> Self {
        let mut ranges: Vec<RangeInclusive<usize>> = Vec::new();
        for id in ids {
            match ranges.last_mut() {
                Some(last) if last.end() + 1 == id => *last = *last.start()..=id,
                _ => ranges.push(id..=id),
            }
        }
        Self(ranges)
    }
}

/// The sockets that a rank is bound to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BoundSockets {
    pub ids: BTreeSet<u64>,
    pub available_bytes: u64,
}

impl BoundSockets {
    /// `None` where a rank on `cpus` draws on the whole node: it lies on every socket, or on one
    /// with no memory to itself, or the kernel does not say.
    pub fn under(cpus: &IdList, machine: &Machine) -> Option<Self> {
        let available = available_by_socket(machine)?;
        let ids = sockets_of(cpus, machine)?;
        let bytes: u64 = ids.iter().map(|id| available.get(id)).sum::<Option<u64>>()?;
        let available_bytes = bytes.min(machine.available_bytes.unwrap_or(u64::MAX));
        (!ids.is_empty() && ids.len() < available.len()).then_some(Self { ids, available_bytes })
    }
}

fn sockets_of(cpus: &IdList, machine: &Machine) -> Option<BTreeSet<u64>> {
    let folder = machine.path("/sys/devices/system/cpu");
    let socket = |cpu| number_in(&folder.join(format!("cpu{cpu}/topology/physical_package_id")));
    cpus.iter().map(socket).collect()
}

/// Has only the sockets that own a NUMA node with memory.
fn available_by_socket(machine: &Machine) -> Option<BTreeMap<u64, u64>> {
    let folder = machine.path("/sys/devices/system/node");
    let nodes = IdList::parse(&text_of(&folder.join("online")));
    // With one NUMA node no socket has memory to itself; spare the reading of a file per CPU.
    nodes.iter().nth(1)?;
    let online = IdList::parse(&machine.text("/sys/devices/system/cpu/online"));
    let mut available = BTreeMap::new();
    for node in nodes.iter() {
        let read = |name| text_of(&folder.join(format!("node{node}/{name}")));
        let cpus = IdList::parse(&read("cpulist"));
        let cpus = cpus.iter().filter(|&cpu| online.contains(cpu)).collect();
        let meminfo = read("meminfo");
        if let [socket] = Vec::from_iter(sockets_of(&cpus, machine)?)[..]
            && sum_of(&meminfo, &["MemTotal:"]) > 0
        {
            // A NUMA node has no MemAvailable; these are its parts.
            let parts = ["MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"];
            *available.entry(socket).or_default() += 1024 * sum_of(&meminfo, &parts);
        }
    }
    Some(available)
}
