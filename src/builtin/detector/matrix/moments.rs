//! The three rows of a centre of mass, which one pass over a frame can serve.

use num_traits::AsPrimitive;

use super::blocks::LANES;
use super::{Pixel, TERMS, total};
use crate::simd::widely_vectorised;

/// Columns summed at a time, so that their sums stay in the first-level cache.
const TILE: usize = 512;

/// A sum that straddles two cache lines is slow to read back.
#[repr(align(64))]
struct AlignedSums<S>([S; TILE]);

/// A frame's sum, and its sums weighted by `ys` and by `xs`.
pub(in crate::builtin::detector) fn moments<P: Pixel>(
    frame: &[P],
    ys: &[f64],
    xs: &[f64],
) -> [f64; 3] {
    let [mut mass, mut by_y, mut by_x] = [0.0; 3];
    widely_vectorised(
        #[inline(always)]
        || {
            for (start, tile) in (0..).step_by(TILE).zip(xs.chunks(TILE)) {
                for (lines, ys) in frame.chunks(xs.len() * TERMS).zip(ys.chunks(TERMS)) {
                    let columns = &mut AlignedSums([P::Sum::default(); TILE]).0[..tile.len()];
                    for (line, y) in lines.chunks(xs.len()).zip(ys) {
                        let sum = add_line(&line[start..][..tile.len()], columns);
                        (mass, by_y) = (mass + sum, by_y + y * sum);
                    }
                    let terms = columns.iter().zip(tile).map(|(column, x)| x * column.as_());
                    by_x += terms.sum::<f64>();
                }
            }
        },
    );
    [mass, by_y, by_x]
}

/// Adds a line to the sums of the columns, and returns its own sum.
#[inline(always)]
fn add_line<P: Pixel>(line: &[P], columns: &mut [P::Sum]) -> f64 {
    // Only integers may be added in an order of the compiler's choosing.
    let in_lanes = if P::IS_FLOAT { line.len() - line.len() % LANES } else { 0 };
    let (mut lanes, mut rest) = ([P::Sum::default(); LANES], P::Sum::default());
    let blocks = line[..in_lanes].as_chunks::<LANES>().0.iter();
    for (values, columns) in blocks.zip(columns.as_chunks_mut::<LANES>().0) {
        let (values, mut sums) = (*values, *columns);
        for lane in 0..LANES {
            lanes[lane] += values[lane].as_();
            sums[lane] += values[lane].as_();
        }
        *columns = sums;
    }
    for (value, column) in line[in_lanes..].iter().zip(&mut columns[in_lanes..]) {
        *column += value.as_();
        rest += value.as_();
    }
    if P::IS_FLOAT { total(lanes) + rest.as_() } else { rest.as_() }
}
