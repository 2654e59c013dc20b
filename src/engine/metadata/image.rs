//! The results as candidates for an OME-Zarr image.

use crate::error::Result;
use crate::output::{Image, KnownAxis, ResultLayout, result_path};
use crate::process::Declaration;
use crate::source::{ArrayLabels, AxisValues};

/// Refuses a job that has no such result.
pub(in crate::engine) fn image_of(declared: &Declaration, layout: &ResultLayout) -> Result<Image> {
    let counts_rows = |index: usize| layout.ragged.iter().any(|it| it.counts == index);
    let results = layout.arrays().enumerate().filter(|(index, _)| !counts_rows(*index));
    Image::among(results.filter_map(|(_, array)| {
        let name = array.path.strip_prefix(&result_path(""))?;
        let labels = declared.results.get(name).unwrap_or(&declared.status).labels();
        let axes = (0..array.shape.len()).map(|axis| known_axis(labels, axis)).collect();
        Some((array, axes))
    }))
}

fn known_axis(labels: &ArrayLabels, axis: usize) -> KnownAxis<'_> {
    let Some(name) = labels.names.get(&axis) else { return KnownAxis::default() };
    let mut all = labels.coordinates.iter();
    let own = all.find(|(axes, it)| *axes == [axis] && it.name == *name).map(|it| &it.1);
    KnownAxis {
        name,
        units: own.and_then(|it| it.attributes.get("units")).map_or("", String::as_str),
        has_text_labels: own.is_some_and(|it| matches!(it.values, AxisValues::Labels(_))),
    }
}
