//! What a process says about its results: units, long names and axes.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;

use super::{Location, Output, RaggedOutput, Reduction, Summary};
use crate::array::DType;
use crate::error::{Error, Result};
use crate::source::{AxisVariable, Declared};

/// The name of one axis of a result, and what lies along it; see [`Description::axis`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[must_use]
pub struct Coordinate {
    pub(crate) name: String,
    pub(crate) units: Option<String>,
    pub(crate) ticks: Option<Ticks>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) enum Ticks {
    Values(Vec<f64>),
    Labels(Vec<String>),
}

impl Coordinate {
    /// An axis with only a name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), units: None, ticks: None }
    }

    /// The units of the values, such as `"keV"`.
    pub fn units(self, units: impl Into<String>) -> Self {
        Self { units: Some(units.into()), ..self }
    }

    /// A number for each index of the axis.
    pub fn values(self, values: impl IntoIterator<Item = impl Borrow<f64>>) -> Self {
        let values = values.into_iter().map(|value| *value.borrow());
        Self { ticks: Some(Ticks::Values(values.collect())), ..self }
    }

    /// A text for each index of the axis, in place of numbers.
    pub fn labels(self, labels: impl IntoIterator<Item = impl Display>) -> Self {
        Self {
            ticks: Some(Ticks::Labels(labels.into_iter().map(|label| label.to_string()).collect())),
            ..self
        }
    }
}

impl From<&str> for Coordinate {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

#[derive(Clone)]
pub(crate) enum DescribedAxis {
    Own(Coordinate),
    /// This axis of the selected input.
    Input(usize),
    /// The same, with this many elements to each index.
    Binned(usize, usize),
}

#[derive(Clone)]
pub(crate) enum Units {
    Own(String),
    Input,
}

/// All that was said about one result.
#[derive(Clone, Default)]
pub(crate) struct Described {
    pub units: Option<Units>,
    pub long_name: Option<String>,
    /// Unless they are as the input leads one to expect.
    pub values: Option<Declared>,
    /// By the axis of the item.
    pub axes: BTreeMap<usize, DescribedAxis>,
    /// Beyond those of `axes`, each with the axes of the item that it lies along.
    pub coordinates: Vec<(Vec<usize>, AxisVariable)>,
}

/// A result that [`Plan::describe`](super::Plan::describe) takes: an [`Output`], a [`RaggedOutput`],
/// a [`Reduction`], a [`Location`] or a [`Summary`].
pub trait Describable: sealed::Named {}

pub(super) mod sealed {
    pub trait Named {
        fn result_name(&self) -> &str;
    }
}

macro_rules! describable {
    ($($handle:ident),*) => {$(
        impl<T, D> Describable for $handle<T, D> {}

        impl<T, D> sealed::Named for $handle<T, D> {
            fn result_name(&self) -> &str {
                &self.name
            }
        }
    )*};
}
describable!(Output, RaggedOutput, Reduction, Location, Summary);

/// Adds to what the merged files say about one result. It changes no value.
///
/// Axes are counted within the shape that the result was declared with, so without the position
/// axes, which come from the input. For a result like the input they are its signal axes.
///
/// ```
/// # use shardwise::prelude::*;
/// # fn setup(plan: &mut Plan<'_>) -> Result<()> {
/// let spectra: Input<f32, Ix2> = plan.positions()?;
/// let peak: Output<f32, Ix2> = plan.output("peak", [2])?;
/// let part = Coordinate::new("part").labels(["centre", "width"]);
/// plan.describe(&peak).units("keV").long_name("Strongest peak").axis(0, part)?;
///
/// let total: Reduction<f64, Ix1> = plan.sum("total", spectra.signal_shape())?;
/// plan.describe(&total).units_like_input().axes_like_signal()?;
/// # Ok(())
/// # }
/// ```
pub struct Description<'d> {
    pub(super) name: String,
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    pub(super) input_shape: Vec<usize>,
    pub(super) signal_axes: Vec<usize>,
    pub(super) described: &'d mut Described,
}

