//! The names, units and axes that a finished job has recorded for its results.

use std::path::Path;

use super::subject::{Axis, MAX_AXIS_VALUES, Subject};
use crate::error::Result;
use crate::output::MergedArray;
use crate::output::metadata::{Dimension, Metadata};

/// `file` is the merged file that `metadata` came from.
pub(super) fn add(subject: &mut Subject, metadata: &Metadata, file: &Path) -> Result<()> {
    let Some(field) = metadata.fields.iter().find(|field| field.path == subject.path) else {
        return Ok(());
    };
    subject.units = field.attributes.get("units").cloned();
    subject.long_name = field.attributes.get("long_name").cloned();
    let mut axes = subject.axes.iter_mut().zip(&field.dimensions);
    axes.try_for_each(|(axis, &index)| describe(axis, &metadata.dimensions[index], file))
}

fn describe(axis: &mut Axis, dimension: &Dimension, file: &Path) -> Result<()> {
    axis.name.clone_from(&dimension.name);
    let Some(coordinate) = dimension.coordinate() else { return Ok(()) };
    axis.units = coordinate.attributes.get("units").cloned();
    if let Some(labels) = &coordinate.labels {
        axis.labels.clone_from(labels);
    } else if axis.len <= MAX_AXIS_VALUES {
        axis.values = MergedArray::open(file, &coordinate.name)?.real_values()?.unwrap_or_default();
    }
    Ok(())
}
