//! What the input says about its axes, cut as `--select` cuts the input.
//!
//! Nothing here can fail a job: what is odd or broken is left out, with a warning.

mod hyperspy;
mod numbers;

use std::collections::BTreeMap;

pub(super) use hyperspy::hyperspy_axis;
pub(super) use numbers::{Packing, along, evenly_spaced, mapped, open_numbers, sliced};

use super::{ArrayPath, Selection, hdf5, zarr};
use crate::array::LazyArray;
use crate::error::{Error, Result};

/// The work of a job bounds the length of its axes, unless its input is empty.
const MAX_AXIS_OF_EMPTY_INPUT: usize = 1 << 24;

/// The attributes of an axis that stay true however it is cut.
pub(super) const AXIS_ATTRIBUTES: [&str; 4] = ["units", "long_name", "standard_name", "calendar"];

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
    pub(super) fn add(&mut self, variable: AxisVariable) {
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

impl InputMetadata {
    pub(crate) fn read(input: &Selection) -> Self {
        let path = &input.source.info().path;
        let longest = input.shape.iter().copied().max().unwrap_or(0);
        let found = if input.shape.contains(&0) && longest > MAX_AXIS_OF_EMPTY_INPUT {
            Err(Error::input(format!("it is empty, and yet has an axis of length {longest}")))
        } else if path.file().is_dir() {
            zarr::axes(input)
        } else {
            hdf5::axes(input)
        };
        let mut found = or_warn(path, "metadata", found).unwrap_or_default();
        found.axes.resize(input.slices.len(), InputAxis::default());
        found
    }
}

pub(super) fn or_warn<T>(input: &ArrayPath, what: &str, found: Result<T>) -> Option<T> {
    found.inspect_err(|error| log::warn!("{input}: ignoring its {what}: {error}")).ok()
}
