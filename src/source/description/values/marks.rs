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
    let unused = match dtype {
        DType::Bool => None,
        _ if dtype.part().is_float() => Some(Declared::usual_mark(dtype)),
        _ => dtype.dispatch(Unused { values, missing: &missing }),
    };
    let mark = unused.unwrap_or(Declared::stand_in(dtype));
    dtype.dispatch(SetMissing { values, flags: bytes_of(&missing), mark });
    if let Some(mark) = unused {
        return Declared::default().with_fill(dtype, mark);
    }
    let flags = LazyArray::of_values(ArrayD::from_shape_vec(shape, missing).expect("one for each"));
    let axes = (0..shape.len()).collect();
    let mask = DeclaredMask::new("its missing elements".into(), axes, move || Ok(flags.clone()));
    Declared::default().with_stand_in([mask])
}

struct Unused<'a> {
    values: &'a [u8],
    missing: &'a [bool],
}

impl ElementVisitor for Unused<'_> {
    type Output = Option<Value>;

    fn visit<T: Element>(self) -> Option<Value> {
        let largest = Declared::usual_mark(T::DTYPE).integer()?;
        let mut is_taken = vec![false; CANDIDATES];
        let valid = elements::<T>(self.values).iter().zip(self.missing).filter(|it| !it.1);
        for (value, _) in valid {
            let below = usize::try_from(largest - value.to_parts().0.integer()?).ok();
            below.and_then(|it| is_taken.get_mut(it)).into_iter().for_each(|it| *it = true);
        }
        let free = largest - is_taken.iter().position(|&it| !it)? as i128;
        let free = u64::try_from(free).map_or(Value::Signed(free as i64), Value::Unsigned);
        super::rules::held(free, T::DTYPE)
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
