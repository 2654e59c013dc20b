//! OME-Zarr: the axes of an image, and each level's scale, in its group's `multiscales`.

use serde_json::Value;

use super::declared::own_root;
use super::folder::Folder;
use super::metadata::attributes;
use crate::error::{Error, Result};
use crate::source::description::axes::{AxisValues, AxisVariable, NamedAxis, evenly_spaced};

/// A level may lie this many folders below its image.
const MAX_DEPTH: usize = 3;

/// Empty if the array is no level of an image.
pub(super) fn axes(shape: &[usize], array: &Folder) -> Result<Vec<NamedAxis>> {
    // A result of our own has its true axes beside it, where the image must invent a scale for each.
    let is_result =
        own_root(array).is_some_and(|root| array.path.starts_with(root.join("results").path));
    let Some((ome, image, level)) = find_level(array).filter(|_| !is_result) else {
        return Ok(Vec::new());
    };
    of_level(shape, &image, &level, items(&ome["omero"]["channels"]))
}

pub(super) fn is_level(array: &Folder) -> bool {
    find_level(array).is_some()
}

/// All that its group says, and the entries of the image and of the level that the array is.
fn find_level(array: &Folder) -> Option<(Value, Value, Value)> {
    for group in array.above().take(MAX_DEPTH) {
        // A folder further up may have nothing to do with this array.
        let attributes = attributes(&group).ok()?;
        let ome = of_group(&attributes);
        for image in items(&ome["multiscales"]) {
            let is_array = |level: &&Value| {
                level["path"].as_str().is_some_and(|it| group.join(it).path == array.path)
            };
            if let Some(level) = items(&image["datasets"]).iter().find(is_array) {
                return Some((ome.clone(), image.clone(), level.clone()));
            }
        }
    }
    None
}

/// The paths of the finest levels of the images that a group with these attributes is, if any.
pub(super) fn finest_levels(attributes: &Value) -> impl Iterator<Item = &str> {
    let images = items(&of_group(attributes)["multiscales"]).iter();
    images.filter_map(|image| image["datasets"][0]["path"].as_str())
}

/// Version 0.5 moved everything under one key.
fn of_group(attributes: &Value) -> &Value {
    attributes.get("ome").unwrap_or(attributes)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn of_level(
    shape: &[usize],
    image: &Value,
    level: &Value,
    channels: &[Value],
) -> Result<Vec<NamedAxis>> {
    let described = items(&image["axes"]);
    if !described.is_empty() && described.len() != shape.len() {
        return Err(Error::input("there is not one for each axis of the array"));
    }
    let transformations: Vec<_> =
        [level, image].into_iter().flat_map(|it| items(&it["coordinateTransformations"])).collect();
    let labels: Option<Vec<_>> = channels.iter().map(|channel| channel["label"].as_str()).collect();
    let mut axes = Vec::new();
    for (index, axis) in described.iter().enumerate() {
        // Version 0.3 has only names.
        let name = axis.as_str().or(axis["name"].as_str());
        let name = name.ok_or_else(|| Error::input("one of them has no name"))?.to_owned();
        let values = match &labels {
            Some(labels) if axis["type"] == "channel" && labels.len() == shape[index] => {
                Some(AxisValues::Labels(labels.iter().map(|&label| label.to_owned()).collect()))
            }
            _ if axis["type"] == "channel" || transformations.is_empty() => None,
            _ => {
                let (first, step) = spacing(&transformations, index)?;
                Some(evenly_spaced(first, step, shape[index]))
            }
        };
        let units = axis["unit"].as_str().map(|units| ("units".to_owned(), units.to_owned()));
        let attributes = units.into_iter().collect();
        let coordinate =
            values.map(|values| AxisVariable { name: name.clone(), attributes, values });
        axes.push(NamedAxis { name: Some(name), variables: Vec::from_iter(coordinate) });
    }
    Ok(axes)
}

/// Where index 0 of an axis ends up, and how far apart its neighbours do.
fn spacing(transformations: &[&Value], axis: usize) -> Result<(f64, f64)> {
    let (mut first, mut step) = (0.0, 1.0);
    for transformation in transformations {
        let kind = transformation["type"].as_str().unwrap_or_default();
        match (kind, transformation[kind][axis].as_f64()) {
            ("identity", _) => {}
            ("scale", Some(scale)) => (first, step) = (first * scale, step * scale),
            ("translation", Some(shift)) => first += shift,
            _ => return Err(Error::input("a transformation is not a listed scale or translation")),
        }
    }
    Ok((first, step))
}
