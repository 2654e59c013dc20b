//! Large accumulators, each in a file of its own beside the shard that made it.
//!
//! Unlike a record inside a shard, such a file is packed, says which units it covers without being
//! read through, and can be deleted. A rank starts from the files of earlier attempts and replaces
//! them, so the folder holds about one for each rank however often the job was resumed.

mod file;
mod writer;

pub(crate) use file::{SumsFile, SumsLabel};
pub(crate) use writer::SumsWriter;
