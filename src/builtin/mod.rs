//! The processes that the `shardwise` command runs.
//!
//! From Rust, start from `default()` or `new(..)` and set the fields that differ.

// `tests/builtins.rs` compiles these files as a user's crate, so they can use only the public API.

mod bin;
mod copy;
mod detector;
mod even_bins;
mod finite_range;
mod flat_field;
mod histogram;
mod logarithm;
mod names;
mod pca;
mod quantile;
mod stats;
mod sum;
mod typed;
mod values;
mod xrf;

pub use bin::Bin;
pub use copy::CopyArray;
pub use detector::{CentreOfMass, Mask, Masks, Radial};
pub use flat_field::FlatField;
pub use histogram::Histogram;
pub use pca::Pca;
pub use quantile::Quantile;
pub use stats::Stats;
pub use sum::Sum;
pub use xrf::{Elements, Roi, Snip, XrfFit, XrfRoi};
