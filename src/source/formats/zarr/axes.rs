//! Dimension names, and the coordinate arrays that xarray stores under them; or else the axes
//! of OME-Zarr or HyperSpy.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::metadata::{Metadata, attributes, is_node};
use super::{folder_of, ome};
use crate::error::{Error, Result};
use crate::source::description::axes::{
    AXIS_ATTRIBUTES, AxisValues, AxisVariable, InputAxis, InputMetadata, Packing, along,
    hyperspy_axis, open_numbers, or_warn,
};
use crate::source::{ArrayPath, Selection};

type Convention = fn(&Selection, &Path) -> Result<Vec<InputAxis>>;

pub(in crate::source) fn axes(input: &Selection) -> Result<InputMetadata> {
    let path = &input.source.info().path;
    let folder = std::path::absolute(folder_of(path.file(), path.dataset().unwrap_or("/")))?;
    let own = attributes(&folder)?;
    let names = or_warn(path, "dimension names", dimension_names(&folder)).unwrap_or_default();
    let axis = |(axis, name): (usize, Option<String>)| {
        let coordinate = name.as_ref().and_then(|name| {
            or_warn(path, &format!("axis '{name}'"), coordinate(input, axis, &folder, name))?
        });
        InputAxis { name, coordinate, extras: Vec::new() }
    };
    let mut axes: Vec<_> = names.into_iter().enumerate().map(axis).collect();
    axes.resize(input.slices.len(), InputAxis::default());
    for (what, convention) in [("OME axes", ome::axes as Convention), ("HyperSpy axes", hyperspy)] {
        let found = or_warn(path, what, convention(input, &folder)).unwrap_or_default();
        for (axis, new) in axes.iter_mut().zip(found) {
            if axis.coordinate.is_none() && new.name.is_some() {
                *axis = new;
            }
        }
    }
    Ok(InputMetadata {
        units: text(&own, "units"),
        long_name: text(&own, "long_name"),
        axes,
        usid: None,
    })
}

/// HyperSpy's `.zspy` has the groups `axis-0`, `axis-1`, ... beside the data.
fn hyperspy(input: &Selection, array: &Path) -> Result<Vec<InputAxis>> {
    if !array.ends_with("data") {
        return Ok(Vec::new());
    }
    let read = |(axis, &len): (usize, &usize)| {
        let group = array.with_file_name(format!("axis-{axis}"));
        let (own, list, mut listed) = (attributes(&group)?, group.join("axis"), None);
        if is_node(&list) {
            let source = open_numbers(&ArrayPath::new(list, "/"))?;
            listed = Some(AxisValues::Numbers(along(&source, len, input.slices[axis], false)?));
        }
        hyperspy_axis(input, axis, |key| text(&own, key), |key| own[key].as_f64(), listed)
    };
    input.source.info().shape.iter().enumerate().map(read).collect()
}

fn text(attributes: &Value, name: &str) -> Option<String> {
    attributes[name].as_str().map(str::to_owned)
}

fn packing(attributes: &Value) -> Packing {
    Packing::new(|name| attributes[name].as_f64())
}

/// Empty if there are none.
fn dimension_names(folder: &Path) -> Result<Vec<Option<String>>> {
    let array = Metadata::read(folder)?.ok_or_else(|| Error::input("it is no array"))?;
    let names = match array.dimension_names() {
        Value::Null => attributes(folder)?["_ARRAY_DIMENSIONS"].take(),
        names => names.clone(),
    };
    match serde_json::from_value::<Option<Vec<_>>>(names) {
        Ok(None) => Ok(Vec::new()),
        Ok(Some(names)) if names.len() == array.shape.len() => Ok(names),
        _ => Err(Error::input("there is not one name for each axis")),
    }
}

fn coordinate(
    input: &Selection,
    axis: usize,
    array: &Path,
    name: &str,
) -> Result<Option<AxisVariable>> {
    let is_member = !name.contains(['/', '\0']) && !matches!(name, "" | "." | "..");
    // As in netCDF, a group has the coordinates of those above it.
    let groups = array.ancestors().skip(1).take_while(|group| is_member && is_node(group));
    let is_array = |folder: &PathBuf| !matches!(Metadata::read(folder), Ok(None));
    let Some(folder) = groups.map(|group| group.join(name)).find(is_array) else {
        return Ok(None);
    };
    if dimension_names(&folder)?.iter().flatten().any(|own| own != name) {
        return Err(Error::input("the array of that name lies along another axis"));
    }
    let (source, own) = (open_numbers(&ArrayPath::new(&folder, "/"))?, attributes(&folder)?);
    let values = along(&source, input.source.info().shape[axis], input.slices[axis], false)?;
    let kept = AXIS_ATTRIBUTES.iter().filter_map(|&key| Some((key.to_owned(), text(&own, key)?)));
    Ok(Some(AxisVariable {
        name: name.to_owned(),
        attributes: kept.collect(),
        values: AxisValues::Numbers(packing(&own).unpack(values)),
    }))
}
