//! What a dataset's attributes and neighbours declare of its values.

use std::path::PathBuf;

use hdf5::Location;
use num_complex::Complex64;

use super::detector::{self, DetectorFrames};
use super::listing::{name_attribute, text_attribute};
use super::resolve::{FoundDataset, FoundGroup, Node, Resolver};
use crate::array::{DType, Numbers};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Plain};
use crate::source::ArrayPath;
use crate::source::description::values::Declared;
use crate::source::formats::own_output;

/// `name` leads from `root` to `found`. What is wrong matters only if the values are asked for.
/// Also returns the file beside it that has a say, if there is one.
pub(super) fn declared(
    root: &FoundGroup,
    name: &str,
    found: &FoundDataset,
    (shape, dtype): (&[usize], DType),
) -> (Declared, Option<PathBuf>) {
    if !found.field.is_empty() {
        return (Declared::default(), None);
    }
    let frames = DetectorFrames { found, shape: &shape[..found.dataset.ndim()], dtype };
    let attributes = h5::attribute_names(&found.dataset);
    let names = attributes.as_deref().unwrap_or_default();
    let of_root = h5::attribute_names(&root.group).unwrap_or_default();
    let is_of_netcdf = is_of_netcdf(&of_root, names);
    let (mut declared, master) = detector::declared(root, name, &frames, names);
    let read = attributes
        .and_then(|names| of_attributes(&found.dataset, names, &mut declared))
        .and_then(|()| of_nexus_fields(root, name, &mut declared));
    declared.problem = read.err().or(declared.problem);
    if is_of_netcdf {
        declared.add_netcdf_fill(dtype);
    }
    // A series may have thousands of files, and a search that fails is slow in libhdf5.
    if found.file != root.file || of_root.iter().any(|it| it == own_output::FORMAT_ATTRIBUTE) {
        of_own_output(found, &mut declared);
    }
    (declared, master)
}

/// A result may be named by a link, such as the one in its NeXus group, or seen as a USID Main dataset.
fn of_own_output(found: &FoundDataset, declared: &mut Declared) {
    let result = || {
        let file = found.dataset.file().ok()?;
        file.attr(own_output::FORMAT_ATTRIBUTE).ok()?;
        let (results, own) =
            (file.group("results").ok()?, h5::object_address(&found.dataset).ok()?);
        let is_own = |name: &String| {
            h5::member_dataset(&results, name).and_then(|it| h5::object_address(&it)) == Ok(own)
        };
        let path = h5::object_path(&found.dataset).ok()?;
        let name = path.rsplit('/').next()?.to_owned();
        if is_own(&name) {
            return Some(format!("results/{name}"));
        }
        found.dataset.attr("Position_Indices").ok()?;
        Some(path.trim_start_matches('/').to_owned())
    };
    if let Some(path) = result() {
        own_output::declare(declared, &path, |it| ArrayPath::new(&found.file, it));
    }
}

fn of_attributes(dataset: &Location, names: Vec<String>, declared: &mut Declared) -> Result<()> {
    names.iter().try_for_each(|name| {
        let add_numbers = |declared: &mut Declared| match h5::read_numbers_attribute(dataset, name)
        {
            None => of_odd_attribute(dataset, name, declared),
            numbers => declared.add(name, numbers),
        };
        declared.add_attribute(name, || text_attribute(dataset, name), add_numbers)
    })
}

/// For one that does not hold real numbers.
fn of_odd_attribute(dataset: &Location, name: &str, declared: &mut Declared) -> Result<()> {
    let attribute = h5::attribute(dataset, name)?;
    if attribute.size() == 0 {
        return declared.add_text(name, "");
    }
    let texts = h5::read_strings_attribute(dataset, name).map(|texts| texts.join(" "));
    if let Some(text) = text_attribute(dataset, name).or(texts.ok()) {
        return declared.add_text(name, &text);
    }
    let real = |it: &Complex64| (it.im == 0.0 || it.is_nan()).then_some(it.re + it.im);
    let values = attribute.read_raw::<Complex64>().ok();
    let reals = values.and_then(|values| values.iter().map(real).collect::<Option<Vec<_>>>());
    declared.add(name, reals.map(Numbers::floats))
}

/// The file's own mark came with netCDF 4.4.1.
fn is_of_netcdf(of_root: &[String], attributes: &[String]) -> bool {
    let has = |names: &[String], start| names.iter().any(|it| it.starts_with(start));
    has(attributes, "_Netcdf4") || has(of_root, "_NCProperties")
}

pub(super) fn dataset_at(from: &FoundGroup, path: &str) -> Option<FoundDataset> {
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
