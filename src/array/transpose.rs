//! Transposing a matrix in squares, each of which is read and written in whole vectors.

use crate::simd::fetch_ahead;

const VECTOR_BYTES: usize = 16;
/// Rows that lie a power of two apart evict each other from the cache. So a tile of them is first
/// copied to where they lie side by side.
const TILE_ROWS: usize = 64;
const TILE_ROW_BYTES: usize = 256;
const ROWS_AHEAD: usize = 32;

type Tile = [[Line; TILE_ROW_BYTES / VECTOR_BYTES]; TILE_ROWS];

/// Sets `target[column * target_step + row]` to `source[row * source_step + column]`.
pub(super) fn transpose<const SIZE: usize>(
    (source, source_step): (&[[u8; SIZE]], usize),
    (target, target_step): (&mut [[u8; SIZE]], usize),
    [rows, columns]: [usize; 2],
) {
    let side = VECTOR_BYTES / SIZE;
    let (square_rows, square_columns) = (rows - rows % side, columns - columns % side);
    if square_rows > 0 && square_columns > 0 {
        let mut tile: Tile = [[[0; _]; _]; _];
        for column in (0..square_columns).step_by(TILE_ROW_BYTES / SIZE) {
            let width = (TILE_ROW_BYTES / SIZE).min(square_columns - column);
            for band in (0..square_rows).step_by(TILE_ROWS) {
                let tile = &mut tile[..TILE_ROWS.min(square_rows - band)];
                for (row, lines) in (band..).zip(tile.iter_mut()) {
                    let part = |row| source[row * source_step + column..][..width].as_flattened();
                    if row + ROWS_AHEAD < rows {
                        fetch_ahead(part(row + ROWS_AHEAD));
                    }
                    copy_lines(part(row).as_chunks().0, lines);
                }
                for line in 0..width / side {
                    let target = &mut target[(column + line * side) * target_step + band..];
                    for (first, rows) in (0..).step_by(side).zip(tile.chunks_exact(side)) {
                        let square = std::array::from_fn(|at| rows[at % side][line]);
                        let square = transpose_square::<SIZE>(square);
                        for (at, line) in square[..side].iter().enumerate() {
                            let target = &mut target[at * target_step + first..][..side];
                            target.as_flattened_mut().copy_from_slice(line);
                        }
                    }
                }
            }
        }
    }
    let rest = [(0..rows, square_columns..columns), (square_rows..rows, 0..square_columns)];
    for (rows, columns) in rest.into_iter().filter(|(_, columns)| !columns.is_empty()) {
        for band in rows.clone().step_by(TILE_ROWS) {
            for column in columns.clone() {
                for row in band..rows.end.min(band + TILE_ROWS) {
                    target[column * target_step + row] = source[row * source_step + column];
                }
            }
        }
    }
}

/// With the length known, a copy is a few instructions instead of a call.
#[inline(always)]
fn copy_lines(source: &[Line], target: &mut [Line; TILE_ROW_BYTES / VECTOR_BYTES]) {
    match source.len() {
        1 => target[..1].copy_from_slice(source),
        2 => target[..2].copy_from_slice(source),
        4 => target[..4].copy_from_slice(source),
        16 => target.copy_from_slice(source),
        len => target[..len].copy_from_slice(source),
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
