//! Made-up `/proc` and `/sys` trees, from the files to the shares.

mod memory;
mod threads;

use std::collections::HashMap;

use super::machine::{Machine, number_after};
use super::{Probe, Share, shares};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

struct Node {
    machine: Machine,
    _folder: tempfile::TempDir,
}

impl Node {
    /// Sixteen CPUs and 64 GiB, with nothing known of sockets or cgroups.
    fn new(host: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let machine = Machine {
            host: host.into(),
            root: folder.path().into(),
            environment: HashMap::new(),
            available_bytes: Some(64 * GIB),
            interpreter: Default::default(),
        };
        let node = Self { machine, _folder: folder };
        node.write("/sys/devices/system/cpu/online", "0-15");
        node
    }

    fn write(&self, path: &str, line: impl std::fmt::Display) {
        let path = self.machine.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{line}\n")).unwrap();
    }

    fn with_variables(mut self, variables: &[(&str, &str)]) -> Self {
        let owned = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        self.machine.environment.extend(owned);
        self
    }

    fn with_cgroup_v2(self) -> Self {
        self.write(
            "/proc/self/mountinfo",
            "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
             30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate",
        );
        self
    }

    /// A rank that may run on `cpus` and holds 18 MiB, of which 4 MiB are private.
    fn rank(&self, cpus: &str) -> Probe {
        let status = format!("VmRSS:\t 18432 kB\nRssAnon:\t 4096 kB\nCpus_allowed_list:\t{cpus}");
        self.write("/proc/self/status", status);
        Probe::of(&self.machine)
    }

    fn rank_in(&self, membership: &str) -> Probe {
        self.write("/proc/self/cgroup", membership);
        self.rank("0-15")
    }

    fn shares(&self, masks: &[&str]) -> Vec<Share> {
        shares(&Vec::from_iter(masks.iter().map(|cpus| self.rank(cpus))), None)
    }
}

#[test]
fn the_real_machine_gives_a_share_through_serialisation() {
    let probe = serde_json::to_string(&Probe::of_this_rank()).unwrap();
    let probe: Probe = serde_json::from_str(&probe).unwrap();
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(probe.host, host.trim());
    assert!(probe.resident_bytes > MIB);
    assert_eq!(probe.cpus.iter().count(), {
        rustix::thread::sched_getaffinity(None).unwrap().count() as usize
    });
    let share = &shares(&[probe], None)[0];
    assert!(share.limits[0].name.ends_with("available") && share.limits[0].bytes > 0);
}

#[test]
fn ten_thousand_ranks_each_get_their_own_nodes_share() {
    let probe = Node::new("").rank("0-15");
    for hosts in [1, 2_500] {
        let on_host = |rank| Probe { host: format!("n{}", rank % hosts), ..probe.clone() };
        let all = shares(&Vec::from_iter((0..10_000).map(on_host)), None);
        assert_eq!(all.len(), 10_000);
        for (rank, share) in all.iter().enumerate() {
            assert_eq!(share.host, format!("n{}", rank % hosts));
            assert_eq!(share.limits[0].ranks, 10_000 / hosts);
        }
    }
}

#[test]
fn the_real_machine_has_the_memory_that_the_kernel_reports() {
    let machine = Machine::real();
    let of_kernel = |key| 1024 * number_after(&machine.text("/proc/meminfo"), key).unwrap();
    // Other programs take and free memory between the two readings.
    let difference = machine.available_bytes.unwrap().abs_diff(of_kernel("MemAvailable:"));
    assert!(difference < of_kernel("MemTotal:") / 10);
}
