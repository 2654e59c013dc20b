//! Deciding who computes what, in which pieces. Pure, but for reading the inputs' identity.

mod batches;
mod geometry;
mod groups;
mod memory;
mod slabs;
mod slices;
mod updates;

pub(crate) use batches::{Backlog, input_region, piece_len};
pub(crate) use geometry::result_layout;
pub(crate) use groups::{group_sums_bytes, groups_in_a_window, in_group_order, wants_group_order};
pub(crate) use memory::{MemoryNeeds, MemoryPlan};
pub(crate) use slabs::{
    SlabStorage, Slabs, chunk_decodes, cut_into_slabs, least_decodes, slowest_worthwhile_storage,
};
pub(crate) use slices::{slices, slices_around, slices_in_order};
pub(crate) use updates::{SumsRuns, carried_grid, cut_at_parts};
