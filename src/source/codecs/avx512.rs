//! The bit shuffle's inner loop for AVX-512 with GFNI, which transposes 8 x 8 bits in one instruction.

use std::arch::x86_64::*;

const LANES: usize = 64;

/// As [`super::avx2::gather_bits`].
pub(super) fn gather_bits(rows: &[&[u8]; 8], target: &mut [[u8; 8]]) -> usize {
    if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("gfni") {
        // SAFETY: the processor has these instructions.
        return unsafe { gather_columns(rows, target) };
    }
    0
}

#[target_feature(enable = "avx512bw,gfni")]
fn gather_columns(rows: &[&[u8]; 8], target: &mut [[u8; 8]]) -> usize {
    let steps = target.as_chunks_mut::<LANES>().0;
    // Unpacking stays inside 128-bit quarters, so the pairs of columns are dealt out to them first.
    let deal: [u16; 32] = std::array::from_fn(|at| (at % 8 * 4 + at / 8) as u16);
    // SAFETY: `deal` has the length of a vector, and the load needs no alignment.
    let deal = unsafe { _mm512_loadu_si512(deal.as_ptr().cast()) };
    let each_bit = _mm512_set1_epi64(0x8040_2010_0804_0201_u64.cast_signed());
    for (step, target) in steps.iter_mut().enumerate() {
        let mut vectors = [_mm512_setzero_si512(); 8];
        for row in 0..8 {
            // The instruction counts a matrix's rows from the last.
            let bytes = &rows[7 - row][step * LANES..][..LANES];
            // SAFETY: as above.
            let bytes = unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) };
            vectors[row] = _mm512_permutexvar_epi16(deal, bytes);
        }
        for _ in 0..3 {
            let before = vectors;
            for pair in 0..4 {
                vectors[2 * pair] = _mm512_unpacklo_epi8(before[pair], before[pair + 4]);
                vectors[2 * pair + 1] = _mm512_unpackhi_epi8(before[pair], before[pair + 4]);
            }
        }
        for (columns, matrices) in target.as_chunks_mut::<8>().0.iter_mut().zip(vectors) {
            let transposed = _mm512_gf2p8affine_epi64_epi8::<0>(each_bit, matrices);
            // SAFETY: `columns` has the length of a vector, and the store needs no alignment.
            unsafe { _mm512_storeu_si512(columns.as_mut_ptr().cast(), transposed) };
        }
    }
    steps.len() * LANES
}
