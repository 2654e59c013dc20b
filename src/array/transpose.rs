//! Transposing a matrix in squares, each of which is read and written in whole vectors.

const VECTOR_BYTES: usize = 16;
/// Rows of the source that are gone through together, so that whole cache lines are written.
const BAND: usize = 64;

/// Sets `target[column * target_step + row]` to `source[row * source_step + column]`.
pub(super) fn transpose<const SIZE: usize>(
    (source, source_step): (&[[u8; SIZE]], usize),
    (target, target_step): (&mut [[u8; SIZE]], usize),
    [rows, columns]: [usize; 2],
) {
    let side = VECTOR_BYTES / SIZE;
    let (square_rows, square_columns) = (rows - rows % side, columns - columns % side);
    for band in (0..square_rows).step_by(BAND) {
        for column in (0..square_columns).step_by(side) {
            for row in (band..square_rows.min(band + BAND)).step_by(side) {
                let mut lines = [[0; VECTOR_BYTES]; VECTOR_BYTES];
                for (at, line) in lines[..side].iter_mut().enumerate() {
                    line.copy_from_slice(
                        source[(row + at) * source_step + column..][..side].as_flattened(),
                    );
                }
                for (at, line) in transpose_square::<SIZE>(lines)[..side].iter().enumerate() {
                    target[(column + at) * target_step + row..][..side]
                        .as_flattened_mut()
                        .copy_from_slice(line);
                }
            }
        }
    }
    for column in 0..columns {
        for row in if column < square_columns { square_rows..rows } else { 0..rows } {
            target[column * target_step + row] = source[row * source_step + column];
        }
    }
}

type Line = [u8; VECTOR_BYTES];

/// Interleaving the two halves of the lines, once for each bit of their number, transposes them.
#[inline(always)]
fn transpose_square<const SIZE: usize>(mut lines: [Line; VECTOR_BYTES]) -> [Line; VECTOR_BYTES] {
    let side = VECTOR_BYTES / SIZE;
    for _ in 0..side.ilog2() {
        let before = lines;
        for pair in 0..side / 2 {
            [lines[2 * pair], lines[2 * pair + 1]] =
                interleave::<SIZE>(before[pair], before[pair + side / 2]);
        }
    }
    lines
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn interleave<const SIZE: usize>(first: Line, second: Line) -> [Line; 2] {
    use std::arch::x86_64::*;
    let [a, b]: [__m128i; 2] = bytemuck::cast([first, second]);
    // SAFETY: every x86-64 processor has these instructions.
    bytemuck::cast(unsafe {
        match SIZE {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    })
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn interleave<const SIZE: usize>(first: Line, second: Line) -> [Line; 2] {
    let byte = |at: usize| [first, second][at / SIZE % 2][at / SIZE / 2 * SIZE + at % SIZE];
    [std::array::from_fn(byte), std::array::from_fn(|at| byte(VECTOR_BYTES + at))]
}
