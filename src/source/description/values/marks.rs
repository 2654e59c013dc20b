//! Writing a mark into the elements of a result that are missing.

use ndarray::ArrayD;

use super::missing::replace;
use super::{Declared, DeclaredMask};
use crate::array::{
    DType, Element, ElementVisitor, LazyArray, Value, bytes_of, elements, elements_mut, is_nan,
    nan_or_zero,
};
use crate::simd::vectorised;

/// So many of a type's largest values are tried as a mark.
const CANDIDATES: usize = 1 << 16;

/// For integers that have become floats since they were blanked.
pub(crate) fn set_nan(dtype: DType, values: &mut [u8], flags: &[u8]) {
    set_mark(dtype, values, flags, Value::Float(f64::NAN));
}

/// Sets to `mark` the values whose flags are not 0.
pub(crate) fn set_mark(dtype: DType, values: &mut [u8], flags: &[u8], mark: Value) {
    dtype.dispatch(SetMissing { values, flags, mark });
}

/// The mark as an element. A complex NaN is NaN in both parts.
pub(crate) fn mark_as<T: Element>(mark: Value) -> T {
    let mark = T::from_parts((mark, Value::Unsigned(0))).filter(|&it| !is_nan(it));
    mark.unwrap_or_else(nan_or_zero)
}

struct SetMissing<'a> {
    values: &'a mut [u8],
    flags: &'a [u8],
    mark: Value,
}

impl ElementVisitor for SetMissing<'_> {
    type Output = ();

    fn visit<T: Element>(self) {
        let (values, mark) = (elements_mut::<T>(self.values), mark_as(self.mark));
        vectorised(
            #[inline(always)]
            || replace(values, self.flags, mark),
        );
    }
}

/// Marks the missing elements of a whole result, and returns what must be declared of it. All of
/// its values are at hand, so the mark is one that no valid element has, if there is such a one.
pub(crate) fn mark_missing(
    (dtype, shape): (DType, &[usize]),
    values: &mut [u8],
    missing: Vec<bool>,
) -> Declared {
    let mut search = MarkSearch::new(dtype);
    search.note(values, bytes_of(&missing));
    set_mark(dtype, values, bytes_of(&missing), search.mark());
    search.declared(|| {
        LazyArray::of_values(ArrayD::from_shape_vec(shape, missing).expect("one for each"))
    })
}

/// Looks for a mark that no valid element of a result has, a part of the result at a time.
pub(crate) struct MarkSearch {
    dtype: DType,
    /// For integers, by how far a value lies below the usual mark.
    is_taken: Vec<bool>,
}

impl MarkSearch {
    pub(crate) fn new(dtype: DType) -> Self {
        Self { dtype, is_taken: Vec::new() }
    }

    fn has_choice(&self) -> bool {
        self.dtype != DType::Bool && !self.dtype.part().is_float()
    }

    /// The values whose flags are 0 are valid.
    pub(crate) fn note(&mut self, values: &[u8], flags: &[u8]) {
        if self.has_choice() {
            self.dtype.dispatch(NoteTaken { values, flags, is_taken: &mut self.is_taken });
        }
    }

    fn unused(&self) -> Option<Value> {
        if !self.has_choice() {
            return (self.dtype != DType::Bool).then(|| Declared::usual_mark(self.dtype));
        }
        let below = (0..CANDIDATES).find(|&below| self.is_taken.get(below) != Some(&true))?;
        let free = Declared::usual_mark(self.dtype).integer()? - below as i128;
        let free = u64::try_from(free).map_or(Value::Signed(free as i64), Value::Unsigned);
        super::rules::held(free, self.dtype)
    }

    /// What the missing elements are to hold.
    pub(crate) fn mark(&self) -> Value {
        self.unused().unwrap_or(Declared::stand_in(self.dtype))
    }

    /// `flags` says which elements are missing, where the mark cannot.
    pub(crate) fn declared(&self, flags: impl FnOnce() -> LazyArray) -> Declared {
        if let Some(mark) = self.unused() {
            return Declared::default().with_fill(self.dtype, mark);
        }
        let flags = flags();
        let axes = (0..flags.shape.len()).collect();
        let mask =
            DeclaredMask::new("its missing elements".into(), axes, move || Ok(flags.clone()));
        Declared::default().with_stand_in([mask])
    }
}

struct NoteTaken<'a> {
    values: &'a [u8],
    flags: &'a [u8],
    is_taken: &'a mut Vec<bool>,
}

impl ElementVisitor for NoteTaken<'_> {
    type Output = ();

    fn visit<T: Element>(self) {
        let Some(largest) = Declared::usual_mark(T::DTYPE).integer() else { return };
        for (value, _) in elements::<T>(self.values).iter().zip(self.flags).filter(|it| *it.1 == 0)
        {
            let below =
                value.to_parts().0.integer().and_then(|it| usize::try_from(largest - it).ok());
            if let Some(below @ ..CANDIDATES) = below {
                self.is_taken.resize(self.is_taken.len().max(below + 1), false);
                self.is_taken[below] = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(valid: impl Iterator<Item = u8>) -> (u8, Declared) {
        let mut values = Vec::from_iter(valid.chain([0]));
        let missing = (0..values.len()).map(|at| at + 1 == values.len()).collect();
        let declared = mark_missing((DType::U8, &[values.len()]), &mut values, missing);
        (values[values.len() - 1], declared)
    }

    #[test]
    fn the_mark_is_no_valid_value() {
        let (mark, declared) = marked([0, 255, 254, 7].into_iter());
        assert_eq!((mark, declared.phrases(DType::U8)), (253, vec!["_FillValue 253".to_owned()]));
    }

    #[test]
    fn a_mask_serves_where_every_value_is_taken() {
        let (_, declared) = marked(0..=255);
        assert!(declared.attributes.is_empty() && declared.masks.len() == 1);
    }
}
