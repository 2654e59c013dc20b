//! Strings from an attribute.

use std::path::Path;

use serde_json::Value;

use super::{folder_of, metadata};
use crate::error::{Error, Result};

pub(in crate::source) fn read_texts(store: &Path, name: &str) -> Result<Vec<String>> {
    let Some((owner, attribute)) = name.rsplit_once('@') else {
        return Err(Error::input("in Zarr they must be an attribute, named as /path@attribute"));
    };
    match metadata::attributes(&folder_of(store, owner))?[attribute].take() {
        Value::Null => Err(Error::input("there is no such attribute")),
        Value::String(text) => Ok(vec![text]),
        list => serde_json::from_value(list).map_err(|_| Error::input("it is no list of strings")),
    }
}
