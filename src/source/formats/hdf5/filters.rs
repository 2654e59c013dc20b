//! HDF5's filters by their registered numbers.

use crate::error::{Error, Result};
use crate::h5::{self, StoredFilter};
use crate::source::codecs::{Bitshuffle, BlockCompression, Checksum, Codec};

const DEFLATE: i32 = 1;
const SHUFFLE: i32 = 2;
const FLETCHER32: i32 = 3;
const BZIP2: i32 = 307;
const LZF: i32 = 32000;
const BLOSC: i32 = 32001;
const LZ4: i32 = 32004;
const BITSHUFFLE: i32 = 32008;
const ZSTD: i32 = 32015;
const BLOSC2: i32 = 32026;

/// `None` for a filter that is left to the library.
pub(super) fn codec(filter: &StoredFilter) -> Option<Codec> {
    let parameter = |index| filter.parameters.get(index).map_or(0, |&value| value as usize);
    let size = |index| Some(parameter(index)).filter(|&size| size > 0);
    Some(match filter.id {
        DEFLATE => Codec::Zlib,
        SHUFFLE => Codec::Shuffle(size(0)?),
        FLETCHER32 => Codec::Checksum(Checksum::Fletcher32),
        BZIP2 => Codec::Bzip2,
        LZF => Codec::Lzf,
        BLOSC => Codec::Blosc(0),
        LZ4 => Codec::Lz4Blocks,
        ZSTD => Codec::Zstd,
        BLOSC2 => Codec::Blosc2,
        BITSHUFFLE => Codec::Bitshuffle(Bitshuffle {
            element_size: size(2)?,
            block_len: parameter(3),
            compression: match parameter(4) {
                0 => BlockCompression::None,
                2 => BlockCompression::Lz4,
                3 => BlockCompression::Zstd,
                _ => return None,
            },
        }),
        _ => return None,
    })
}

pub(super) fn name(filter: &StoredFilter) -> String {
    let known = match (filter.id, filter.parameters.get(4)) {
        (DEFLATE, _) => "gzip",
        (SHUFFLE, _) => "shuffle",
        (FLETCHER32, _) => "fletcher32",
        (4, _) => "szip",
        (5, _) => "n-bit",
        (6, _) => "scale-offset",
        (305, _) => "lzo",
        (BZIP2, _) => "bzip2",
        (LZF, _) => "lzf",
        (BLOSC, _) => "blosc",
        (LZ4, _) => "lz4",
        (BITSHUFFLE, Some(2)) => "bitshuffle-lz4",
        (BITSHUFFLE, Some(3)) => "bitshuffle-zstd",
        (BITSHUFFLE, _) => "bitshuffle",
        (32013, _) => "zfp",
        (ZSTD, _) => "zstd",
        (32017, _) => "sz",
        (32024, _) => "sz3",
        (BLOSC2, _) => "blosc2",
        // Plug-ins tend to follow their name with a description.
        _ => filter.name.split(';').next().filter(|name| !name.is_empty()).unwrap_or("unnamed"),
    };
    known.to_owned()
}

/// Refuses a pipeline that the library cannot run.
pub(super) fn check_available(filters: &[StoredFilter]) -> Result<()> {
    // The filter to blame is one that nothing here decodes, if there is such a one.
    let missing = filters.iter().filter(|filter| !filter.is_available());
    missing.min_by_key(|filter| codec(filter).is_some()).map_or(Ok(()), |filter| {
        let install =
            if h5::can_find_plugins() { "`pip install hdf5plugin` if that has it, " } else { "" };
        Err(Error::input(format!(
            "it needs HDF5's {} filter (number {}), which is not installed; {install}set \
             HDF5_PLUGIN_PATH to the folder of that plug-in, or store the data with another filter",
            name(filter),
            filter.id
        )))
    })
}
