//! The lines that end a run or a merge.

use bytesize::ByteSize;
use indicatif::HumanCount;

use super::Global;
use crate::array::shape_text;
use crate::engine::Report;
use crate::output::{JobState, Status};

const REASONS_SHOWN: usize = 5;

fn count(number: usize) -> HumanCount {
    HumanCount(number as u64)
}

/// A line for each of the first `most` reasons, and one for the rest.
pub(super) fn failures(status: &Status, most: usize) -> impl Iterator<Item = String> {
    let lines = status.failures.iter().take(most).map(|failure| {
        let first = shape_text(failure.first_in_input.as_ref().unwrap_or(&failure.first));
        let stage = failure.stage.map_or(String::new(), |number| format!(" in stage {number}"));
        format!(
            "{} failed{stage}, the first at {first}: {}",
            count(failure.positions),
            failure.reason
        )
    });
    let more = status.failures.len().saturating_sub(most);
    lines.chain((more > 0).then(|| format!("and {more} more reason(s), which --json lists")))
}

/// Where earlier runs died or hung, and how to get past that.
pub(super) fn suspects(status: &Status) -> Vec<String> {
    let shown = status.suspects.iter().take(REASONS_SHOWN);
    let mut lines: Vec<_> = shown.map(|it| format!("at {}: {}", it.place, it.reason)).collect();
    if status.suspects.len() > REASONS_SHOWN {
        lines.push("and at more places, which --json lists".into());
    }
    if !lines.is_empty() {
        let advice = "--keep-going gets past a hook that crashes, and with --unit-time-limit too, \
                      past one that hangs. Under a launcher that takes reruns, or `submit`";
        lines.push(advice.into());
    }
    lines
}

pub(super) fn damaged_files(status: &Status) -> impl Iterator<Item = String> {
    let files = status.damaged_files.iter();
    files.map(|file| format!("{} is damaged: run the job again to mend it", file.display()))
}

/// For a job that has no work left.
pub(super) fn missing_files(status: &Status) -> Option<&'static str> {
    match (&status.monolithic_file, &status.virtual_file) {
        _ if status.state == JobState::Partial || !status.damaged_files.is_empty() => None,
        _ if status.merged_bytes.is_some() => {
            Some("a merge is not finished: `merge` goes on with it")
        }
        (None, None) => Some("there is no monolithic file and no virtual file: `merge` makes them"),
        (None, Some(_)) => Some("there is no monolithic file: `merge` makes it"),
        (Some(file), None) if !status.shards.is_empty() && !file.is_dir() => {
            Some("there is no virtual file: `merge` makes it")
        }
        _ => None,
    }
}

pub(super) fn warn_of_changed_input(change: Option<&String>) {
    if let Some(change) = change {
        log::warn!("the results are not those of the input as it is now: {change}");
    }
}

pub(super) fn files(status: &Status) -> impl Iterator<Item = String> {
    let files = [("results", &status.monolithic_file), ("virtual file", &status.virtual_file)];
    files
        .into_iter()
        .filter_map(|(what, path)| Some(format!("{what}: {}", path.as_ref()?.display())))
}

pub(super) fn of_run(report: &Report, global: Global, resume_command: &str) {
    let shown = if global.verbose { &report.ranks[..] } else { &[] };
    for (number, rank) in shown.iter().enumerate() {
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
    let rounds = match report.rounds {
        0 | 1 => String::new(),
        rounds => format!(" and {} rounds", count(rounds)),
    };
    log::info!(
        "{}. Computed {} in {:.2} s{rounds}{ranks}{reused}",
        status,
        count(report.computed),
        report.seconds
    );
    failures(status, REASONS_SHOWN).for_each(|line| log::warn!("{line}"));
    files(status).for_each(|line| log::info!("{line}"));
    match status.state {
        JobState::Partial => {
            suspects(status).iter().for_each(|line| log::warn!("{line}"));
            let cause =
                report.stopped_by.as_ref().map_or(String::new(), |cause| format!(" by {cause}"));
            log::warn!("stopped{cause}. To resume, on any number of ranks: {resume_command}");
        }
        JobState::CompleteWithFailures => {
            log::info!(
                "`failures` lists the failed positions, and --retry-failed computes them again, also with other parameters"
            )
        }
        JobState::Complete if report.computed == 0 && report.reused > 0 && !report.has_mended => {
            log::info!("nothing was computed. If the process's code has changed, pass --overwrite")
        }
        JobState::Complete => {}
    }
}
