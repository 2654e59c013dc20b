//! NeXus: `axes` and `NAME_indices` on the group, or the older attributes on the datasets.

use hdf5::Location;

use super::{Subject, text_attribute};
use crate::error::{Error, Result};
use crate::h5;
use crate::source::axes::InputAxis;

/// A larger group is not searched for datasets with an `axis` attribute.
const MAX_MEMBERS: u64 = 1000;

/// A dataset beside the signal, and the axis that it lies along.
type Placed = (String, Result<usize>);

pub(super) fn axes(subject: &Subject<'_>) -> Vec<InputAxis> {
    let mut placed = by_group(subject);
    if placed.is_empty() {
        placed = by_list(subject, &names(&subject.found.dataset, "axes"));
    }
    if placed.is_empty() {
        placed = by_number(subject);
    }
    let mut axes = subject.no_axes();
    for (name, axis) in placed {
        let added = axis.and_then(|axis| {
            let (found, short) = (subject.sibling(&name)?, name.rsplit('/').next());
            if found.dataset.attr("scaling_factor").is_ok()
                || subject.parent.group.attr(&format!("{name}_scaling_factor")).is_ok()
            {
                return Err(Error::input("it has a scaling_factor"));
            }
            axes[axis].add(subject.variable(&found, short.unwrap_or(&name), axis, true)?);
            Ok(())
        });
        subject.or_warn(&format!("axis '{name}'"), added);
    }
    axes
}

/// A list of names, which older files write as one string.
fn names(object: &Location, attribute: &str) -> Vec<String> {
    let mut names = h5::read_strings_attribute(object, attribute).unwrap_or_default();
    if let [joined] = &names[..] {
        names = joined.trim_matches(['[', ']']).split([':', ',']).map(str::to_owned).collect();
    }
    names.iter().map(|name| name.trim().to_owned()).collect()
}

fn by_group(subject: &Subject<'_>) -> Vec<Placed> {
    let group = &subject.parent.group;
    let listed = names(group, "axes");
    // Errors and auxiliary signals have the signal's axes, and so its shape.
    let is_like_signal = |signal: String| {
        signal == subject.name
            || subject.sibling(&signal).is_ok_and(|found| found.dataset.shape() == subject.shape)
    };
    let is_data = text_attribute(group, "NX_class").is_some_and(|class| class == "NXdata");
    if !text_attribute(group, "signal").map_or(is_data, is_like_signal) {
        return Vec::new();
    }
    let mut placed = by_list(subject, &listed);
    for attribute in group.attr_names().unwrap_or_default() {
        if let Some(name) = attribute.strip_suffix("_indices")
            && !listed.iter().any(|known| known == name)
            && name != subject.name
            && let Some(Ok(axis)) = stated_axis(subject, name)
        {
            placed.push((name.to_owned(), Ok(axis)));
        }
    }
    placed
}

fn by_list(subject: &Subject<'_>, listed: &[String]) -> Vec<Placed> {
    let is_whole = listed.len() == subject.shape.len();
    let place = |(place, name): (usize, &String)| {
        let axis = match stated_axis(subject, name) {
            Some(Ok(axis)) if is_whole && axis != place && listed[axis] != *name => {
                Err(Error::input(format!("'axes' and '{name}_indices' disagree")))
            }
            Some(stated) => stated,
            None if is_whole => Ok(place),
            None => Err(Error::input("'axes' does not have one name for each axis")),
        };
        (name.clone(), axis)
    };
    listed
        .iter()
        .enumerate()
        .filter(|(_, name)| !matches!(&name[..], "." | ""))
        .map(place)
        .collect()
}

fn stated_axis(subject: &Subject<'_>, name: &str) -> Option<Result<usize>> {
    let (group, attribute) = (&subject.parent.group, format!("{name}_indices"));
    if group.attr(&attribute).ok()?.size() > 1 {
        return Some(Err(Error::input("it spans several axes")));
    }
    let axis = text_attribute(group, &attribute).and_then(|text| text.parse().ok());
    let axis = axis.filter(|&axis| axis < subject.shape.len());
    Some(axis.ok_or_else(|| Error::input(format!("'{attribute}' is not the number of an axis"))))
}

/// The standard counts `axis=1` from the last axis and many writers from the first, so the
/// lengths have to decide.
fn by_number(subject: &Subject<'_>) -> Vec<Placed> {
    let (group, shape) = (&subject.parent.group, &subject.shape);
    if subject.found.dataset.attr("signal").is_err() || group.len() > MAX_MEMBERS {
        return Vec::new();
    }
    let numbered = |name: String| {
        let dataset = subject.sibling(&name).ok()?.dataset;
        let number: usize = text_attribute(&dataset, "axis")?.parse().ok()?;
        let is_secondary = text_attribute(&dataset, "primary").is_none_or(|it| it != "1");
        Some((is_secondary, name, number, dataset.size()))
    };
    let mut members: Vec<_> =
        group.member_names().unwrap_or_default().into_iter().filter_map(numbered).collect();
    members.sort();
    let counted = |from_last: bool| {
        let axis = |&(_, _, number, len): &(bool, String, usize, usize)| {
            let axis =
                if from_last { shape.len().checked_sub(number) } else { number.checked_sub(1) };
            axis.filter(|&axis| shape.get(axis).is_some_and(|&own| own == len || own + 1 == len))
        };
        members.iter().map(axis).collect::<Option<Vec<_>>>()
    };
    let readings: Vec<_> = [false, true].into_iter().filter_map(counted).collect();
    let place = |(index, (_, name, ..)): (usize, (bool, String, usize, usize))| {
        let agreed = readings.first().map(|axes| axes[index]);
        let agreed = agreed.filter(|&axis| readings.iter().all(|axes| axes[index] == axis));
        (
            name,
            agreed.ok_or_else(|| Error::input("its 'axis' attribute does not single out an axis")),
        )
    };
    members.into_iter().enumerate().map(place).collect()
}
