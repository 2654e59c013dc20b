//! Why positions failed: grouped by reason for a summary, and position by position for a list.

use serde::{Deserialize, Serialize};

const MAX_REASONS: usize = 1000;
const MAX_REASON_BYTES: usize = 4096;
const OTHER_REASONS: &str = "other reasons, too many to keep";

/// Positions that failed for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The process's words.
    pub reason: String,
    /// How many positions failed so.
    pub positions: usize,
    /// Where the first that was seen lies in the results.
    pub first: Vec<usize>,
    /// Where it lies in the input, if a selection or blocks make that differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_in_input: Option<Vec<usize>>,
    /// The stage of a chain whose positions these are, from 1, unless that is the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<usize>,
}

impl Failure {
    pub(crate) fn new(reason: String, positions: usize, first: Vec<usize>) -> Self {
        Self { reason, positions, first, first_in_input: None, stage: None }
    }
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

/// Cuts text until the JSON fits in `room` bytes. The counts stay right.
pub(super) fn shorten(mut failures: Vec<Failure>, room: usize) -> Vec<Failure> {
    loop {
        let len = serde_json::to_vec(&failures).expect("plain data").len();
        let Some(excess @ 1..) = len.checked_sub(room) else { return failures };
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

/// Runs of places in a unit's C order, each as its start, its end and a value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Runs<T>(Vec<(usize, usize, T)>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: PartialEq> Runs<T> {
    /// Places must come in rising order.
    pub(crate) fn push(&mut self, place: usize, value: T) {
        match self.0.last_mut() {
            Some((_, end, last)) if *end == place && *last == value => *end += 1,
            _ => self.0.push((place, place + 1, value)),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.0.iter().flat_map(|(start, end, value)| (*start..*end).map(move |at| (at, value)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// What is known of the single positions of one unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PositionDetails {
    reasons: Vec<String>,
    /// The failed places, each with the number of its reason.
    failed: Runs<usize>,
    /// The places that were redone with other parameters, each with the number of their set.
    #[serde(default, skip_serializing_if = "Runs::is_empty")]
    pub parameter_sets: Runs<u8>,
}

impl PositionDetails {
    /// Places must come in rising order.
    pub(crate) fn add_failure(&mut self, place: usize, reason: &str) {
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        // Looking at the latest only keeps this quick where every reason is another.
        let mut latest = self.reasons.iter().enumerate().rev().take(16);
        let number = match latest.find(|(_, known)| *known == reason) {
            Some((number, _)) => number,
            None => {
                self.reasons.push(reason.to_owned());
                self.reasons.len() - 1
            }
        };
        self.failed.push(place, number);
    }

    /// Each failed place, with its reason.
    pub(crate) fn failures(&self) -> impl Iterator<Item = (usize, &str)> {
        let reason = |number: usize| self.reasons.get(number).map_or("", String::as_str);
        self.failed.iter().map(move |(place, &number)| (place, reason(number)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_are_cut_to_fit_and_counts_are_kept() {
        let failure = |reason: String| Failure::new(reason, 2, vec![7; 31]);
        let many = (0..200).map(|number| failure(format!("bad value {number}"))).collect();
        let long = vec![failure("é\n".repeat(5000)), failure("x".repeat(900))];
        for failures in [many, long] {
            let kept = shorten(Vec::clone(&failures), 900);
            assert!(serde_json::to_vec(&kept).unwrap().len() <= 900);
            assert_eq!(kept.iter().map(|kept| kept.positions).sum::<usize>(), 2 * failures.len());
            assert!(kept[0].reason.len() > 10 && failures[0].reason.starts_with(&kept[0].reason));
        }
    }
}
