//! Runs a computation over an array too large for memory, on a laptop or across a
//! cluster: inside a memory bound, with the same bits on any number of ranks, and resuming from
//! wherever it was killed.
//!
//! | To | Use |
//! | --- | --- |
//! | define a computation | [`Process`], with [`Plan`] and [`Unit`]; import the [`prelude`] |
//! | go over the input several times | [`Totals::another_pass`] |
//! | speed up its inner loops | [`simd`] |
//! | find exact quantiles | [`quantiles`] |
//! | make it a program | [`main`], or [`Program`] for several |
//! | run it from Rust | [`Job`], and [`read_array`] for the results |
//! | chain it with others | [`Job::then`] and [`Job::also`], with those in [`builtin`] |
//! | compute only what is new | [`Job::update`], and [`Job::follow`] for a scan that is being written |
//! | keep its reductions for each label | [`Job::by`] |
//! | run it on many files | [`Job::run_each`], and [`Overview`] for their state |
//! | test it in memory | [`testing::Harness`] |
//! | look after an output | [`Status`], [`FailedPosition`], [`Verification`] and [`Merger`] |
//! | let independent programs fill an array | [`store`] |
//! | run independent tasks | [`runner`] |
//!
//! The manual is in the package's `docs` folder.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

#[cfg(target_endian = "big")]
compile_error!("the stored format is little-endian, and so must the machine be");

mod array;
pub mod builtin;
mod cli;
mod cluster;
#[cfg(feature = "embed")]
#[doc(hidden)]
pub mod embed;
mod engine;
mod error;
mod export;
mod h5;
mod identity;
mod option;
mod output;
mod preview;
mod process;
pub mod quantiles;
mod reduce;
pub mod runner;
mod schedule;
pub mod simd;
mod source;
mod spec;
pub mod store;
mod supervise;
pub mod testing;

pub use array::{DType, Element, ElementVisitor};
pub use cli::{Program, main};
pub use engine::{Cancel, Each, EachJob, Job, Merger, RankReport, Report, RunPlan};
pub use error::{Context, Error, ErrorKind, Result};
#[cfg(feature = "mpi")]
pub use mpi;
pub use option::OptionName;
pub use output::{
    Compression, FailedPosition, Failure, JobCondition, JobState, JobSummary, Merge, Overview,
    ShardStatus, Status, Suspect, Verification,
};
pub use process::{
    Block, Blocks, Coordinate, Describable, Description, Edge, Groups, Input, LargeArray, Location,
    NextPass, Output, Plan, Process, RaggedOutput, Reduction, ScratchSpace, Series, StoredAxis,
    StoredCoordinate, Summable, Summary, Totals, Unit, Values,
};
pub use source::{Absent, ArrayPath, Join, ValueKind, read_array};
pub use {half, ndarray, num_complex};

/// What most processes need, with `ndarray`'s own prelude.
pub mod prelude {
    pub use ndarray::prelude::*;
    pub use ndarray::{ArcArray, Zip};
    pub use num_complex::{Complex, Complex32, Complex64};

    pub use crate::{
        ArrayPath, Blocks, Context, Coordinate, Edge, Error, Input, Output, Plan, Process,
        Reduction, Result, Summary, Totals, Unit,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/writing-a-process.md")]
struct ManualExamples;
