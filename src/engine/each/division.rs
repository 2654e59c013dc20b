//! Which jobs get all the ranks, and in which order the others are handed out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use super::EachJob;
use crate::output::overwriting;
use crate::source::{OpenOptions, Opening};
use crate::spec::JobOptions;

/// With less for each rank, a job on all of them is mostly starting and merging.
const WORTH_A_RANK_BYTES: u64 = 4 << 20;
/// So few jobs get all the ranks however small they are, since their hook may be costly.
const FEW: u64 = 4;
/// Up to so many inputs for each rank are opened for their size. For more, the file's length will do.
const OPENED_PER_RANK: usize = 8;

/// Each has the numbers of jobs.
#[derive(Debug, PartialEq)]
pub(super) struct JobDivision {
    pub together: Vec<usize>,
    /// The largest come first, so that the ranks end at about the same time.
    /// Each has its size, or 0 if it seems to be finished.
    pub apart: Vec<(usize, u64)>,
}

impl JobDivision {
    pub(super) fn of<T>(
        numbered: &[(usize, &EachJob<T>)],
        options: &JobOptions,
        ranks: usize,
    ) -> Self {
        let jobs = || numbered.iter().map(|(_, job)| *job);
        // This only orders the work. Each job finds out for itself whether it is finished.
        let is_updated = options.update || options.follow;
        let modified = |file: &Path| file.metadata().and_then(|it| it.modified()).ok();
        let is_unfinished = |job: &EachJob<T>| {
            job.output.as_deref().is_none_or(|output| {
                !output.exists()
                    || overwriting::is_pending(output)
                    || is_updated && modified(job.input.file()) > modified(output)
            })
        };
        // If no input is new, an update may be of something that all the jobs share.
        let is_redone =
            options.overwrite || options.retry_failed || is_updated && !jobs().any(is_unfinished);
        let has_work = |job: &&EachJob<T>| is_redone || is_unfinished(job);
        let is_opened = jobs().filter(has_work).count() <= OPENED_PER_RANK * ranks;
        let mut in_file = HashMap::new();
        jobs().for_each(|job| *in_file.entry(job.input.file()).or_insert(0) += 1);
        let size = |job: &EachJob<T>| match job.input.file() {
            _ if !has_work(&job) => 0,
            _ if is_opened => array_bytes(job).unwrap_or(0),
            file => file.metadata().map_or(0, |it| it.len() / in_file[file]),
        };
        Self::by_size(
            numbered.iter().map(|&(number, job)| (number, size(job))).collect(),
            ranks as u64,
        )
    }

    fn by_size(mut sizes: Vec<(usize, u64)>, ranks: u64) -> Self {
        let total = sizes.iter().fold(0, |sum: u64, (_, size)| sum.saturating_add(*size));
        let is_more_than = |size: u64, parts: u64| size.saturating_mul(parts) > total;
        // More than half a rank's share could keep the others waiting at the end.
        let is_large = |&mut (_, size): &mut (usize, u64)| {
            is_more_than(size, FEW)
                || is_more_than(size, 2 * ranks) && size >= WORTH_A_RANK_BYTES * ranks
        };
        let together = sizes.extract_if(.., is_large).map(|(number, _)| number).collect();
        // Sizes that are much alike keep their natural order.
        sizes.sort_by_key(|(_, size)| Reverse(size.checked_ilog2()));
        Self { together, apart: sizes }
    }
}

fn array_bytes<T>(job: &EachJob<T>) -> Option<u64> {
    let opening = Opening { fills_absent: true, ..Opening::default() };
    let source =
        crate::process::catch_panic(|| opening.open(&job.input, OpenOptions::default())).ok()?;
    let (shape, size) = (&source.info().shape, source.info().dtype.size() as u64);
    Some(shape.iter().fold(size, |bytes, &length| bytes.saturating_mul(length as u64)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_few_or_large_jobs_get_all_ranks() {
        let together = |sizes: &[u64], ranks| {
            JobDivision::by_size(sizes.iter().copied().enumerate().collect(), ranks).together
        };
        assert_eq!(together(&[1000; 3], 64), [0, 1, 2]);
        assert_eq!(together(&[1000; 40], 64), [0; 0]);
        assert_eq!(together(&[1 << 30; 40], 64).len(), 40);
        assert_eq!(together(&[1 << 30; 128], 64), [0; 0]);
        assert_eq!(together(&[0, 0, 5, 0], 2), [2]);
        let mixed = JobDivision::by_size([9, 8, 1 << 30, 70].into_iter().enumerate().collect(), 8);
        assert_eq!(mixed, JobDivision { together: vec![2], apart: vec![(3, 70), (0, 9), (1, 8)] });
    }
}
