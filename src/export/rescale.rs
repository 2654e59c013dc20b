//! Stretching a range of values over a type of integers.

use std::str::FromStr;

use serde::Serialize;

use super::selected::Selected;
use super::targets::ExportFormat;
use crate::array::{DType, Element, ElementVisitor, Value, elements, elements_mut};
use crate::error::{Error, Result};
use crate::option::names::{DTYPE, RESCALE};
use crate::quantiles::Search;

/// With so many counts, each pass settles 16 bits of both ends.
const COUNTS: usize = 4 << 16;

/// The values that become the least and the greatest integer.
#[derive(Clone, Copy)]
pub(crate) struct Rescale([End; 2]);

#[derive(Clone, Copy)]
enum End {
    Value(f64),
    Percent(f64),
}

impl FromStr for Rescale {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let end = |text: &str| match text.trim().strip_suffix('%') {
            Some(it) => it.parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(End::Percent),
            None => text.trim().parse().ok().filter(|it: &f64| it.is_finite()).map(End::Value),
        };
        match text.split_once(':').and_then(|(low, high)| Some([end(low)?, end(high)?])) {
            Some([End::Value(low), End::Value(high)] | [End::Percent(low), End::Percent(high)])
                if low >= high =>
            {
                Err(Error::usage(format!("{RESCALE} {text} must rise")))
            }
            Some(ends) => Ok(Self(ends)),
            None => Err(Error::usage(format!(
                "{RESCALE} takes LOW:HIGH, each a finite value or from 0% to 100%, as in 0.5%:99.5%"
            ))),
        }
    }
}

/// A written integer stands for `integer * scale + offset`.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Scale {
    pub low: f64,
    pub high: f64,
    pub scale: f64,
    pub offset: f64,
    #[serde(skip)]
    dtype: DType,
    /// No valid value becomes this integer.
    #[serde(skip)]
    pub nodata: Option<Value>,
}

/// The least and the greatest integer.
fn range_of(dtype: DType) -> [f64; 2] {
    let count = (1_u64 << (8 * dtype.size())) as f64;
    if dtype.is_signed_integer() { [-count / 2.0, count / 2.0 - 1.0] } else { [0.0, count - 1.0] }
}

impl Rescale {
    pub(super) fn check_types(own: DType, asked: Option<DType>) -> Result<()> {
        let is_integer = |it: DType| it.is_signed_integer() || it.is_unsigned_integer();
        if !asked.is_some_and(|it| is_integer(it) && it.size() <= 4) {
            return Err(Error::usage(format!(
                "{RESCALE} needs a {DTYPE} of integers of up to 32 bits, such as uint8 or uint16"
            )));
        }
        match own.is_complex() {
            true => Err(Error::input(format!("it holds {own}, which {RESCALE} cannot order"))),
            false => Ok(()),
        }
    }

