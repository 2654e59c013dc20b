//! Decoders for the filters of HDF5 and the codecs of Zarr. Each trusts nothing in its input.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod blocks;
mod blosc;
mod blosc2_chunk;
mod blosc2_frame;
mod blosclz;
mod byte_offset;
mod checksum;
mod cursor;
mod libraries;
mod numeric;
mod shuffle;
#[cfg(test)]
mod tests;
mod tiff;

use std::mem;

pub(super) use blocks::{Bitshuffle, BlockCompression};
pub(super) use checksum::Checksum;
pub(super) use cursor::Cursor;
use libraries::Decompressors;
pub(super) use numeric::{NumberType, Numeric, Transform};
pub(crate) use shuffle::transpose_bits;
pub(super) use shuffle::unshuffle;

use crate::array::Buffer;
use crate::error::{Error, Result};
use crate::source::ChunkAccess;

/// The largest blocks that Blosc and Blosc2 choose by themselves.
const BLOSC_BLOCK_BYTES: usize = 1 << 20;
const BLOSC2_BLOCK_BYTES: usize = 4 << 20;
/// So often can LZ4 be decoded in the time of a pass through scratch space.
const QUICK_DECODES: f64 = 6.0;

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::input(format!("it is damaged ({reason})"))
}

/// The start of `target`, where a stream says that it decodes to `len` bytes.
fn room(target: &mut [u8], len: usize) -> Result<&mut [u8]> {
    target.get_mut(..len).ok_or_else(|| damaged(format!("it claims to hold {len} bytes")))
}

fn exactly(found: usize, expected: usize) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(damaged(format!("it gives {found} bytes instead of {expected}")))
}

/// Buffers and decompressors that one thread reuses from chunk to chunk.
#[derive(Default)]
pub(super) struct Workspace {
    /// The chunk as it was read from the file.
    pub stored: Buffer,
    /// For a step after decoding that cannot work in place.
    pub decoded: Buffer,
    spare: Buffer,
    state: CodecState,
}

#[derive(Default)]
struct CodecState {
    decompressors: Decompressors,
    blocks: [Buffer; 3],
}

/// Decodes a chunk of the HDF5 bitshuffle filter with LZ4. Returns how many bytes it filled.
pub(crate) fn decode_bitshuffle(
    element_size: usize,
    source: &[u8],
    target: &mut [u8],
) -> Result<usize> {
    let filter = Bitshuffle { element_size, block_len: 0, compression: BlockCompression::Lz4 };
    filter.decode(source, target, &mut CodecState::default())
}

/// Decodes a chunk of Blosc 1. Returns how many bytes it filled.
pub(crate) fn decode_blosc(source: &[u8], target: &mut [u8]) -> Result<usize> {
    blosc::decode(source, target, &mut CodecState::default())
}

#[derive(Clone, Debug)]
pub(super) enum Codec {
    /// One that only rounds when it writes.
    Identity,
    Zlib,
    Gzip,
    Zstd,
    Lzf,
    Bzip2,
    Xz,
    /// LZ4 as the HDF5 filter frames it.
    Lz4Blocks,
    /// LZ4 as numcodecs frames it.
    Lz4Sized,
    /// With the bytes in a block if the writer set them, or else 0.
    Blosc(usize),
    Blosc2,
    /// Of elements with this many bytes.
    Shuffle(usize),
    Bitshuffle(Bitshuffle),
    Checksum(Checksum),
    Numeric(Numeric),
    /// Bools as bits, as numcodecs packs them.
    PackBits,
    Lzw,
    RunLengths,
    /// CBF's, of elements with this many bytes.
    ByteOffset(usize),
}

