//! A shard's table of where its units' boxes of the placed columns lie.
//!
//! An entry has a kind in its lowest two bits, and above them an offset in the shard: that of the
//! box itself, or of the list of its chunks. The checksums of those vouch for the entry too.

use std::fs::File;
use std::os::unix::fs::FileExt;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::tail::Tail;
use crate::array::Region;
use crate::error::{Error, Result};
use crate::output::placed::{Place, PlacedColumn, StoredChunk};

pub(super) const TABLE: &str = "places";
/// The dataset that describes the draft.
pub(super) const DRAFT: &str = "draft";
const IN_SHARD: u64 = 1;
const IN_RUNS: u64 = 2;
const IN_CHUNKS: u64 = 3;

/// Writes the lists of chunks, and returns an entry for each place.
pub(super) fn entries(file: &File, tail: &Tail, places: &[Place]) -> Result<Vec<u64>> {
    let lists = places.iter().flat_map(|place| match place {
        Place::Chunks(chunks) => &chunks[..],
        _ => &[],
    });
    let lists: Vec<StoredChunk> = lists.copied().collect();
    let mut next = tail.reserve(size_of_val(&lists[..]) as u64);
    file.write_all_at(cast_slice(&lists), next)?;
    let entry = |place: &Place| match place {
        Place::Shard(offset) => offset << 2 | IN_SHARD,
        Place::Runs => IN_RUNS,
        Place::Chunks(chunks) => {
            let end = next + size_of_val(&chunks[..]) as u64;
            std::mem::replace(&mut next, end) << 2 | IN_CHUNKS
        }
    };
    Ok(places.iter().map(entry).collect())
}

/// The place of a unit's box `region`, whose entry lies at `offset`.
pub(super) fn read(
    file: &File,
    offset: u64,
    column: &PlacedColumn,
    region: &Region,
) -> Result<Place> {
    let mut entry = [0; 8];
    file.read_exact_at(&mut entry, offset)?;
    let entry = u64::from_ne_bytes(entry);
    let damaged = || Error::io("its table of places is damaged");
    match entry & 3 {
        IN_SHARD => Ok(Place::Shard(entry >> 2)),
        IN_RUNS => Ok(Place::Runs),
        IN_CHUNKS => {
            let numbers = column.chunks_touching(region);
            let mut chunks = vec![StoredChunk::zeroed(); numbers.len()];
            file.read_exact_at(cast_slice_mut(&mut chunks), entry >> 2)?;
            let is_of_the_unit = chunks.iter().map(|chunk| chunk.number as usize).eq(numbers);
            if is_of_the_unit { Ok(Place::Chunks(chunks)) } else { Err(damaged()) }
        }
        _ => Err(damaged()),
    }
}
