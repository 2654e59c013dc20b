//! One rank computing a slice of units into a shard: its threads, batches and commits.

mod batch;
mod commits;
mod crashes;
mod earlier;
mod group_calls;
mod halo;
mod hook;
mod hook_threads;
mod input_notes;
mod memory_file;
mod queue;
mod ragged_rows;
mod round;
mod slab_files;
mod slice_run;
mod staging;
mod unit_geometry;
mod unit_runner;

pub(crate) use batch::Batch;
pub(crate) use crashes::say_nothing_of_crashes;
pub(crate) use hook_threads::StuckThreads;
pub(super) use hook_threads::spawn_for_hooks;
pub(super) use input_notes::{Contexts, InputCheck};
pub(super) use memory_file::{MemoryFile, MemoryLink};
pub(super) use round::{Assignment, RankTotals, RoundContext, Slice};
pub(super) use slab_files::{BUFFER_BYTES as SLAB_BUFFER_BYTES, SlabFiles, SlabPlaces};
pub(super) use slice_run::{SliceEnd, SliceRun};
pub(crate) use unit_runner::{Computed, UnitRunner};
