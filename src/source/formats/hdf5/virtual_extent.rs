//! Refusing a virtual dataset whose shape the library could not work out in bounded memory.
//!
//! Where an unlimited, strided selection ends inside a block, the library lists every block.

use hdf5::dataset::Layout;
use hdf5::plist::DatasetCreate;

use super::file::OnWriter;
use super::resolve::{FoundDataset, Node, Resolver};
use super::virtual_plan::{expand, indices, locate_source, unlimited_axis};
use crate::error::{Error, Result};
use crate::h5::{self, Blocks, Plain, StoredMapping};

const MAX_LISTED_BLOCKS: usize = 1 << 22;

/// To be called before the dataset is asked for its shape.
pub(super) fn check(found: &FoundDataset, properties: &DatasetCreate) -> Result<()> {
    if properties.get_layout().plain()? != Layout::Virtual {
        return Ok(());
    }
    let has_gaps = |blocks: &Blocks| (2..blocks.stride).contains(&blocks.len);
    for mapping in h5::mappings(properties)? {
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
    Ok(())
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
