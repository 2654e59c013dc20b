//! Undoing the byte shuffle and the bit shuffle.

use crate::array::Buffer;

/// `source` has every element's first byte, then every second byte, and so on. Bytes after the
/// last whole element stay as they are. `target` has the same length.
pub(in crate::source) fn unshuffle(size: usize, source: &[u8], target: &mut [u8]) {
    let whole = source.len() - source.len() % size;
    target[whole..].copy_from_slice(&source[whole..]);
    let (source, target) = (&source[..whole], &mut target[..whole]);
    match size {
        1 => target.copy_from_slice(source),
        2 => interleave::<2>(source, target),
        4 => interleave::<4>(source, target),
        8 => interleave::<8>(source, target),
        16 => interleave::<16>(source, target),
        _ => {
            for (byte, plane) in source.chunks((whole / size).max(1)).enumerate() {
                target[byte..]
                    .iter_mut()
                    .step_by(size)
                    .zip(plane)
                    .for_each(|(to, from)| *to = *from);
            }
        }
    }
}

/// `source` has a row for each bit of each byte of an element, with that bit of every element.
/// Bytes after the last whole eight elements stay as they are.
pub(super) fn unshuffle_bits(size: usize, source: &[u8], target: &mut [u8], planes: &mut Buffer) {
    let whole = source.len() - source.len() % (8 * size);
    target[whole..].copy_from_slice(&source[whole..]);
    let (planes, count) = (planes.reuse(whole), (whole / size).max(1));
    for (bits, plane) in source[..whole].chunks(count).zip(planes.chunks_mut(count)) {
        let (rows, plane) = (rows(bits), plane.as_chunks_mut().0);
        #[cfg(target_arch = "x86_64")]
        let done = match super::avx512::gather_bits(&rows, plane) {
            done if done == plane.len() => done,
            done => {
                done + super::avx2::gather_bits(&rows.map(|row| &row[done..]), &mut plane[done..])
            }
        };
        #[cfg(not(target_arch = "x86_64"))]
        let done = 0;
        gather_bits_portably(rows.map(|row| &row[done..]), &mut plane[done..]);
    }
    unshuffle(size, planes, &mut target[..whole]);
}

fn rows<const N: usize>(source: &[u8]) -> [&[u8]; N] {
    let len = source.len() / N;
    std::array::from_fn(|row| &source[row * len..][..len])
}

fn interleave<const N: usize>(source: &[u8], target: &mut [u8]) {
    let (rows, target) = (rows::<N>(source), target.as_chunks_mut().0);
    #[cfg(target_arch = "x86_64")]
    let done = super::avx2::interleave(&rows, target);
    #[cfg(not(target_arch = "x86_64"))]
    let done = 0;
    interleave_portably(rows.map(|row| &row[done..]), &mut target[done..]);
}

fn interleave_portably<const N: usize>(rows: [&[u8]; N], target: &mut [[u8; N]]) {
    // With the lengths visibly equal, the compiler drops the bounds checks and vectorises.
    let rows = rows.map(|row| &row[..target.len()]);
    for (index, element) in target.iter_mut().enumerate() {
        *element = std::array::from_fn(|byte| rows[byte][index]);
    }
}

/// An 8 x 8 matrix of bits is transposed by exchanging blocks of side 1, 2 and 4.
#[inline(always)]
pub(crate) fn transpose_bits(bytes: [u8; 8]) -> [u8; 8] {
    let mut matrix = u64::from_le_bytes(bytes);
    for (shift, mask) in [(7, 0x00aa_00aa_00aa_00aa), (14, 0xcccc_0000_cccc), (28, 0xf0f0_f0f0)] {
        let change = (matrix ^ matrix >> shift) & mask;
        matrix ^= change | change << shift;
    }
    matrix.to_le_bytes()
}

fn gather_bits_portably(rows: [&[u8]; 8], target: &mut [[u8; 8]]) {
    interleave_portably(rows, target);
    target.iter_mut().for_each(|bytes| *bytes = transpose_bits(*bytes));
}
