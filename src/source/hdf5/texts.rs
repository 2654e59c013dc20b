//! Strings from a dataset or an attribute.

use std::path::Path;

use super::listing::{self, METADATA_CACHE_BYTES};
use super::resolve::{Node, Resolver};
use crate::array::shape_text;
use crate::error::{Error, Result};
use crate::h5::{self, Plain};

const MAX_TEXTS: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 64 << 20;

pub(in crate::source) fn read_texts(file: &Path, name: &str) -> Result<Vec<String>> {
    let mut resolver = Resolver::new(METADATA_CACHE_BYTES);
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
    let (shape, count) = (dataset.shape(), dataset.size());
    if shape.iter().filter(|&&len| len != 1).count() > 1 {
        return Err(Error::input(format!("its shape, {}, is no list's", shape_text(&shape))));
    }
    if count > MAX_TEXTS || count * dataset.dtype().plain()?.size() > MAX_TEXT_BYTES {
        return Err(Error::input("it is past the limit of a million strings and 64 MiB"));
    }
    h5::read_strings(dataset, 0..count)
}
