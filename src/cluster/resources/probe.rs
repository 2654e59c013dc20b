//! One rank's view of its machine.

use serde::{Deserialize, Serialize};

use super::cgroup::{self, Headroom, Quota};
use super::machine::{Machine, sum_of, word_after};
use super::share::Share;
use super::slurm::Allocation;
use super::topology::{BoundSockets, IdList};
use crate::error::{Error, Result};

const MOST_IMAGINED_RANKS: usize = 1_000_000;

/// What bounds one rank's memory and threads, before anything is divided among ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Probe {
    pub host: String,
    /// Without `shared_bytes` and `callers_bytes`.
    pub(super) resident_bytes: u64,
    /// The part of `resident_bytes` that is this rank's alone and cannot be reclaimed.
    pub(super) private_bytes: u64,
    /// The job's arrays in shared memory, which are the same for all ranks of a node.
    pub(super) shared_bytes: u64,
    /// What the user's own program held before it ran this rank.
    pub(super) callers_bytes: u64,
    pub(super) cpus: IdList,
    /// Whether `cpus` leaves out some of the node's.
    pub(super) is_bound: bool,
    pub(super) sockets: Option<BoundSockets>,
    pub(super) node_available_bytes: Option<u64>,
    pub(super) headrooms: Vec<Headroom>,
    pub(super) quotas: Vec<Quota>,
    pub(super) slurm: Allocation,
    /// What it was given when its node was divided among more ranks than its job has.
    pub(super) allotted: Option<Share>,
}

impl Probe {
    /// Call this once MPI has started and the input is open, so that their memory is counted.
    /// Whatever cannot be read sets no limit.
    pub fn of_this_rank() -> Self {
        Self::of(&Machine::real())
    }

    /// The probes of `ranks` ranks on `nodes` machines like this one.
    pub fn on_many(&self, ranks: usize, nodes: usize) -> Result<Vec<Self>> {
        if !(1..=ranks).contains(&nodes) || ranks > MOST_IMAGINED_RANKS {
            return Err(Error::usage(format!(
                "cannot plan for {ranks} rank(s) on {nodes} node(s): each node needs a rank, and \
                 the limit is {MOST_IMAGINED_RANKS} ranks"
            )));
        }
        let on_node =
            |rank| Self { host: format!("node {}", rank * nodes / ranks), ..self.clone() };
        Ok((0..ranks).map(on_node).collect())
    }

    /// This rank, held to the limits and threads of `share`. Its margin is worked out anew.
    pub fn held_to(&self, share: &Share) -> Self {
        Self { host: share.host.clone(), allotted: Some(share.clone()), ..self.clone() }
    }

    /// For a rank that will be [held to](Probe::held_to) a share, and so needs no limits.
    pub fn of_own_process() -> Self {
        let machine = &Machine::for_own_process();
        Self::without_limits(machine, &machine.text("/proc/self/status"))
    }

    /// The threads of a rank that has this node to itself. It spares the look at the memory.
    #[cfg(feature = "embed")]
    pub fn cores() -> usize {
        let machine = &Machine::for_cores();
        let probe = Self::with_cores(machine, &cgroup::tables(machine));
        super::threads::Cores::among(&[&probe]).threads_for(&probe)
    }

    pub(super) fn of(machine: &Machine) -> Self {
        let tables = &cgroup::tables(machine);
        let probe = Self::with_cores(machine, tables);
        Self {
            sockets: BoundSockets::under(&probe.cpus, machine),
            headrooms: cgroup::headrooms(machine, tables),
            ..probe
        }
    }

    fn with_cores(machine: &Machine, tables: &[String; 2]) -> Self {
        // Workers inherit the affinity of the calling thread, which may not be the main one.
        let mut status = machine.text("/proc/thread-self/status");
        if status.is_empty() {
            status = machine.text("/proc/self/status");
        }
        let online = IdList::parse(&machine.text("/sys/devices/system/cpu/online"));
        let cpus = usable_cpus(&status, &online);
        Self {
            is_bound: online.is_empty() || online.iter().any(|cpu| !cpus.contains(cpu)),
            cpus,
            quotas: cgroup::quotas(machine, tables),
            ..Self::without_limits(machine, &status)
        }
    }

    fn without_limits(machine: &Machine, status: &str) -> Self {
        let (bytes, known) = (|key| 1024 * sum_of(status, &[key]), machine.interpreter);
        let not_own = known.callers_resident_bytes + known.mapped_bytes.min(bytes("RssShmem:"));
        Self {
            host: machine.host.clone(),
            resident_bytes: bytes("VmRSS:").saturating_sub(not_own),
            private_bytes: bytes("RssAnon:").saturating_sub(known.callers_private_bytes),
            shared_bytes: known.shared_input_bytes + known.mapped_bytes,
            callers_bytes: known.callers_resident_bytes,
            is_bound: false,
            sockets: None,
            cpus: IdList::parse(""),
            node_available_bytes: machine.available_bytes,
            headrooms: Vec::new(),
            quotas: Vec::new(),
            slurm: Allocation::on(machine),
            allotted: None,
        }
    }
}

/// An affinity mask may name CPUs that are switched off, or not yet plugged in.
fn usable_cpus(status: &str, online: &IdList) -> IdList {
    let allowed = IdList::parse(word_after(status, "Cpus_allowed_list:").unwrap_or_default());
    let usable: IdList =
        allowed.iter().filter(|&cpu| online.is_empty() || online.contains(cpu)).collect();
    if usable.is_empty() {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
    } else {
        usable
    }
}
