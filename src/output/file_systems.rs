//! How much room a file system has, and what it can be trusted with, by its number in `statfs`.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const EXT4: u32 = 0xef53;
/// ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs.
const OF_ONE_NODE: [u32; 7] =
    [EXT4, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];
/// NFS, Lustre, GPFS, BeeGFS, CephFS, PanFS and Weka. Each sends only the pages that were written,
/// whereas AFS and most mounts of an object store send a whole file, and the last one wins.
const FOR_SEVERAL_WRITERS: [u32; 7] =
    [0x6969, 0x0bd0_0bd0, 0x4750_4653, 0x1983_0326, 0x00c3_6400, 0xaad7_aaea, 0x1803_1977];

fn is_among(file: &File, kinds: &[u32]) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| kinds.contains(&(found.f_type as u32)))
}

pub(super) fn is_ext4(file: &File) -> bool {
    is_among(file, &[EXT4])
}

/// On a network's file system a lock may succeed and yet hold only for one node.
pub(super) fn locks_hold_for_all(file: &File) -> bool {
    is_among(file, &OF_ONE_NODE)
}

/// Whether this node may write some pages of `file` while another node writes others. A local
/// file that other nodes can open is one that this node serves to them.
pub(super) fn nodes_can_share(file: &File) -> bool {
    is_among(file, &OF_ONE_NODE) || is_among(file, &FOR_SEVERAL_WRITERS)
}

pub(crate) fn share_a_disk(one: &Path, other: &Path) -> bool {
    let [one, other] = [one, other].map(|it| it.metadata().map(|it| it.dev()).ok());
    one == other
}

/// `None` where the file system does not say.
pub(crate) fn free_bytes_in(folder: &Path) -> Option<u64> {
    let space = rustix::fs::statvfs(folder).ok().filter(|space| space.f_blocks > 0)?;
    Some(space.f_bavail.saturating_mul(space.f_frsize))
}
