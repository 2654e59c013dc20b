//! An axis as the user gives it: by its number or by its name.

use std::ffi::OsStr;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::value::{Numbers, OptionValue, text_of};

const EXPECTED: &str = "expected names or whole numbers with commas between, or none";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum GivenAxis {
    /// A negative one counts from the end.
    Number(isize),
    Name(String),
}

/// Under this name clap takes them for one value.
pub(crate) type GivenAxes = Vec<GivenAxis>;

impl GivenAxis {
    pub(crate) fn numbers(numbers: &[isize]) -> GivenAxes {
        numbers.iter().copied().map(Self::Number).collect()
    }

    /// The numbers of the axes whose flags are set.
    pub(crate) fn flagged(flags: &[bool]) -> GivenAxes {
        (0..).zip(flags).filter(|it| *it.1).map(|it| Self::Number(it.0)).collect()
    }

    /// Each is a name, or the digits of a number.
    pub(crate) fn texts(texts: impl IntoIterator<Item: AsRef<str>>) -> GivenAxes {
        texts.into_iter().map(|text| text.as_ref().into()).collect()
    }

    pub(crate) fn is_name(&self) -> bool {
        matches!(self, Self::Name(_))
    }
}

impl From<&str> for GivenAxis {
    fn from(text: &str) -> Self {
        text.trim().parse().map_or_else(|_| Self::Name(text.trim().into()), Self::Number)
    }
}

impl fmt::Display for GivenAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// So that a list of them reads as `[0, lat]`.
impl fmt::Debug for GivenAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl OptionValue for GivenAxes {
    fn from_text(text: &OsStr) -> Result<Self, String> {
        if let Ok(numbers) = Numbers::from_text(text) {
            return Ok(GivenAxis::numbers(&numbers));
        }
        let text = text.to_string_lossy();
        checked(GivenAxis::texts(text.trim().strip_suffix(',').unwrap_or(&text).split(',')))
    }

    fn to_data(&self) -> Value {
        json!(self)
    }

    /// A name in a list may hold a comma.
    fn from_data(data: &Value) -> Result<Self, String> {
        match Self::deserialize(data) {
            Ok(axes) => checked(GivenAxis::texts(axes.iter().map(GivenAxis::to_string))),
            Err(_) => Self::from_text(&text_of(data, ",")),
        }
    }
}

/// Refuses what is more likely a slip than a name: nothing, the next flag, or a fraction.
fn checked(axes: GivenAxes) -> Result<GivenAxes, String> {
    let is_slip = |name: &str| {
        name.starts_with('-') || name.chars().all(|it| it.is_ascii_digit() || it == '.')
    };
    match axes.iter().any(|axis| matches!(axis, GivenAxis::Name(name) if is_slip(name))) {
        true => Err(EXPECTED.into()),
        false => Ok(axes),
    }
}
