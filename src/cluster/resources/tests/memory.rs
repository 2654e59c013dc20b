use super::{GIB, MIB, Node, Share, shares};

fn limits(share: &Share) -> Vec<(&str, u64, usize)> {
    share.limits.iter().map(|limit| (limit.name.as_str(), limit.bytes, limit.ranks)).collect()
}

/// Four CPUs to a socket. Each NUMA node is its CPUs and its available GiB, half of them cache.
fn with_numa(nodes: &[(&str, u64)]) -> Node {
    let node = Node::new("a");
    for cpu in 0..16 {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id");
        node.write(&path, cpu / 4);
    }
    node.write("/sys/devices/system/node/online", format!("0-{}", nodes.len() - 1));
    for (id, (cpus, available)) in nodes.iter().enumerate() {
        let eighths = [
            ("MemTotal", 16),
            ("MemFree", 4),
            ("Active(file)", 1),
            ("Inactive(file)", 2),
            ("Shmem", 5),
            ("SReclaimable", 1),
        ];
        let line = |(key, n)| format!("Node {id} {key}:   {} kB", available * GIB / 1024 / 8 * n);
        let folder = format!("/sys/devices/system/node/node{id}");
        node.write(&format!("{folder}/meminfo"), eighths.map(line).join("\n"));
        node.write(&format!("{folder}/cpulist"), cpus);
    }
    node
}

#[test]
fn shared_arrays_count_once_on_a_node() {
    let mut node = Node::new("a");
    let alone = shares(&[node.rank("0-15"), node.rank("0-15")], Some(GIB)).remove(0);
    node.machine.interpreter.shared_input_bytes = 100 * MIB;
    node.machine.interpreter.mapped_bytes = 200 * MIB;
    // Each rank has touched half of what it has mapped.
    let status = format!("VmRSS: {} kB\nRssShmem: {} kB", 118 << 10, 100 << 10);
    node.write("/proc/self/status", status);
    let probes = [0, 1].map(|_| super::Probe::of(&node.machine));
    assert_eq!(shares(&probes, Some(GIB))[0].budget_bytes, alone.budget_bytes - 150 * MIB);
}

#[test]
fn what_the_caller_holds_counts_only_against_the_limits_of_the_system() {
    let mut node =
        Node::new("a").with_variables(&[("SLURM_JOB_ID", "1"), ("SLURM_MEM_PER_NODE", "4096")]);
    let alone = shares(&[node.rank("0-15")], Some(GIB / 2)).remove(0);
    node.machine.interpreter.callers_resident_bytes = GIB;
    node.write("/proc/self/status", format!("VmRSS: {} kB", (1024 + 18) << 10));
    let share = shares(&[super::Probe::of(&node.machine)], Some(GIB / 2)).remove(0);
    assert_eq!(share.budget_bytes, alone.budget_bytes);
    assert_eq!([&alone, &share].map(|it| it.limits[1].bytes), [4 * GIB, 3 * GIB]);
}

#[test]
fn a_socket_is_the_sum_of_its_numa_nodes_shared_by_the_ranks_on_it() {
    let node = with_numa(&[("0-1", 8), ("2-3", 4), ("4-7", 20), ("", 16)]);
    let all = node.shares(&["0", "1", "2-3", "4-7"]);
    assert_eq!(limits(&all[0]), [("socket 0 available", 12 * GIB, 3)]);
    assert_eq!(limits(&all[3]), [("socket 1 available", 20 * GIB, 1)]);
}

#[test]
fn ranks_that_span_sockets_count_on_each() {
    let node = with_numa(&[("0-3", 16), ("4-7", 16), ("8-11", 16), ("12-15", 16)]);
    let all = node.shares(&["0", "2-5", "8", "0-15"]);
    assert_eq!(limits(&all[0]), [("socket 0 available", 16 * GIB, 3)]);
    assert_eq!(limits(&all[1]), [("sockets 0, 1 available", 32 * GIB, 3)]);
    assert_eq!(limits(&all[2]), [("socket 2 available", 16 * GIB, 2)]);
    assert_eq!(limits(&all[3]), [("node available", 64 * GIB, 4)]);
}

