//! The structures of the HDF5 file format that are read or written without the library.
//!
//! New files are written here altogether. The library takes milliseconds for each file and 20 kB
//! for each mapping, under its one lock, and lets only one process place chunks.

mod checksum;
mod chunk_index;
mod header;
mod mapping_list;
mod raw_file;
mod space;
mod types;

pub(super) use chunk_index::write_sparse_chunk_index;
pub(crate) use chunk_index::{PlacedChunk, write_chunk_index};
pub(super) use header::{Header, Message, NO_ADDRESS, SUPERBLOCK_BYTES, superblock};
pub(super) use mapping_list::encode_mappings;
pub(crate) use mapping_list::{Mapping, Repeat};
pub(crate) use raw_file::{ArrayRoot, RawFile, TreeRoot};
pub(super) use space::{HeapId, Space};
pub(super) use types::StoredType;
