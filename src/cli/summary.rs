//! The lines that end a run or a merge.

use bytesize::ByteSize;
use indicatif::HumanCount;

use super::Global;
use crate::array::shape_text;
use crate::engine::Report;
use crate::output::{Failure, State, Status};

const REASONS_SHOWN: usize = 5;

fn count(number: usize) -> HumanCount {
    HumanCount(number as u64)
}

/// Such as `partial: 90 of 100 positions done, 2 failed, 8 pending`.
pub(super) fn headline(status: &Status) -> String {
    let state = match status.state {
        State::Complete => "complete",
        State::Partial => "partial",
        State::CompleteWithFailures => "complete with failures",
    };
    let others =
        [(status.failed, "failed"), (status.masked, "masked"), (status.pending, "pending")];
    let others: String = others
        .iter()
        .filter(|&&(number, _)| number > 0)
        .map(|(number, what)| format!(", {} {what}", count(*number)))
        .collect();
    format!(
        "{} {state}: {} of {} positions done{others}",
        status.process,
        count(status.done),
        count(status.positions)
    )
}

pub(super) fn failure(failure: &Failure) -> String {
    format!(
        "{} failed, the first at {}: {}",
        count(failure.positions),
        shape_text(&failure.first),
        failure.reason
    )
}

pub(super) fn files(status: &Status) -> impl Iterator<Item = String> {
    let files = [("results", &status.monolithic_file), ("virtual file", &status.virtual_file)];
    files
        .into_iter()
        .filter_map(|(what, path)| Some(format!("{what}: {}", path.as_ref()?.display())))
}

pub(super) fn of_run(report: &Report, global: Global, resume_command: &str) {
    for (number, rank) in report.ranks.iter().enumerate().filter(|_| global.verbose) {
        log::info!(
            "rank {number} on {}: {} positions on {} thread(s); memory budget {}, peak {}; {} batch(es) of up to {} positions; \
             read {:.3} s, compute {:.3} s, write {:.3} s, commit {:.3} s",
            rank.host,
            count(rank.computed),
            rank.threads,
            ByteSize(rank.memory_budget_bytes),
            ByteSize(rank.peak_memory_bytes),
            rank.batches,
            count(rank.largest_batch),
            rank.read_seconds,
            rank.compute_seconds,
            rank.write_seconds,
            rank.commit_seconds,
        );
    }
    let status = &report.status;
    let reused = if report.reused > 0 {
        format!("; {} were done already", count(report.reused))
    } else {
        String::new()
    };
    let ranks = if report.ranks.is_empty() {
        String::new()
    } else {
        format!(" on {} rank(s)", report.ranks.len())
    };
    log::info!(
        "{}. Computed {} in {:.2} s{ranks}{reused}",
        headline(status),
        count(report.computed),
        report.seconds
    );
    status.failures.iter().take(REASONS_SHOWN).for_each(|reason| log::warn!("{}", failure(reason)));
    files(status).for_each(|line| log::info!("{line}"));
    match status.state {
        State::Partial => {
            let cause =
                report.stopped_by.as_ref().map_or(String::new(), |cause| format!(" by {cause}"));
            log::warn!("stopped{cause}. To resume, on any number of ranks: {resume_command}");
        }
        State::CompleteWithFailures => {
            log::info!("--retry-failed computes the failed positions again")
        }
        State::Complete => {}
    }
}
