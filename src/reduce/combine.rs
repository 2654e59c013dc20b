//! Combining whole arrays element by element, as [`Operation::combine`] does with two values.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Operation;
use super::integers::add_words;
use crate::array::{DType, Element, ElementVisitor, elements, elements_mut};
use crate::simd::vectorised;

impl Operation {
    /// Combines `values` into `held`. `None` if an integer sum overflows.
    pub(crate) fn combine_all(self, dtype: DType, held: &mut [u8], values: &[u8]) -> Option<()> {
        match (self, dtype) {
            _ if held.is_empty() => {}
            (Self::Sum, DType::I64 | DType::U64) => {
                let (sums, terms) = (elements_mut(held), elements(values));
                let has_wrapped = vectorised(
                    #[inline(always)]
                    || add_words(dtype == DType::I64, sums, terms),
                );
                return (!has_wrapped).then_some(());
            }
            (Self::Sum, _) => each(held, values, |sum: f64, term| sum + term),
            (_, DType::Bool | DType::U8) => self.of_integers::<u8>(held, values),
            (_, DType::U16) => self.of_integers::<u16>(held, values),
            (_, DType::U32) => self.of_integers::<u32>(held, values),
            (_, DType::U64) => self.of_integers::<u64>(held, values),
            (_, DType::I8) => self.of_integers::<i8>(held, values),
            (_, DType::I16) => self.of_integers::<i16>(held, values),
            (_, DType::I32) => self.of_integers::<i32>(held, values),
            (_, DType::I64) => self.of_integers::<i64>(held, values),
            (_, DType::F32) => self.of_floats(held, values, f32::is_nan, f32::total_cmp),
            (_, DType::F64) => self.of_floats(held, values, f64::is_nan, f64::total_cmp),
            _ => dtype.dispatch(OneByOne(self, held, values)),
        }
        Some(())
    }

    fn of_integers<T: Pod + Ord>(self, held: &mut [u8], values: &[u8]) {
        if self == Self::Min { each(held, values, T::min) } else { each(held, values, T::max) }
    }

    fn of_floats<T: Pod>(
        self,
        held: &mut [u8],
        values: &[u8],
        is_nan: impl Fn(T) -> bool,
        compare: impl Fn(&T, &T) -> std::cmp::Ordering,
    ) {
        let is_min = self == Self::Min;
        each(held, values, |best: T, rival| {
            let is_better = compare(&rival, &best).is_lt() == is_min;
            if !is_nan(best) & (is_nan(rival) | is_better) { rival } else { best }
        });
    }
}

#[inline(always)]
fn each<T: Pod>(held: &mut [u8], values: &[u8], combine: impl Fn(T, T) -> T) {
    let (held, values) = (cast_slice_mut::<_, T>(held), cast_slice(values));
    vectorised(
        #[inline(always)]
        || held.iter_mut().zip(values).for_each(|(held, &value)| *held = combine(*held, value)),
    );
}

struct OneByOne<'a>(Operation, &'a mut [u8], &'a [u8]);

impl ElementVisitor for OneByOne<'_> {
    type Output = ();
    fn visit<T: Element>(self) {
        for (held, &value) in elements_mut::<T>(self.1).iter_mut().zip(elements(self.2)) {
            *held = self.0.combine(*held, value).expect("only a sum can overflow");
        }
    }
}
