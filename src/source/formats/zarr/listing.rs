//! The arrays of a Zarr store.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::metadata::{ZarrMetadata, attributes, is_node};
use super::{folder_of, sorted_names};
use crate::error::Result;
use crate::source::formats::catalog::{Description, ListedArray, Listing, child, only};

#[derive(Default)]
struct GroupWalk {
    entries: Vec<ListedArray>,
    /// The arrays that could be meant, which leaves out scalars and xarray's coordinates.
    candidates: Vec<String>,
    seen: HashSet<PathBuf>,
}

pub(super) fn of_folder(folder: &Path, name: &str) -> Result<Listing> {
    let mut walk = GroupWalk::default();
    walk.visit(folder, name)?;
    walk.entries.sort_by(|a, b| a.path.cmp(&b.path));
    let complete = walk.entries.iter().all(|entry| entry.array.is_ok());
    // As in NeXus, a group may name the array to take. Our own outputs do.
    let named = attributes(folder).ok().and_then(|own| Some(child(name, own["default"].as_str()?)));
    let named = named.filter(|path| walk.entries.iter().any(|entry| entry.path == *path));
    let default = if complete { named.or(only(walk.candidates)) } else { named };
    Ok(Listing { entries: walk.entries, default })
}

impl GroupWalk {
    fn visit(&mut self, folder: &Path, path: &str) -> Result<()> {
        if let Some(metadata) = ZarrMetadata::read(folder)? {
            let array = describe(&metadata);
            if array.numeric && !array.shape.is_empty() && !metadata.is_coordinate(folder) {
                self.candidates.push(path.to_owned());
            }
            self.entries.push(ListedArray { path: path.to_owned(), array: Ok(array) });
        } else if self.seen.insert(folder.canonicalize()?) {
            for name in sorted_names(folder)? {
                let (folder, path) = (folder_of(folder, &name), child(path, &name));
                if is_node(&folder)
                    && let Err(error) = self.visit(&folder, &path)
                {
                    self.entries.push(ListedArray { path, array: Err(error) });
                }
            }
        }
        Ok(())
    }
}

fn describe(metadata: &ZarrMetadata) -> Description {
    let (dtype, sharding) = (metadata.dtype(), metadata.sharding());
    let codecs = sharding.as_ref().map_or(&metadata.codecs, |sharding| &sharding.codecs);
    Description {
        shape: metadata.shape.clone(),
        numeric: dtype.is_ok(),
        dtype: dtype.map_or_else(|_| metadata.type_text(), |dtype| dtype.to_string()),
        layout: if sharding.is_some() { "sharded" } else { "chunked" },
        chunks: Some(sharding.as_ref().map_or(&metadata.chunk, |inner| &inner.chunk_shape).clone()),
        shards: sharding.as_ref().map(|_| metadata.chunk.clone()),
        filters: codecs
            .iter()
            .map(|codec| codec.name().to_owned())
            .filter(|name| name != "bytes")
            .collect(),
    }
}
