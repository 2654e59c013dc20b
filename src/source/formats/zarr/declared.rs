//! What an array's attributes declare of its values.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::folder::Folder;
use super::metadata::{ZarrMetadata, attributes};
use super::ome;
use crate::array::Numbers;
use crate::error::{Error, Result};
use crate::source::description::values::{CF_ATTRIBUTES, Declared, DeclaredMask};
use crate::source::formats::own_output;

/// Python copies a result that is only in shards, to make an input of it. This attribute of the copy
/// lists the axes of its job's positions. The array of this name beside it marks those not done.
const NOT_DONE: &str = "shardwise_not_done";

pub(super) fn declared(folder: &Folder, metadata: &ZarrMetadata) -> Declared {
    let mut declared = Declared::default();
    declared.problem = read(folder, metadata, &mut declared).err();
    if let Some(root) = own_root(folder)
        && let Ok(path) = folder.path.strip_prefix(&root.path)
        && path.starts_with("results")
    {
        own_output::declare(&mut declared, &path.to_string_lossy(), |it| root.array(it));
    }
    declared
}

/// The output of shardwise's own that the array in `folder` is a part of, if any.
pub(super) fn own_root(folder: &Folder) -> Option<Folder> {
    let is_own = |root: &Folder| root.join(own_output::RECORD).has_file("zarr.json");
    folder.above().take(2).find(is_own)
}

fn read(folder: &Folder, metadata: &ZarrMetadata, declared: &mut Declared) -> Result<()> {
    let mut own = attributes(folder)?;
    // In version 2, xarray keeps `_FillValue` as the array's own fill value. OME-Zarr has
    // xarray's attribute too, but its fill value is the black of an image.
    if let Some(fill) = &metadata.stated_fill
        && own["_ARRAY_DIMENSIONS"].is_array()
        && own["_FillValue"].is_null()
        && !ome::is_level(folder)
    {
        own["_FillValue"] = fill.clone();
    }
    // xarray gives the two parts of a complex one.
    if metadata.dtype()?.is_complex()
        && own["_FillValue"].as_array().is_some_and(|it| it.len() == 2)
    {
        own["_FillValue"] = own["_FillValue"][0].take();
    }
    declared.is_unsigned =
        own["_Unsigned"].as_str().is_some_and(|it| it.eq_ignore_ascii_case("true"));
    if !own[NOT_DONE].is_null() {
        declared.masks.push(not_done(folder, metadata, own[NOT_DONE].take())?);
    }
    let mut stated = CF_ATTRIBUTES.into_iter().filter(|&name| !own[name].is_null());
    stated.try_for_each(|name| match (&own[name], numbers(&own[name])) {
        (Value::String(text), None) => declared.add_text(name, text),
        // It is the storage's fill value for an array of truth values, both of which are valid.
        (Value::Bool(_), _) if name == "_FillValue" => Ok(()),
        (_, numbers) => declared.add(name, numbers),
    })
}

fn not_done(folder: &Folder, metadata: &ZarrMetadata, axes: Value) -> Result<DeclaredMask> {
    let axes: Vec<usize> = serde_json::from_value(axes).unwrap_or_default();
    let path = folder.above().next().as_ref().unwrap_or(folder).array(NOT_DONE);
    let mask = DeclaredMask::in_file("the status of its job".into(), axes.clone(), &path);
    let lengths = axes.iter().map(|&axis| metadata.shape.get(axis));
    if !axes.is_sorted_by(|a, b| a < b) || !lengths.eq(mask.open()?.shape.iter().map(Some)) {
        return Err(Error::input(format!("its {NOT_DONE} does not fit its shape")));
    }
    Ok(mask.of_positions())
}

fn numbers(value: &Value) -> Option<Numbers> {
    let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let float = |value: &Value| {
        value.as_f64().or_else(|| value.as_str()?.parse().ok()).or_else(|| {
            // In version 3, xarray writes a float's eight bytes so.
            Some(f64::from_le_bytes(BASE64_STANDARD.decode(value.as_str()?).ok()?.try_into().ok()?))
        })
    };
    let signed = list.iter().map(Value::as_i64).collect::<Option<Vec<_>>>().map(Numbers::signed);
    signed
        .or_else(|| {
            list.iter().map(Value::as_u64).collect::<Option<Vec<_>>>().map(Numbers::unsigned)
        })
        .or_else(|| list.iter().map(float).collect::<Option<Vec<_>>>().map(Numbers::floats))
}