impl Description<'_> {
    /// The units of the values, such as `"counts"`.
    pub fn units(self, units: impl Into<String>) -> Self {
        self.described.units = Some(Units::Own(units.into()));
        self
    }

    /// The values have the input's units, if it states any.
    pub fn units_like_input(self) -> Self {
        self.described.units = Some(Units::Input);
        self
    }

    /// A title for plots.
    pub fn long_name(self, long_name: impl Into<String>) -> Self {
        self.described.long_name = Some(long_name.into());
        self
    }

    /// Says that the hook writes NaN, or for integers the type's largest value, where the result has
    /// no value. Whatever reads it, a later step too, then leaves those elements out.
    pub fn marks_missing(self) -> Self {
        self.described.values = Some(Declared::marking_missing(self.dtype));
        self
    }

    /// Names an axis. Values or labels must be as many as the axis is long.
    pub fn axis(self, axis: usize, coordinate: impl Into<Coordinate>) -> Result<Self> {
        let coordinate = coordinate.into();
        let (len, name) = (self.len(axis)?, &coordinate.name);
        let (count, what) = match &coordinate.ticks {
            Some(Ticks::Values(values)) => (values.len(), "values"),
            Some(Ticks::Labels(labels)) => (labels.len(), "labels"),
            None => (len, ""),
        };
        if count != len {
            return Err(Error::input(format!(
                "axis {axis} of '{}' has length {len}, but '{name}' has {count} {what}",
                self.name
            )));
        }
        if matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '\0']) {
            return Err(Error::new(format!("{name:?} cannot name an axis")));
        }
        self.described.axes.insert(axis, DescribedAxis::Own(coordinate));
        Ok(self)
    }

    /// Says that `axis` is the input's signal axis `signal_axis`, counted among the signal axes,
    /// and so has its name, units and values.
    pub fn axis_like_signal(self, axis: usize, signal_axis: usize) -> Result<Self> {
        let input_axis = self.input_axis(axis, signal_axis)?;
        self.axis_like_input(axis, input_axis)
    }

    /// As [`Description::axis_like_signal`], for any axis of [`Input::shape`](super::Input::shape),
    /// such as the baselines of a histogram for each baseline.
    pub fn axis_like_input(self, axis: usize, input_axis: usize) -> Result<Self> {
        let len = self.len(axis)?;
        let problem = match self.input_shape.get(input_axis) {
            Some(&input_len) if input_len == len => {
                self.described.axes.insert(axis, DescribedAxis::Input(input_axis));
                return Ok(self);
            }
            Some(input_len) => format!("its length is {len}, not {input_len}"),
            None => format!("the input has {} axes", self.input_shape.len()),
        };
        Err(self.mismatch(axis, problem))
    }

    /// As [`Description::axis_like_signal`], where each index of `axis` stands for `factor` elements
    /// of that signal axis. Elements at the end that fill no bin are dropped.
    pub fn axis_like_binned_signal(
        self,
        axis: usize,
        signal_axis: usize,
        factor: usize,
    ) -> Result<Self> {
        let (len, input_axis) = (self.len(axis)?, self.input_axis(axis, signal_axis)?);
        let input_len = self.input_shape[input_axis];
        if input_len.checked_div(factor) != Some(len) {
            let problem = format!("{input_len} elements do not make {len} bins of {factor}");
            return Err(self.mismatch(axis, problem));
        }
        // Labels have no mean, but an axis that is left whole keeps them.
        if factor == 1 {
            return self.axis_like_input(axis, input_axis);
        }
        self.described.axes.insert(axis, DescribedAxis::Binned(input_axis, factor));
        Ok(self)
    }

    fn input_axis(&self, axis: usize, signal_axis: usize) -> Result<usize> {
        let too_few =
            || self.mismatch(axis, format!("there are {} signal axes", self.signal_axes.len()));
        self.signal_axes.get(signal_axis).copied().ok_or_else(too_few)
    }

    fn mismatch(&self, axis: usize, problem: String) -> Error {
        Error::input(format!(
            "axis {axis} of '{}' cannot be that of the input: {problem}",
            self.name
        ))
    }

    /// Says that the last axes are the input's signal axes.
    pub fn axes_like_signal(self) -> Result<Self> {
        let count = self.signal_axes.len();
        let first = self.shape.len().saturating_sub(count);
        (0..count).try_fold(self, |this, index| this.axis_like_signal(first + index, index))
    }

    fn len(&self, axis: usize) -> Result<usize> {
        let (name, count) = (&self.name, self.shape.len());
        let missing = || {
            Error::new(format!(
                "'{name}' has {count} axes, and so no axis {axis}; position axes are not counted"
            ))
        };
        self.shape.get(axis).copied().ok_or_else(missing)
    }
}
