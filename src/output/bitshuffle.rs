//! Encoding as the HDF5 bitshuffle filter does, with LZ4.

use crate::array::Buffer;

/// The filter's own default, which keeps a block in the first cache.
const BLOCK_BYTES: usize = 8192;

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
        let written = lz4(&bits, rest)?;
        length.copy_from_slice(&(written as u32).to_be_bytes());
        rest.split_off_mut(..written)?;
    }
    rest.split_off_mut(..last.len())?.copy_from_slice(last);
    Some(room - rest.len())
}

/// `target` gets a row for each bit of each byte of an element, with that bit of every element.
fn shuffle_bits(size: usize, source: &[u8], target: &mut [u8]) {
    let row = source.len() / size / 8;
    for (column, elements) in source.chunks_exact(8 * size).enumerate() {
        for byte in 0..size {
            let bytes = std::array::from_fn(|element| elements[element * size + byte]);
            for (bit, bits) in crate::source::transpose_bits(bytes).into_iter().enumerate() {
                target[(8 * byte + bit) * row + column] = bits;
            }
        }
    }
}

fn lz4(source: &[u8], target: &mut [u8]) -> Option<usize> {
    let room = i32::try_from(target.len()).unwrap_or(i32::MAX);
    // SAFETY: the function stays within the lengths that it is given.
    let written = unsafe {
        lz4_sys::LZ4_compress_default(
            source.as_ptr().cast(),
            target.as_mut_ptr().cast(),
            source.len() as i32,
            room,
        )
    };
    (written > 0).then_some(written as usize)
}
