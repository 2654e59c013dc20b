//! Getting an array's bytes: from chunks, from flat files and from memory.

pub(super) mod absence;
pub(super) mod access;
pub(super) mod cache;
pub(super) mod chunked;
pub(super) mod flat;
pub(super) mod memory;
pub(super) mod shared_window;
pub(super) mod strided;
pub(super) mod window;
