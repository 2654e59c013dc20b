//! What a dataset's attributes and neighbours declare of its values.

use hdf5::Location;

use super::listing::{name_attribute, text_attribute};
use super::master::part_number;
use super::resolve::{FoundDataset, FoundGroup, Node, Resolver};
use crate::array::{DType, Numbers, shape_text};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Plain};
use crate::source::ArrayPath;
use crate::source::description::values::{CF_ATTRIBUTES, Declared, DeclaredMask};
use crate::source::formats::catalog::{child, components};
use crate::source::formats::own_output;

const DETECTOR: &str = "instrument/detector";
const DECTRIS_SETTINGS: &str = "detectorSpecific";

/// `name` leads from `root` to `found`. What is wrong matters only if the values are asked for.
pub(super) fn declared(
    root: &FoundGroup,
    name: &str,
    found: &FoundDataset,
    dtype: DType,
) -> Declared {
    let mut declared = Declared::default();
    if found.field.is_empty() {
        let attributes = h5::attribute_names(&found.dataset);
        let is_of_netcdf = is_of_netcdf(root, attributes.as_deref().unwrap_or_default());
        let read = attributes
            .and_then(|names| of_attributes(&found.dataset, names, &mut declared))
            .and_then(|()| of_nexus_fields(root, name, &mut declared));
        declared.problem = read.err();
        if is_of_netcdf {
            declared.add_netcdf_fill(dtype);
        }
        of_detector(root, name, &found.dataset.shape(), &mut declared);
        of_own_output(found, &mut declared);
    }
    declared
}

/// A result may be named by a link, such as the one in its NeXus group.
fn of_own_output(found: &FoundDataset, declared: &mut Declared) {
    let result = || {
        let file = found.dataset.file().ok()?;
        file.attr(own_output::FORMAT_ATTRIBUTE).ok()?;
        let (results, own) =
            (file.group("results").ok()?, h5::object_address(&found.dataset).ok()?);
        let is_own = |name: &String| {
            h5::member_dataset(&results, name).and_then(|it| h5::object_address(&it)) == Ok(own)
        };
        let name = h5::object_path(&found.dataset).ok()?.rsplit('/').next()?.to_owned();
        Some(name).filter(is_own)
    };
    if let Some(name) = result() {
        own_output::declare(declared, &format!("results/{name}"), |it| {
            ArrayPath::new(&found.file, it)
        });
    }
}

fn of_attributes(dataset: &Location, names: Vec<String>, declared: &mut Declared) -> Result<()> {
    for name in names {
        if name == "_Unsigned" {
            declared.is_unsigned =
                text_attribute(dataset, &name).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        } else if name == "units" {
            declared.units = text_attribute(dataset, &name);
        } else if CF_ATTRIBUTES.contains(&&*name) {
            let numbers = h5::read_numbers_attribute(dataset, &name)
                .or_else(|| Numbers::parse(&text_attribute(dataset, &name)?));
            declared.add(&name, numbers)?;
        }
    }
    Ok(())
}

/// The file's own mark came with netCDF 4.4.1.
fn is_of_netcdf(root: &FoundGroup, attributes: &[String]) -> bool {
    let has = |names: &[String], start| names.iter().any(|it| it.starts_with(start));
    has(attributes, "_Netcdf4")
        || h5::attribute_names(&root.group).is_ok_and(|names| has(&names, "_NCProperties"))
}

fn dataset_at(from: &FoundGroup, path: &str) -> Option<FoundDataset> {
    match Resolver::for_browsing().find(from, path) {
        Ok(Some(Node::Dataset(found))) if found.field.is_empty() => Some(found),
        _ => None,
    }
}

pub(super) fn number_at(from: &FoundGroup, path: &str) -> Result<Option<f64>> {
    let read = |FoundDataset { dataset, .. }| match dataset.size() {
        1 => Ok(dataset.read_raw().plain()?[0]),
        _ => Err(Error::input("it is not a single number")),
    };
    dataset_at(from, path).map(read).transpose().context(path)
}

/// NXdata adds `NAME_offset` first, and then multiplies by `NAME_scaling_factor`.
fn of_nexus_fields(root: &FoundGroup, name: &str, declared: &mut Declared) -> Result<()> {
    let (folder, own) = name.rsplit_once('/').unwrap_or_default();
    let Ok(Some(Node::Group(group))) = Resolver::for_browsing().find(root, folder) else {
        return Ok(());
    };
    if text_attribute(&group.group, "NX_class").is_none_or(|class| class != "NXdata") {
        return Ok(());
    }
    // A motor may be called `x_offset`, and is then an axis.
    let axes = h5::read_names_attribute(&group.group, "axes").unwrap_or_default();
    let is_signal = name_attribute(&group.group, "signal").is_some_and(|signal| signal == own);
    let term = |suffix: &str| {
        let field = format!("{own}_{suffix}");
        match number_at(&group, &field) {
            _ if axes.contains(&field) => Ok(None),
            // Older files have these two for the signal, with no name before them.
            Ok(None) if is_signal && !axes.iter().any(|it| it == suffix) => {
                Ok(number_at(&group, suffix).ok().flatten())
            }
            found => found,
        }
    };
    let (offset, factor) = (term("offset")?, term("scaling_factor")?);
    if offset.is_none() && factor.is_none() {
        return Ok(());
    }
    if declared.is_packed() {
        return Err(Error::input("it is scaled both by its attributes and by NeXus's fields"));
    }
    let factor = factor.unwrap_or(1.0);
    declared.add("scale_factor", Some(Numbers::floats([factor])))?;
    declared.add("add_offset", Some(Numbers::floats([offset.unwrap_or(0.0) * factor])))
}

/// A mask belongs to the frames in its detector's group, and to those in the entry's `data`.
fn of_detector(root: &FoundGroup, name: &str, shape: &[usize], declared: &mut Declared) {
    let names: Vec<_> = components(name).collect();
    let [folders @ .., last] = &names[..] else { return };
    if shape.len() < 2 || *last != "data" && part_number(last).is_none() {
        return;
    }
    let detector = match folders {
        [entry, "data"] => format!("/{entry}/{DETECTOR}"),
        _ => format!("/{}", folders.join("/")),
    };
    let settings = child(&detector, DECTRIS_SETTINGS);
    let has_settings = matches!(Resolver::for_browsing().find(root, &settings), Ok(Some(_)));
    declared.has_gap_value =
        has_settings || part_number(last).is_some() && folders == ["entry", "data"];
    let groups = [Some(&detector), has_settings.then_some(&settings)];
    let mut places = groups.into_iter().flatten().map(|it| child(it, "pixel_mask"));
    let Some((path, mask)) = places.find_map(|it| Some((it.clone(), dataset_at(root, &it)?)))
    else {
        return;
    };
    let (found, frame) = (mask.dataset.shape(), &shape[shape.len() - 2..]);
    if found == frame {
        let (name, axes) =
            (format!("the pixel mask {path}"), vec![shape.len() - 2, shape.len() - 1]);
        declared.masks.push(DeclaredMask::in_file(name, axes, &ArrayPath::new(&root.file, &path)));
    } else {
        let [found, frame] = [&found[..], frame].map(shape_text);
        declared.warning = Some(format!(
            "{path} has shape {found} and a frame {frame}, so that mask is not applied"
        ));
    }
}
