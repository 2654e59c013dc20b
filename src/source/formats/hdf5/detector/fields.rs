//! What the fields of an `NXdetector` and of its channels say of the frames.

use super::masks::{self, Channel};
use super::{DetectorFrames, ReachedGroup};
use crate::array::{DType, Numbers};
use crate::error::{Context, Error, Result};
use crate::h5;
use crate::source::description::values::{Declared, limits};
use crate::source::formats::catalog::child;
use crate::source::formats::hdf5::resolve::{Node, Resolver};
use crate::source::formats::hdf5::texts::list_of;

const DECTRIS_SETTINGS: &str = "detectorSpecific";
const LIMITS: [&str; 2] = ["underload_value", "saturation_value"];
const FIELDS: [&str; 4] = ["pixel_mask", DECTRIS_SETTINGS, LIMITS[0], LIMITS[1]];
/// A limit may be repeated for each frame.
const MAX_REPEATS: usize = 1 << 22;

/// The least and the greatest valid value.
pub(super) type Limits = [Option<f64>; 2];

/// Whether a group has any of the fields that matter here.
pub(super) fn declares(group: &ReachedGroup) -> bool {
    let matters = |name: &str| {
        FIELDS.contains(&name) || name.starts_with("pixel_mask_") || name.ends_with("_channel")
    };
    group.names().iter().any(|name| matters(name))
}

/// For a group of no class, which may have too many members to list.
pub(super) fn is_like_detector(group: &ReachedGroup) -> bool {
    FIELDS.iter().any(|name| group.has(name))
}

/// For the frames of a Dectris of which nothing else is known.
pub(super) fn of_unknown_dectris(dtype: DType) -> Declared {
    let detector_limits = [dtype.is_signed_integer().then_some(0.0), None];
    Declared { has_gap_value: true, detector_limits, ..Declared::default() }
}

/// `holder` is the group in which the frames were named.
pub(super) fn declared(
    detector: &ReachedGroup,
    entry: Option<&ReachedGroup>,
    holder: &ReachedGroup,
    frames: &DetectorFrames<'_>,
    is_of_master: bool,
) -> Declared {
    let model = detector.text("description").unwrap_or_default().to_lowercase();
    let is_dectris = is_of_master
        || detector.has(DECTRIS_SETTINGS)
        || model.contains("dectris")
        || entry.and_then(|it| it.text("program_name")).is_some_and(|it| it.starts_with("DECTRIS"));
    let mut declared =
        if is_dectris { of_unknown_dectris(frames.dtype) } else { Declared::default() };
    // A Jungfrau's files imitate Dectris's, but it measures charge, whose noise is negative too.
    if model.contains("jungfrau") {
        declared.detector_limits[0] = None;
    }
    let data = entry.and_then(|it| it.group("data"));
    let holders = [Some(holder), data.as_ref()];
    declared.problem = channels(detector, holders.into_iter().flatten(), frames)
        .and_then(|channels| read(detector, &channels, frames, &mut declared))
        .err();
    declared
}

fn read(
    detector: &ReachedGroup,
    channels: &[(Channel, Option<ReachedGroup>)],
    frames: &DetectorFrames<'_>,
    declared: &mut Declared,
) -> Result<()> {
    let settings = detector.group(DECTRIS_SETTINGS);
    let (is_dectris, dtype) = (declared.has_gap_value, frames.dtype);
    // Older firmware has the saturation value only under this name.
    let cutoff = settings.as_ref().map(|it| number(it, "countrate_correction_count_cutoff"));
    let usual = [declared.detector_limits[0], cutoff.transpose()?.flatten().filter(|&it| it > 0.0)];
    let common = limits_in(detector, usual)?;
    let of_channel = |group: &Option<ReachedGroup>| {
        group.as_ref().map_or(Ok(common), |it| limits_in(it, common))
    };
    let each: Vec<_> = channels.iter().map(|it| of_channel(&it.1)).collect::<Result<_>>()?;
    let loosest = |side: usize, pick: fn(f64, f64) -> f64| {
        let all = each.iter().map(|it| it[side]);
        all.reduce(|a, b| Some(pick(a?, b?))).unwrap_or(common[side])
    };
    let [least, mut greatest] = [loosest(0, f64::min), loosest(1, f64::max)];
    // Frames that were widened afterwards keep the gap value of their first type.
    if is_dectris
        && let Some(bits) = number(detector, "bit_depth_image")?
        && (2.0..8.0 * dtype.size() as f64).contains(&bits)
    {
        greatest = Some(greatest.unwrap_or(f64::INFINITY).min(bits.exp2() - 2.0));
    }
    declared.detector_limits = in_effect([least, greatest], dtype, is_dectris);

    // A Dectris that has applied its mask has put the gap value in every pixel of it.
    let is_marked = is_dectris
        && !dtype.part().is_float()
        && number(detector, "pixel_mask_applied").is_ok_and(|it| it == Some(1.0));
    let axis = channels.first().and_then(|it| it.0.axis);
    declared.masks = masks::of_group(detector, settings.as_ref(), frames.shape, axis, is_marked)?;
    for (channel, group) in channels {
        if let Some(group) = group {
            declared.masks.extend(channel.masks(group, frames.shape, is_marked)?);
        }
    }
    let each = Vec::from_iter(each.into_iter().map(|it| in_effect(it, dtype, is_dectris)));
    if let Some(axis) = axis
        && each.iter().any(|it| *it != each[0])
    {
        declared.masks.push(masks::outside_limits(frames, axis, each)?);
    }
    Ok(())
}