    /// Reads the values as often as the percentiles need, or once to see whether any is missing.
    pub(super) fn scale(
        self,
        selected: &Selected,
        format: ExportFormat,
        dtype: DType,
    ) -> Result<Scale> {
        let own = selected.dtype();
        let q = self.0.map(|end| if let End::Percent(it) = end { it / 100.0 } else { 0.0 });
        let has_percent = self.0.iter().any(|end| matches!(end, End::Percent(_)));
        let mut search = has_percent.then(|| Search::new(&q, own, 1, COUNTS)).transpose()?;
        let (mut missing, mut left_out) = (0, Vec::new());
        let mut must_read = has_percent || own.is_float() || selected.can_be_missing();
        while must_read {
            let mut counts = vec![0; search.as_ref().map_or(0, Search::counts_len)];
            missing = 0;
            selected.for_each_decoded(own.size(), false, |_, values, flags| {
                let (search, left_out, counts) = (search.as_ref(), &mut left_out, &mut counts[..]);
                missing += own.dispatch(Counter { values, flags, left_out, search, counts });
                Ok(())
            })?;
            if missing > 0 && format == ExportFormat::Npy {
                return Err(Error::input(format!(
                    "{missing} of its values are missing or NaN, and NPY cannot show that in {dtype}. \
                     Write a TIFF, which has a nodata value"
                )));
            }
            search.as_mut().map(|search| search.narrow(&counts)).transpose()?;
            must_read = search.as_ref().is_some_and(|search| !search.is_done());
        }
        let found = search.and_then(|search| search.quantiles(0));
        let end = |at: usize| match (self.0[at], &found) {
            (End::Value(value), _) => Ok(value),
            (End::Percent(_), Some(found)) => Ok(found[at]),
            (End::Percent(_), None) => Err(Error::input(format!(
                "it has no finite value for the percentiles of {RESCALE}"
            ))),
        };
        let (low, high, [least, greatest]) = (end(0)?, end(1)?, range_of(dtype));
        if !(low < high && (high - low).is_finite()) {
            return Err(Error::input(format!(
                "the ends of {RESCALE} are the values {low} and {high}, which leave no range to \
                 scale. Give other percentages, or values"
            )));
        }
        let nodata = (missing > 0).then(|| match dtype.is_signed_integer() {
            true => Value::Signed(least as i64),
            false => Value::Unsigned(greatest as u64),
        });
        let scale = (high - low) / (greatest - least);
        Ok(Scale { low, high, scale, offset: low - least * scale, dtype, nodata })
    }
}

/// Gives the number of values that are missing or NaN.
struct Counter<'a> {
    values: &'a [u8],
    flags: &'a [u8],
    left_out: &'a mut Vec<bool>,
    search: Option<&'a Search>,
    counts: &'a mut [u64],
}

impl ElementVisitor for Counter<'_> {
    type Output = usize;

    fn visit<T: Element>(self) -> usize {
        let (values, mut missing) = (elements::<T>(self.values), 0);
        self.left_out.clear();
        self.left_out.extend(values.iter().enumerate().map(|(at, value)| {
            let value = value.to_parts().0.float();
            let is_missing = value.is_nan() | self.flags.get(at).is_some_and(|&it| it != 0);
            missing += usize::from(is_missing);
            is_missing | value.is_infinite()
        }));
        if let Some(search) = self.search {
            search.count(values, Some(self.left_out), self.counts);
        }
        missing
    }
}

impl Scale {
    /// Makes integers of `values`. NaN becomes the nodata value.
    pub(super) fn apply(&self, values: &[f64], target: &mut [u8]) -> Result<()> {
        if self.nodata.is_none() && values.iter().fold(false, |any, it| any | it.is_nan()) {
            return Err(Error::input("its values have changed while they were exported"));
        }
        self.dtype.dispatch(Scaler { scale: self, values, target });
        Ok(())
    }
}

struct Scaler<'a> {
    scale: &'a Scale,
    values: &'a [f64],
    target: &'a mut [u8],
}

impl ElementVisitor for Scaler<'_> {
    type Output = ();

    fn visit<T: Element>(self) {
        let Scale { low, high, dtype, nodata, .. } = *self.scale;
        let ([least, greatest], nodata) = (range_of(dtype), nodata.map(Value::float));
        let floor = least + f64::from(nodata == Some(least));
        let ceiling = greatest - f64::from(nodata == Some(greatest));
        let (targets, nodata) = (elements_mut::<T>(self.target), nodata.unwrap_or_default());
        crate::simd::widely_vectorised(
            #[inline(always)]
            || {
                for (target, &value) in targets.iter_mut().zip(self.values) {
                    let steps =
                        ((value - low) / (high - low) * (greatest - least)).round_ties_even();
                    let whole = (least + steps).clamp(floor, ceiling);
                    let whole = if value.is_nan() { nodata } else { whole };
                    let parts = (Value::Signed(whole as i64), Value::Unsigned(0));
                    *target = T::from_parts(parts).unwrap_or_default();
                }
            },
        );
    }
}
