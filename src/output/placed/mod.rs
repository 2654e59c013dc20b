//! Results that go straight to their place in the output's draft, where no shards are wanted.
//!
//! The shard then has a table that says where each unit's box lies: in the draft, or after all in
//! the shard, if a chunk still waited for other units at the commit. Nothing that a committed unit
//! refers to is written again, and the merge only adds what the draft lacks.

mod draft;
mod gathering;
mod placement;
mod reader;
mod survey;
mod writer;

use bytemuck::{Pod, Zeroable};
pub(crate) use draft::{PlacedDraft, Placing, discard_drafts, draft_names, trial_link};
pub(crate) use gathering::UnitPlacer;
pub(crate) use placement::{PlacedColumn, Placement, PlacementPlan, Storage};
pub(crate) use reader::DraftReader;
use serde::{Deserialize, Serialize};
pub(crate) use survey::{ChunksInDraft, begin, discard_unused, give_shards_back, remove_lost};
pub(crate) use writer::DraftWriter;

/// Where a unit's box of a placed column lies.
pub(crate) enum Place {
    /// As it is, at this offset of the shard.
    Shard(u64),
    /// Among the elements of a contiguous dataset.
    Runs,
    /// In all the chunks that it touches, in C order.
    Chunks(Vec<StoredChunk>),
}

/// An encoded chunk in the draft.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct StoredChunk {
    /// In the HDF5 file, or in the file of the Zarr array that has this chunk.
    pub offset: u64,
    pub bytes: u32,
    pub filter_mask: u32,
    /// In C order.
    pub number: u32,
    checksum: u32,
}

impl StoredChunk {
    /// It also ties the bytes to their chunk and their column.
    fn checksum_of(&self, column: usize, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(crate::array::bytes_of(&[column as u32, self.number, self.filter_mask]));
        hasher.update(bytes);
        hasher.finalize()
    }

    fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes.into())
    }
}
