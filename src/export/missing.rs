//! How an exported file shows what is missing.

use super::selected::Selected;
use super::targets::ExportFormat;
use crate::array::{DType, Element, ElementVisitor, Value, elements};
use crate::error::{Error, Result};
use crate::option::names::DTYPE;

/// So many values are tried as the one that stands for no data.
const CANDIDATES: usize = 1 << 16;
/// Up to this, `float64` has every integer.
const EXACT_IN_FLOAT64: u128 = 1 << f64::MANTISSA_DIGITS;

/// The type that is written, and what stands for a missing element in it if there can be any.
pub(super) fn representation(
    selected: &Selected,
    format: ExportFormat,
    asked: Option<DType>,
) -> Result<(DType, Option<Value>)> {
    let (own, nan) = (selected.dtype(), Some(Value::Float(f64::NAN)));
    let dtype = asked.unwrap_or(own);
    if !selected.can_be_missing() {
        return Ok((dtype, None));
    }
    if dtype.part().is_float() {
        return Ok((dtype, nan));
    }
    let mut integers = IntegersFound::new(dtype);
    selected.for_each_decoded(own.size(), false, |_, values, flags| {
        own.dispatch(IntegerSearch { integers: &mut integers, values, flags });
        Ok(())
    })?;
    if integers.missing == 0 {
        return Ok((dtype, None));
    }
    let why = match (format, integers.unused()) {
        (ExportFormat::Tiff, Some(unused)) => return Ok((dtype, Some(unused))),
        (ExportFormat::Tiff, None) => format!("the others leave no value of {dtype} to mark them"),
        (ExportFormat::Npy, _) => format!("NPY cannot show that in {dtype}"),
    };
    let floats = if own.size() <= 2 { DType::F32 } else { DType::F64 };
    let is_exact = integers.greatest_magnitude <= EXACT_IN_FLOAT64;
    if asked.is_none() && is_exact {
        return Ok((floats, nan));
    }
    let cost = if is_exact { "" } else { ", which rounds the largest values" };
    Err(Error::input(format!(
        "{} of its values are missing, and {why}. For NaN there, pass {DTYPE} {floats}{cost}",
        integers.missing
    )))
}

/// What a look through all selected integers has found.
struct IntegersFound {
    missing: usize,
    greatest_magnitude: u128,
    /// The first candidate, and the step to the next. As is usual with GDAL, they start at the
    /// least value of a signed type, and at the largest of an unsigned one.
    candidates: (i128, i128),
    is_taken: Vec<bool>,
}

impl IntegersFound {
    fn new(written: DType) -> Self {
        let count = 1_i128 << (8 * written.part().size());
        let candidates =
            if written.is_signed_integer() { (-count / 2, 1) } else { (count - 1, -1) };
        let is_taken = vec![false; count.min(CANDIDATES as i128) as usize];
        Self { missing: 0, greatest_magnitude: 0, candidates, is_taken }
    }

    fn add(&mut self, valid: i128) {
        let (first, step) = self.candidates;
        self.greatest_magnitude = self.greatest_magnitude.max(valid.unsigned_abs());
        let place = usize::try_from((valid - first) * step).ok();
        if let Some(is_taken) = place.and_then(|place| self.is_taken.get_mut(place)) {
            *is_taken = true;
        }
    }

    fn unused(&self) -> Option<Value> {
        let (first, step) = self.candidates;
        let free = first + step * self.is_taken.iter().position(|&it| !it)? as i128;
        Some(u64::try_from(free).map_or(Value::Signed(free as i64), Value::Unsigned))
    }
}

struct IntegerSearch<'a> {
    integers: &'a mut IntegersFound,
    values: &'a [u8],
    flags: &'a [u8],
}

impl ElementVisitor for IntegerSearch<'_> {
    type Output = ();

    fn visit<T: Element>(self) {
        for (value, &flag) in elements::<T>(self.values).iter().zip(self.flags) {
            match value.to_parts().0.integer() {
                Some(valid) if flag == 0 => self.integers.add(valid),
                _ => self.integers.missing += 1,
            }
        }
    }
}
