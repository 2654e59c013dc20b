//! A process's parameters as JSON that loses nothing.

use ciborium::Value as Cbor;
use serde_json::{Map, Value as Json};

use crate::error::{Error, Result};

/// The parameters by name. Plain JSON would turn NaN and both infinities into `null`, so they
/// go through CBOR's data model and come out as strings.
pub(super) fn parameters(process: &impl serde::Serialize) -> Result<Map<String, Json>> {
    let value = Cbor::serialized(process)
        .map_err(|error| Error::new(format!("the parameters cannot be serialised: {error}")))?;
    Ok(match to_json(value) {
        Json::Object(fields) => fields,
        Json::Null => Map::new(),
        other => Map::from_iter([("value".to_owned(), other)]),
    })
}

fn to_json(value: Cbor) -> Json {
    match value {
        Cbor::Float(x) if !x.is_finite() => x.to_string().into(),
        Cbor::Array(items) => items.into_iter().map(to_json).collect(),
        Cbor::Map(entries) => {
            let name = |key: Cbor| key.into_text().unwrap_or_else(|key| to_json(key).to_string());
            let mut fields: Map<_, _> =
                entries.into_iter().map(|(k, v)| (name(k), to_json(v))).collect();
            // A `HashMap` has another order in every process.
            fields.sort_keys();
            fields.into()
        }
        plain => serde_json::to_value(&plain).unwrap_or_else(|_| format!("{plain:?}").into()),
    }
}
