//! Strings from a dataset or an attribute.

use std::path::Path;

use super::resolve::{Node, Resolver};
use super::{axes, listing};
use crate::array::{Region, checked_bytes, shape_text};
use crate::error::{Error, Result};
use crate::h5::{self, Plain};
use crate::source::formats::text_arrays::TextArray;
use crate::source::{ArrayDescription, ArrayPath};

const MAX_TEXTS: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 64 << 20;

pub(in crate::source) fn read_texts(file: &Path, name: &str) -> Result<Vec<String>> {
    let mut resolver = Resolver::for_browsing();
    let root = resolver.root(file)?;
    match (resolver.find(&root, name)?, name.rsplit_once('@')) {
        (Some(Node::Dataset(found)), _) if found.field.is_empty() => list_of(&found.dataset),
        (Some(_), _) => Err(Error::input("it is not a dataset of strings")),
        (None, Some((owner, attribute))) => match resolver.find(&root, owner)? {
            Some(Node::Dataset(found)) => h5::read_strings_attribute(&found.dataset, attribute),
            Some(Node::Group(found)) => h5::read_strings_attribute(&found.group, attribute),
            None => Err(Error::input(format!("there is no {owner}"))),
        },
        (None, None) => Err(listing::of_group(&mut resolver, &root, "/")?.not_found(name)),
    }
}

pub(super) fn list_of(dataset: &hdf5::Dataset) -> Result<Vec<String>> {
    let (shape, size) = (dataset.shape(), dataset.dtype().plain()?.size());
    if shape.iter().filter(|&&len| len != 1).count() > 1 {
        return Err(Error::input(format!("its shape, {}, is no list's", shape_text(&shape))));
    }
    let count: usize = shape.iter().product();
    if count > MAX_TEXTS || count * size > MAX_TEXT_BYTES {
        return Err(Error::input("it is past the limit of a million strings and 64 MiB"));
    }
    check_chunks(dataset)?;
    h5::read_strings(dataset, 0..count)
}

/// `None` unless it is a dataset of strings.
pub(in crate::source::formats) fn open_texts(path: &ArrayPath) -> Result<Option<TextArray>> {
    let mut resolver = Resolver::for_browsing();
    let root = resolver.root(path.file())?;
    let Some(Node::Dataset(found)) = resolver.find(&root, path.dataset().unwrap_or("/"))? else {
        return Ok(None);
    };
    if !found.field.is_empty() || !h5::holds_strings(&found.dataset) {
        return Ok(None);
    }
    check_chunks(&found.dataset)?;
    let (shape, file) = (found.dataset.shape(), std::path::absolute(&found.file)?);
    let description = ArrayDescription::of_file(Default::default(), path, &shape, axes::labels);
    let read = Box::new(move |region: &Region| h5::read_strings_in(&found.dataset, region));
    Ok(Some(TextArray { shape, read, description, file }))
}

fn check_chunks(dataset: &hdf5::Dataset) -> Result<()> {
    let chunk = h5::chunk_of_strings(dataset)?.unwrap_or_default();
    let size = dataset.dtype().plain()?.size();
    if checked_bytes(&chunk, size).is_none_or(|bytes| bytes > MAX_TEXT_BYTES) {
        let chunk = shape_text(&chunk);
        return Err(Error::input(format!("its chunks, {chunk}, are past the limit of 64 MiB")));
    }
    Ok(())
}
