//! The names, units and axes that a finished job has recorded for its results.

use super::subject::{Axis, MAX_AXIS_VALUES, Subject};
use crate::error::Result;
use crate::output::metadata::Dimension;
use crate::output::read::ResultFiles;

pub(super) fn add(subject: &mut Subject, files: &ResultFiles<'_>) -> Result<()> {
    let Some(field) = files.recorded_field(&subject.path) else { return Ok(()) };
    subject.units = field.attributes.get("units").cloned();
    subject.long_name = field.attributes.get("long_name").cloned();
    let mut axes = subject.axes.iter_mut().zip(&field.dimensions);
    axes.try_for_each(|(axis, &index)| describe(axis, &files.metadata.dimensions[index], files))
}

fn describe(axis: &mut Axis, dimension: &Dimension, files: &ResultFiles<'_>) -> Result<()> {
    axis.name.clone_from(&dimension.name);
    let Some(coordinate) = dimension.coordinate() else { return Ok(()) };
    axis.units = coordinate.attributes.get("units").cloned();
    if let Some(labels) = &coordinate.labels {
        axis.labels.clone_from(labels);
    } else if axis.len <= MAX_AXIS_VALUES {
        axis.values = files.axis_values(&coordinate.name)?;
    }
    Ok(())
}
