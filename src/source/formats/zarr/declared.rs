//! What an array's attributes declare of its values.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::metadata::{Metadata, attributes};
use crate::array::Numbers;
use crate::error::Result;
use crate::source::description::values::{CF_ATTRIBUTES, Declared};

pub(super) fn declared(folder: &Path, metadata: &Metadata) -> Declared {
    let mut declared = Declared::default();
    declared.problem = read(folder, metadata, &mut declared).err();
    declared
}

fn read(folder: &Path, metadata: &Metadata, declared: &mut Declared) -> Result<()> {
    let mut own = attributes(folder)?;
    // In version 2, xarray keeps `_FillValue` as the array's own fill value.
    if let Some(fill) = &metadata.stated_fill
        && own["_ARRAY_DIMENSIONS"].is_array()
        && own["_FillValue"].is_null()
    {
        own["_FillValue"] = fill.clone();
    }
    declared.is_unsigned =
        own["_Unsigned"].as_str().is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let mut stated = CF_ATTRIBUTES.into_iter().filter(|&name| !own[name].is_null());
    stated.try_for_each(|name| declared.add(name, numbers(&own[name])))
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
