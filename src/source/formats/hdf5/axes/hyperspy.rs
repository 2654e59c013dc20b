//! HyperSpy's `.hspy`: the groups `axis-0`, `axis-1`, ... beside the data.

use super::{Subject, number_attribute, text_attribute};
use crate::error::Result;
use crate::h5;
use crate::source::description::axes::{InputAxis, hyperspy_axis};

pub(super) fn axes(subject: &Subject<'_>) -> Vec<InputAxis> {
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

fn read(subject: &Subject<'_>, name: &str, axis: usize) -> Result<InputAxis> {
    let Ok(group) = h5::member_group(&subject.parent.group, name) else {
        return Ok(InputAxis::default());
    };
    let mut listed = None;
    if group.link_exists("axis") {
        let found = subject.sibling(&format!("{name}/axis"))?;
        listed = Some(subject.variable(&found, name, axis, false)?.values);
    }
    let (text, number) = (|key| text_attribute(&group, key), |key| number_attribute(&group, key));
    hyperspy_axis(subject.input, axis, text, number, listed)
}
