//! A compression as Zarr's own codecs, which every reader of version 3 has.

use libdeflater::{CompressionLvl, Compressor};
use serde_json::{Value, json};

use crate::array::Buffer;
use crate::output::Compression;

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
            zstd::bulk::compress_to_buffer(chunk, target, level.into()).expect(FITS)
        }
        Compression::Bitshuffle => {
            let target = scratch.reuse(chunk.len() + blosc_src::BLOSC_MAX_OVERHEAD as usize);
            // SAFETY: the function stays within the lengths that it is given. With one thread, it
            // keeps no global state and starts no threads.
            let written = unsafe {
                blosc_src::blosc_compress_ctx(
                    BLOSC_LEVEL,
                    blosc_src::BLOSC_BITSHUFFLE as i32,
                    size,
                    chunk.len(),
                    chunk.as_ptr().cast(),
                    target.as_mut_ptr().cast(),
                    target.len(),
                    c"lz4".as_ptr(),
                    0,
                    1,
                )
            };
            usize::try_from(written).ok().filter(|&len| len > 0).expect(FITS)
        }
    };
    &scratch[..len]
}
