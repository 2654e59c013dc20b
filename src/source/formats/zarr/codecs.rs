//! From a list of Zarr codecs to a decoder of chunks.

use std::borrow::Cow;
use std::mem;
use std::num::NonZeroU64;

use serde_json::Value;
use zarrs::array::{ArrayToBytesCodecTraits, CodecChain, CodecOptions, DataType, FillValue};
use zarrs::metadata::v3::MetadataV3;

use crate::array::{DType, permute};
use crate::error::{Error, Result};
use crate::source::ChunkAccess;
use crate::source::codecs::{Checksum, Codec, NumberType, Numeric, Pipeline, Transform, Workspace};
use crate::source::input::check_chunk;
use crate::source::storage::flat::Fixup;

/// Fills a buffer with a chunk's stored bytes.
pub(super) type Fetch<'a> = &'a dyn Fn(&mut [u8]) -> Result<()>;

/// Codecs that are all decoded here.
pub(super) struct OwnChain {
    pipeline: Pipeline,
    fixup: Fixup,
    /// Axis `k` of the stored chunk is axis `order[k]` of the array.
    order: Vec<usize>,
    shape: Vec<usize>,
    dtype: DType,
}

impl OwnChain {
    /// Fails with the first codec that it does not know.
    pub(super) fn new(listed: &[MetadataV3], shape: &[usize], dtype: DType) -> Result<Self> {
        let bytes = check_chunk(shape, dtype.size())?;
        let (mut codecs, mut order) = (Vec::new(), (0..shape.len()).collect::<Vec<_>>());
        // The type that the next codec sees, and the byte order of the array's own elements.
        let (mut current, mut big_endian) = (dtype, false);
        let has_bytes = listed.iter().any(|entry| entry.name() == "bytes");
        for entry in listed {
            let settings = serde_json::to_value(entry.configuration()).map_err(Error::input)?;
            let unknown = || {
                let name = entry.name();
                Error::input(format!(
                    "it needs the codec '{name}' with the settings {settings}, which shardwise \
                     does not decode; store it with zstd, Blosc, LZ4 or gzip"
                ))
            };
            match entry.name().trim_start_matches("numcodecs.") {
                "transpose" if codecs.is_empty() => {
                    order = transposed(&order, &settings["order"]).ok_or_else(unknown)?;
                }
                "bytes" if settings["endian"] != "big" => {}
                // The byte order is that of the numbers that the last filter gave.
                "bytes" => match codecs.iter_mut().rfind(|it| !matches!(it, Codec::Identity)) {
                    None => big_endian = true,
                    Some(Codec::Numeric(numeric)) => numeric.stored.big_endian = true,
                    Some(Codec::PackBits) => {}
                    Some(_) => return Err(unknown()),
                },
                // Version 3's own codec of this name takes the place of `bytes`, and zarrs has it.
                "packbits" if !has_bytes => return Err(unknown()),
                name => {
                    let codec = codec(name, &settings, current).ok_or_else(unknown)?;
                    if let Codec::Numeric(numeric) = codec {
                        current = numeric.stored.dtype;
                    }
                    codecs.push(codec);
                }
            }
        }
        if codecs.len() > Pipeline::MAX_STEPS {
            return Err(Error::input(format!("it has more than {} codecs", Pipeline::MAX_STEPS)));
        }
        let fixup = Fixup::new(dtype, big_endian != cfg!(target_endian = "big"));
        Ok(Self {
            pipeline: Pipeline::new(codecs, bytes),
            fixup,
            order,
            shape: shape.to_vec(),
            dtype,
        })
    }

    pub(super) fn decode(
        &self,
        len: u64,
        fetch: Fetch,
        target: &mut [u8],
        work: &mut Workspace,
    ) -> Result<()> {
        let decode = |target: &mut [u8], work: &mut Workspace| {
            fetch(self.pipeline.landing(len, target, work)?)?;
            self.pipeline.decode(0, target, work).map(|()| self.fixup.apply(target))
        };
        if self.order.is_sorted() {
            return decode(target, work);
        }
        let mut stored = mem::take(&mut work.decoded);
        decode(stored.reuse(target.len()), work)?;
        let shape: Vec<_> = self.order.iter().map(|&axis| self.shape[axis]).collect();
        let mut inverse: Vec<_> = (0..shape.len()).collect();
        inverse.sort_by_key(|&place| self.order[place]);
        permute(&stored, &shape, &inverse, target, self.dtype.size());
        work.decoded = stored;
        Ok(())
    }

    pub(super) fn access(&self) -> ChunkAccess {
        self.pipeline.access()
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        let bytes = self.shape.iter().product::<usize>() * self.dtype.size();
        self.pipeline.scratch_bytes() + if self.order.is_sorted() { 0 } else { bytes }
    }
}

fn transposed(order: &[usize], by: &Value) -> Option<Vec<usize>> {
    let by: Vec<usize> = serde_json::from_value(by.clone()).ok()?;
    let valid = by.len() == order.len() && (0..by.len()).all(|axis| by.contains(&axis));
    valid.then(|| by.iter().map(|&axis| order[axis]).collect())
}

