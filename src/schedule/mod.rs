//! Deciding who computes what, in which pieces. Pure, but for reading the inputs' identity.

mod batches;
mod geometry;
mod memory;
mod slabs;
mod slices;

pub(crate) use batches::{Backlog, input_region};
pub(crate) use geometry::result_layout;
pub(crate) use memory::{MemoryNeeds, MemoryPlan};
pub(crate) use slabs::{Slabs, chunk_decodes, cut_into_slabs, needs_reslicing};
pub(crate) use slices::slices;
