//! The version of the stored format.

use crate::error::{Error, Result};
use crate::h5::{NewFile, write_attribute};
pub(crate) use crate::source::FORMAT_ATTRIBUTE;

pub(crate) const FIRST_FORMAT: u64 = 1;
/// The first whose shards have no place for sums.
pub(crate) const FORMAT_OF_SUMS_IN_FILES: u64 = 3;
/// The first in which integers that were not computed are marked, and not 0.
pub(crate) const FORMAT_OF_MARKS: u64 = 3;
/// The first that stores a job's identity as fields, and not as phrases.
pub(crate) const FORMAT_OF_TYPED_IDENTITY: u64 = 3;
/// The first that stores samples of what the hook gave.
pub(crate) const FORMAT_OF_SAMPLES: u64 = 3;
/// The first whose results can go straight to their place in the output.
pub(crate) const FORMAT_OF_PLACES: u64 = 3;
/// Every new job has this one, and a job keeps the one that it began in.
pub(crate) const NEWEST_FORMAT: u64 = 3;

/// Of a shard, an index or a merged file. A newer format is an error of kind `Refused`.
pub(crate) fn check_file_format(file: &hdf5::File) -> Result<u64> {
    let format = file.attr(FORMAT_ATTRIBUTE).and_then(|format| format.read_scalar());
    let format = format.map_err(|_| Error::io("shardwise did not write it"))?;
    check_format(format).map(|()| format)
}

pub(crate) fn check_format(version: u64) -> Result<()> {
    if version <= NEWEST_FORMAT {
        return Ok(());
    }
    Err(Error::refused(format!(
        "it has format version {version}, and this shardwise reads up to {NEWEST_FORMAT}; use a newer one"
    )))
}

pub(crate) fn write_format(file: &NewFile, version: u64) -> Result<()> {
    write_attribute(file.root(), FORMAT_ATTRIBUTE, &version)
}
