//! Berkeley's EMD: `dim1`, `dim2`, ... beside the data, or from `dim0` on since version 1.

use super::{Subject, path_of, text_attribute};
use crate::array::Region;
use crate::error::Result;
use crate::source::description::axes::{AxisVariable, NamedAxis, evenly_spaced, open_numbers};

pub(super) fn axes(subject: &Subject<'_>) -> Vec<NamedAxis> {
    let (mut axes, group) = (subject.no_axes(), &subject.parent.group);
    let first = usize::from(!group.link_exists("dim0"));
    let is_the_data = subject.name == "data" || !group.link_exists("data");
    let has_all = (0..=axes.len())
        .all(|axis| group.link_exists(&format!("dim{}", first + axis)) == (axis < axes.len()));
    if group.attr("emd_group_type").is_ok() && is_the_data && has_all {
        for (index, axis) in axes.iter_mut().enumerate() {
            let name = format!("dim{}", first + index);
            let found = subject.or_warn(&format!("axis '{name}'"), read(subject, &name, index));
            if let Some(variable) = found {
                axis.add(variable);
            }
        }
    }
    axes
}

fn read(subject: &Subject<'_>, dim: &str, axis: usize) -> Result<AxisVariable> {
    let found = subject.sibling(dim)?;
    let name = text_attribute(&found.dataset, "name").filter(|name| !name.is_empty());
    let name = name.unwrap_or(dim.to_owned());
    if found.dataset.shape() != [2] || subject.shape[axis] == 2 {
        return subject.variable(&found, &name, axis, false);
    }
    // An evenly spaced axis may give only its first two values.
    let both = open_numbers(&path_of(&found)?)?.read_floats(&Region::whole(&[2]))?;
    let units = text_attribute(&found.dataset, "units").map(|units| ("units".to_owned(), units));
    let values = evenly_spaced(both[0], both[1] - both[0], subject.shape[axis]);
    Ok(AxisVariable { name, attributes: units.into_iter().collect(), values })
}