fn codec(name: &str, settings: &Value, current: DType) -> Option<Codec> {
    let leading = |default| settings["location"].as_str().map_or(default, |place| place == "start");
    let numeric = |transform, decoded: &str, stored: &str| {
        let named =
            |key: &str, default| settings[key].as_str().map_or(Some(default), NumberType::parse);
        let decoded = named(decoded, NumberType { dtype: current, big_endian: false })?;
        let stored = named(stored, decoded)?;
        let real = !decoded.dtype.is_complex() && !stored.dtype.is_complex();
        real.then_some(Codec::Numeric(Numeric { transform, stored, decoded }))
    };
    Some(match name {
        "blosc" => Codec::Blosc(settings["blocksize"].as_u64().unwrap_or(0) as usize),
        "zstd" => Codec::Zstd,
        "gzip" => Codec::Gzip,
        "zlib" => Codec::Zlib,
        "lz4" => Codec::Lz4Sized,
        "bz2" => Codec::Bzip2,
        "lzma" if settings["format"].as_u64().unwrap_or(1) == 1 => Codec::Xz,
        "shuffle" => Codec::Shuffle(shuffled_size(&settings["elementsize"], current)?),
        "crc32c" => Codec::Checksum(Checksum::Crc32c { leading: leading(false) }),
        "crc32" => Codec::Checksum(Checksum::Crc32 { leading: leading(true) }),
        "adler32" => Codec::Checksum(Checksum::Adler32 { leading: leading(true) }),
        "fletcher32" => Codec::Checksum(Checksum::Fletcher32),
        "bitround" => Codec::Identity,
        "packbits" if current == DType::Bool => Codec::PackBits,
        "delta" => numeric(Transform::Delta, "dtype", "astype")?,
        "quantize" => numeric(Transform::Cast, "dtype", "astype")?,
        "astype" => numeric(Transform::Cast, "decode_dtype", "encode_dtype")?,
        "fixedscaleoffset" => {
            let (scale, offset) = (settings["scale"].as_f64()?, settings["offset"].as_f64()?);
            numeric(Transform::ScaleOffset { scale, offset }, "dtype", "astype")?
        }
        _ => return None,
    })
}

/// netCDF-C writes 0 for the size of the type, and some of its releases put numbers in quotes.
fn shuffled_size(setting: &Value, current: DType) -> Option<usize> {
    let size = match setting {
        Value::Null => 4,
        Value::String(text) => text.parse().ok()?,
        number => u32::try_from(number.as_u64()?).ok()?,
    };
    Some(if size == 0 { current.size() } else { size as usize })
}

/// Codecs that zarrs decodes, such as shards inside shards.
pub(super) struct LibraryChain {
    chain: CodecChain,
    shape: Vec<NonZeroU64>,
    data_type: DataType,
    fill: FillValue,
    dtype: DType,
}

impl LibraryChain {
    pub(super) fn new(
        listed: &[MetadataV3],
        shape: &[usize],
        (data_type, fill): (&DataType, &FillValue),
        dtype: DType,
    ) -> Option<Self> {
        let shape = shape.iter().map(|&len| NonZeroU64::new(len as u64)).collect::<Option<_>>()?;
        let chain = CodecChain::from_metadata(listed).ok()?;
        Some(Self { chain, shape, data_type: data_type.clone(), fill: fill.clone(), dtype })
    }

    pub(super) fn decode(
        &self,
        len: u64,
        fetch: Fetch,
        target: &mut [u8],
        work: &mut Workspace,
    ) -> Result<()> {
        let damaged =
            |reason: &dyn std::fmt::Display| Error::input(format!("it is damaged ({reason})"));
        // A shard of tiny chunks is mostly index.
        if len > 32 * target.len() as u64 + (1 << 20) {
            return Err(damaged(&format!("it cannot have been stored in {len} bytes")));
        }
        fetch(work.stored.reuse(len as usize))?;
        let options =
            CodecOptions::default().with_concurrent_target(1).with_chunk_concurrent_minimum(1);
        let stored = Cow::Borrowed(&*work.stored);
        let decoded = self.chain.decode(stored, &self.shape, &self.data_type, &self.fill, &options);
        let decoded = decoded.map_err(|error| damaged(&error))?;
        let decoded = decoded.into_fixed().map_err(|error| damaged(&error))?;
        if decoded.len() != target.len() {
            return Err(damaged(&"it has the wrong size"));
        }
        target.copy_from_slice(&decoded);
        Fixup::new(self.dtype, false).apply(target);
        Ok(())
    }

    /// The stored chunk, and the input and output of the codec at work, which may copy its input.
    pub(super) fn scratch_bytes(&self) -> usize {
        4 * self.shape.iter().map(|len| len.get() as usize).product::<usize>() * self.dtype.size()
    }
}