#[test]
fn a_socket_with_no_memory_to_itself_draws_on_the_node() {
    let layouts: [&[(&str, u64)]; 4] = [
        &[("0-3", 0), ("4-7", 32), ("8-11", 32)],
        &[("0-15", 60)],
        &[("0-7", 30), ("8-15", 30)],
        &[("0-1", 30), ("2-3", 30)],
    ];
    for layout in layouts {
        let all = with_numa(layout).shares(&["0"]);
        assert_eq!(limits(&all[0]), [("node available", 64 * GIB, 1)], "{layout:?}");
    }
}

#[test]
fn nodes_differ_and_max_memory_is_per_node() {
    let (large, mut small) = (Node::new("large"), Node::new("small"));
    small.machine.available_bytes = Some(GIB);
    let all = shares(&[large.rank("0"), small.rank("0"), large.rank("1")], Some(4 * GIB));
    assert_eq!(limits(&all[2]), [("node available", 64 * GIB, 2), ("`max_memory`", 4 * GIB, 2)]);
    let totals = Vec::from_iter(all.iter().map(|share| share.budget_bytes + share.margin_bytes));
    assert_eq!(totals, [2 * GIB, GIB, 2 * GIB]);
}

#[test]
fn fifty_mebibytes_leave_a_budget_and_ten_leave_none() {
    let probes = [Node::new("a").rank("0")];
    let share = &shares(&probes, Some(50 * MIB))[0];
    assert_eq!((share.margin_bytes, share.budget_bytes), (29 * MIB, 21 * MIB));
    assert_eq!(shares(&probes, Some(10 * MIB))[0].budget_bytes, 0);
}

#[test]
fn small_changes_in_the_readings_change_no_budget() {
    let mut probe = Node::new("a").rank("0");
    probe.node_available_bytes = Some(20 * GIB + 100 * MIB);
    let before = shares(&[probe.clone()], None)[0].budget_bytes;
    probe.node_available_bytes = Some(20 * GIB + 170 * MIB);
    probe.resident_bytes += 300_000;
    assert_eq!(shares(&[probe], None)[0].budget_bytes, before);
}

#[test]
fn a_machine_that_shows_nothing_asks_for_max_memory() {
    let mut node = Node::new("a");
    node.machine.available_bytes = None;
    let probes = [super::Probe::of(&node.machine)];
    assert_eq!(limits(&shares(&probes, None)[0]), [("unknown memory (give `max_memory`)", 0, 1)]);
    assert_eq!(limits(&shares(&probes, Some(GIB))[0]), [("`max_memory`", GIB, 1)]);
}

#[test]
fn every_level_of_cgroup_v2_counts_and_cache_is_not_in_use() {
    let node = Node::new("a").with_cgroup_v2();
    let group = |name: &str, max: &str, high: &str, current: u64, stat: &str| {
        node.write(&format!("/sys/fs/cgroup/{name}/memory.max"), max);
        node.write(&format!("/sys/fs/cgroup/{name}/memory.high"), high);
        node.write(&format!("/sys/fs/cgroup/{name}/memory.current"), current);
        node.write(&format!("/sys/fs/cgroup/{name}/memory.stat"), stat);
    };
    let cache = format!("file {}\ninactive_file {GIB}\nactive_file {GIB}", 3 * GIB);
    group("job", &(4 * GIB).to_string(), "max", 3 * GIB + 8 * MIB, &cache);
    group("job/step", "max", "max", GIB, "");
    group("job/step/0", &(2 * GIB).to_string(), &GIB.to_string(), 4 * MIB, "");
    group("job/step/1", "max", "max", 4 * MIB, "");
    let all = shares(&[node.rank_in("0::/job/step/0"), node.rank_in("0::/job/step/1")], None);
    let job = ("cgroup /job headroom", 3 * GIB, 2);
    assert_eq!(limits(&all[0])[1..], [("cgroup /job/step/0 headroom", GIB, 1), job]);
    assert_eq!(limits(&all[1])[1..], [job]);
}

#[test]
fn a_group_over_its_limit_leaves_nothing() {
    let node = Node::new("a").with_cgroup_v2();
    node.write("/sys/fs/cgroup/memory.high", GIB);
    node.write("/sys/fs/cgroup/memory.current", 2 * GIB);
    assert_eq!(shares(&[node.rank_in("0::/")], None)[0].budget_bytes, 0);
    // That group does not hold a process that is outside the namespace.
    assert_eq!(shares(&[node.rank_in("0::/../other")], None)[0].limits.len(), 1);
}

