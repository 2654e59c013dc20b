//! Strings from an attribute or an array, and the labels along an axis.

use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use zarrs::array::Array;
use zarrs::storage::WritableStorageTraits;
use zarrs::storage::store::MemoryStore;

use super::folder::Folder;
use super::metadata::{self, ZarrMetadata};
use super::{axes, open_array};
use crate::array::{Region, checked_bytes, lock};
use crate::error::{Error, Result};
use crate::source::description::axes::MAX_LABELS;
use crate::source::formats::text_arrays::{ReadTexts, TextArray};
use crate::source::storage::cache::Shared;
use crate::source::{ArrayDescription, ArrayPath, Selection};

const MAX_CHUNK_BYTES: u64 = 64 << 20;

pub(in crate::source) fn read_texts(store: &Path, name: &str) -> Result<Vec<String>> {
    let Some((owner, attribute)) = name.rsplit_once('@') else {
        return Err(Error::input("in Zarr they must be an attribute, named as /path@attribute"));
    };
    match metadata::attributes(&Folder::of(store, owner)?)?[attribute].take() {
        Value::Null => Err(Error::input("there is no such attribute")),
        Value::String(text) => Ok(vec![text]),
        list => serde_json::from_value(list).map_err(|_| Error::input("it is no list of strings")),
    }
}

/// The strings of the array in `folder`, which has one axis or none. `None` if it holds something else.
pub(super) fn read_labels(folder: &Folder, shape: &[usize]) -> Result<Option<Vec<String>>> {
    let Some((own, read)) = strings_in(folder, &Arc::new(Shared::new(None)))? else {
        return Ok(None);
    };
    let len = shape.iter().product::<usize>();
    if own != shape || len > MAX_LABELS {
        return Err(Error::input(format!(
            "it is not a list of {len} labels, of which the limit is {MAX_LABELS}"
        )));
    }
    if len == 0 { Ok(Some(Vec::new())) } else { read(&Region::whole(shape)).map(Some) }
}

/// `None` unless it is an array of strings.
pub(in crate::source::formats) fn open_texts(
    path: &ArrayPath,
    shared: &Arc<Shared>,
) -> Result<Option<TextArray>> {
    let folder = Folder::absolute(path)?;
    let Some((shape, read)) = strings_in(&folder, shared)? else { return Ok(None) };
    let description = ArrayDescription::of_file(Default::default(), path, &shape, axes::labels);
    let file = folder.archive().map_or(&*folder.path, |(_, file)| file).to_owned();
    Ok(Some(TextArray { shape, read, description, file }))
}

/// The shape of the array in `folder` and what reads it, if it holds strings.
fn strings_in(folder: &Folder, shared: &Arc<Shared>) -> Result<Option<(Vec<usize>, ReadTexts)>> {
    let Some(found) = ZarrMetadata::read(folder)? else { return Ok(None) };
    let shape = found.shape.clone();
    if let Some(text) = found.fixed_text() {
        let (has_fill, bytes) = (found.has_text_as_fill(), found.into_bytes(text.bytes)?);
        let bytes = open_array(folder.array("/"), bytes, shared.clone(), Default::default())?;
        let bytes = Selection::whole(Arc::new(bytes));
        if has_fill && bytes.absences(true)?.chunks_text().is_some() {
            return Err(Error::input(
                "it lacks chunks, and its fill value is not the empty string",
            ));
        }
        return Ok(Some((shape, text.in_bytes(bytes.into())?)));
    }
    let Some(found) = found.into_strings_of_any_length() else { return Ok(None) };
    let (array, held) = (found.with_codecs(Arc::default())?, Mutex::new(None));
    let folder = folder.clone();
    Ok(Some((shape, Box::new(move |region| read_box(&array, &folder, &mut lock(&held), region)))))
}

/// `held` has the indices and the strings of the chunk that was read last.
fn read_box(
    array: &Array<MemoryStore>,
    folder: &Folder,
    held: &mut Option<(Vec<u64>, Vec<String>)>,
    region: &Region,
) -> Result<Vec<String>> {
    let chunk = array.chunk_shape(&vec![0; region.shape.len()]).map_err(Error::input)?;
    let chunk = Vec::from_iter(chunk.iter().map(|len| len.get() as usize));
    if checked_bytes(&chunk, size_of::<String>()).is_none_or(|it| it as u64 > MAX_CHUNK_BYTES) {
        return Err(Error::input("its chunks would take more than 64 MiB to read"));
    }
    let touched =
        region.ranges().zip(&chunk).map(|(it, len)| it.start / len..it.end.div_ceil(*len));
    let mut texts = vec![String::new(); region.len()];
    for place in Region::from_iter(touched).tiles(vec![1; chunk.len()]) {
        let indices = Vec::from_iter(place.start.iter().map(|&it| it as u64));
        if held.as_ref().is_none_or(|it| it.0 != indices) {
            *held = Some((indices.clone(), read_chunk(array, folder, &indices)?));
        }
        let start = place.start.iter().zip(&chunk).map(|(index, len)| index * len).collect();
        let whole = Region { start, shape: chunk.clone() };
        let part = whole.intersection(region).expect("it is touched");
        let (mut wanted, all) = (Vec::new(), &held.as_ref().expect("it was just read").1);
        part.try_for_each_run(&whole, |run| -> Result<()> {
            wanted.extend_from_slice(&all[run]);
            Ok(())
        })?;
        let mut wanted = wanted.into_iter();
        part.try_for_each_run(region, |run| -> Result<()> {
            texts[run].iter_mut().zip(&mut wanted).for_each(|(slot, text)| *slot = text);
            Ok(())
        })?;
    }
    Ok(texts)
}

fn read_chunk(array: &Array<MemoryStore>, folder: &Folder, indices: &[u64]) -> Result<Vec<String>> {
    let (key, store) = (array.chunk_key(indices), array.storage());
    if let Some(bytes) = folder.read(key.as_str(), MAX_CHUNK_BYTES)? {
        store.set(&key, bytes.into()).map_err(Error::input)?;
    }
    let texts = array.retrieve_chunk(indices).map_err(Error::input);
    store.erase(&key).map_err(Error::input).and(texts)
}
