//! The processes that the `shardwise` command runs.
//!
//! They use the public API alone, so each also serves as an example. From Rust, start from
//! `default()` or `new(..)` and set the fields that differ.

mod copy;
mod stats;
mod sum;
mod typed;
mod xrf;

pub use copy::CopyArray;
pub use stats::Stats;
pub use sum::Sum;
pub use xrf::{Roi, Snip, XrfFit, XrfRoi};
