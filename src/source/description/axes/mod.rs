//! The names of an array's axes, the values along them, and the units of its own.
//!
//! Nothing here can fail a job: what is odd or broken is left out, with a warning.

mod cf;
mod hyperspy;
mod naming;
mod numbers;
mod spacing;
mod usid;

use std::cell::RefCell;
use std::collections::BTreeMap;

pub(in crate::source) use cf::CfVariable;
pub(in crate::source) use hyperspy::hyperspy_axis;
pub(in crate::source) use naming::as_in_results;
pub(in crate::source) use numbers::{
    Packing, along, evenly_spaced, in_rising_order, mapped, open_numbers, so_far,
};
pub(in crate::source) use spacing::Spacing;
pub(crate) use usid::{Ancillaries, UsidInput};

use super::View;
use crate::array::LazyArray;
use crate::error::{Error, Result};
use crate::source::ArrayPath;

/// The attributes of an axis that are kept.
pub(in crate::source) const AXIS_ATTRIBUTES: [&str; 6] =
    ["units", "long_name", "standard_name", "calendar", SCALE, spacing::DERIVED_FROM];
/// The step of a HyperSpy signal's axis, which a single value does not show.
const SCALE: &str = "hyperspy_scale";
pub(in crate::source) const MAX_LABELS: usize = 1 << 16;
/// The work of a job bounds the length of its axes, unless its input is empty.
const MAX_AXIS_OF_EMPTY_ARRAY: usize = 1 << 24;

pub(crate) type Attributes = BTreeMap<String, String>;

#[derive(Clone)]
pub(crate) enum AxisValues {
    Numbers(LazyArray),
    /// Only along one axis.
    Labels(Vec<String>),
}

/// A quantity with a value for each index of some axes.
#[derive(Clone)]
pub(crate) struct AxisVariable {
    pub name: String,
    pub attributes: Attributes,
    pub values: AxisValues,
}

/// What one convention says of one axis.
#[derive(Clone, Default)]
pub(in crate::source) struct NamedAxis {
    pub name: Option<String>,
    pub variables: Vec<AxisVariable>,
}

impl NamedAxis {
    /// The first variable to be added to an axis with no name is the axis's own.
    pub(in crate::source) fn add(&mut self, variable: AxisVariable) {
        self.name.get_or_insert_with(|| variable.name.clone());
        self.variables.push(variable);
    }
}

#[derive(Clone, Default)]
pub(crate) struct ArrayLabels {
    pub units: Option<String>,
    pub long_name: Option<String>,
    /// By axis.
    pub names: BTreeMap<usize, String>,
    /// Each with the axes that it lies along, rising. An axis's own bears the axis's name. Others
    /// are, for example, both motors of a spiral scan, or the latitudes of a curved grid. A single
    /// value lies along no axis, and no view keeps it.
    pub coordinates: Vec<(Vec<usize>, AxisVariable)>,
    pub usid: Option<UsidInput>,
    /// In a stored scan that is unfinished, the coordinates along its first axis.
    pub growing: Vec<ArrayPath>,
    /// What has been left out, and why.
    pub warnings: Vec<String>,
}

impl ArrayLabels {
    pub(in crate::source) fn of_axes(axes: Vec<NamedAxis>) -> Self {
        let mut labels = Self::default();
        for (axis, NamedAxis { name, variables }) in axes.into_iter().enumerate() {
            labels.names.extend(name.map(|name| (axis, name)));
            labels.coordinates.extend(variables.into_iter().map(|it| (vec![axis], it)));
        }
        labels
    }

    /// Those of the stored array at `path`, which `read` finds.
    pub(in crate::source) fn of_file(
        path: &ArrayPath,
        shape: &[usize],
        read: impl FnOnce(&Warnings) -> Result<Self>,
    ) -> Self {
        let (warnings, longest) = (Warnings::default(), shape.iter().copied().max().unwrap_or(0));
        let found = if shape.contains(&0) && longest > MAX_AXIS_OF_EMPTY_ARRAY {
            Err(Error::input(format!("it is empty, and yet has an axis of length {longest}")))
        } else {
            read(&warnings)
        };
        let found = warnings.or_warn("metadata", found).unwrap_or_default();
        let warnings = warnings.0.into_inner().into_iter().map(|text| format!("{path}: {text}"));
        Self { warnings: warnings.collect(), ..found }
    }

    /// An axis's own values.
    pub(crate) fn coordinate(&self, axis: usize) -> Option<&AxisVariable> {
        let name = self.names.get(&axis)?;
        let is_own = |(axes, it): &&(Vec<usize>, AxisVariable)| *axes == [axis] && it.name == *name;
        self.coordinates.iter().find(is_own).map(|(_, variable)| variable)
    }

    pub(crate) fn through(&self, view: &View) -> Self {
        let name = |(&axis, name): (&usize, &String)| Some((view.axis(axis)?, name.clone()));
        let coordinate = |(old, variable): &(Vec<usize>, AxisVariable)| {
            let axes = view.axes(old).filter(|axes| !axes.is_empty())?;
            let values = match &variable.values {
                AxisValues::Numbers(all) => AxisValues::Numbers(view.values(old, all.clone())),
                AxisValues::Labels(all) => AxisValues::Labels(view.labels(old[0], all)?),
            };
            let (name, mut attributes) = (variable.name.clone(), variable.attributes.clone());
            if let (AxisValues::Numbers(was), AxisValues::Numbers(is)) = (&variable.values, &values)
                && was.shape != is.shape
                && (is.shape != [1] || matches!(view, View::Binned { .. }))
            {
                attributes.remove(SCALE);
            }
            Some((axes, AxisVariable { name, attributes, values }))
        };
        Self {
            units: self.units.clone(),
            long_name: self.long_name.clone(),
            names: self.names.iter().filter_map(name).collect(),
            coordinates: self.coordinates.iter().filter_map(coordinate).collect(),
            usid: self.usid.as_ref().and_then(|usid| usid.through(view)),
            growing: Vec::new(),
            warnings: self.warnings.clone(),
        }
    }
}

/// What a reading of labels has left out.
#[derive(Default)]
pub(in crate::source) struct Warnings(RefCell<Vec<String>>);

impl Warnings {
    pub(in crate::source) fn add(&self, text: String) {
        self.0.borrow_mut().push(text);
    }

    pub(in crate::source) fn or_warn<T>(&self, what: &str, found: Result<T>) -> Option<T> {
        found.inspect_err(|error| self.add(format!("ignoring its {what}: {error}"))).ok()
    }
}
