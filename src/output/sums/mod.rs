//! Stored accumulators, each in a file of its own beside the shard that made it.
//!
//! A unit cannot be subtracted again, so a file says which units it covers. It is never changed:
//! each commit writes a new one, and then deletes those that it replaces. One to which
//! groups were spilled is never replaced.

mod file;
mod held;
mod next_file;
mod pieces;
mod slots;
mod stored_groups;
mod writer;

use serde::{Deserialize, Serialize};

pub(crate) use file::{SumsFile, SumsLabel};
pub(crate) use held::HeldSums;
pub(crate) use slots::slot_of;
pub(crate) use stored_groups::StoredGroups;
pub(crate) use writer::{Replacement, SumsWriter};

use super::shard::OldRecord;

/// Where one accumulator lies.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SumsPlace {
    /// Of a file of sums, or else of the shard that has `record`.
    pub name: String,
    pub record: Option<OldRecord>,
}

/// An accumulator that a survey has found.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSums {
    pub place: SumsPlace,
    pub label: SumsLabel,
    pub parameter_set: usize,
    /// Whether the survey has chosen it.
    pub counts: bool,
}

impl StoredSums {
    /// The name of its file, if that holds nothing else.
    pub(crate) fn own_file(&self) -> Option<&String> {
        self.place.record.is_none().then_some(&self.place.name)
    }
}