impl Codec {
    /// Returns how many bytes of `target` it filled.
    fn decode(&self, source: &[u8], target: &mut [u8], state: &mut CodecState) -> Result<usize> {
        match self {
            Self::Identity => {
                room(target, source.len())?.copy_from_slice(source);
                Ok(source.len())
            }
            Self::Zlib => state.decompressors.zlib(source, target),
            Self::Gzip => state.decompressors.gzip(source, target),
            Self::Zstd => state.decompressors.zstd(source, target),
            Self::Lzf => libraries::lzf(source, target),
            Self::Bzip2 => libraries::bzip2(source, target),
            Self::Xz => libraries::xz(source, target),
            Self::Lz4Blocks => blocks::lz4_blocks(source, target),
            Self::Lz4Sized => blocks::lz4_sized(source, target),
            Self::Blosc(_) => blosc::decode(source, target, state),
            Self::Blosc2 => blosc2_frame::decode(source, target, state),
            Self::Shuffle(size) => {
                shuffle::unshuffle(*size, source, room(target, source.len())?);
                Ok(source.len())
            }
            Self::Bitshuffle(bitshuffle) => bitshuffle.decode(source, target, state),
            Self::Checksum(sum) => {
                Self::Identity.decode(&source[sum.verify(source)?], target, state)
            }
            Self::Numeric(numeric) => numeric.decode(source, target),
            Self::PackBits => numeric::unpack_bits(source, target),
            Self::Lzw => tiff::lzw(source, target),
            Self::RunLengths => tiff::run_lengths(source, target),
            Self::ByteOffset(size) => byte_offset::decode(*size, source, target),
        }
    }

    /// Decodes the `len` bytes that `read` gives, which need not fill `target`. Returns how many they did.
    pub(super) fn decode_stored(
        &self,
        len: u64,
        read: impl FnOnce(&mut [u8]) -> Result<()>,
        target: &mut [u8],
        work: &mut Workspace,
    ) -> Result<usize> {
        if len > self.encoded_bound(target.len()) as u64 {
            return Err(damaged(format!("it cannot have been stored in {len} bytes")));
        }
        read(work.stored.reuse(len as usize))?;
        self.decode(&work.stored, target, &mut work.state)
    }

    /// See [`ChunkAccess`]. A pass writes, syncs and reads about half a gigabyte a second on a core.
    pub(super) fn decodes_per_pass(&self) -> f64 {
        match self {
            Self::Zlib | Self::Gzip | Self::Lzf | Self::Lzw | Self::Bzip2 | Self::Xz => {
                ChunkAccess::WHOLE.decodes_per_pass
            }
            Self::Zstd
            | Self::Bitshuffle(Bitshuffle { compression: BlockCompression::Zstd, .. }) => 3.0,
            // These may hold any compressor.
            Self::Blosc(_) | Self::Blosc2 => 4.0,
            _ => QUICK_DECODES,
        }
    }

    /// The most that `len` bytes can become. Tiny blocks of noise do grow by half.
    fn encoded_bound(&self, len: usize) -> usize {
        match self {
            Self::Identity | Self::Shuffle(_) => len,
            Self::Checksum(_) => len + 4,
            Self::Numeric(numeric) => numeric.encoded_len(len),
            Self::ByteOffset(size) => len / size * (1 + 2 + 4 + 8),
            _ => 2 * len + (64 << 10),
        }
    }

    /// What decoding `len` bytes allocates, besides its source and target.
    pub(super) fn working_bytes(&self, len: usize) -> usize {
        match self {
            Self::Zlib | Self::Gzip | Self::Lzw => 64 << 10,
            Self::Zstd | Self::Bitshuffle(_) => 256 << 10,
            Self::Blosc(block) => 3 * len.min(BLOSC_BLOCK_BYTES.max(*block)) + (256 << 10),
            Self::Blosc2 => 3 * len.min(BLOSC2_BLOCK_BYTES) + (256 << 10),
            Self::Bzip2 => 4 << 20,
            Self::Xz => len.max(8 << 20),
            _ => 0,
        }
    }
}

