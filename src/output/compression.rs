//! The compression of results, run outside libhdf5 so that threads can share the work.

use std::fmt;
use std::str::FromStr;

use hdf5::filters::Filter;
use libdeflater::{CompressionLvl, Compressor, Decompressor};
use serde::{Deserialize, Serialize};

use crate::array::Buffer;
use crate::error::{Error, Result};

/// How results are compressed. It prints and parses as `none`, `gzip[:LEVEL]` or `lzf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Compression {
    /// Stored as they are.
    #[default]
    None,
    /// Deflate at a level from 0 to 9. Every HDF5 reader has it.
    Gzip(u8),
    /// Faster and weaker. h5py has it; `h5dump` and MATLAB do not.
    Lzf,
}

/// The filter mask of a chunk stored as it is, because compression would not have shrunk it.
const FILTER_SKIPPED: u32 = 1;

impl Compression {
    pub(crate) fn check(self) -> Result<Self> {
        match self {
            Self::Gzip(level @ 10..) => {
                Err(Error::usage(format!("gzip level {level} is not from 0 to 9")))
            }
            valid => Ok(valid),
        }
    }

    pub(crate) fn filters(self) -> Vec<Filter> {
        match self {
            Self::None => Vec::new(),
            Self::Gzip(level) => vec![Filter::Deflate(level)],
            Self::Lzf => vec![Filter::LZF],
        }
    }

    /// `None` for a pipeline that this crate does not write.
    pub(crate) fn from_filters(filters: &[Filter]) -> Option<Self> {
        match filters {
            [] => Some(Self::None),
            [Filter::Deflate(level)] => Some(Self::Gzip(*level)),
            [Filter::LZF] => Some(Self::Lzf),
            _ => None,
        }
    }

    /// Returns the filter mask and the bytes to store, which are never more than `chunk`.
    pub(crate) fn encode<'a>(self, chunk: &'a [u8], scratch: &'a mut Buffer) -> (u32, &'a [u8]) {
        let len = match self {
            Self::None => return (0, chunk),
            Self::Gzip(level) => {
                let mut compressor =
                    Compressor::new(CompressionLvl::new(level.into()).unwrap_or_default());
                compressor.zlib_compress(chunk, scratch.reuse(chunk.len())).unwrap_or(0)
            }
            Self::Lzf => lzf(lzf_sys::lzf_compress, chunk, scratch.reuse(chunk.len())),
        };
        if len == 0 { (FILTER_SKIPPED, chunk) } else { (0, &scratch[..len]) }
    }

    /// Decodes a stored chunk, which must fill `chunk` exactly.
    pub(crate) fn decode(self, filter_mask: u32, stored: &[u8], chunk: &mut [u8]) -> Result<()> {
        let len = match if filter_mask & FILTER_SKIPPED == 0 { self } else { Self::None } {
            Self::None if stored.len() == chunk.len() => {
                chunk.copy_from_slice(stored);
                chunk.len()
            }
            Self::None => 0,
            Self::Gzip(_) => Decompressor::new().zlib_decompress(stored, chunk).unwrap_or(0),
            Self::Lzf => lzf(lzf_sys::lzf_decompress, stored, chunk),
        };
        if len == chunk.len() { Ok(()) } else { Err(Error::io("a stored chunk is damaged")) }
    }
}

type LzfFunction = unsafe extern "C" fn(*const libc::c_void, u32, *mut libc::c_void, u32) -> u32;

/// Returns the bytes written, or 0 on failure.
fn lzf(function: LzfFunction, source: &[u8], target: &mut [u8]) -> usize {
    let (Ok(len @ 1..), Ok(room)) = (u32::try_from(source.len()), u32::try_from(target.len()))
    else {
        return 0;
    };
    // SAFETY: both of liblzf's functions stay within the lengths that they are given.
    unsafe { function(source.as_ptr().cast(), len, target.as_mut_ptr().cast(), room) as usize }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Gzip(level) => write!(f, "gzip:{level}"),
            Self::Lzf => f.write_str("lzf"),
        }
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text, text.strip_prefix("gzip:").map(str::parse)) {
            ("none", _) => Ok(Self::None),
            ("lzf", _) => Ok(Self::Lzf),
            ("gzip", _) => Ok(Self::Gzip(4)),
            (_, Some(Ok(level))) => Self::Gzip(level).check(),
            _ => Err(Error::usage("expected none, gzip, gzip:LEVEL (0 to 9) or lzf")),
        }
    }
}
