//! Coordinates besides each axis's own, of which some lie along several axes: those of CF's
//! attribute `coordinates`, and of NeXus's `NAME_indices`.

use super::{DatasetInGroup, FoundDataset, attributes, nexus, packing, path_of, text_attribute};
use crate::error::{Error, Result};
use crate::h5;
use crate::source::description::axes::{
    ArrayLabels, AxisValues, AxisVariable, in_rising_order, open_numbers,
};

pub(super) fn add_further(input: &DatasetInGroup<'_>, labels: &mut ArrayLabels) {
    let listed = text_attribute(&input.found.dataset, "coordinates").unwrap_or_default();
    let of_cf = listed.split_whitespace().map(|name| (name.to_owned(), None));
    let of_nexus = nexus::spanning(input).into_iter().map(|(name, axes)| (name, Some(axes)));
    for (path, axes) in of_nexus.chain(of_cf) {
        let name = path.rsplit('/').next().unwrap_or_default();
        if labels.coordinates.iter().all(|(_, known)| known.name != name) {
            let found = read(input, (&path, name), axes);
            labels
                .coordinates
                .extend(input.or_warn(&format!("coordinate '{name}'"), found).flatten());
        }
    }
}

/// `None` for a single value that is no number.
fn read(
    input: &DatasetInGroup<'_>,
    (path, name): (&str, &str),
    stated_axes: Option<Vec<usize>>,
) -> Result<Option<(Vec<usize>, AxisVariable)>> {
    // As in netCDF, a group has the coordinates of the root too.
    let found = input.sibling(path).or_else(|_| input.sibling(&format!("/{path}")))?;
    let axes = stated_axes.map_or_else(|| axes_by_scales(input, &found), Ok)?;
    let (axes, variable) = match axes[..] {
        [] => {
            let Ok(number) = path_of(&found).and_then(|it| open_numbers(&it)) else {
                return Ok(None);
            };
            let (attributes, values) = (
                attributes(&found.dataset),
                AxisValues::Numbers(packing(&found.dataset).unpack(number)),
            );
            (axes, AxisVariable { name: name.to_owned(), attributes, values })
        }
        [axis] => (axes, input.variable(&found, name, axis, false)?),
        _ => {
            let numbers = packing(&found.dataset).unpack(input.numbers(&found, &axes, false)?);
            let (axes, numbers) = in_rising_order(&axes, numbers, &input.shape)?;
            let (attributes, values) = (attributes(&found.dataset), AxisValues::Numbers(numbers));
            (axes, AxisVariable { name: name.to_owned(), attributes, values })
        }
    };
    match nexus::is_data_group(input) {
        true => nexus::corrected(input, path, variable).map(|it| Some((axes, it))),
        false => Ok(Some((axes, variable))),
    }
}

/// For each of its axes, the array's that has the same dimension scale.
fn axes_by_scales(input: &DatasetInGroup<'_>, found: &FoundDataset) -> Result<Vec<usize>> {
    let scale =
        |dataset, axis| h5::object_address(h5::read_scales(dataset, axis).ok()?.first()?).ok();
    let shared = |own| {
        let own = scale(&found.dataset, own)?;
        (0..input.shape.len()).find(|&axis| scale(&input.found.dataset, axis) == Some(own))
    };
    let axes = (0..found.dataset.ndim()).map(shared).collect::<Option<_>>();
    axes.ok_or_else(|| Error::input("it does not lie along the array's dimensions"))
}