/// The codecs of an array, in the order in which they were applied.
pub(super) struct Pipeline {
    /// Each with the most bytes that can have gone into it.
    steps: Vec<(Codec, usize)>,
    max_stored: usize,
}

impl Pipeline {
    pub(super) const MAX_STEPS: usize = 32;

    pub(super) fn new(codecs: Vec<Codec>, decoded_bytes: usize) -> Self {
        let mut bound = decoded_bytes;
        let mut bounded = |codec: Codec| {
            // However long the chain, no real one grows its input more than a few times.
            let next = codec.encoded_bound(bound).min(16 * decoded_bytes + (1 << 20));
            (codec, mem::replace(&mut bound, next))
        };
        let steps = codecs.into_iter().map(&mut bounded).collect();
        Self { steps, max_stored: bound }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The filter, if all that it does is to compress shuffled blocks.
    pub(super) fn bitshuffle(&self) -> Option<&Bitshuffle> {
        match &self.steps[..] {
            [(Codec::Bitshuffle(it), _)] if it.compression != BlockCompression::None => Some(it),
            _ => None,
        }
    }

    /// For whole chunks.
    pub(super) fn access(&self) -> ChunkAccess {
        let each = self.steps.iter().map(|(codec, _)| codec.decodes_per_pass());
        ChunkAccess { decodes_per_pass: each.fold(QUICK_DECODES, f64::min), ..ChunkAccess::WHOLE }
    }

    /// Where a stored chunk of `len` bytes is to be read: straight into `target` if it needs no
    /// decoding. An impossible length is refused before anything is allocated.
    pub(super) fn landing<'a>(
        &self,
        len: u64,
        target: &'a mut [u8],
        work: &'a mut Workspace,
    ) -> Result<&'a mut [u8]> {
        if self.is_empty() {
            return exactly(len as usize, target.len()).map(|()| target);
        }
        if len == 0 || len > self.max_stored as u64 {
            return Err(damaged(format!("it cannot have been stored in {len} bytes")));
        }
        Ok(work.stored.reuse(len as usize))
    }

    /// Decodes what was read into the landing, which must fill `target` exactly.
    /// Bit `i` of `skipped` says that codec `i` was not applied to this chunk.
    pub(super) fn decode(
        &self,
        skipped: u32,
        target: &mut [u8],
        work: &mut Workspace,
    ) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (mut from, mut to) = (&mut work.stored, &mut work.spare);
        let mut held = 0..from.len();
        let applied = self.steps.iter().enumerate().filter(|(bit, _)| skipped >> bit & 1 == 0);
        let mut applied = applied.map(|(_, step)| step);
        let last = applied.next().map_or(&Codec::Identity, |(codec, _)| codec);
        for (codec, bound) in applied.rev() {
            if let Codec::Checksum(checksum) = codec {
                let data = checksum.verify(&from[held.clone()])?;
                held = held.start + data.start..held.start + data.end;
            } else {
                held = 0..codec.decode(&from[held], to.reuse(*bound), &mut work.state)?;
                mem::swap(&mut from, &mut to);
            }
        }
        exactly(last.decode(&from[held], target, &mut work.state)?, target.len())
    }

    /// The most that decoding touches in a workspace, for data that compression did not grow.
    pub(super) fn scratch_bytes(&self) -> usize {
        let Some(((_, decoded), later)) = self.steps.split_first() else {
            return 0;
        };
        let widest = self.steps.iter().fold(*decoded, |widest, (codec, _)| match codec {
            Codec::Numeric(numeric) => widest.max(numeric.encoded_len(widest)),
            _ => widest,
        });
        let two_buffers = later.iter().any(|(codec, _)| !matches!(codec, Codec::Checksum(_)));
        let working: usize = self.steps.iter().map(|(codec, _)| codec.working_bytes(widest)).sum();
        (1 + usize::from(two_buffers)) * (widest + widest / 64) + working
    }
}
