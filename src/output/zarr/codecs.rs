//! A compression as Zarr's own codecs, which every reader of version 3 has.

use libdeflater::{CompressionLvl, Compressor, Decompressor};
use serde_json::{Value, json};

use crate::array::Buffer;
use crate::error::{Error, Result};
use crate::output::Compression;
use crate::output::bitshuffle::{BLOSC_HEADER_BYTES, encode_as_blosc};
use crate::output::compression::zstd_encode;

const BLOSC_LEVEL: i32 = 5;

pub(super) fn little_endian() -> Value {
    json!({"name": "bytes", "configuration": {"endian": "little"}})
}

/// For elements of `size` bytes.
pub(super) fn describe(compression: Compression, size: usize) -> Value {
    let (name, configuration) = match compression {
        Compression::None | Compression::Lzf => return json!([little_endian()]),
        Compression::Gzip(level) => ("gzip", json!({"level": level})),
        Compression::Zstd(level) => ("zstd", json!({"level": level, "checksum": false})),
        Compression::Bitshuffle => (
            "blosc",
            json!({"cname": "lz4", "clevel": BLOSC_LEVEL, "shuffle": "bitshuffle", "typesize": size, "blocksize": 0}),
        ),
    };
    json!([little_endian(), {"name": name, "configuration": configuration}])
}

pub(super) fn encode<'a>(
    compression: Compression,
    size: usize,
    chunk: &'a [u8],
    scratch: &'a mut Buffer,
) -> &'a [u8] {
    const FITS: &str = "the buffer has the size that the library asks for";
    let len = match compression {
        Compression::None | Compression::Lzf => return chunk,
        Compression::Gzip(level) => {
            let mut gzip = Compressor::new(CompressionLvl::new(level.into()).unwrap_or_default());
            let target = scratch.reuse(gzip.gzip_compress_bound(chunk.len()));
            gzip.gzip_compress(chunk, target).expect(FITS)
        }
        Compression::Zstd(level) => {
            let target = scratch.reuse(zstd::zstd_safe::compress_bound(chunk.len()));
            zstd_encode(level, chunk, target).expect(FITS)
        }
        Compression::Bitshuffle => {
            encode_as_blosc(size, chunk, scratch.reuse(BLOSC_HEADER_BYTES + chunk.len()))
        }
    };
    &scratch[..len]
}

/// Decodes a stored chunk, which must fill `chunk` exactly.
pub(super) fn decode(compression: Compression, stored: &[u8], chunk: &mut [u8]) -> Result<()> {
    let len = match compression {
        Compression::None | Compression::Lzf => {
            return Compression::None.decode(1, 0, stored, chunk);
        }
        Compression::Zstd(_) => return compression.decode(1, 0, stored, chunk),
        Compression::Gzip(_) => Decompressor::new().gzip_decompress(stored, chunk).ok(),
        Compression::Bitshuffle => crate::source::decode_blosc(stored, chunk).ok(),
    };
    if len == Some(chunk.len()) { Ok(()) } else { Err(Error::io("a stored chunk is damaged")) }
}
