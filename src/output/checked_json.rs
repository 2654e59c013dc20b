//! JSON that carries a format version and its own checksum.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::format::check_format;
use crate::error::{Error, Result};

/// The text that the checksum is of.
fn sorted_text(value: &mut Value) -> Vec<u8> {
    value.sort_all_objects();
    serde_json::to_vec(value).expect("plain data")
}

pub(crate) fn encode(object: &impl Serialize, format: u64) -> Vec<u8> {
    let mut value = serde_json::to_value(object).expect("plain data");
    value["format_version"] = format.into();
    let mut text = sorted_text(&mut value);
    let last_field = format!(",\"checksum\":{}}}\n", crc32fast::hash(&text));
    // It takes the place of the closing brace.
    text.pop();
    text.extend(last_field.bytes());
    text
}

/// A newer format is an error of kind `Refused`; damage is one of kind `Io`.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = |why: &dyn std::fmt::Display| Error::io(format!("it is damaged: {why}"));
    let mut value: Value = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
    check_format(value["format_version"].as_u64().ok_or_else(|| damaged(&"no format version"))?)?;
    let stored = value.as_object_mut().and_then(|fields| fields.remove("checksum"));
    if stored != Some(crc32fast::hash(&sorted_text(&mut value)).into()) {
        return Err(damaged(&"wrong checksum"));
    }
    serde_json::from_value(value).map_err(|error| damaged(&error))
}
