//! The names, units and axes that a finished job has recorded for its results.

use super::shown_array::{Axis, MAX_AXIS_VALUES, ShownArray};
use crate::error::Result;
use crate::output::metadata::Dimension;
use crate::output::read::ResultFiles;

pub(super) fn add(shown: &mut ShownArray, files: &ResultFiles<'_>) -> Result<()> {
    let Some(field) = files.recorded_field(&shown.path) else { return Ok(()) };
    shown.units = field.attributes.get("units").cloned();
    shown.long_name = field.attributes.get("long_name").cloned();
    let mut axes = shown.axes.iter_mut().zip(&field.dimensions);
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
