//! The version of the stored format.

use crate::error::{Error, Result};
use crate::h5::{NewFile, write_attribute};

pub(crate) const FORMAT_ATTRIBUTE: &str = "shardwise_format";

/// Files have this version unless they need a later one.
pub(crate) const FIRST_FORMAT: u64 = 1;
pub(crate) const NEWEST_FORMAT: u64 = 2;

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
