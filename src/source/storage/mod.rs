//! Getting an array's bytes: from chunks, from flat or compressed files, from zip archives and from memory.

pub(super) mod absence;
pub(super) mod access;
pub(super) mod cache;
pub(super) mod chunked;
pub(super) mod compressed;
pub(super) mod flat;
pub(super) mod input_file;
pub(super) mod memory;
pub(super) mod shared_window;
pub(super) mod strided;
mod unpacking;
pub(super) mod window;
pub(super) mod zip;
