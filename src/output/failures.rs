//! Why positions failed, grouped by reason so that the record stays small.

use serde::{Deserialize, Serialize};

/// The room for one unit's reasons in a shard.
pub(crate) const REASON_BYTES: usize = 1024;
const MAX_REASONS: usize = 1000;
const OTHER_REASONS: &str = "other reasons, too many to keep";

/// Positions that failed for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The process's words.
    pub reason: String,
    /// How many positions failed so.
    pub positions: usize,
    /// The coordinates of the first that was seen.
    pub first: Vec<usize>,
}

/// Adds `failure` to the entry with its reason, or to a last one once there are too many.
pub(crate) fn add_failure(failures: &mut Vec<Failure>, mut failure: Failure) {
    let mut known = failures.iter().position(|known| known.reason == failure.reason);
    if known.is_none() && failures.len() >= MAX_REASONS {
        failure.reason = OTHER_REASONS.to_owned();
        known = failures.iter().rposition(|known| known.reason == OTHER_REASONS);
    }
    match known {
        Some(index) => failures[index].positions += failure.positions,
        None => failures.push(failure),
    }
}

/// JSON, padded with spaces to [`REASON_BYTES`]. Text is cut to fit, and the counts stay right.
pub(crate) fn encode(mut failures: Vec<Failure>) -> Vec<u8> {
    loop {
        let mut bytes = serde_json::to_vec(&failures).expect("plain data");
        let Some(excess @ 1..) = bytes.len().checked_sub(REASON_BYTES) else {
            bytes.resize(REASON_BYTES, b' ');
            return bytes;
        };
        match failures.as_mut_slice() {
            [.., _, before, last] => {
                before.reason = OTHER_REASONS.to_owned();
                before.positions += last.positions;
                failures.pop();
            }
            [_, last] if last.reason.len() > OTHER_REASONS.len() => {
                last.reason = OTHER_REASONS.to_owned()
            }
            [first, ..] => {
                let kept = first.reason.len().saturating_sub(excess).max(first.reason.len() / 2);
                first.reason.truncate(first.reason.floor_char_boundary(kept));
            }
            [] => unreachable!("an empty list fits"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_are_cut_to_fit_and_counts_are_kept() {
        let failure = |reason: String| Failure { reason, positions: 2, first: vec![7; 31] };
        let many = (0..200).map(|number| failure(format!("bad value {number}"))).collect();
        let long = vec![failure("é\n".repeat(5000)), failure("x".repeat(900))];
        for failures in [many, long] {
            let bytes = encode(Vec::clone(&failures));
            let kept: Vec<Failure> = serde_json::from_slice(&bytes).unwrap();
            assert_eq!(bytes.len(), REASON_BYTES);
            assert_eq!(kept.iter().map(|kept| kept.positions).sum::<usize>(), 2 * failures.len());
            assert!(kept[0].reason.len() > 10 && failures[0].reason.starts_with(&kept[0].reason));
        }
    }
}
