//! The arrays of a Zarr store.

use std::collections::HashSet;
use std::path::PathBuf;

use super::folder::Folder;
use super::metadata::{ZarrMetadata, attributes};
use super::ome;
use crate::error::Result;
use crate::source::formats::catalog::{
    DescribingArrays, Description, ListedArray, Listing, child, is_hyperspy_signal, normalised,
    only, only_signal,
};

#[derive(Default)]
struct GroupWalk {
    entries: Vec<ListedArray>,
    /// The arrays that could be meant, which leaves out scalars and xarray's coordinates.
    candidates: Vec<String>,
    describing: DescribingArrays,
    /// The finest levels of the OME images, but not of their labels.
    images: HashSet<String>,
    seen: HashSet<PathBuf>,
}

pub(super) fn of_folder(folder: &Folder, name: &str) -> Result<Listing> {
    let mut walk = GroupWalk::default();
    walk.visit(folder, name, false)?;
    walk.entries.sort_by(|a, b| a.path.cmp(&b.path));
    let complete = walk.entries.iter().all(|entry| entry.array.is_ok());
    let own = attributes(folder).unwrap_or_default();
    // As in NeXus, a group may name the array to take. Our own outputs do.
    let named = own["default"].as_str().or(only(ome::finest_levels(&own)));
    let named = named.map(|it| normalised(Some(&child(name, it))));
    let named = named.filter(|path| walk.entries.iter().any(|entry| entry.path == *path));
    walk.candidates.retain(|path| !walk.describing.has(path));
    let found = only(walk.candidates).or_else(|| only_signal(&walk.entries));
    let default = if complete { named.or(found) } else { named };
    Ok(Listing { entries: walk.entries, default })
}

impl GroupWalk {
    fn visit(&mut self, folder: &Folder, path: &str, is_in_image: bool) -> Result<()> {
        if let Some(metadata) = ZarrMetadata::read(folder)? {
            let is_signal = self.images.contains(path) || is_hyperspy_signal(path);
            let array = Description { is_signal, ..describe(&metadata) };
            if array.numeric && !array.shape.is_empty() && !metadata.is_coordinate(folder) {
                self.candidates.push(path.to_owned());
            }
            let own = attributes(folder).unwrap_or_default();
            self.describing.note(path, |name| Some(own.get(name)?.as_str()?.to_owned()));
            self.entries.push(ListedArray { path: path.to_owned(), array: Ok(array) });
        } else if self.seen.insert(folder.identity()?) {
            let (own, before) = (attributes(folder).unwrap_or_default(), self.images.len());
            if !is_in_image {
                let levels = ome::finest_levels(&own);
                self.images.extend(levels.map(|it| normalised(Some(&child(path, it)))));
            }
            let is_in_image = is_in_image || self.images.len() > before;
            for name in folder.sorted_names()? {
                let (folder, path) = (folder.join(&name), child(path, &name));
                if folder.is_node()
                    && let Err(error) = self.visit(&folder, &path, is_in_image)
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
        title: None,
        shards: sharding.as_ref().map(|_| metadata.chunk.clone()),
        filters: codecs
            .iter()
            .map(|codec| codec.name().to_owned())
            .filter(|name| name != "bytes")
            .collect(),
        is_signal: false,
    }
}
