//! The compression of results, run outside libhdf5 so that threads can share the work.

use std::cell::RefCell;
use std::fmt;
use std::str::FromStr;

use hdf5::filters::Filter;
use libdeflater::{CompressionLvl, Compressor, Decompressor};
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::CCtx;

use crate::array::Buffer;
use crate::error::{Error, Result};

/// How results are compressed. It prints and parses as `none`, `gzip[:LEVEL]`, `lzf`,
/// `zstd[:LEVEL]` or `bitshuffle`.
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
    /// Zstandard at a level from 1 to 22. h5py needs hdf5plugin for it.
    Zstd(u8),
    /// Bitshuffle with LZ4, which is fast and suits counts. h5py needs hdf5plugin for it.
    Bitshuffle,
}

const MOST_KEPT_ZSTD_BYTES: usize = 2 << 20;
const ZSTD_FILTER: i32 = 32015;
const BITSHUFFLE_FILTER: i32 = 32008;

/// The filter mask of a chunk stored as it is, because compression would not have shrunk it.
const FILTER_SKIPPED: u32 = 1;

impl Compression {
    pub(crate) fn check(self) -> Result<Self> {
        match self {
            Self::Gzip(level @ 10..) => {
                Err(Error::usage(format!("gzip level {level} is not from 0 to 9")))
            }
            Self::Zstd(level @ (0 | 23..)) => {
                Err(Error::usage(format!("zstd level {level} is not from 1 to 22")))
            }
            valid => Ok(valid),
        }
    }

    /// Whether libhdf5 reads it only with a plug-in.
    pub(crate) fn needs_plugin(self) -> bool {
        matches!(self, Self::Zstd(_) | Self::Bitshuffle)
    }

    /// A store's other writers, such as skerch, have only the filters of h5py itself.
    pub(crate) fn check_for_store(self) -> Result<Self> {
        if self.needs_plugin() {
            return Err(Error::usage(format!("a store takes none, gzip or lzf, and not {self}")));
        }
        self.check()
    }

    /// For elements of `size` bytes.
    pub(crate) fn filters(self, size: usize) -> Vec<Filter> {
        match self {
            Self::None => Vec::new(),
            Self::Gzip(level) => vec![Filter::Deflate(level)],
            Self::Lzf => vec![Filter::LZF],
            Self::Zstd(level) => vec![Filter::User(ZSTD_FILTER, vec![level.into()])],
            // The plug-in's version, the size of an element, the default block, and LZ4.
            Self::Bitshuffle => {
                vec![Filter::User(BITSHUFFLE_FILTER, vec![0, 4, size as u32, 0, 2])]
            }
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
    pub(crate) fn encode<'a>(
        self,
        size: usize,
        chunk: &'a [u8],
        scratch: &'a mut Buffer,
    ) -> (u32, &'a [u8]) {
        let len = match self {
            Self::None => return (0, chunk),
            Self::Gzip(level) => {
                let mut compressor =
                    Compressor::new(CompressionLvl::new(level.into()).unwrap_or_default());
                compressor.zlib_compress(chunk, scratch.reuse(chunk.len())).unwrap_or(0)
            }
            Self::Lzf => lzf(lzf_sys::lzf_compress, chunk, scratch.reuse(chunk.len())),
            Self::Zstd(level) => zstd_encode(level, chunk, scratch.reuse(chunk.len())).unwrap_or(0),
            Self::Bitshuffle => {
                super::bitshuffle::encode(size, chunk, scratch.reuse(chunk.len())).unwrap_or(0)
            }
        };
        if len == 0 { (FILTER_SKIPPED, chunk) } else { (0, &scratch[..len]) }
    }

    /// Decodes a stored chunk, which must fill `chunk` exactly.
    pub(crate) fn decode(
        self,
        size: usize,
        filter_mask: u32,
        stored: &[u8],
        chunk: &mut [u8],
    ) -> Result<()> {
        let len = match if filter_mask & FILTER_SKIPPED == 0 { self } else { Self::None } {
            Self::None if stored.len() == chunk.len() => {
                chunk.copy_from_slice(stored);
                chunk.len()
            }
            Self::None => 0,
            Self::Gzip(_) => Decompressor::new().zlib_decompress(stored, chunk).unwrap_or(0),
            Self::Lzf => lzf(lzf_sys::lzf_decompress, stored, chunk),
            Self::Zstd(_) => zstd::bulk::decompress_to_buffer(stored, chunk).unwrap_or(0),
            Self::Bitshuffle => crate::source::decode_bitshuffle(size, stored, chunk).unwrap_or(0),
        };
        if len == chunk.len() { Ok(()) } else { Err(Error::io("a stored chunk is damaged")) }
    }
}

/// Returns the bytes written, or `None` if they do not fit.
pub(super) fn zstd_encode(level: u8, source: &[u8], target: &mut [u8]) -> Option<usize> {
    thread_local! {
        /// A new one would cost a megabyte of fresh pages for each chunk.
        static CONTEXT: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    }
    CONTEXT.with_borrow_mut(|context| {
        let written = context.compress(target, source, level.into()).ok();
        if context.sizeof() > MOST_KEPT_ZSTD_BYTES {
            *context = CCtx::create();
        }
        written
    })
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
            Self::Zstd(level) => write!(f, "zstd:{level}"),
            Self::Bitshuffle => f.write_str("bitshuffle"),
        }
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, level) =
            text.split_once(':').map_or((text, None), |(name, level)| (name, Some(level.parse())));
        match (name, level) {
            ("none", None) => Ok(Self::None),
            ("lzf", None) => Ok(Self::Lzf),
            ("bitshuffle", None) => Ok(Self::Bitshuffle),
            ("gzip", None) => Ok(Self::Gzip(4)),
            ("zstd", None) => Ok(Self::Zstd(3)),
            ("gzip", Some(Ok(level))) => Self::Gzip(level).check(),
            ("zstd", Some(Ok(level))) => Self::Zstd(level).check(),
            _ => Err(Error::usage(
                "expected none, gzip, gzip:LEVEL (0 to 9), lzf, zstd, zstd:LEVEL (1 to 22) or bitshuffle",
            )),
        }
    }
}
