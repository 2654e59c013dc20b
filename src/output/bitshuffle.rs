//! The bit shuffle with LZ4, framed as the HDF5 filter does and as Blosc does. Blosc's library has
//! only SSE2 to shuffle with.

use crate::array::Buffer;

/// The filter's own default, which keeps a block in the first cache.
const BLOCK_BYTES: usize = 8192;
/// It stays in the second cache. The acceleration is that of Blosc's level 5.
const BLOSC_BLOCK_BYTES: usize = 256 << 10;
const BLOSC_ACCELERATION: i32 = 5;
pub(super) const BLOSC_HEADER_BYTES: usize = 16;
const BLOSC_LZ4_AND_BITSHUFFLE: u8 = 0b10_0100;
const BLOSC_IS_NOT_SPLIT: u8 = 0b1_0000;
const BLOSC_IS_COPIED: u8 = 0b10;

/// Returns the bytes written, or `None` if they do not fit in `target`.
pub(super) fn encode(size: usize, source: &[u8], target: &mut [u8]) -> Option<usize> {
    let block_bytes = (BLOCK_BYTES / size / 8 * 8).max(128) * size;
    let (room, mut rest, mut bits) = (target.len(), target, Buffer::default());
    rest.split_off_mut(..8)?.copy_from_slice(&(source.len() as u64).to_be_bytes());
    rest.split_off_mut(..4)?.copy_from_slice(&(block_bytes as u32).to_be_bytes());
    // Elements are shuffled eight at a time; the last few are stored as they are.
    let (shuffled, last) = source.split_at(source.len() - source.len() % (8 * size));
    for block in shuffled.chunks(block_bytes) {
        shuffle_bits(size, block, bits.reuse(block.len()));
        let length = rest.split_off_mut(..4)?;
        let written = lz4(&bits, rest, 1)?;
        length.copy_from_slice(&(written as u32).to_be_bytes());
        rest.split_off_mut(..written)?;
    }
    rest.split_off_mut(..last.len())?.copy_from_slice(last);
    Some(room - rest.len())
}

/// As Blosc 1 does. Returns the bytes written, and `target` has room for a header and `source`.
pub(super) fn encode_as_blosc(size: usize, source: &[u8], target: &mut [u8]) -> usize {
    let block_bytes = source.len().min(BLOSC_BLOCK_BYTES) / size * size;
    let (mut flags, mut len) = (BLOSC_LZ4_AND_BITSHUFFLE, BLOSC_HEADER_BYTES + source.len());
    // Every reader expects just such blocks to be split into a stream for each byte of an element.
    let streams = if block_bytes / size >= 128 { size } else { 1 };
    if streams == 1 {
        flags |= BLOSC_IS_NOT_SPLIT;
    }
    match blosc_blocks(size, (block_bytes, streams), source, &mut target[..len]) {
        Some(written) => len = written,
        None => {
            flags |= BLOSC_IS_COPIED;
            target[BLOSC_HEADER_BYTES..len].copy_from_slice(source);
        }
    }
    // The versions of the format and of its LZ4 come first.
    target[..4].copy_from_slice(&[2, 1, flags, size as u8]);
    let lengths = [source.len(), block_bytes, len].map(|it| (it as u32).to_le_bytes());
    target[4..BLOSC_HEADER_BYTES].copy_from_slice(lengths.as_flattened());
    len
}

