//! NeXus: `axes` and `NAME_indices` on the group, or the older attributes on the datasets.

use hdf5::Location;

use super::{DatasetInGroup, name_attribute, path_of, text_attribute};
use crate::array::{Region, checked_bytes};
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::source::description::axes::{AxisValues, AxisVariable, NamedAxis, mapped, open_numbers};

/// A larger group is not searched for datasets with an `axis` attribute.
const MAX_MEMBERS: u64 = 1000;
/// How many names a warning lists.
const MAX_NAMED: usize = 8;
const ANGLES: &str = "rotation_angle";

/// A dataset beside the signal, and the axis that it lies along.
type Placed = (String, Result<usize>);

pub(super) fn axes(input: &DatasetInGroup<'_>) -> Vec<NamedAxis> {
    let (mut placed, further) = by_group(input);
    if placed.is_empty() && further.is_empty() {
        placed = by_list(input, &names(&input.found.dataset, "axes"));
        if placed.is_empty() {
            placed = by_number(input);
        }
    }
    // NXtomo puts the angles beside the frames, and asks for no attribute that says so.
    let has_own = placed.iter().chain(&further).any(|it| it.0 == ANGLES || it.1 == Ok(0));
    let fits = || input.sibling(ANGLES).is_ok_and(|it| it.dataset.shape() == input.shape[..1]);
    if !has_own && input.shape.len() == 3 && is_data_group(input) && fits() {
        placed.push((ANGLES.to_owned(), Ok(0)));
    }
    let mut axes = input.no_axes();
    let mut add = |name: &str, axis: Result<usize>| {
        let axis = axis?;
        variable(input, name, axis).map(|variable| axes[axis].add(variable))
    };
    for (name, axis) in placed {
        input.or_warn(&format!("axis '{name}'"), add(&name, axis));
    }
    // A scan may log many quantities that few jobs care about, so they share one short warning.
    let mut unread = Vec::new();
    for (name, axis) in further {
        if add(&name, axis).is_err() {
            unread.push(name);
        }
    }
    if !unread.is_empty() {
        let more = if unread.len() > MAX_NAMED { ", ..." } else { "" };
        unread.truncate(MAX_NAMED);
        input.warnings.add(format!(
            "ignoring scan metadata that is unreadable or does not fit its axis: {}{more}",
            unread.join(", ")
        ));
    }
    axes
}

fn variable(input: &DatasetInGroup<'_>, name: &str, axis: usize) -> Result<AxisVariable> {
    let (found, short) = (input.sibling(name)?, name.rsplit('/').next().unwrap_or(name));
    if found.dataset.attr("scaling_factor").is_ok()
        || h5::attribute(&input.parent.group, &format!("{name}_scaling_factor")).is_ok()
    {
        return Err(Error::input("its scaling_factor is an attribute, and NeXus defines a field"));
    }
    corrected(input, name, input.variable(&found, short, axis, true)?)
}

/// Applies the fields `NAME_offset` and `NAME_scaling_factor`, in that order, as NXdata defines.
pub(super) fn corrected(
    input: &DatasetInGroup<'_>,
    name: &str,
    mut raw: AxisVariable,
) -> Result<AxisVariable> {
    let term = |suffix| {
        let name = format!("{name}_{suffix}");
        correction(input, &name).with_context(|| name)
    };
    if let AxisValues::Numbers(numbers) = &mut raw.values
        && let (offset, factor) = (term("offset")?, term("scaling_factor")?)
        && (offset.is_some() || factor.is_some())
    {
        let (offset, factor) = (offset.unwrap_or(0.0), factor.unwrap_or(1.0));
        *numbers = mapped(numbers.clone(), move |value| (value + offset) * factor);
    }
    Ok(raw)
}

fn correction(input: &DatasetInGroup<'_>, name: &str) -> Result<Option<f64>> {
    let group = &input.parent.group;
    // A motor may be called `x_offset`, and is then an axis of its own.
    let is_axis =
        stated_axis(input, name).is_some() || names(group, "axes").iter().any(|it| it == name);
    if is_axis || !input.has_sibling(name)? {
        return Ok(None);
    }
    let number = open_numbers(&path_of(&input.sibling(name)?)?)?;
    if number.shape.iter().any(|&len| len != 1) {
        return Err(Error::input("it is not a single number"));
    }
    Ok(number.read_floats(&Region::whole(&number.shape))?.pop())
}

/// The datasets for which `NAME_indices` names several axes, each with those.
pub(super) fn spanning(input: &DatasetInGroup<'_>) -> Vec<(String, Vec<usize>)> {
    let group = &input.parent.group;
    let placed = |attribute: String| {
        let name = attribute.strip_suffix("_indices").filter(|&it| it != input.name)?;
        Some((name.to_owned(), several_axes(input, name)?))
    };
    if !has_axes_of_group(input) {
        return Default::default();
    }
    h5::attribute_names(group).into_iter().flatten().filter_map(placed).collect()
}

