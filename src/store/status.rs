//! How far the workers have got.

use std::collections::{BTreeMap, BTreeSet};

use super::reader::{OpenPart, StoreReader};
use super::{INITIAL_FLAG, Store};
use crate::array::Ranges;
use crate::error::Result;

/// A survey of a store's parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How many parts have each flag. A part whose rows differ counts under each of its flags.
    pub flags: BTreeMap<String, usize>,
    /// The parts that can be read and are not finished.
    pub unfinished: Vec<usize>,
    /// The parts that are missing, damaged or of another shape or type, each with the reason.
    pub unreadable: BTreeMap<usize, String>,
}

impl Status {
    /// Whether every part is readable and finished.
    pub fn is_complete(&self) -> bool {
        self.unfinished.is_empty() && self.unreadable.is_empty()
    }

    /// The unfinished and the unreadable parts, as `sbatch --array` takes them: `2,5-9`.
    pub fn sbatch_array(&self) -> String {
        let to_do: BTreeSet<_> = self.unfinished.iter().chain(self.unreadable.keys()).collect();
        let to_do: Ranges = to_do.into_iter().copied().collect();
        let runs = to_do.runs().iter().map(|run| match run.len() {
            1 => run.start.to_string(),
            _ => format!("{}-{}", run.start, run.end - 1),
        });
        runs.collect::<Vec<_>>().join(",")
    }
}

impl Store {
    /// Surveys the parts' shapes, types and flags. It takes no locks, so workers may be running.
    ///
    /// A part is finished when all its flags are `finished`; with `None`, when none of them is
    /// [`INITIAL_FLAG`].
    pub fn status(&self, finished: Option<&str>) -> Result<Status> {
        self.survey(finished, |part| part.flags())
    }

    /// As [`Store::status`], and reads all the data too, to find chunks that do not decode.
    pub fn status_with_data(&self, finished: Option<&str>) -> Result<Status> {
        self.survey(finished, |part| part.check().and_then(|()| part.flags()))
    }

    fn survey(
        &self,
        finished: Option<&str>,
        inspect: fn(&OpenPart<'_>) -> Result<Vec<String>>,
    ) -> Result<Status> {
        let is_finished =
            |flag: &String| finished.map_or(flag != INITIAL_FLAG, |text| flag == text);
        let (reader, mut status) = (StoreReader::new(self)?, Status::default());
        for number in 0..self.part_count() {
            match reader.with_part(number, inspect) {
                Ok(flags) => {
                    if !flags.iter().all(is_finished) {
                        status.unfinished.push(number);
                    }
                    for flag in BTreeSet::from_iter(flags) {
                        *status.flags.entry(flag).or_default() += 1;
                    }
                }
                Err(error) => drop(status.unreadable.insert(number, error.to_string())),
            }
        }
        Ok(status)
    }
}
