//! Berkeley's EMD: `dim1`, `dim2`, ... beside the data, or from `dim0` on since version 1.

use super::{DatasetInGroup, path_of, text_attribute};
use crate::array::Region;
use crate::error::Result;
use crate::source::description::axes::{AxisVariable, NamedAxis, evenly_spaced, open_numbers};

pub(super) fn axes(input: &DatasetInGroup<'_>) -> Vec<NamedAxis> {
    let (mut axes, group) = (input.no_axes(), &input.parent.group);
    let first = usize::from(!group.link_exists("dim0"));
    let is_the_data = input.name == "data" || !group.link_exists("data");
    let has_all = (0..=axes.len())
        .all(|axis| group.link_exists(&format!("dim{}", first + axis)) == (axis < axes.len()));
    if group.attr("emd_group_type").is_ok() && is_the_data && has_all {
        for (index, axis) in axes.iter_mut().enumerate() {
            let name = format!("dim{}", first + index);
            let found = input.or_warn(&format!("axis '{name}'"), read(input, &name, index));
            if let Some(variable) = found {
                axis.add(variable);
            }
        }
    }
    axes
}

fn read(input: &DatasetInGroup<'_>, dim: &str, axis: usize) -> Result<AxisVariable> {
    let found = input.sibling(dim)?;
    let name = text_attribute(&found.dataset, "name").filter(|name| !name.is_empty());
    let name = name.unwrap_or(dim.to_owned());
    if found.dataset.shape() != [2] || input.shape[axis] == 2 {
        return input.variable(&found, &name, axis, false);
    }
    // An evenly spaced axis may give only its first two values.
    let both = open_numbers(&path_of(&found)?)?.read_floats(&Region::whole(&[2]))?;
    let units = text_attribute(&found.dataset, "units").map(|units| ("units".to_owned(), units));
    let values = evenly_spaced(both[0], both[1] - both[0], input.shape[axis]);
    Ok(AxisVariable { name, attributes: units.into_iter().collect(), values })
}
