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
    ArrayLabels, AxisValues, CfVariable, NamedAxis, Warnings, along, hyperspy_axis, open_numbers,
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
    let array = ZarrVariable::at(Folder::absolute(path)?)?;
    let mut axes = array.axes(shape, is_growing, warnings);
    for (what, convention) in [("OME axes", ome::axes as Convention), ("HyperSpy axes", hyperspy)] {
        let found = warnings.or_warn(what, convention(shape, &array.folder)).unwrap_or_default();
        for (axis, new) in axes.iter_mut().zip(found) {
            if axis.variables.is_empty() && new.name.is_some() {
                *axis = new;
            }
        }
    }
    Ok(array.labels_with(axes, shape, is_growing, warnings))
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

/// As in netCDF, a group has the coordinates of those above it.
fn find_coordinate(array: &Folder, name: &str) -> Option<Folder> {
    let is_member = !name.contains(['/', '\0']) && !matches!(name, "" | "." | "..");
    let groups = array.above().take_while(|group| is_member && group.is_node());
    groups.map(|group| group.join(name)).find(|it| !matches!(ZarrMetadata::read(it), Ok(None)))
}

struct ZarrVariable {
    folder: Folder,
    attributes: Value,
}

impl ZarrVariable {
    fn at(folder: Folder) -> Result<Self> {
        Ok(Self { attributes: attributes(&folder)?, folder })
    }
}

impl CfVariable for ZarrVariable {
    fn neighbour(&self, name: &str) -> Result<Option<Self>> {
        find_coordinate(&self.folder, name).map(Self::at).transpose()
    }

    fn dimensions(&self) -> Result<Vec<Option<String>>> {
        let array =
            ZarrMetadata::read(&self.folder)?.ok_or_else(|| Error::input("it is no array"))?;
        let names = match array.dimension_names() {
            Value::Null => &self.attributes["_ARRAY_DIMENSIONS"],
            names => names,
        };
        match serde_json::from_value::<Option<Vec<_>>>(names.clone()) {
            Ok(None) => Ok(Vec::new()),
            Ok(Some(names)) if names.len() == array.shape.len() => Ok(names),
            _ => Err(Error::input("there is not one name for each axis")),
        }
    }

    fn text(&self, attribute: &str) -> Option<String> {
        text(&self.attributes, attribute)
    }

    fn number(&self, attribute: &str) -> Option<f64> {
        self.attributes[attribute].as_f64()
    }

    fn numbers(&self) -> Result<LazyArray> {
        open_numbers(&self.folder.array("/"))
    }

    fn strings(&self, shape: &[usize]) -> Result<Option<Vec<String>>> {
        read_labels(&self.folder, shape)
    }
}
