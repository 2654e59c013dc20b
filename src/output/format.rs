//! The version of the stored format.

use crate::error::{Error, Result};
use crate::h5::{NewFile, write_attribute};

pub(crate) const FORMAT_ATTRIBUTE: &str = "shardwise_format";

/// The version of everything that a job or a store keeps.
pub(crate) const FORMAT_VERSION: u64 = 1;

/// Of a shard, an index or a merged file. A newer format is an error of kind `Refused`.
pub(crate) fn check_file_format(file: &hdf5::File) -> Result<()> {
    let format = file.attr(FORMAT_ATTRIBUTE).and_then(|format| format.read_scalar());
    check_format(format.map_err(|_| Error::io("shardwise did not write it"))?)
}

pub(crate) fn check_format(version: u64) -> Result<()> {
    if version <= FORMAT_VERSION {
        return Ok(());
    }
    Err(Error::refused(format!(
        "it has format version {version}, and this shardwise reads up to {FORMAT_VERSION}; use a newer one"
    )))
}

pub(crate) fn write_format(file: &NewFile) -> Result<()> {
    write_attribute(file.root(), FORMAT_ATTRIBUTE, &FORMAT_VERSION)
}
