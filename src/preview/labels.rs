//! The names, units and axes that a finished job has recorded for its results.

use super::subject::{Axis, Subject};
use crate::array::{DType, Region};
use crate::error::Result;
use crate::h5::{self, Plain};
use crate::output::metadata::{Dimension, Metadata};

/// A longer axis is shown by its indices, so that memory stays bounded.
const MAX_AXIS_VALUES: usize = 1 << 20;

/// `file` is the merged file that `metadata` came from.
pub(super) fn add(subject: &mut Subject, metadata: &Metadata, file: &hdf5::File) -> Result<()> {
    let Some(field) = metadata.fields.iter().find(|field| field.path == subject.path) else {
        return Ok(());
    };
    subject.units = field.attributes.get("units").cloned();
    subject.long_name = field.attributes.get("long_name").cloned();
    let mut axes = subject.axes.iter_mut().zip(&field.dimensions);
    axes.try_for_each(|(axis, &index)| describe(axis, &metadata.dimensions[index], file))
}

fn describe(axis: &mut Axis, dimension: &Dimension, file: &hdf5::File) -> Result<()> {
    axis.name.clone_from(&dimension.name);
    let Some(coordinate) = dimension.coordinate() else { return Ok(()) };
    axis.units = coordinate.attributes.get("units").cloned();
    if let Some(labels) = &coordinate.labels {
        axis.labels.clone_from(labels);
    } else if axis.len <= MAX_AXIS_VALUES {
        let (dataset, mut values) = (file.dataset(&coordinate.name).plain()?, vec![0.0; axis.len]);
        let bytes = bytemuck::cast_slice_mut(&mut values);
        // What HDF5 cannot convert, such as complex numbers, has no place on an axis either.
        if h5::read_region(&dataset, DType::F64, &Region::whole(&[axis.len]), bytes).is_ok() {
            axis.values = values;
        }
    }
    Ok(())
}