/// Writes the blocks and their offsets after the header. `None` if they do not fit.
fn blosc_blocks(
    size: usize,
    (block_bytes, streams): (usize, usize),
    source: &[u8],
    target: &mut [u8],
) -> Option<usize> {
    let (mut end, mut bits) =
        (BLOSC_HEADER_BYTES + 4 * source.len().div_ceil(block_bytes), Buffer::default());
    for (number, block) in source.chunks(block_bytes).enumerate() {
        let offset = target.get_mut(BLOSC_HEADER_BYTES + 4 * number..)?.get_mut(..4)?;
        offset.copy_from_slice(&(end as u32).to_le_bytes());
        let mut shuffled = block;
        if block.len().is_multiple_of(8 * size) {
            shuffle_bits(size, block, bits.reuse(block.len()));
            shuffled = &bits;
        }
        let count = if block.len() == block_bytes { streams } else { 1 };
        for stream in shuffled.chunks(block.len() / count) {
            let (length, rest) = target.get_mut(end..)?.split_first_chunk_mut::<4>()?;
            let room = rest.len().min(stream.len() - 1);
            let written = lz4(stream, &mut rest[..room], BLOSC_ACCELERATION).or_else(|| {
                rest.get_mut(..stream.len())?.copy_from_slice(stream);
                Some(stream.len())
            })?;
            *length = (written as u32).to_le_bytes();
            end += 4 + written;
        }
    }
    Some(end)
}

/// `target` gets a row for each bit of each byte of an element, with that bit of every element.
fn shuffle_bits(size: usize, source: &[u8], target: &mut [u8]) {
    let row = source.len() / size / 8;
    #[cfg(target_arch = "x86_64")]
    let done = avx2::shuffle_bits(size, source, target);
    #[cfg(not(target_arch = "x86_64"))]
    let done = 0;
    for (column, elements) in source.chunks_exact(8 * size).enumerate().skip(done) {
        for byte in 0..size {
            let bytes = std::array::from_fn(|element| elements[element * size + byte]);
            for (bit, bits) in crate::source::transpose_bits(bytes).into_iter().enumerate() {
                target[(8 * byte + bit) * row + column] = bits;
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    /// They give each row a whole line of the cache.
    const ELEMENTS: usize = 512;

    /// Does as many leading columns as it can, none on an older processor, and returns their number.
    pub(super) fn shuffle_bits(size: usize, source: &[u8], target: &mut [u8]) -> usize {
        let shuffle = match size {
            _ if !is_x86_feature_detected!("avx2") => return 0,
            1 => of_size::<1>,
            2 => of_size::<2>,
            4 => of_size::<4>,
            8 => of_size::<8>,
            _ => return 0,
        };
        // SAFETY: the processor has AVX2.
        unsafe { shuffle(source, target) }
    }

    #[target_feature(enable = "avx2")]
    fn of_size<const SIZE: usize>(source: &[u8], target: &mut [u8]) -> usize {
        let elements = source.as_chunks::<SIZE>().0;
        let (row, steps) = (elements.len() / 8, elements.as_chunks::<ELEMENTS>().0);
        let mut planes = [[0; ELEMENTS]; SIZE];
        for (step, elements) in steps.iter().enumerate() {
            for (index, element) in elements.iter().enumerate() {
                (0..SIZE).for_each(|byte| planes[byte][index] = element[byte]);
            }
            for (byte, plane) in planes.iter().enumerate() {
                let mut lines = [[0; ELEMENTS / 32]; 8];
                for (word, &bytes) in plane.as_chunks::<32>().0.iter().enumerate() {
                    let mut bytes: __m256i = bytemuck::cast(bytes);
                    for line in lines.iter_mut().rev() {
                        line[word] = _mm256_movemask_epi8(bytes);
                        bytes = _mm256_add_epi8(bytes, bytes);
                    }
                }
                for (bit, line) in lines.iter().enumerate() {
                    let start = (8 * byte + bit) * row + step * ELEMENTS / 8;
                    target[start..][..ELEMENTS / 8].copy_from_slice(bytemuck::cast_slice(line));
                }
            }
        }
        steps.len() * ELEMENTS / 8
    }
}

fn lz4(source: &[u8], target: &mut [u8], acceleration: i32) -> Option<usize> {
    let room = i32::try_from(target.len()).unwrap_or(i32::MAX);
    // SAFETY: the function stays within the lengths that it is given.
    let written = unsafe {
        lz4_sys::LZ4_compress_fast(
            source.as_ptr().cast(),
            target.as_mut_ptr().cast(),
            source.len() as i32,
            room,
            acceleration,
        )
    };
    (written > 0).then_some(written as usize)
}
