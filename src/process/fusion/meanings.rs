//! Carrying axes and units through the steps of a chain.

use crate::process::declaration::OutputSpec;
use crate::process::{Coordinate, Declaration, Described, DescribedAxis, OutputForm, Ticks, Units};
use crate::source::Selection;

/// What is known of the array that a step takes, in terms of the job's own input.
#[derive(Clone)]
pub(super) enum Meanings {
    /// It is that input.
    OfInput,
    OfResult {
        axes: Vec<Option<DescribedAxis>>,
        units: Option<Units>,
        long_name: Option<String>,
        /// It has that input's shape and axis order.
        is_like_input: bool,
    },
}

impl Meanings {
    fn axis(&self, axis: usize) -> Option<DescribedAxis> {
        match self {
            Self::OfInput => Some(DescribedAxis::Input(axis)),
            Self::OfResult { axes, .. } => axes[axis].clone(),
        }
    }

    pub(super) fn form_of(&self, own: &Declaration, output: &OutputSpec) -> OutputForm {
        match (self, &output.form, own.main()) {
            (Self::OfResult { is_like_input: false, .. }, OutputForm::LikeInput, Some(taken)) => {
                OutputForm::Item(taken.signal_shape())
            }
            _ => output.form.clone(),
        }
    }

    /// What a step has said of one of its results, in terms of the job's own input.
    pub(super) fn describe(&self, own: &Declaration, name: &str) -> Described {
        let mut described = own.descriptions.get(name).cloned().unwrap_or_default();
        described.marks_missing = own.marks_missing(name);
        let like_input =
            own.outputs.iter().find(|it| it.name == name).and_then(|output| {
                own.main().filter(|_| matches!(output.form, OutputForm::LikeInput))
            });
        for (index, &axis) in like_input.iter().flat_map(|it| it.signal_axes.iter().enumerate()) {
            described.axes.entry(index).or_insert(DescribedAxis::Input(axis));
        }
        let carried = |(index, axis)| match axis {
            DescribedAxis::Own(_) => Some((index, axis)),
            DescribedAxis::Input(axis) => Some((index, self.axis(axis)?)),
            DescribedAxis::Binned(axis, factor) => Some((index, binned(self.axis(axis)?, factor))),
        };
        described.axes = described.axes.into_iter().filter_map(carried).collect();
        if let (Some(Units::Input), Self::OfResult { units, long_name, .. }) =
            (&described.units, self)
        {
            described.units.clone_from(units);
            described.long_name = described.long_name.or(like_input.and(long_name.clone()));
        }
        described
    }

    /// Those of the output that a step hands on. `input` is the job's own.
    pub(super) fn of_first_output(&self, own: &Declaration, input: Option<&Selection>) -> Self {
        let Some(output) = own.first_output().map(|index| &own.outputs[index]) else {
            return self.clone();
        };
        let Described { units, long_name, axes: mut described, .. } =
            self.describe(own, &output.name);
        let form = self.form_of(own, output);
        let axes = match (&form, input) {
            (OutputForm::LikeInput, Some(input)) => {
                let of_axis = |axis| match input.signal_axes.binary_search(&axis) {
                    Ok(index) => described.remove(&index),
                    Err(_) => Some(DescribedAxis::Input(axis)),
                };
                (0..input.shape.len()).map(of_axis).collect()
            }
            _ => {
                let (shape, is_signal) = own.shape_of(output);
                let leading = is_signal.iter().filter(|&&is| !is).count();
                let of_axis = |axis: usize| match axis.checked_sub(leading) {
                    Some(index) => described.remove(&index),
                    None => Some(DescribedAxis::Input(*input?.position_axes.get(axis)?)),
                };
                (0..shape.len()).map(of_axis).collect()
            }
        };
        Self::OfResult {
            axes,
            units,
            long_name,
            is_like_input: matches!(form, OutputForm::LikeInput),
        }
    }
}

/// Each value is the mean of those in its bin. Labels have none.
fn binned(axis: DescribedAxis, factor: usize) -> DescribedAxis {
    match axis {
        DescribedAxis::Input(axis) => DescribedAxis::Binned(axis, factor),
        DescribedAxis::Binned(axis, earlier) => DescribedAxis::Binned(axis, earlier * factor),
        DescribedAxis::Own(coordinate) => {
            let mean = |bin: &[f64]| bin.iter().sum::<f64>() / factor as f64;
            let ticks = match &coordinate.ticks {
                Some(Ticks::Values(values)) => {
                    Some(Ticks::Values(values.chunks_exact(factor).map(mean).collect()))
                }
                _ => None,
            };
            DescribedAxis::Own(Coordinate { ticks, ..coordinate })
        }
    }
}
