//! How far the stored scan has got, and what that is of the job's input.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::Xxh3;

use crate::array::bytes_of;
use crate::error::{Error, Result};
use crate::h5::{self, WriterMark};
use crate::source::Source;
use crate::source::views::slicing;

/// A file that no SWMR writer has open is taken to be complete once it has not changed for so long.
pub(super) const SETTLED: Duration = Duration::from_millis(500);
/// How long all must be quiet before a sign of the end counts, if nothing is lacking, and if
/// something is. A writer's flag can show before its last frames, and a file can be closed and reopened.
pub(super) const GRACE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
/// In HDF5's older formats, the mark of a writer may have been left long ago.
const STALE_MARK: Duration = Duration::from_secs(60);

/// The state of the input as it is stored, before a slice or `--scan-shape`.
#[derive(Default)]
pub(super) struct Progress {
    /// Empty if nothing is there.
    pub shape: Vec<usize>,
    /// So many indices of its first axis are whole.
    pub frames: usize,
    /// No more of those have their labels yet.
    pub held_back: Option<usize>,
    pub planned: Option<usize>,
    pub is_rewritten: bool,
    /// The files that its writer is at.
    pub files: Vec<PathBuf>,
    /// Those in which further files will appear.
    pub folders: Vec<PathBuf>,
    pub obstacle: Option<Error>,
    /// Its files are closed, and so it is over once they have been quiet for this long.
    pub ends_after: Option<Duration>,
    pub has_seen_swmr: bool,
    pub says_it_has_ended: Option<bool>,
}

impl Progress {
    /// The shape of what is whole of it as the job's input, and its planned length.
    pub(super) fn as_input(
        &self,
        slice: Option<&str>,
        scan: Option<&[isize]>,
    ) -> (Vec<usize>, Option<usize>) {
        const FAR: usize = 1 << 40;
        let (mut shape, mut planned) = (self.shape.clone(), self.planned);
        shape[0] = self.frames.min(self.held_back.unwrap_or(usize::MAX));
        if let Some(slice) = slice.map(|it| it.trim_end_matches("[...]")) {
            let of_len = |len| {
                let shape = [&[len], &self.shape[1..]].concat();
                slicing::resolve_as("", slice, &shape, &Default::default()).ok()
            };
            match (of_len(shape[0]), of_len(FAR)) {
                (Some(now), Some(far))
                    if far[0].step > 0 && !far[0].dropped && far[0].first < FAR / 2 =>
                {
                    let last = planned.and_then(of_len).unwrap_or(far);
                    shape = now.iter().filter(|it| !it.dropped).map(|it| it.len).collect();
                    planned = Some(last[0].len);
                }
                // What it takes depends on where the scan ends.
                _ => return (vec![0], self.is_full().then_some(0)),
            }
        }
        let Some((&first, rest)) = scan.and_then(<[_]>::split_first) else {
            return (shape, planned);
        };
        let Ok(rest) = rest.iter().map(|&it| usize::try_from(it)).collect::<Result<Vec<_>, _>>()
        else {
            return (vec![0], self.is_full().then_some(0));
        };
        let row = rest.iter().fold(1, |row: usize, &len| row.saturating_mul(len));
        let (rows, stated) = (shape[0] / row, usize::try_from(first).ok());
        let planned = match planned {
            Some(planned) if shape[0] >= planned => Some(rows),
            _ => stated,
        };
        ([&[rows.min(stated.unwrap_or(rows))], &rest[..], &shape[1..]].concat(), planned)
    }

    fn is_full(&self) -> bool {
        self.planned.is_some_and(|it| self.frames >= it)
    }
}

/// The versions of some files.
pub(super) struct Stamps {
    pub digest: u64,
    /// Since the latest change.
    pub age: Duration,
}

impl Stamps {
    pub(super) fn of(files: &[PathBuf]) -> Self {
        let (mut hasher, mut latest) = (Xxh3::new(), UNIX_EPOCH);
        for file in files.iter().filter_map(|it| it.metadata().ok()) {
            let (seconds, nanoseconds) = (file.ctime().max(0) as u64, file.ctime_nsec() as u32);
            hasher.update(bytes_of(&[file.ino(), file.len(), seconds, nanoseconds.into()]));
            latest = latest.max(UNIX_EPOCH + Duration::new(seconds, nanoseconds));
        }
        let age = SystemTime::now().duration_since(latest).unwrap_or_default();
        Self { digest: hasher.digest(), age }
    }

    /// A file server's clock may be ahead of this one. Then it counts how long all has been `quiet`.
    pub(super) fn age_or(&self, quiet: Duration) -> Duration {
        if self.age.is_zero() { quiet } else { self.age }
    }
}

/// Whether a program that is no SWMR writer may be at work on one of these HDF5 files.
pub(super) fn has_plain_writer(files: &[PathBuf], age: Duration) -> bool {
    age < STALE_MARK && files.iter().any(|it| h5::writer_mark(it) == WriterMark::Plain)
}

pub(super) fn files_of(array: &dyn Source) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    array.for_each_file(&mut |_, file| {
        files.push(file.to_owned());
        Ok(())
    })?;
    Ok(files)
}
