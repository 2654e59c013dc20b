//! The files of a job: manifest, shards, and the virtual and monolithic files. No MPI.

mod compression;
pub(crate) mod publish;

pub use compression::Compression;
