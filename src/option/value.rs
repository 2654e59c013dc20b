//! An option's value, from the text that people type or from data such as a list of numbers.
//!
//! This module is also what `#[serde(with)]` takes, so a field reads the same forms from both.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

/// An error says what was expected.
pub(crate) trait OptionValue: Sized {
    fn from_text(text: &OsStr) -> Result<Self, String>;

    /// Data from which [`Self::from_data`] makes the same value.
    fn to_data(&self) -> Value;

    fn from_data(data: &Value) -> Result<Self, String> {
        Self::from_text(&text_of(data, ","))
    }
}

pub(crate) fn serialize<S: Serializer>(value: &impl OptionValue, to: S) -> Result<S::Ok, S::Error> {
    value.to_data().serialize(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: OptionValue>(
    from: D,
) -> Result<T, D::Error> {
    T::from_data(&Value::deserialize(from)?).map_err(serde::de::Error::custom)
}

/// For a flag.
pub(crate) fn parser<T: OptionValue + Clone + Send + Sync + 'static>()
-> impl TypedValueParser<Value = T> {
    OsStringValueParser::new().try_map(|text| T::from_text(&text))
}

/// JSON has no string for a name that is not UTF-8.
pub(crate) fn data_of(text: &OsStr) -> Value {
    text.to_str().map_or_else(|| json!({"bytes": text.as_bytes()}), Value::from)
}

/// Data as it would be typed, with `separator` between the items of a list.
pub(crate) fn text_of(data: &Value, separator: &str) -> OsString {
    let joined = |parts: &mut dyn Iterator<Item = &Value>, between: &str| {
        Vec::from_iter(parts.map(|part| text_of(part, separator))).join(OsStr::new(between))
    };
    match data {
        Value::String(text) => text.into(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => joined(&mut items.iter(), separator),
        _ if let Ok(bytes) = Vec::deserialize(&data["bytes"]) => OsString::from_vec(bytes),
        _ if let Some(name) = data.get("name") => {
            joined(&mut [name, &data["value"]].into_iter(), "=")
        }
        _ if let Some(file) = data.get("file") => {
            joined(&mut [file].into_iter().chain(data.get("dataset")), "::")
        }
        other => other.to_string().into(),
    }
}

/// For a type that has `FromStr` and `Display`.
macro_rules! by_its_text {
    ($($type:ty),*) => {$(
        impl $crate::option::value::OptionValue for $type {
            fn from_text(text: &std::ffi::OsStr) -> Result<Self, String> {
                text.to_string_lossy().parse::<Self>().map_err(|error| error.to_string())
            }

            fn to_data(&self) -> serde_json::Value {
                self.to_string().into()
            }
        }
    )*};
}
pub(crate) use by_its_text;

by_its_text!(String);

/// For a [`clap::ValueEnum`].
macro_rules! by_its_name {
    ($($type:ty),*) => {$(
        impl $crate::option::value::OptionValue for $type {
            fn from_text(text: &std::ffi::OsStr) -> Result<Self, String> {
                clap::ValueEnum::from_str(&text.to_string_lossy(), false).map_err(|_| {
                    let all = <Self as clap::ValueEnum>::value_variants().iter();
                    let names = Vec::from_iter(all.map(|it| it.to_data().to_string()));
                    format!("expected one of {}", names.join(", "))
                })
            }

            fn to_data(&self) -> serde_json::Value {
                clap::ValueEnum::to_possible_value(self).as_ref().map(|it| it.get_name()).into()
            }
        }
    )*};
}
pub(crate) use by_its_name;

impl<T: OptionValue> OptionValue for Option<T> {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        T::from_text(text).map(Some)
    }

    fn to_data(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_data)
    }

    fn from_data(data: &Value) -> Result<Self, String> {
        if data.is_null() { Ok(None) } else { T::from_data(data).map(Some) }
    }
}

/// The values of an option that may be repeated.
impl OptionValue for Vec<String> {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        Ok(vec![String::from_text(text)?])
    }

    fn to_data(&self) -> Value {
        json!(self)
    }

    fn from_data(data: &Value) -> Result<Self, String> {
        let items = data.as_array().map_or(std::slice::from_ref(data), Vec::as_slice);
        items.iter().map(String::from_data).collect()
    }
}

/// A count.
impl OptionValue for usize {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        let count = text.to_string_lossy().parse::<NonZeroUsize>();
        count.map(Self::from).map_err(|_| "expected a whole number of at least 1".into())
    }

    fn to_data(&self) -> Value {
        json!(self)
    }
}

impl OptionValue for f64 {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        text.to_string_lossy().parse().map_err(|_| "expected a number".into())
    }

    fn to_data(&self) -> Value {
        if self.is_finite() { json!(self) } else { self.to_string().into() }
    }
}

impl OptionValue for PathBuf {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        if text.is_empty() { Err("expected a path".into()) } else { Ok(text.into()) }
    }

    fn to_data(&self) -> Value {
        data_of(self.as_os_str())
    }
}

/// Axes or lengths. Under this name clap takes them for one value.
pub(crate) type Numbers = Vec<isize>;

impl OptionValue for Numbers {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        let text = text.to_string_lossy();
        if text == "none" {
            return Ok(Vec::new());
        }
        let list = text.trim();
        let numbers = list.strip_suffix(',').unwrap_or(list).split([',', 'x']);
        let numbers = numbers.map(|number| number.trim().parse()).collect::<Result<_, _>>();
        numbers.map_err(|_| "expected whole numbers with commas between, or none".into())
    }

    fn to_data(&self) -> Value {
        json!(self)
    }
}
