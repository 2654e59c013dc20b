//! Combining whole arrays element by element, as [`Operation::combine`] does with two values.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Operation;
use super::integers::add_words;
use crate::array::{DType, Element, ElementVisitor, elements, elements_mut, is_nan};
use crate::simd::widely_vectorised;

impl Operation {
    /// Combines `values` into `held`. `None` if an integer sum overflows.
    pub(crate) fn combine_all(self, dtype: DType, held: &mut [u8], values: &[u8]) -> Option<()> {
        match (self, dtype) {
            _ if held.is_empty() => {}
            (Self::Sum, DType::I64 | DType::U64) => {
                let (sums, terms) = (elements_mut(held), elements(values));
                let has_wrapped = widely_vectorised(
                    #[inline(always)]
                    || add_words(dtype == DType::I64, sums, terms),
                );
                return (!has_wrapped).then_some(());
            }
            (Self::Sum, _) => fold_rows(held, &[values], |sum: f64, term: f64| sum + term),
            _ => self.compete(dtype, held, &[values], false),
        }
        Some(())
    }

    /// Lets rows compete with `best` for a minimum or maximum. A NaN wins, unless it `skips_nan`.
    pub(crate) fn compete(self, dtype: DType, best: &mut [u8], rows: &[&[u8]], skips_nan: bool) {
        match dtype {
            _ if best.is_empty() => {}
            DType::Bool | DType::U8 => self.of_integers::<u8>(best, rows),
            DType::U16 => self.of_integers::<u16>(best, rows),
            DType::U32 => self.of_integers::<u32>(best, rows),
            DType::U64 => self.of_integers::<u64>(best, rows),
            DType::I8 => self.of_integers::<i8>(best, rows),
            DType::I16 => self.of_integers::<i16>(best, rows),
            DType::I32 => self.of_integers::<i32>(best, rows),
            DType::I64 => self.of_integers::<i64>(best, rows),
            DType::F32 => self.of_floats(best, rows, skips_nan, f32::is_nan, f32::total_cmp),
            DType::F64 => self.of_floats(best, rows, skips_nan, f64::is_nan, f64::total_cmp),
            _ => dtype.dispatch(OneByOne { operation: self, best, rows, skips_nan }),
        }
    }

    fn of_integers<T: Pod + Ord>(self, best: &mut [u8], rows: &[&[u8]]) {
        match self {
            Self::Min => fold_rows(best, rows, T::min),
            _ => fold_rows(best, rows, T::max),
        }
    }

    fn of_floats<T: Pod>(
        self,
        best: &mut [u8],
        rows: &[&[u8]],
        skips_nan: bool,
        is_nan: impl Fn(T) -> bool,
        compare: impl Fn(&T, &T) -> std::cmp::Ordering,
    ) {
        let is_min = self == Self::Min;
        fold_rows(best, rows, move |best: T, rival: T| {
            let is_better = !is_nan(rival) & (compare(&rival, &best).is_lt() == is_min);
            if !is_nan(best) & (is_nan(rival) & !skips_nan | is_better) { rival } else { best }
        });
    }
}

/// Combines the rows into `held`, in their order. Several at a time keep main memory busy.
#[inline(always)]
pub(super) fn fold_rows<S: Pod, T: Pod>(
    held: &mut [u8],
    rows: &[&[u8]],
    combine: impl Fn(T, S) -> T,
) {
    let (held, values) = (cast_slice_mut::<_, T>(held), cast_slice::<u8, S>);
    widely_vectorised(
        #[inline(always)]
        move || {
            let (groups, rest) = rows.as_chunks();
            for &[a, b, c, d] in groups {
                let all =
                    held.iter_mut().zip(values(a)).zip(values(b)).zip(values(c)).zip(values(d));
                for ((((held, &a), &b), &c), &d) in all {
                    *held = combine(combine(combine(combine(*held, a), b), c), d);
                }
            }
            for &row in rest {
                for (held, &value) in held.iter_mut().zip(values(row)) {
                    *held = combine(*held, value);
                }
            }
        },
    );
}

struct OneByOne<'a> {
    operation: Operation,
    best: &'a mut [u8],
    rows: &'a [&'a [u8]],
    skips_nan: bool,
}

impl ElementVisitor for OneByOne<'_> {
    type Output = ();
    fn visit<T: Element>(self) {
        for row in self.rows {
            for (best, &rival) in elements_mut::<T>(self.best).iter_mut().zip(elements(row)) {
                if !(self.skips_nan && is_nan(rival)) {
                    *best = self.operation.combine(*best, rival).expect("only a sum can overflow");
                }
            }
        }
    }
}
