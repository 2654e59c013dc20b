//! HyperSpy's `.hspy`: the groups `axis-0`, `axis-1`, ... beside the data.

use super::{Subject, number_attribute, text_attribute};
use crate::error::Result;
use crate::h5;
use crate::source::description::axes::{NamedAxis, hyperspy_axis};

pub(super) fn axes(subject: &Subject<'_>) -> Vec<NamedAxis> {
    let mut axes = subject.no_axes();
    if subject.name == "data" {
        for (index, axis) in axes.iter_mut().enumerate() {
            let name = format!("axis-{index}");
            let found = subject.or_warn(&format!("axis '{name}'"), read(subject, &name, index));
            *axis = found.unwrap_or_default();
        }
    }
    axes
}

fn read(subject: &Subject<'_>, name: &str, axis: usize) -> Result<NamedAxis> {
    let Ok(group) = h5::member_group(&subject.parent.group, name) else {
        return Ok(NamedAxis::default());
    };
    let mut listed = None;
    if group.link_exists("axis") {
        let found = subject.sibling(&format!("{name}/axis"))?;
        listed = Some(subject.variable(&found, name, axis, false)?.values);
    }
    let (text, number) = (|key| text_attribute(&group, key), |key| number_attribute(&group, key));
    hyperspy_axis((axis, subject.shape[axis]), text, number, listed)
}
