//! Element types, buffers and the geometry of N-dimensional arrays.

mod allocator;
mod buffer;
mod chunking;
mod convert;
mod copy;
mod cuts;
mod dtype;
mod element;
mod grid;
mod lazy;
mod numbers;
mod parallel;
mod picks;
mod ranges;
mod region;
mod shape;
mod transpose;

#[cfg(feature = "embed")]
pub(crate) use allocator::count_memory_from_now;
pub(crate) use allocator::{
    count_jobs_at_once, holds_much_memory, peak_resident_bytes, return_freed_memory,
    reuse_freed_blocks,
};
pub(crate) use buffer::{Buffer, fill_with, touch_pages};
pub(crate) use chunking::Chunking;
pub(crate) use convert::{check_conversion, constant_bytes, convert, nonzero};
pub(crate) use copy::{copy_region, permute, permute_region};
pub(crate) use cuts::AxisCuts;
pub use dtype::{DType, ElementVisitor};
pub use element::Element;
pub(crate) use element::{
    Value, bytes_of, elements, elements_mut, is_nan, nan_or_zero, plain_bytes_mut,
};
pub(crate) use grid::{Grid, ResultAxis};
pub(crate) use lazy::LazyArray;
pub(crate) use numbers::Numbers;
pub(crate) use parallel::{in_parallel, lock, on_threads};
pub(crate) use picks::{Picking, Picks};
pub(crate) use ranges::Ranges;
pub(crate) use region::Region;
pub(crate) use shape::{
    MAX_AXES, c_strides, checked_bytes, leading_box, ravel, shape_text, unravel,
};
