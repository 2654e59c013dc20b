use super::{Node, Share, shares};

fn threads(all: Vec<Share>) -> Vec<usize> {
    all.iter().map(|share| share.threads).collect()
}

#[test]
fn overlapping_masks_split_their_cores() {
    let node = Node::new("a");
    assert_eq!(threads(node.shares(&["0-15"])), [16]);
    assert_eq!(threads(node.shares(&["0-15"; 3])), [5; 3]);
    assert_eq!(threads(node.shares(&["0-11"; 6])), [2; 6]);
    assert_eq!(threads(node.shares(&["0-3,8-11", "4-7", "4-7", "12"])), [8, 2, 2, 1]);
    assert_eq!(threads(node.shares(&["0-7", "4-15"])), [6, 10]);
    assert_eq!(threads(node.shares(&["0-1"; 5])), [1; 5]);
}

#[test]
fn only_online_cpus_and_ranks_on_the_same_host_count() {
    let probes = [Node::new("a").rank("0-255"), Node::new("b").rank("0-15")];
    assert_eq!(threads(shares(&probes, None)), [16, 16]);
}

#[test]
fn every_level_of_cgroup_v2_quota_is_shared_by_its_members() {
    let node = Node::new("a").with_cgroup_v2();
    node.write("/sys/fs/cgroup/job/cpu.max", "650000 100000");
    node.write("/sys/fs/cgroup/job/0/cpu.max", "max 100000");
    node.write("/sys/fs/cgroup/job/1/cpu.max", "50000 100000");
    let probes = [node.rank_in("0::/job/0"), node.rank_in("0::/job/1")];
    assert_eq!(threads(shares(&probes, None)), [3, 1]);
}

#[test]
fn a_cgroup_v1_quota_is_followed() {
    let node = Node::new("a");
    node.write("/proc/self/mountinfo", "31 22 0:27 / /cg rw - cgroup cgroup rw,cpu,cpuacct");
    for (name, quota) in [("job", 200_000), ("job/task", -1)] {
        node.write(&format!("/cg/{name}/cpu.cfs_quota_us"), quota);
        node.write(&format!("/cg/{name}/cpu.cfs_period_us"), 50_000);
    }
    let probe = node.rank_in("3:cpuset:/\n2:cpu,cpuacct:/job/task");
    assert_eq!(threads(shares(&[probe], None)), [4]);
}

#[test]
fn cpus_per_task_is_followed_within_the_allocation_and_the_binding() {
    let job = |per_task, on_node| {
        let variables = [("SLURM_CPUS_PER_TASK", per_task), ("SLURM_CPUS_ON_NODE", on_node)];
        Node::new("a").with_variables(&variables)
    };
    assert_eq!(threads(job("3", "6").shares(&["0-15"; 2])), [3, 3]);
    assert_eq!(threads(job("12", "24").shares(&["0-15"; 2])), [12, 12]);
    assert_eq!(threads(job("3", "8").shares(&["0-3", "4-7"])), [3, 3]);
    // mpirun may bind more tightly than Slurm, or start more ranks than there are tasks.
    assert_eq!(threads(job("4", "8").shares(&["0", "1"])), [1, 1]);
    assert_eq!(threads(job("4", "8").shares(&["0-15"; 4])), [2; 4]);
}

#[test]
fn a_program_alone_in_a_batch_script_uses_the_jobs_cpus_on_its_node() {
    let variables = [("SLURM_NTASKS", "8"), ("SLURM_CPUS_ON_NODE", "4")];
    assert_eq!(threads(Node::new("a").with_variables(&variables).shares(&["0-15"])), [4]);
}
