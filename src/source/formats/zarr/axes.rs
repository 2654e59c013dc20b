//! Dimension names, and the coordinate arrays that xarray stores under them; or else the axes
//! of OME-Zarr or HyperSpy.

use serde_json::Value;

use super::folder::Folder;
use super::metadata::{ZarrMetadata, attributes};
use super::ome;
use super::texts::read_labels;
use crate::array::LazyArray;
use crate::error::{Error, Result};
use crate::source::ArrayPath;
use crate::source::description::axes::{
    AXIS_ATTRIBUTES, ArrayLabels, AxisValues, AxisVariable, NamedAxis, Packing, Warnings, along,
    hyperspy_axis, in_rising_order, open_numbers, so_far,
};

type Convention = fn(&[usize], &Folder) -> Result<Vec<NamedAxis>>;

pub(super) fn labels(
    path: &ArrayPath,
    shape: &[usize],
    warnings: &Warnings,
) -> Result<ArrayLabels> {
    labels_of(path, shape, warnings, false)
}

/// The same, for a scan that is unfinished. Its coordinates may be ahead of it, or behind.
pub(super) fn labels_so_far(
    path: &ArrayPath,
    shape: &[usize],
    warnings: &Warnings,
) -> Result<ArrayLabels> {
    let mut labels = labels_of(path, shape, warnings, true)?;
    let folder = Folder::absolute(path)?;
    let along_first = labels.coordinates.iter().filter(|(axes, _)| axes.first() == Some(&0));
    let folders = along_first.filter_map(|(_, it)| find_coordinate(&folder, &it.name));
    labels.growing = folders.map(|it| ArrayPath::from(it.path)).collect();
    Ok(labels)
}

fn labels_of(
    path: &ArrayPath,
    shape: &[usize],
    warnings: &Warnings,
    is_growing: bool,
) -> Result<ArrayLabels> {
    let folder = Folder::absolute(path)?;
    let own = attributes(&folder)?;
    let names = warnings.or_warn("dimension names", dimension_names(&folder)).unwrap_or_default();
    let axis = |(axis, name): (usize, &Option<String>)| {
        let coordinate = name.as_ref().and_then(|name| {
            let found = own_coordinate(&folder, name, shape[axis], is_growing && axis == 0);
            warnings.or_warn(&format!("axis '{name}'"), found)?
        });
        NamedAxis { name: name.clone(), variables: Vec::from_iter(coordinate) }
    };
    let mut axes: Vec<_> = names.iter().enumerate().map(axis).collect();
    axes.resize(shape.len(), NamedAxis::default());
    for (what, convention) in [("OME axes", ome::axes as Convention), ("HyperSpy axes", hyperspy)] {
        let found = warnings.or_warn(what, convention(shape, &folder)).unwrap_or_default();
        for (axis, new) in axes.iter_mut().zip(found) {
            if axis.variables.is_empty() && new.name.is_some() {
                *axis = new;
            }
        }
    }
    let (units, long_name) = (text(&own, "units"), text(&own, "long_name"));
    let mut labels = ArrayLabels { units, long_name, ..ArrayLabels::of_axes(axes) };
    for name in text(&own, "coordinates").unwrap_or_default().split_whitespace() {
        if labels.coordinates.iter().all(|(_, known)| known.name != name) {
            let found = further_coordinate(&folder, name, &names, shape, is_growing);
            labels
                .coordinates
                .extend(warnings.or_warn(&format!("coordinate '{name}'"), found).flatten());
        }
    }
    Ok(labels)
}

/// HyperSpy's `.zspy` has the groups `axis-0`, `axis-1`, ... beside the data.
fn hyperspy(shape: &[usize], array: &Folder) -> Result<Vec<NamedAxis>> {
    let Some(signal) = array.above().next().filter(|_| array.path.ends_with("data")) else {
        return Ok(Vec::new());
    };
    let read = |(axis, &len): (usize, &usize)| {
        let group = signal.join(&format!("axis-{axis}"));
        let (own, list, mut listed) = (attributes(&group)?, group.join("axis"), None);
        if list.is_node() {
            let numbers = open_numbers(&list.array("/"))?;
            listed = Some(AxisValues::Numbers(along(numbers, len, false)?));
        }
        hyperspy_axis((axis, len), |key| text(&own, key), |key| own[key].as_f64(), listed)
    };
    shape.iter().enumerate().map(read).collect()
}

