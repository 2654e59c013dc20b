//! JSON that carries a format version and its own checksum.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::format::check_format;
use crate::error::{Error, Result};

fn checksum(value: &mut Value) -> u32 {
    value.sort_all_objects();
    crc32fast::hash(value.to_string().as_bytes())
}

pub(crate) fn encode(object: &impl Serialize, format: u64) -> Vec<u8> {
    let mut value = serde_json::to_value(object).expect("plain data");
    value["format_version"] = format.into();
    value["checksum"] = checksum(&mut value).into();
    format!("{value}\n").into_bytes()
}

/// A newer format is an error of kind `Refused`; damage is one of kind `Io`.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = |why: &dyn std::fmt::Display| Error::io(format!("it is damaged: {why}"));
    let mut value: Value = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
    check_format(value["format_version"].as_u64().ok_or_else(|| damaged(&"no format version"))?)?;
    let stored = value.as_object_mut().and_then(|fields| fields.remove("checksum"));
    if stored != Some(checksum(&mut value).into()) {
        return Err(damaged(&"wrong checksum"));
    }
    serde_json::from_value(value).map_err(|error| damaged(&error))
}
