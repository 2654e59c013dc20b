//! HDF5 inputs. The library reads the metadata; the values go around it wherever they can.

mod axes;
mod chunk_array;
mod chunk_index;
mod chunk_tree;
mod chunks;
mod contiguous;
mod coverage;
mod dataset;
mod declared;
mod detector;
mod facts;
mod file;
mod filters;
mod listing;
mod mapping;
mod master;
mod nxtomo;
mod resolve;
#[cfg(test)]
mod tests;
mod texts;
mod velox;
mod virtual_declared;
mod virtual_extent;
mod virtual_gaps;
mod virtual_plan;
mod virtual_reader;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use dataset::{DatasetOpener, OpenDataset};
pub(in crate::source) use master::Master;
pub(in crate::source) use nxtomo::image_key;
use resolve::{Node, ObjectId, Resolver};
pub(super) use texts::open_texts;
pub(in crate::source) use texts::read_texts;
use velox::VeloxSignal;

use crate::error::{Context, Result};
use crate::source::description::ArrayDescription;
use crate::source::formats::catalog::{Listing, normalised};
use crate::source::input::{OpenArray, SourceMetadata};
use crate::source::live::{Live, Phase};
use crate::source::storage::cache::Shared;
use crate::source::{ArrayInfo, ArrayPath};

pub(in crate::source) fn open(
    path: &ArrayPath,
    shared: &Arc<Shared>,
    (fills_absent, live): (bool, Live),
) -> Result<OpenArray> {
    let opener = DatasetOpener {
        shared: shared.clone(),
        wanted: None,
        depth: 0,
        fills_absent,
        declares: true,
        live,
    };
    let mut name = normalised(path.dataset());
    let opened = match opener.open(path.file(), &name)? {
        Some(opened) => opened,
        None => {
            name = list(path)?.choice()?;
            crate::h5::release_spare_memory()?;
            opener.require(path.file(), &name).with_context(|| &name)?
        }
    };
    let OpenDataset {
        shape,
        dtype,
        reader,
        mut files,
        mut declared,
        masters,
        is_virtual,
        gaps,
        growth,
    } = opened;
    if let Some(gaps) = gaps {
        gaps.declare(&mut declared, &shape, dtype);
    }
    files.extend(masters);
    if is_virtual {
        crate::h5::release_spare_memory()?;
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.clone()));
    let path = ArrayPath::new(path.file(), &name);
    let is_growing = growth.is_being_written || live.phase != Phase::Unfollowed;
    let labels = if is_growing { axes::labels_so_far } else { axes::labels };
    let velox = VeloxSignal::at(&name, shape.len());
    let description = ArrayDescription::of_file(declared, &path, &shape, labels)
        .with_signal_axes(velox.map(VeloxSignal::signal_axes).unwrap_or_default());
    let about = SourceMetadata {
        layout: "hdf5",
        warnings: Vec::from_iter(
            (velox == Some(VeloxSignal::Other))
                .then(|| format!("its numbers are {}", velox::ENCODED)),
        ),
        is_image: shape.len() == 2 || velox == Some(VeloxSignal::Image),
        description,
        growth,
        ..SourceMetadata::default()
    };
    let file = std::path::absolute(path.file())?;
    let is_named = move |other: &str| {
        identify(&file, &name).is_some_and(|own| identify(&file, other) == Some(own))
    };
    Ok(OpenArray {
        info: ArrayInfo { path, shape, dtype, chunk: reader.chunk() },
        reader,
        shared: shared.clone(),
        about,
        is_named: Box::new(is_named),
        files: Box::new(move |visit| {
            files.iter().try_for_each(|file| {
                visit(&file.file_name().unwrap_or_default().to_string_lossy(), file)
            })
        }),
    })
}

/// While the handle lives, opening the file again costs little. All who do share its cache, which
/// is too small to list a large file.
pub(in crate::source) fn keep_open(file: &Path) -> Option<hdf5::File> {
    const SMALL_FILE_BYTES: u64 = 4 << 20;
    let is_small = file.metadata().ok()?.len() <= SMALL_FILE_BYTES;
    // A writer is looked for first, since the library keeps what it reads meanwhile.
    is_small
        .then(|| file::open(file, dataset::METADATA_CACHE_BYTES, file::OnWriter::Refuse).ok())?
}

pub(in crate::source) fn has_name(file: &Path, name: &str) -> bool {
    let mut resolver = Resolver::for_browsing();
    resolver.on_writer = file::OnWriter::Ignore;
    let Ok(root) = resolver.root(file) else { return false };
    match resolver.find(&root, name) {
        Ok(Some(Node::Dataset(found))) if !found.field.is_empty() => found
            .dataset
            .dtype()
            .is_ok_and(|it| crate::h5::ElementType::new(&it, &found.field, None).is_ok()),
        found => matches!(found, Ok(Some(_))),
    }
}

/// The dataset that a path leads to, and the field within it.
fn identify(file: &Path, name: &str) -> Option<(ObjectId, Vec<String>)> {
    let mut resolver = Resolver::for_browsing();
    let root = resolver.root(file).ok()?;
    let Node::Dataset(found) = resolver.find(&root, name).ok()?? else { return None };
    Some((ObjectId::of(&found.file, &found.dataset).ok()?, found.field))
}

pub(in crate::source) fn list(path: &ArrayPath) -> Result<Listing> {
    let name = normalised(path.dataset());
    let mut resolver = Resolver::for_browsing();
    resolver.on_writer = file::OnWriter::Warn;
    let root = resolver.root(path.file())?;
    match resolver.find(&root, &name)? {
        Some(Node::Group(group)) => listing::of_group(&mut resolver, &group, &name),
        Some(Node::Dataset(dataset)) => Ok(listing::of_dataset(&dataset, name)),
        None => Err(listing::of_group(&mut resolver, &root, "/")?.not_found(&name)),
    }
}
