//! What must come before the library works out the shape of a virtual dataset.
//!
//! Where an unlimited, strided selection ends inside a block, the library lists every block, so a
//! long one is refused. And it does not open a source that has a SWMR writer.

use hdf5::dataset::Layout;
use hdf5::plist::DatasetCreate;

use super::dataset::SOURCE_METADATA_CACHE_BYTES;
use super::file::{self, OnWriter};
use super::resolve::{FoundDataset, Node, Resolver};
use super::virtual_plan::{expand, indices, locate_source, unlimited_axis};
use crate::error::{Error, Result};
use crate::h5::{self, Blocks, Plain, StoredMapping, WriterMark};

const MAX_LISTED_BLOCKS: usize = 1 << 22;

/// To be called before the dataset is asked for its shape.
pub(super) fn check(found: &FoundDataset, properties: &DatasetCreate) -> Result<()> {
    if properties.get_layout().plain()? != Layout::Virtual {
        return Ok(());
    }
    let has_gaps = |blocks: &Blocks| (2..blocks.stride).contains(&blocks.len);
    let mut live = Vec::new();
    for mapping in h5::mappings(properties)? {
        if let Ok(mapping) = &mapping
            && unlimited_axis(&mapping.to).is_some()
        {
            live.extend(live_sources(found, mapping));
        }
        // A mapping that is wrong in another way is reported when the dataset is planned.
        if let Ok(mapping) = mapping
            && let Some((axis, from)) = unlimited_axis(&mapping.from)
            && let Some((_, to)) = unlimited_axis(&mapping.to)
            && (has_gaps(&from) || has_gaps(&to))
            && let Some(len) = taken_len(found, &mapping, axis)
        {
            let is_listed = |blocks: &Blocks| has_gaps(blocks) && !len.is_multiple_of(blocks.len);
            if [from, to].iter().any(|it| is_listed(it) && len / it.len > MAX_LISTED_BLOCKS) {
                return Err(Error::input(format!(
                    "its unlimited mapping of {}::{} ends inside a block, and is past the limit \
                     of {MAX_LISTED_BLOCKS} blocks for such a mapping",
                    mapping.file, mapping.dataset
                )));
            }
        }
    }
    _ = found.live_sources.set(live);
    Ok(())
}

/// Opens the files of a mapping that have a SWMR writer. The library then shares them.
fn live_sources(found: &FoundDataset, mapping: &StoredMapping) -> Vec<hdf5::File> {
    let is_numbered = expand(&mapping.file, 0) != expand(&mapping.file, 1);
    let blocks = 0..if is_numbered { usize::MAX } else { 1 };
    let files = blocks.map_while(|it| locate_source(found, &expand(&mapping.file, it)).ok());
    let live = files.filter(|it| h5::writer_mark(it) == WriterMark::Swmr);
    live.filter_map(|it| file::open(&it, SOURCE_METADATA_CACHE_BYTES, OnWriter::Ignore).ok())
        .collect()
}

/// How many indices a mapping takes along its source's unlimited axis.
fn taken_len(found: &FoundDataset, mapping: &StoredMapping, axis: usize) -> Option<usize> {
    let mut resolver = Resolver::for_browsing();
    resolver.on_writer = OnWriter::Warn;
    let root = resolver.root(&locate_source(found, &expand(&mapping.file, 0)).ok()?).ok()?;
    let Node::Dataset(source) = resolver.find(&root, &expand(&mapping.dataset, 0)).ok()?? else {
        return None;
    };
    Some(indices(&mapping.from, &source.dataset.shape()).ok()?[axis].len())
}
