//! HyperSpy's `.hspy`: the groups `axis-0`, `axis-1`, ... beside the data.

use super::{DatasetInGroup, number_attribute, text_attribute};
use crate::error::Result;
use crate::h5;
use crate::source::description::axes::{NamedAxis, hyperspy_axis};

pub(super) fn axes(input: &DatasetInGroup<'_>) -> Vec<NamedAxis> {
    let mut axes = input.no_axes();
    if input.name == "data" {
        for (index, axis) in axes.iter_mut().enumerate() {
            let name = format!("axis-{index}");
            let found = input.or_warn(&format!("axis '{name}'"), read(input, &name, index));
            *axis = found.unwrap_or_default();
        }
    }
    axes
}

fn read(input: &DatasetInGroup<'_>, name: &str, axis: usize) -> Result<NamedAxis> {
    let Ok(group) = h5::member_group(&input.parent.group, name) else {
        return Ok(NamedAxis::default());
    };
    let mut listed = None;
    if group.link_exists("axis") {
        let found = input.sibling(&format!("{name}/axis"))?;
        listed = Some(input.variable(&found, name, axis, false)?.values);
    }
    let (text, number) = (|key| text_attribute(&group, key), |key| number_attribute(&group, key));
    hyperspy_axis((axis, input.shape[axis]), text, number, listed)
}