fn text(attributes: &Value, name: &str) -> Option<String> {
    attributes[name].as_str().map(str::to_owned)
}

fn packing(attributes: &Value) -> Packing {
    Packing::new(|name| attributes[name].as_f64())
}

/// Empty if there are none.
fn dimension_names(folder: &Folder) -> Result<Vec<Option<String>>> {
    let array = ZarrMetadata::read(folder)?.ok_or_else(|| Error::input("it is no array"))?;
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

/// As in netCDF, a group has the coordinates of those above it.
fn find_coordinate(array: &Folder, name: &str) -> Option<Folder> {
    let is_member = !name.contains(['/', '\0']) && !matches!(name, "" | "." | "..");
    let groups = array.above().take_while(|group| is_member && group.is_node());
    groups.map(|group| group.join(name)).find(|it| !matches!(ZarrMetadata::read(it), Ok(None)))
}

fn own_coordinate(
    array: &Folder,
    name: &str,
    len: usize,
    is_growing: bool,
) -> Result<Option<AxisVariable>> {
    let Some(folder) = find_coordinate(array, name) else { return Ok(None) };
    if dimension_names(&folder)?.iter().flatten().any(|own| own != name) {
        return Err(Error::input("the array of that name lies along another axis"));
    }
    variable(&folder, name, values_along(&folder, len, is_growing)?).map(Some)
}

/// One that the attribute `coordinates` names. `None` for a single value that is neither a number nor a label.
fn further_coordinate(
    array: &Folder,
    name: &str,
    dimensions: &[Option<String>],
    shape: &[usize],
    is_growing: bool,
) -> Result<Option<(Vec<usize>, AxisVariable)>> {
    let folder =
        find_coordinate(array, name).ok_or_else(|| Error::input("there is no such array"))?;
    let shared = |own: Option<String>| dimensions.iter().position(|it| own.is_some() && *it == own);
    let axes = dimension_names(&folder)?.into_iter().map(shared).collect::<Option<Vec<_>>>();
    let axes = axes.ok_or_else(|| Error::input("it does not lie along the array's dimensions"))?;
    let (axes, values) = match axes[..] {
        [] => match numbers(&folder) {
            Ok(number) if number.shape.is_empty() => (axes, AxisValues::Numbers(number)),
            _ => match read_labels(&folder, &[]) {
                Ok(Some(label)) => (axes, AxisValues::Labels(label)),
                _ => return Ok(None),
            },
        },
        [axis] => (axes, values_along(&folder, shape[axis], is_growing && axis == 0)?),
        _ => {
            let mut numbers = numbers(&folder)?;
            if is_growing && axes[0] == 0 {
                numbers = so_far(numbers, shape[0]);
            }
            let (axes, numbers) = in_rising_order(&axes, numbers, shape)?;
            (axes, AxisValues::Numbers(numbers))
        }
    };
    Ok(Some((axes, variable(&folder, name, values)?)))
}

fn values_along(folder: &Folder, len: usize, is_growing: bool) -> Result<AxisValues> {
    match read_labels(folder, &[len])? {
        Some(labels) => Ok(AxisValues::Labels(labels)),
        None if is_growing => {
            along(so_far(numbers(folder)?, len), len, false).map(AxisValues::Numbers)
        }
        None => along(numbers(folder)?, len, false).map(AxisValues::Numbers),
    }
}

fn numbers(folder: &Folder) -> Result<LazyArray> {
    Ok(packing(&attributes(folder)?).unpack(open_numbers(&folder.array("/"))?))
}

fn variable(folder: &Folder, name: &str, values: AxisValues) -> Result<AxisVariable> {
    let own = attributes(folder)?;
    let kept = AXIS_ATTRIBUTES.iter().filter_map(|&key| Some((key.to_owned(), text(&own, key)?)));
    Ok(AxisVariable { name: name.to_owned(), attributes: kept.collect(), values })
}
