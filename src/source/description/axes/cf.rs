//! Axes by the CF conventions, where arrays name their dimensions: in classic netCDF and in Zarr.

use super::{
    AXIS_ATTRIBUTES, ArrayLabels, AxisValues, AxisVariable, NamedAxis, Packing, Warnings, along,
    in_rising_order, so_far,
};
use crate::array::LazyArray;
use crate::error::{Error, Result};

/// Of those that one attribute lists. Each takes a search, and may leave a warning.
const MAX_COORDINATES: usize = 1024;

/// A stored array among others. If one `is_growing`, its coordinates may be ahead of it, or behind.
pub(in crate::source) trait CfVariable: Sized {
    /// The array of this name that it may have as a coordinate.
    fn neighbour(&self, name: &str) -> Result<Option<Self>>;

    /// One for each axis, or else none.
    fn dimensions(&self) -> Result<Vec<Option<String>>>;

    fn text(&self, attribute: &str) -> Option<String>;

    fn number(&self, attribute: &str) -> Option<f64>;

    /// As they are stored.
    fn numbers(&self) -> Result<LazyArray>;

    /// `None` if it holds something else. `shape` is what it should have, of one axis or none.
    fn strings(&self, shape: &[usize]) -> Result<Option<Vec<String>>>;

    /// Each is named after its dimension, and has the array of that name as its coordinate.
    fn axes(&self, shape: &[usize], is_growing: bool, warnings: &Warnings) -> Vec<NamedAxis> {
        let names = warnings.or_warn("dimension names", self.dimensions()).unwrap_or_default();
        let axis = |(axis, name): (usize, Option<String>)| {
            let coordinate = name.as_ref().and_then(|name| {
                let found = own_coordinate(self, name, shape[axis], is_growing && axis == 0);
                warnings.or_warn(&format!("axis '{name}'"), found)?
            });
            NamedAxis { name, variables: Vec::from_iter(coordinate) }
        };
        let mut axes = Vec::from_iter(names.into_iter().enumerate().map(axis));
        axes.resize(shape.len(), NamedAxis::default());
        axes
    }

    /// Adds its own units and name to `axes`, and what its attribute `coordinates` lists.
    fn labels_with(
        &self,
        axes: Vec<NamedAxis>,
        shape: &[usize],
        is_growing: bool,
        warnings: &Warnings,
    ) -> ArrayLabels {
        let (units, long_name) = (self.text("units"), self.text("long_name"));
        let mut labels = ArrayLabels { units, long_name, ..ArrayLabels::of_axes(axes) };
        let listed = self.text("coordinates").unwrap_or_default();
        if listed.split_whitespace().nth(MAX_COORDINATES).is_some() {
            warnings.add(format!("ignoring its coordinates past the limit of {MAX_COORDINATES}"));
        }
        for name in listed.split_whitespace().take(MAX_COORDINATES) {
            if labels.coordinates.iter().all(|(_, known)| known.name != name) {
                let found = further_coordinate(self, name, shape, is_growing);
                let found = warnings.or_warn(&format!("coordinate '{name}'"), found);
                labels.coordinates.extend(found.flatten());
            }
        }
        labels
    }
}

fn own_coordinate(
    array: &impl CfVariable,
    name: &str,
    len: usize,
    is_growing: bool,
) -> Result<Option<AxisVariable>> {
    let Some(found) = array.neighbour(name)? else { return Ok(None) };
    if found.dimensions()?.iter().flatten().any(|own| own != name) {
        return Err(Error::input("the array of that name lies along another axis"));
    }
    Ok(Some(variable(&found, name, values_along(&found, len, is_growing)?)))
}

/// `None` for a single value that is neither a number nor a label.
fn further_coordinate(
    array: &impl CfVariable,
    name: &str,
    shape: &[usize],
    is_growing: bool,
) -> Result<Option<(Vec<usize>, AxisVariable)>> {
    let found = array.neighbour(name)?.ok_or_else(|| Error::input("there is no such array"))?;
    let dimensions = array.dimensions().unwrap_or_default();
    let shared = |own: Option<String>| dimensions.iter().position(|it| own.is_some() && *it == own);
    let axes = found.dimensions()?.into_iter().map(shared).collect::<Option<Vec<_>>>();
    let axes = axes.ok_or_else(|| Error::input("it does not lie along the array's dimensions"))?;
    let (axes, values) = match axes[..] {
        [] => match unpacked(&found) {
            Ok(number) if number.shape.is_empty() => (axes, AxisValues::Numbers(number)),
            _ => match found.strings(&[]) {
                Ok(Some(label)) => (axes, AxisValues::Labels(label)),
                _ => return Ok(None),
            },
        },
        [axis] => (axes, values_along(&found, shape[axis], is_growing && axis == 0)?),
        _ => {
            let mut numbers = unpacked(&found)?;
            if is_growing && axes[0] == 0 {
                numbers = so_far(numbers, shape[0]);
            }
            let (axes, numbers) = in_rising_order(&axes, numbers, shape)?;
            (axes, AxisValues::Numbers(numbers))
        }
    };
    Ok(Some((axes, variable(&found, name, values))))
}

fn values_along(found: &impl CfVariable, len: usize, is_growing: bool) -> Result<AxisValues> {
    let numbers = match found.strings(&[len])? {
        Some(labels) if labels.len() == len => return Ok(AxisValues::Labels(labels)),
        None if is_growing => so_far(unpacked(found)?, len),
        _ => unpacked(found)?,
    };
    along(numbers, len, false).map(AxisValues::Numbers)
}

fn unpacked(found: &impl CfVariable) -> Result<LazyArray> {
    Ok(Packing::new(|name| found.number(name)).unpack(found.numbers()?))
}

fn variable(found: &impl CfVariable, name: &str, values: AxisValues) -> AxisVariable {
    let kept = AXIS_ATTRIBUTES.iter().filter_map(|&key| Some((key.to_owned(), found.text(key)?)));
    AxisVariable { name: name.to_owned(), attributes: kept.collect(), values }
}
