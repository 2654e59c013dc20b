//! The rows of a sum that gets only a few, kept as they are in place of its state.
//!
//! Two frames of `f32` take 8 bytes for each element, and their binned sum takes 34. The values
//! come straight from the rows, with the bits that the state would give.

use std::ops::Range;

use super::floats::FloatSums;
use super::{Operation, Rows, Term};
use crate::array::{Buffer, DType, elements, elements_mut};
use crate::simd::widely_vectorised;

/// Sums that are worked on together in the first-level cache.
const COLUMNS: usize = 1024;
/// A binned sum keeps all the bits of a term that is at most so many times smaller than its largest.
const WHOLLY_KEPT_RATIO: f64 = (1_u64 << 31) as f64;

/// What one unit has added.
pub(super) struct KeptRows {
    term: Term,
    dtype: DType,
    rows: Buffer,
    row_bytes: usize,
}

impl KeptRows {
    /// The rows must not be empty.
    pub(super) fn new(Rows { term, dtype, rows }: &Rows<'_>) -> Self {
        let row_bytes = rows[0].len();
        let mut all = Buffer::zeroed(rows.len() * row_bytes);
        all.chunks_mut(row_bytes).zip(rows).for_each(|(own, row)| own.copy_from_slice(row));
        Self { term: *term, dtype: *dtype, rows: all, row_bytes }
    }

    pub(super) fn rows(&self) -> Rows<'_> {
        Rows {
            term: self.term,
            dtype: self.dtype,
            rows: self.rows.chunks(self.row_bytes).collect(),
        }
    }
}

/// Fills `result` with the sums of these columns, which are of type `dtype`. `units` is not empty.
pub(super) fn sum_up(units: &[KeptRows], dtype: DType, columns: Range<usize>, result: &mut [u8]) {
    let mut units = Vec::from_iter(units.iter().map(KeptRows::rows));
    if dtype != DType::F64 {
        // Integers add exactly, so it makes no difference which unit a row is of.
        let rows = units.drain(1..).flat_map(|unit| unit.rows).collect::<Vec<_>>();
        units[0].rows.extend(rows);
    }
    let mut terms = Buffer::default();
    for (start, result) in columns.step_by(COLUMNS).zip(result.chunks_mut(8 * COLUMNS)) {
        let columns = start..start + result.len() / 8;
        let reduce = |unit: &Rows<'_>, to: &mut [u8]| {
            unit.reduce(Operation::Sum, dtype, columns.clone(), to);
        };
        if dtype != DType::F64 {
            reduce(&units[0], result);
            continue;
        }
        let terms = terms.reuse(units.len() * result.len());
        units.iter().zip(terms.chunks_mut(result.len())).for_each(|(unit, to)| reduce(unit, to));
        let (terms, sums) = (elements::<f64>(terms), elements_mut(result));
        if !add_plainly(terms, sums) {
            let mut binned = FloatSums::new(sums.len());
            terms.chunks(sums.len()).for_each(|terms| binned.add(0, terms));
            binned.values(sums);
        }
    }
}

/// Adds up rows of `terms`, and returns whether that surely gives the bits of binned sums. It does
/// where those lose no bit of a term, and no addition but the last one rounds.
fn add_plainly(terms: &[f64], sums: &mut [f64]) -> bool {
    let len = sums.len();
    let (earlier, last) = terms.split_at(terms.len() - len);
    let mut sizes = [(); 2].map(|()| [0.0; COLUMNS]);
    let [largest, least] = &mut sizes;
    widely_vectorised(
        #[inline(always)]
        || {
            let mut is_same = true;
            sums.fill(0.0);
            least.fill(f64::INFINITY);
            for terms in earlier.chunks(len) {
                let all = sums.iter_mut().zip(terms).zip(&mut *largest).zip(&mut *least);
                for (((sum, &term), largest), least) in all {
                    let before = std::mem::replace(sum, *sum + term);
                    is_same &= (*sum - before == term) & (*sum - term == before);
                    (*largest, *least) = with_size_of(term, (*largest, *least));
                }
            }
            for (((sum, &term), &largest), &least) in
                sums.iter_mut().zip(last).zip(&*largest).zip(&*least)
            {
                let (largest, least) = with_size_of(term, (largest, least));
                *sum += term;
                is_same &= sum.is_finite() & (least * WHOLLY_KEPT_RATIO >= largest);
            }
            is_same
        },
    )
}

/// A zero has no bits to lose, so it is never the least.
#[inline(always)]
fn with_size_of(term: f64, (largest, least): (f64, f64)) -> (f64, f64) {
    let size = term.abs();
    (
        if size > largest { size } else { largest },
        if (size < least) & (size > 0.0) { size } else { least },
    )
}