fn several_axes(input: &DatasetInGroup<'_>, name: &str) -> Option<Vec<usize>> {
    let (group, attribute) = (&input.parent.group, format!("{name}_indices"));
    // Some writers store the numbers as text.
    let of_text = || names(group, &attribute).iter().map(|it| it.parse().ok()).collect();
    let axes: Vec<usize> =
        h5::attribute(group, &attribute).ok()?.read_raw().ok().or_else(of_text)?;
    (axes.len() > 1).then_some(axes)
}

/// Errors and auxiliary signals have the signal's axes, and so its shape.
fn has_axes_of_group(input: &DatasetInGroup<'_>) -> bool {
    let is_like_signal = |signal: String| {
        signal == input.name
            || input.sibling(&signal).is_ok_and(|found| found.dataset.shape() == input.shape)
    };
    name_attribute(&input.parent.group, "signal").map_or(is_data_group(input), is_like_signal)
}

pub(super) fn is_data_group(input: &DatasetInGroup<'_>) -> bool {
    text_attribute(&input.parent.group, "NX_class").is_some_and(|class| class == "NXdata")
}

/// A list of names, which older files write as one string.
fn names(object: &Location, attribute: &str) -> Vec<String> {
    let mut names = h5::read_names_attribute(object, attribute).unwrap_or_default();
    if let [joined] = &names[..] {
        names = joined.trim_matches(['[', ']']).split([':', ',']).map(str::to_owned).collect();
    }
    names.iter().map(|name| name.trim().to_owned()).collect()
}

/// The datasets that `axes` lists, and those that only have `NAME_indices`.
fn by_group(input: &DatasetInGroup<'_>) -> (Vec<Placed>, Vec<Placed>) {
    let group = &input.parent.group;
    let listed = names(group, "axes");
    if !has_axes_of_group(input) {
        return Default::default();
    }
    let mut further = Vec::new();
    for attribute in h5::attribute_names(group).unwrap_or_default() {
        if let Some(name) = attribute.strip_suffix("_indices")
            && !listed.iter().any(|known| known == name)
            && name != input.name
            && let Some(Ok(axis)) = stated_axis(input, name)
        {
            further.push((name.to_owned(), Ok(axis)));
        }
    }
    // The first is taken for its axis's own, if `axes` names none, and a dimension scale is that.
    further.sort_by_cached_key(|(name, _)| {
        !input.sibling(name).is_ok_and(|found| found.dataset.attr("REFERENCE_LIST").is_ok())
    });
    (by_list(input, &listed), further)
}

fn by_list(input: &DatasetInGroup<'_>, listed: &[String]) -> Vec<Placed> {
    let is_whole = listed.len() == input.shape.len();
    let place = |(place, name): (usize, &String)| {
        let axis = match stated_axis(input, name) {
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
        .filter(|(_, name)| !matches!(&name[..], "." | "") && several_axes(input, name).is_none())
        .map(place)
        .collect()
}

fn stated_axis(input: &DatasetInGroup<'_>, name: &str) -> Option<Result<usize>> {
    let (group, attribute) = (&input.parent.group, format!("{name}_indices"));
    if h5::attribute(group, &attribute).ok()?.size() > 1 {
        return Some(Err(Error::input(format!("'{attribute}' is no list of axes"))));
    }
    let axis = text_attribute(group, &attribute).and_then(|text| text.parse().ok());
    let axis = axis.filter(|&axis| axis < input.shape.len());
    Some(axis.ok_or_else(|| Error::input(format!("'{attribute}' is not the number of an axis"))))
}

/// The standard counts `axis=1` from the last axis and many writers from the first, so the
/// lengths have to decide.
fn by_number(input: &DatasetInGroup<'_>) -> Vec<Placed> {
    let (group, shape) = (&input.parent.group, &input.shape);
    if input.found.dataset.attr("signal").is_err() || group.len() > MAX_MEMBERS {
        return Vec::new();
    }
    let numbered = |name: String| {
        let dataset = input.sibling(&name).ok()?.dataset;
        let number: usize = text_attribute(&dataset, "axis")?.parse().ok()?;
        let is_secondary = text_attribute(&dataset, "primary").is_none_or(|it| it != "1");
        Some((is_secondary, name, number, checked_bytes(&dataset.shape(), 1)?))
    };
    let mut members: Vec<_> = h5::members(group)
        .unwrap_or_default()
        .into_iter()
        .filter_map(|member| numbered(member.name))
        .collect();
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
