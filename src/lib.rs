//! Runs a computation over an HDF5 or Zarr array too large for memory.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod array;
mod cluster;
mod error;
mod h5;
mod output;
mod source;

pub use array::{DType, Element, ElementVisitor};
pub use error::{Error, ErrorKind, Result};
pub use output::Compression;
pub use source::ArrayPath;
pub use {half, ndarray, num_complex};