/// The limits that a group states, or else the `usual` ones.
fn limits_in(group: &ReachedGroup, usual: Limits) -> Result<Limits> {
    let least = number(group, LIMITS[0])?;
    // Writers put 0 or -1 for a saturation value that they do not know.
    match (least, number(group, LIMITS[1])?.filter(|&it| it > 0.0)) {
        (Some(least), Some(greatest)) if least > greatest => Err(Error::input(format!(
            "in {}, the underload_value {least} is above the saturation_value {greatest}",
            group.path
        ))),
        (least, greatest) => Ok([least.or(usual[0]), greatest.or(usual[1])]),
    }
}

/// Leaves out a limit that excludes no further value of the type.
fn in_effect([least, greatest]: Limits, dtype: DType, has_gap_value: bool) -> Limits {
    let ends = match dtype {
        _ if dtype.is_float() => [f64::MIN, f64::MAX],
        _ if dtype.is_complex() || dtype == DType::Bool => return [None; 2],
        _ => limits(dtype).map(|it| it as f64),
    };
    let gap = f64::from(has_gap_value && dtype.is_unsigned_integer());
    [least.filter(|&it| it > ends[0]), greatest.filter(|&it| it < ends[1] - gap)]
}

/// `None` if the field is not there, or names no number.
fn number(group: &ReachedGroup, name: &str) -> Result<Option<f64>> {
    let path = || child(&group.path, name);
    let found = Resolver::for_browsing().find(&group.found, name).with_context(path)?;
    let Some(Node::Dataset(found)) = found else { return Ok(None) };
    let several = || Error::input(format!("{} is not a single number", path()));
    if found.dataset.size() > MAX_REPEATS {
        return Err(several());
    }
    let mut values = found.dataset.read_raw::<f64>().unwrap_or_else(|_| {
        let numbers = group.text(name).and_then(|text| Numbers::parse(&text));
        numbers.iter().flat_map(Numbers::values).map(|it| it.float()).collect()
    });
    values.retain(|it| !it.is_nan());
    values.dedup();
    if values.len() > 1 { Err(several()) } else { Ok(values.pop()) }
}

/// Each channel of the frames, with its `NAME_channel` group. One of `holders` lists the names.
fn channels<'a>(
    detector: &ReachedGroup,
    mut holders: impl Iterator<Item = &'a ReachedGroup>,
    frames: &DetectorFrames<'_>,
) -> Result<Vec<(Channel, Option<ReachedGroup>)>> {
    let names = detector.names().into_iter().filter(|it| it.ends_with("_channel"));
    let mut groups: Vec<_> = names.filter_map(|it| detector.group(&it)).filter(declares).collect();
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    let listed = holders.find_map(|holder| {
        let names = list_of(&holder.dataset("channel")?.dataset).ok()?;
        let axes = h5::read_names_attribute(&holder.found.group, "axes").unwrap_or_default();
        let stated = h5::read_numbers_attribute(&holder.found.group, "channel_indices");
        let stated = stated.and_then(|it| usize::try_from(it.values().pop()?.integer()?).ok());
        let axis = stated.or(axes.iter().position(|it| it == "channel")).unwrap_or(1);
        (frames.shape.get(axis) == Some(&names.len())).then_some((axis, names))
    });
    match listed {
        Some((axis, names)) => {
            let channel = |(index, name): (usize, &String)| {
                let group = detector.group(&format!("{}_channel", name.trim()));
                (Channel { axis: Some(axis), index }, group)
            };
            Ok(names.iter().enumerate().map(channel).collect())
        }
        None if groups.len() == 1 && !matches!(frames.shape, [_, count, _, _] if *count > 1) => {
            Ok(vec![(Channel { axis: None, index: 0 }, groups.pop())])
        }
        None => Err(Error::input(format!(
            "{} has masks or limits for each channel, but no list named 'channel' says which is where",
            detector.path
        ))),
    }
}
