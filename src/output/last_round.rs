//! What a follower's last round has left, which readers show while the next is under way.
//!
//! The manifest changes as a round begins, and `reduced.h5` as it ends. So the record in that file
//! is the one description of the job that all results agree with.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use super::{Manifest, MergedArray, OutputPaths, Record};

/// Rounds are further apart than it takes to open a file.
const MOST_TRIES: usize = 5;

pub(super) struct LastRound {
    pub record: Record,
    /// Those of `reduced.h5` by their paths. Being open, they outlast the next round's file.
    pub arrays: HashMap<String, MergedArray>,
}

impl LastRound {
    /// `None` unless a scan is being followed here, and a round of it has ended.
    pub(super) fn record(paths: &OutputPaths) -> Option<Record> {
        Self::record_for(paths, &Manifest::load(paths).ok()??)
    }

    pub(super) fn record_for(paths: &OutputPaths, job: &Manifest) -> Option<Record> {
        let (origin, file) = (job.origin()?, paths.reduced());
        let record = file.exists().then(|| Record::read(&file))?.ok()?;
        (record.manifest.is_live() && record.manifest.origin() == Some(origin)).then_some(record)
    }

    pub(super) fn open(paths: &OutputPaths) -> Option<Self> {
        let file = &paths.reduced();
        let stamp = || file.metadata().ok().map(|it| (it.ino(), it.mtime(), it.mtime_nsec()));
        for _ in 0..MOST_TRIES {
            let before = stamp()?;
            let round = Self::record(paths).map(|record| {
                let described = record.metadata.iter().flat_map(|it| it.all_arrays());
                let all = record.totals().map(|it| it.0).chain(described.map(|it| &it.array));
                let open = |it: &super::Total| {
                    Some((it.path.clone(), MergedArray::open_as(file, it).ok()?))
                };
                Self { arrays: all.filter_map(open).collect(), record }
            });
            if stamp() == Some(before) {
                return round;
            }
        }
        None
    }
}
