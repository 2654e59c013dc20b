//! What the input says about its axes, cut as `--select` cuts the input.
//!
//! Nothing here can fail a job: what is odd or broken is left out, with a warning.

mod hyperspy;
mod numbers;

use std::collections::BTreeMap;

pub(in crate::source) use hyperspy::hyperspy_axis;
pub(in crate::source) use numbers::{Packing, along, evenly_spaced, mapped, open_numbers, sliced};

use crate::array::LazyArray;
use crate::error::Result;
use crate::source::ArrayPath;

/// The attributes of an axis that stay true however it is cut.
pub(in crate::source) const AXIS_ATTRIBUTES: [&str; 4] =
    ["units", "long_name", "standard_name", "calendar"];

pub(crate) type Attributes = BTreeMap<String, String>;

#[derive(Clone)]
pub(crate) enum AxisValues {
    Numbers(LazyArray),
    Labels(Vec<String>),
}

/// A quantity with a value for each index of an axis.
#[derive(Clone)]
pub(crate) struct AxisVariable {
    pub name: String,
    pub attributes: Attributes,
    pub values: AxisValues,
}

#[derive(Clone, Default)]
pub(crate) struct InputAxis {
    pub name: Option<String>,
    /// The axis's own values.
    pub coordinate: Option<AxisVariable>,
    /// Further quantities along it, such as both motors of a spiral scan.
    pub extras: Vec<AxisVariable>,
}

impl InputAxis {
    /// The first variable to be added is the axis's own.
    pub(in crate::source) fn add(&mut self, variable: AxisVariable) {
        if self.name.is_some() {
            return self.extras.push(variable);
        }
        self.name = Some(variable.name.clone());
        self.coordinate = Some(variable);
    }
}

/// A pair of USID's ancillary datasets. Those for positions have a column for each label, and
/// the spectroscopic ones a row.
#[derive(Clone)]
pub(crate) struct Ancillaries {
    pub indices: LazyArray,
    pub values: LazyArray,
    pub labels: Vec<String>,
    pub units: Vec<String>,
    /// The labels of the dimensions that were sampled sparsely.
    pub incomplete: Vec<String>,
}

pub(crate) struct UsidInput {
    /// The Main dataset's own name.
    pub name: String,
    pub positions: Ancillaries,
    pub spectroscopic: Ancillaries,
}

#[derive(Default)]
pub(crate) struct InputMetadata {
    pub units: Option<String>,
    pub long_name: Option<String>,
    /// One for each stored axis.
    pub axes: Vec<InputAxis>,
    pub usid: Option<UsidInput>,
}

pub(in crate::source) fn or_warn<T>(input: &ArrayPath, what: &str, found: Result<T>) -> Option<T> {
    found.inspect_err(|error| log::warn!("{input}: ignoring its {what}: {error}")).ok()
}
