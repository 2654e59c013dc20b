//! How a result stores what is missing in it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::array::{DType, Numbers};
use crate::source::Declared;

/// They are in the manifest, so that they hold of a job that is not finished too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marks {
    /// What a result of integers has where nothing was computed. Without it, that is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fill: Option<Numbers>,
    /// Those that say how its values are packed, and which are missing.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, Numbers>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unsigned: bool,
}

impl Marks {
    /// For a result that units fill.
    pub(crate) fn of(values: &Declared, dtype: DType) -> Self {
        let is_integer = dtype.is_signed_integer() || dtype.is_unsigned_integer();
        let own = if is_integer { Numbers::of(dtype, values.fill(dtype)) } else { None };
        let mut marks = Self { fill: own.or(Self::stand_in(dtype)), ..Self::of_attributes(values) };
        // The masks are stored only at the end, and until then the fill has to do for them.
        if let (true, Some(fill)) = (values.has_stand_in, &marks.fill) {
            marks.attributes.entry("_FillValue".into()).or_insert(fill.clone());
        }
        marks
    }

    pub(crate) fn of_attributes(values: &Declared) -> Self {
        Self { fill: None, attributes: values.attributes.clone(), is_unsigned: values.is_unsigned }
    }

    /// The fill of integers that have no mark of their own.
    pub(crate) fn stand_in(dtype: DType) -> Option<Numbers> {
        if dtype.is_float() { None } else { Numbers::of(dtype, Some(Declared::stand_in(dtype))) }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
