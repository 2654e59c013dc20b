//! The file formats: where each keeps an array, and what it says of it.

pub(super) mod catalog;
pub(super) mod detect;
pub(super) mod dm;
pub(super) mod fits;
pub(super) mod hdf5;
mod header_reader;
pub(super) mod headers;
pub(super) mod netcdf;
pub(super) mod own_output;
pub(super) mod text_arrays;
pub(super) mod texts;
pub(super) mod tiff;
pub(super) mod zarr;
