//! The few structures of the HDF5 file format that are read or written without the library.
//!
//! The library lets only one process place chunks, and takes 20 kB and much time for each mapping
//! of a virtual dataset. So it writes such a dataset empty, and the index of chunks or the list of
//! mappings is added to the closed file.

mod checksum;
mod chunk_index;
mod mapping_list;
mod raw_file;

pub(crate) use chunk_index::{PlacedChunk, write_chunk_index};
pub(super) use mapping_list::MappingList;
pub(crate) use raw_file::{ArrayRoot, RawFile, TreeRoot};
