//! The shuffles' inner loops for AVX2. Each does as many leading columns as it can, none on an
//! older processor, and returns their number.

use std::arch::x86_64::*;

const LANES: usize = 32;

/// Sets `target[column][row]` to `rows[row][column]`. `N` is a power of two.
pub(super) fn interleave<const N: usize>(rows: &[&[u8]; N], target: &mut [[u8; N]]) -> usize {
    // SAFETY: the processor has AVX2.
    if is_x86_feature_detected!("avx2") { unsafe { interleave_columns(rows, target) } } else { 0 }
}

/// Sets bit `row` of `target[column][bit]` to bit `bit` of `rows[row][column]`.
pub(super) fn gather_bits(rows: &[&[u8]; 8], target: &mut [[u8; 8]]) -> usize {
    // SAFETY: the processor has AVX2.
    if is_x86_feature_detected!("avx2") { unsafe { gather_columns(rows, target) } } else { 0 }
}

#[target_feature(enable = "avx2")]
fn interleave_columns<const N: usize>(rows: &[&[u8]; N], target: &mut [[u8; N]]) -> usize {
    let steps = target.as_chunks_mut::<LANES>().0;
    for (step, target) in steps.iter_mut().enumerate() {
        store_interleaved(load(rows, step * LANES), target);
    }
    steps.len() * LANES
}

#[target_feature(enable = "avx2")]
fn gather_columns(rows: &[&[u8]; 8], target: &mut [[u8; 8]]) -> usize {
    let steps = target.as_chunks_mut::<LANES>().0;
    for (step, target) in steps.iter_mut().enumerate() {
        // Each byte lane of the eight vectors is an 8 x 8 matrix of bits to transpose.
        let mut vectors = load(rows, step * LANES);
        exchange_bits::<1>(&mut vectors, 0x55);
        exchange_bits::<2>(&mut vectors, 0x33);
        exchange_bits::<4>(&mut vectors, 0x0f);
        store_interleaved(vectors, target);
    }
    steps.len() * LANES
}

#[inline]
#[target_feature(enable = "avx2")]
fn load<const N: usize>(rows: &[&[u8]; N], column: usize) -> [__m256i; N] {
    let mut vectors = [_mm256_setzero_si256(); N];
    for row in 0..N {
        let bytes = &rows[row][column..column + LANES];
        // SAFETY: `bytes` has the length of a vector, and the load needs no alignment.
        vectors[row] = unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
    }
    vectors
}

/// Exchanges the off-diagonal blocks of side `SIDE`.
#[inline]
#[target_feature(enable = "avx2")]
fn exchange_bits<const SIDE: i32>(vectors: &mut [__m256i; 8], mask: i8) {
    let (side, mask) = (SIDE as usize, _mm256_set1_epi8(mask));
    for pair in 0..4 {
        let row = pair / side * 2 * side + pair % side;
        let (upper, lower) = (vectors[row], vectors[row + side]);
        let change =
            _mm256_and_si256(_mm256_xor_si256(_mm256_srli_epi16::<SIDE>(upper), lower), mask);
        vectors[row] = _mm256_xor_si256(upper, _mm256_slli_epi16::<SIDE>(change));
        vectors[row + side] = _mm256_xor_si256(lower, change);
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn store_interleaved<const N: usize>(mut vectors: [__m256i; N], target: &mut [[u8; N]; LANES]) {
    for _ in 0..N.ilog2() {
        let before = vectors;
        for pair in 0..N / 2 {
            vectors[2 * pair] = _mm256_unpacklo_epi8(before[pair], before[pair + N / 2]);
            vectors[2 * pair + 1] = _mm256_unpackhi_epi8(before[pair], before[pair + N / 2]);
        }
    }
    // Unpacking stays inside 128-bit halves, so the low halves hold the first 16 columns.
    let target: *mut __m256i = target.as_mut_ptr().cast();
    for pair in 0..N / 2 {
        let (even, odd) = (vectors[2 * pair], vectors[2 * pair + 1]);
        // SAFETY: `target` has the length of `N` vectors, and the stores need no alignment.
        unsafe {
            _mm256_storeu_si256(target.add(pair), _mm256_permute2x128_si256::<0x20>(even, odd));
            let high = _mm256_permute2x128_si256::<0x31>(even, odd);
            _mm256_storeu_si256(target.add(pair + N / 2), high);
        }
    }
}
