//! What a run of `setup` has read, for the job's identity and for the user to be told.

use std::sync::Arc;

use log::Level;
use serde::{Deserialize, Serialize};

use super::side::Side;
use super::{LabelsRead, MaskParts, Narrowing, Preference};
use crate::array::DType;
use crate::error::Error;
use crate::option::names::{FLAGS, INVALID, SIGNAL_MASK};
use crate::source::{ArrayPath, DeclaredMask, Selection, Source};

/// What makes an array's values other than its stored ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Applied {
    /// As the user is told them.
    pub rules: Vec<String>,
    /// The digest of each mask that those name.
    pub masks: Vec<u64>,
}

// The rules are a part of a job's identity, so whoever runs it, an option's is stored as its flag.
impl Applied {
    pub(super) const SIGNAL_MASK: &str = "--signal-mask";
    pub(super) const FLAGS: &str = "--flags";

    /// Rules as a list in a message.
    pub(crate) fn shown<'r>(rules: impl IntoIterator<Item = &'r String>) -> String {
        let shown = |rule: &String| match &**rule {
            Self::SIGNAL_MASK => SIGNAL_MASK.to_string(),
            Self::FLAGS => FLAGS.to_string(),
            _ if let Some(value) = rule.strip_prefix("--invalid ") => format!("{INVALID} {value}"),
            _ => rule.clone(),
        };
        Vec::from_iter(rules.into_iter().map(shown)).join(", ")
    }
}

/// What the opening or the reading of some arrays has found.
#[derive(Clone, Default)]
pub(crate) struct Notes {
    pub sides: Vec<Arc<Side>>,
    /// The place and the hash of each list of strings.
    pub string_lists: Vec<(ArrayPath, u128)>,
    /// For each array that has other values than its stored ones, in order, what was applied.
    pub applied: Vec<Applied>,
    pub remarks: Vec<(Level, String)>,
    /// Those of `--by`.
    pub labels: Option<LabelsRead>,
    /// Set if those are not over the step's positions.
    pub why_not_grouped: Option<Error>,
    pub label_arrays: Vec<Arc<dyn Source>>,
    /// What the inputs lack because their scans stopped early.
    pub shortfalls: Vec<String>,
    /// Some value that the process gets may be missing.
    pub has_missing_values: bool,
    /// The arrays whose missing values it gets as integers, which cannot show them.
    pub(super) read_as_integers: Vec<(ArrayPath, DType)>,
    /// Along the input's position axes, those that an array has nothing at.
    pub(super) left_out: Vec<DeclaredMask>,
    /// Likewise, those of `--absent skip`.
    pub(super) skipped: Vec<DeclaredMask>,
}

impl Notes {
    pub(super) fn warn(&mut self, text: String) {
        add_new(&mut self.remarks, [(Level::Warn, text)]);
    }

    pub(super) fn add_shortfall(&mut self, text: String) {
        add_new(&mut self.shortfalls, [text]);
    }

    /// The process gets this array as `dtype`.
    pub(super) fn note_type(&mut self, array: &Selection, dtype: DType) {
        if array.missing.is_some() && !dtype.part().is_float() {
            self.read_as_integers.push((array.source.info().path.clone(), dtype));
        }
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.sides.extend(other.sides);
        self.string_lists.extend(other.string_lists);
        self.labels = self.labels.take().or(other.labels);
        self.why_not_grouped = self.why_not_grouped.take().or(other.why_not_grouped);
        self.label_arrays.extend(other.label_arrays);
        self.applied.extend(other.applied);
        add_new(&mut self.remarks, other.remarks);
        add_new(&mut self.shortfalls, other.shortfalls);
        self.has_missing_values |= other.has_missing_values;
        self.read_as_integers.extend(other.read_as_integers);
        self.left_out.extend(other.left_out);
        self.skipped.extend(other.skipped);
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Reads {
    pub notes: Notes,
    pub mask: MaskParts,
    /// That of the stage's input.
    pub narrowing: Narrowing,
    pub values: Preference,
    /// The input declares nothing, so its stored values are its physical ones.
    pub is_input_plain: bool,
    /// The process is a copy, which has the holes of its input as they are.
    pub copies_holes: bool,
}

impl Reads {
    /// Adds those of a further step of a chain.
    pub(crate) fn extend(&mut self, other: Self) {
        self.notes.extend(other.notes);
        self.mask.extend(other.mask);
    }
}
