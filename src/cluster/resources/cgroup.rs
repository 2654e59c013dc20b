//! The limits of the control groups, v1 and v2, that a rank is nested in.

use std::cell::LazyCell;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::machine::{Machine, number_after, number_in, sum_of, text_of};

/// Version 1 writes "no limit" as a number close to 2⁶³.
const UNLIMITED: u64 = 1 << 62;

/// The device and inode of a group's folder. Ranks in separate containers may know different
/// groups by one name, and one group by different names.
pub(super) type GroupId = (u64, u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Headroom {
    pub group: GroupId,
    pub name: String,
    pub limit_bytes: u64,
    /// Without what the kernel would reclaim before it killed anything.
    pub used_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Quota {
    pub group: GroupId,
    pub cores: u64,
}

/// The groups that this process is in, and where they are mounted.
pub(super) fn tables(machine: &Machine) -> [String; 2] {
    ["/proc/self/cgroup", "/proc/self/mountinfo"].map(|path| machine.text(path))
}

pub(super) fn headrooms(machine: &Machine, tables: &[String; 2]) -> Vec<Headroom> {
    groups(machine, tables, "memory").iter().filter_map(ControlGroup::headroom).collect()
}

pub(super) fn quotas(machine: &Machine, tables: &[String; 2]) -> Vec<Quota> {
    groups(machine, tables, "cpu").iter().filter_map(ControlGroup::quota).collect()
}

#[derive(Clone, Copy)]
enum Version {
    V1,
    V2,
}

struct ControlGroup {
    version: Version,
    id: GroupId,
    name: PathBuf,
    folder: PathBuf,
    is_outermost: bool,
}

impl ControlGroup {
    fn number(&self, file: &str) -> Option<u64> {
        number_in(&self.folder.join(file))
    }

    fn headroom(&self) -> Option<Headroom> {
        // The kernel is slow to add this up, and most groups have no limit.
        let stat = LazyCell::new(|| text_of(&self.folder.join("memory.stat")));
        let (limits, charged, reclaimable): (_, _, &[_]) = match self.version {
            Version::V1 => (
                [
                    self.number("memory.limit_in_bytes"),
                    // The only trace of the groups that a container hides.
                    if self.is_outermost {
                        number_after(&stat, "hierarchical_memory_limit")
                    } else {
                        None
                    },
                ],
                "memory.usage_in_bytes",
                &["total_active_file", "total_inactive_file"],
            ),
            Version::V2 => (
                [self.number("memory.max"), self.number("memory.high")],
                "memory.current",
                &["active_file", "inactive_file", "slab_reclaimable"],
            ),
        };
        Some(Headroom {
            group: self.id,
            name: self.name.display().to_string(),
            limit_bytes: limits.into_iter().flatten().min().filter(|&bytes| bytes < UNLIMITED)?,
            used_bytes: self
                .number(charged)
                .unwrap_or(0)
                .saturating_sub(sum_of(&stat, reclaimable)),
        })
    }

    fn quota(&self) -> Option<Quota> {
        // "No quota" is -1 or "max", neither of which parses.
        let (time, period): (u64, u64) = match self.version {
            Version::V1 => (self.number("cpu.cfs_quota_us")?, self.number("cpu.cfs_period_us")?),
            Version::V2 => {
                let text = text_of(&self.folder.join("cpu.max"));
                let (time, period) = text.trim().split_once(' ')?;
                (time.parse().ok()?, period.parse().ok()?)
            }
        };
        Some(Quota { group: self.id, cores: time.checked_div(period)? })
    }
}

/// This process's group for `controller`, then each visible group around it.
fn groups(
    machine: &Machine,
    [memberships, mounts]: &[String; 2],
    controller: &str,
) -> Vec<ControlGroup> {
    let Some((version, own)) = membership(memberships, controller) else {
        return Vec::new();
    };
    let through = |(top, mount_point): (PathBuf, String)| -> Vec<ControlGroup> {
        let group = |name: &Path| {
            let folder = machine.path(&mount_point).join(name.strip_prefix(&top).ok()?);
            let id = folder.metadata().map(|found| (found.dev(), found.ino())).ok()?;
            Some(ControlGroup { version, id, name: name.into(), folder, is_outermost: name == top })
        };
        own.ancestors().filter_map(group).collect()
    };
    let mounts = mounts.lines().filter_map(|line| mount(line, version, controller));
    mounts.map(through).max_by_key(Vec::len).unwrap_or_default()
}

/// A controller belongs to version 2 unless a version 1 hierarchy has claimed it.
fn membership(table: &str, controller: &str) -> Option<(Version, PathBuf)> {
    let path_under = |wanted: &str| {
        table.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            lists(controllers, wanted).then(|| PathBuf::from(path))
        })
    };
    let (version, path) = match path_under(controller) {
        Some(path) => (Version::V1, path),
        None => (Version::V2, path_under("")?),
    };
    // A process outside its cgroup namespace can see none of its own groups.
    path.components().all(|part| part != Component::ParentDir).then_some((version, path))
}

/// The group at the top of a mount, and the mount point, if this line of `mountinfo` is for
/// the controller's hierarchy.
fn mount(line: &str, version: Version, controller: &str) -> Option<(PathBuf, String)> {
    let (place, file_system) = line.split_once(" - ")?;
    let mut file_system = file_system.split(' ');
    let (kind, options) = (file_system.next()?, file_system.nth(1)?);
    let is_wanted = match version {
        Version::V1 => kind == "cgroup" && lists(options, controller),
        Version::V2 => kind == "cgroup2",
    };
    let mut place = place.split(' ').skip(3).map(unescape);
    is_wanted.then_some((place.next()?.into(), place.next()?))
}

fn lists(comma_separated: &str, wanted: &str) -> bool {
    comma_separated.split(',').any(|item| item == wanted)
}

/// Undoes the only four escapes that `mountinfo` uses.
fn unescape(field: &str) -> String {
    field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\")
}
