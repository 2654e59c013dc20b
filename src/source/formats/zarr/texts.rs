//! Strings from an attribute, and the labels along an axis.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use zarrs::storage::WritableStorageTraits;
use zarrs::storage::store::MemoryStore;

use super::folder_of;
use super::metadata::{self, ZarrMetadata};
use crate::error::{Error, Result};
use crate::source::description::axes::MAX_LABELS;

const MAX_CHUNK_BYTES: u64 = 64 << 20;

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

/// The strings of the array in `folder`, which has one axis or none. `None` if it holds something else.
pub(super) fn read_labels(folder: &Path, shape: &[usize]) -> Result<Option<Vec<String>>> {
    let Some(found) = ZarrMetadata::read(folder)?.filter(|it| it.type_text() == "strings") else {
        return Ok(None);
    };
    let (len, per_chunk) = (shape.iter().product::<usize>(), found.chunk.iter().product::<usize>());
    if found.shape != shape || len.max(per_chunk) > MAX_LABELS {
        return Err(Error::input(format!(
            "it is not a list of {len} labels, of which the limit is {MAX_LABELS}"
        )));
    }
    let store = Arc::new(MemoryStore::new());
    let array = found.with_codecs(store.clone())?;
    for chunk in 0..len.div_ceil(per_chunk.max(1)) {
        let key = array.chunk_key(&[chunk as u64][..shape.len()]);
        let path = folder.join(key.as_str());
        if path.metadata()?.len() > MAX_CHUNK_BYTES {
            return Err(Error::input("its chunks would take more than 64 MiB to read"));
        }
        store.set(&key, std::fs::read(path)?.into()).map_err(Error::input)?;
    }
    array.retrieve_array_subset(&array.subset_all()).map(Some).map_err(Error::input)
}
