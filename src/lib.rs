//! Runs a computation over an HDF5 or Zarr array too large for memory.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod array;
pub mod builtin;
mod cli;
mod cluster;
mod engine;
mod error;
mod h5;
mod output;
mod preview;
mod process;
mod reduce;
pub mod runner;
mod schedule;
mod source;
pub mod store;
pub mod testing;

pub use array::{DType, Element, ElementVisitor};
pub use cli::{Program, main};
pub use engine::{Cancel, Job, Merger, RankReport, Report, RunPlan};
pub use error::{Error, ErrorKind, Result};
pub use output::{Compression, Failure, Merge, ShardStatus, State, Status, Verification};
pub use process::{
    Block, Blocks, Coordinate, Describable, Description, Edge, Input, Output, Plan, Process,
    Reduction, Summable, Summary, Totals, Unit,
};
pub use source::ArrayPath;
pub use {half, ndarray, num_complex};

/// What most processes need, with `ndarray`'s own prelude.
pub mod prelude {
    pub use ndarray::prelude::*;
    pub use ndarray::{ArcArray, Zip};
    pub use num_complex::{Complex, Complex32, Complex64};

    pub use crate::{
        ArrayPath, Blocks, Coordinate, Edge, Error, Input, Output, Plan, Process, Reduction,
        Result, Summary, Totals, Unit,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/writing-a-process.md")]
struct ManualExamples;
