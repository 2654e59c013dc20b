//! Zarr inputs, versions 2 and 3, in a folder or a zip archive.
//!
//! zarrs interprets the metadata. Chunks are decoded by the codecs shared with HDF5, which work
//! in reused buffers of known size; any other chain of codecs is left to zarrs.

mod axes;
mod chunks;
mod codecs;
mod declared;
mod folder;
mod keys;
pub(in crate::source) mod lazy;
mod listing;
mod metadata;
mod ome;
#[cfg(test)]
mod tests;
mod texts;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunks::ZarrChunks;
use folder::Folder;
pub(super) use folder::is_zipped_store;
use lazy::LazyFacts;
use metadata::ZarrMetadata;
pub(super) use texts::open_texts;
pub(in crate::source) use texts::read_texts;

use crate::error::{Context, Error, Result};
use crate::source::description::ArrayDescription;
use crate::source::formats::catalog::{Listing, normalised};
use crate::source::input::{FileVisitor, OpenArray, SourceMetadata, check_shape};
use crate::source::live::{Doubt, Growth, Live, Phase, doubted};
use crate::source::storage::cache::Shared;
use crate::source::storage::chunked::{ChunkStore, Chunked, Written};
use crate::source::{ArrayInfo, ArrayPath};

pub(in crate::source) fn folder_of(store: &Path, name: &str) -> Result<PathBuf> {
    Ok(Folder::of(store, name)?.path)
}

pub(in crate::source) fn has_name(store: &Path, name: &str) -> bool {
    Folder::of(store, name).is_ok_and(|it| it.exists())
}

pub(in crate::source) fn open(
    path: &ArrayPath,
    shared: &Arc<Shared>,
    live: Live,
) -> Result<OpenArray> {
    let name = normalised(path.dataset());
    if let Some(metadata) = ZarrMetadata::read(&Folder::of(path.file(), &name)?)? {
        return open_array(ArrayPath::new(path.file(), &name), metadata, shared.clone(), live);
    }
    let name = list(path)?.choice()?;
    open(&ArrayPath::new(path.file(), &name), shared, live).with_context(|| name)
}

/// As [`open`], for an array that has its values itself.
pub(in crate::source) fn open_stored(path: &ArrayPath, shared: &Arc<Shared>) -> Result<OpenArray> {
    let name = normalised(path.dataset());
    let folder = Folder::of(path.file(), &name)?;
    match ZarrMetadata::read(&folder)? {
        Some(metadata) if LazyFacts::of(&folder, metadata.shape.len())?.is_none() => open_array(
            ArrayPath::new(path.file(), &name),
            metadata,
            shared.clone(),
            Live::default(),
        ),
        _ => Err(Error::input("it is not a stored array")),
    }
}

fn open_array(
    path: ArrayPath,
    mut metadata: ZarrMetadata,
    shared: Arc<Shared>,
    live: Live,
) -> Result<OpenArray> {
    let folder = Folder::absolute(&path)?;
    let (shape, dtype) = (metadata.shape.clone(), metadata.dtype()?);
    check_shape(&shape, dtype.size())?;
    keys::settle(&folder, &mut metadata)?;
    let store = ZarrChunks::new(folder.clone(), &metadata)?;
    let (root, own) = (std::path::absolute(path.file())?, folder.identity()?);
    let is_named = move |other: &str| {
        Folder::of(&root, other).and_then(|it| it.identity()).is_ok_and(|it| it == own)
    };
    let (chunk, fill, id) = (store.chunk().to_vec(), store.fill(), Shared::id_of(&folder.path));
    let declared = declared::declared(&folder, &metadata);
    let labels = if live.phase == Phase::Unfollowed { axes::labels } else { axes::labels_so_far };
    let description = ArrayDescription::of_file(declared, &path, &shape, labels);
    let about = SourceMetadata {
        layout: "zarr",
        is_image: shape.len() == 2,
        description,
        growth: Growth { can_grow: folder.archive().is_none(), ..Growth::default() },
        ..SourceMetadata::default()
    };
    let mut info = ArrayInfo { path, shape: shape.clone(), dtype, chunk: Some(chunk.clone()) };
    let lazy = LazyFacts::of(&folder, shape.len())?;
    let reader = match lazy.clone() {
        Some(lazy) => lazy.reader(&info, &shared)?,
        None => {
            let (store, shared) = (Box::new(store), shared.clone());
            // Nothing shows whether a store still has a writer, or whether that has finished.
            let doubt = match (live.phase, live.item_axes) {
                _ if store.written() == Written::All => None,
                (Phase::Looking, _) => Some(Doubt::WhileWriting),
                (Phase::Ended, Some(item_axes)) => {
                    Some(Doubt::Afterwards { item_axes, allocates_late: true })
                }
                _ => None,
            };
            let reader = Box::new(Chunked { store, shape, chunk, fill: fill.clone(), id, shared });
            match doubt {
                Some(doubt) => doubted(reader, (&info.shape, fill), doubt),
                None => reader,
            }
        }
    };
    info.chunk = reader.chunk();
    let (description, depth) = (metadata.file_name(), info.shape.len());
    let files = move |visit: FileVisitor<'_>| {
        if let Some(lazy) = &lazy {
            return lazy.for_each_file(visit);
        }
        if let Some((_, file)) = folder.archive() {
            return visit(&file.file_name().unwrap_or_default().to_string_lossy(), file);
        }
        visit(description, &folder.path.join(description))?;
        for_each_chunk_file(&folder, "", depth, visit)
    };
    Ok(OpenArray {
        info,
        reader,
        shared,
        files: Box::new(files),
        is_named: Box::new(is_named),
        about,
    })
}

/// Whether a name can be a chunk's key or a part of one, such as `c`, `3` or `0.12`.
fn is_chunk_name(name: &str) -> bool {
    let is_index = |part: &str| part.parse::<u64>().is_ok();
    name == "c" || name.strip_prefix("c.").unwrap_or(name).split('.').all(is_index)
}

fn for_each_chunk_file(
    folder: &Folder,
    prefix: &str,
    depth: usize,
    visit: FileVisitor<'_>,
) -> Result<()> {
    for name in folder.sorted_names()?.into_iter().filter(|name| is_chunk_name(name)) {
        let (path, key) = (folder.path.join(&name), format!("{prefix}{name}"));
        if !path.is_dir() {
            visit(&key, &path)?;
        } else if depth > 0 {
            for_each_chunk_file(&folder.join(&name), &format!("{key}/"), depth - 1, visit)?;
        }
    }
    Ok(())
}

pub(in crate::source) fn list(path: &ArrayPath) -> Result<Listing> {
    let name = normalised(path.dataset());
    let folder = Folder::of(path.file(), &name)?;
    if !folder.exists() {
        return Err(listing::of_folder(&Folder::of(path.file(), "/")?, "/")?.not_found(&name));
    }
    let listing = listing::of_folder(&folder, &name)?;
    if listing.entries.is_empty() && !folder.is_node() {
        return Err(Error::input(
            "it is a folder, but not a Zarr store: it has no zarr.json, .zarray or .zgroup. To \
             join the files in it, give a pattern in quotes, such as 'FOLDER/*.tif'",
        ));
    }
    Ok(listing)
}