#[test]
fn cgroup_v1_is_found_beside_v2_in_a_container_that_hides_its_parents() {
    let node = Node::new("a");
    node.write(
        "/proc/self/mountinfo",
        "30 22 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
         31 22 0:27 /pod/box /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
         32 22 0:28 /pod/other /mnt/other rw - cgroup cgroup rw,memory\n\
         33 22 0:28 /pod/box /mnt/my\\040groups rw master:9 - cgroup cgroup rw,memory",
    );
    let stat = format!("hierarchical_memory_limit {}\ntotal_inactive_file {GIB}", 8 * GIB);
    let unlimited = 9_223_372_036_854_771_712;
    for (name, limit) in [(".", unlimited), ("a:b", unlimited), ("a:b/c", 3 * GIB)] {
        node.write(&format!("/mnt/my groups/{name}/memory.limit_in_bytes"), limit);
        node.write(&format!("/mnt/my groups/{name}/memory.usage_in_bytes"), 2 * GIB + 4 * MIB);
        node.write(&format!("/mnt/my groups/{name}/memory.stat"), &stat);
    }
    let probe = node.rank_in("5:cpuset:/pod/box\n4:memory:/pod/box/a:b/c\n0::/");
    assert_eq!(
        limits(&shares(&[probe], None)[0])[1..],
        [("cgroup /pod/box/a:b/c headroom", 2 * GIB, 1), ("cgroup /pod/box headroom", 7 * GIB, 1)]
    );
}

#[test]
fn containers_on_one_host_do_not_share_a_group_for_having_one_name() {
    let containers = [(); 2].map(|()| Node::new("a").with_cgroup_v2());
    let probes = containers.each_ref().map(|container| {
        container.write("/sys/fs/cgroup/memory.max", GIB);
        container.rank_in("0::/")
    });
    let expected = [("node available", 64 * GIB, 2), ("cgroup / headroom", GIB, 1)];
    assert_eq!(limits(&shares(&probes, None)[1]), expected);
}

#[test]
fn slurms_memory_is_shared_by_the_ranks_that_really_run() {
    let slurm_limits = |variables: &[(&str, &str)], ranks| {
        let node = Node::new("a").with_variables(variables);
        let all = node.with_variables(&[("SLURM_NTASKS", "4")]).shares(&vec!["0-15"; ranks]);
        Vec::from_iter(all[0].limits[1..].iter().map(|it| (it.name.clone(), it.bytes, it.ranks)))
    };
    let per_cpu = ("SLURM_MEM_PER_CPU", "100");
    assert_eq!(slurm_limits(&[("SLURM_MEM_PER_NODE", "0")], 2), []);
    assert_eq!(
        slurm_limits(&[("SLURM_MEM_PER_NODE", "300")], 2),
        [("Slurm --mem".into(), 300 * MIB, 2)]
    );
    assert_eq!(
        slurm_limits(&[per_cpu, ("SLURM_CPUS_ON_NODE", "8"), ("SLURM_CPUS_PER_TASK", "2")], 1),
        [("Slurm --mem-per-cpu".into(), 800 * MIB, 1)]
    );
    assert_eq!(
        slurm_limits(&[per_cpu, ("SLURM_CPUS_PER_TASK", "2")], 3),
        [("Slurm --mem-per-cpu".into(), 600 * MIB, 3)]
    );
}

#[test]
fn memory_given_to_srun_itself_is_read_from_the_resident_limit() {
    let share = |variables: &[(&str, &str)], limit: &str| {
        let node = Node::new("a").with_variables(variables);
        let table =
            format!("Max stack size  8388608  unlimited\nMax resident set  {limit}  {limit}");
        node.write("/proc/self/limits", table);
        node.shares(&["0", "1"]).remove(0)
    };
    let (job, mem) = (("SLURM_JOB_ID", "7"), ("SLURM_MEM_PER_NODE", "400"));
    let (of_job, of_step) = (("Slurm --mem", 400 * MIB, 2), ("Slurm allocation", 200 * MIB, 2));
    assert_eq!(limits(&share(&[job], "209715200"))[1..], [of_step]);
    assert_eq!(limits(&share(&[job, mem], "209715200"))[1..], [of_job, of_step]);
    assert_eq!(limits(&share(&[job, mem], "419430400"))[1..], [of_job]);
    assert_eq!(limits(&share(&[job], "unlimited"))[1..], []);
    assert_eq!(limits(&share(&[], "209715200"))[1..], []);
}
