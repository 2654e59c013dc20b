//! Telling by its value that an element is missing.

use std::fmt;
use std::str::FromStr;

use super::Declared;
use crate::array::{DType, Element, Numbers, Value, is_nan};
use crate::error::{Error, Result};
use crate::option::names::{FLAGS, INVALID, VALUES_STORED};

/// Elements that are tested together, while they are in the first-level cache.
pub(in crate::source) const BLOCK: usize = 1024;

/// A stored value that the user declares missing.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Invalid {
    Number(Value),
    Max,
}

impl FromStr for Invalid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("max") {
            return Ok(Self::Max);
        }
        let number = Numbers::parse(text).map(|it| Self::Number(it.values()[0]));
        number.ok_or_else(|| {
            Error::usage(format!("{INVALID} takes a number, max or nan, not '{text}'"))
        })
    }
}

/// As a job's identity stores it.
impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(value) => write!(f, "--invalid {value}"),
            Self::Max => f.write_str("--invalid max"),
        }
    }
}

/// All its values are such as the array's type can hold.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    equals: Vec<Value>,
    has_nan: bool,
    /// The least and the greatest valid value.
    bounds: [Option<Value>; 2],
    /// The ends of a range of missing values.
    range: Option<[Value; 2]>,
    /// Those that hold for the unpacked values.
    pub(in crate::source) physical_bounds: [Option<f64>; 2],
}

/// The value as a real or complex `dtype` holds it, or `None` if that cannot.
pub(super) fn held(value: Value, dtype: DType) -> Option<Value> {
    if dtype.part().is_float() {
        return Some(Value::Float(value.float()));
    }
    let (whole, [least, most]) = (value.integer()?, limits(dtype));
    let value = if least < 0 { Value::Signed(whole as i64) } else { Value::Unsigned(whole as u64) };
    (least..=most).contains(&whole).then_some(value)
}

/// Of an integer type.
pub(in crate::source) fn limits(dtype: DType) -> [i128; 2] {
    let count = if dtype == DType::Bool { 2 } else { 1 << (8 * dtype.part().size()) };
    if dtype.part().is_signed_integer() { [-count / 2, count / 2 - 1] } else { [0, count - 1] }
}

pub(super) fn largest(dtype: DType) -> Value {
    match dtype.part() {
        DType::F16 => Value::Float(half::f16::MAX.into()),
        DType::F32 => Value::Float(f32::MAX.into()),
        DType::F64 => Value::Float(f64::MAX),
        _ => Value::Unsigned(limits(dtype)[1] as u64),
    }
}

impl Rules {
    /// For values that are stored as `stored`, and seen in their true type.
    pub(in crate::source) fn new(
        declared: &Declared,
        stored: DType,
        invalid: &[Invalid],
    ) -> Result<Self> {
        declared.problem.clone().map_or(Ok(()), |it| {
            Err(Error::input(format!(
                "{it}; {VALUES_STORED} reads it as it is, and {FLAGS} or {INVALID} can then say \
                 what is missing"
            )))
        })?;
        let (dtype, mut rules) = (declared.true_type(stored), Self::default());
        let unsigned = |value: Value| match value.integer() {
            Some(whole @ ..0) if dtype != stored => {
                Value::Unsigned((whole + limits(dtype)[1] + 1) as u64)
            }
            _ => value,
        };
        let gap = (declared.has_gap_value && dtype.is_unsigned_integer()).then(|| largest(dtype));
        for value in
            [declared.values("_FillValue"), declared.values("missing_value"), Vec::from_iter(gap)]
                .concat()
        {
            rules.add(unsigned(value), dtype);
        }
        for &asked in invalid {
            let value = if let Invalid::Number(value) = asked { value } else { largest(dtype) };
            if !rules.add(value, dtype) {
                return Err(Error::usage(format!(
                    "{asked}: it is stored as {dtype}, which has no such value"
                )));
            }
        }
        rules.range = declared.missing_range.and_then(|ends| {
            let [least, most] = match dtype.is_float() {
                true => [f64::MIN, f64::MAX],
                false => limits(dtype).map(|it| it as f64),
            };
            let held = |end| held(Value::Float(end), dtype);
            Some([held(ends[0].max(least))?, held(ends[1].min(most))?])
        });
        let range = declared.values("valid_range");
        for (side, name) in ["valid_min", "valid_max"].into_iter().enumerate() {
            match range.get(side).copied().or(declared.values(name).pop()) {
                _ if dtype.is_complex() => {}
                Some(Value::Float(bound)) if declared.is_packed() && !dtype.is_float() => {
                    rules.physical_bounds[side] = Some(bound);
                }
                Some(Value::Float(bound)) if !dtype.is_float() => {
                    rules.bounds[side] =
                        held(Value::Float([bound.ceil(), bound.floor()][side]), dtype);
                }
                bound => rules.bounds[side] = bound.and_then(|it| held(unsigned(it), dtype)),
            }
            if let Some(limit) = declared.detector_limits[side] {
                rules.narrow(side, limit, dtype);
            }
        }
        Ok(rules)
    }

    /// Makes `limit` the least or the greatest valid value, unless the present one is stricter.
    fn narrow(&mut self, side: usize, limit: f64, dtype: DType) {
        let limit = if dtype.is_float() { limit } else { [limit.ceil(), limit.floor()][side] };
        let is_looser = |known: Value| [known.float() < limit, known.float() > limit][side];
        if self.bounds[side].is_none_or(is_looser) {
            self.bounds[side] = held(Value::Float(limit), dtype).or(self.bounds[side]);
        }
    }

    /// A value of `dtype` that no valid element has, if one is certain.
    pub(crate) fn free_value(&self, dtype: DType) -> Option<Value> {
        if dtype.part().is_float() {
            return Some(Value::Float(f64::NAN));
        }
        let (ends, bounds) = (limits(dtype), self.bounds.map(|it| it?.integer()));
        let is_outside = |side: usize| bounds[side].is_some_and(|bound| bound != ends[side]);
        let least = if is_outside(0) { held(Value::Signed(ends[0] as i64), dtype) } else { None };
        let outside = is_outside(1).then(|| largest(dtype)).or(least);
        if dtype == DType::Bool { None } else { self.equals.first().copied().or(outside) }
    }

    fn add(&mut self, value: Value, dtype: DType) -> bool {
        let value = held(value, dtype);
        match value {
            Some(Value::Float(nan)) if nan.is_nan() => self.has_nan = true,
            _ => self.equals.extend(value),
        }
        value.is_some()
    }

    pub(in crate::source) fn is_empty(&self) -> bool {
        let is_bounded = self.bounds.iter().any(Option::is_some)
            || self.physical_bounds.iter().any(Option::is_some);
        self.equals.is_empty() && !self.has_nan && !is_bounded && self.range.is_none()
    }

    /// Puts `blank` in place of the missing values in a block, and sets their `flags` to 1.
    #[inline(always)]
    pub(in crate::source) fn blank<T: Element>(
        &self,
        values: &mut [T],
        flags: Option<&mut [u8]>,
        blank: T,
    ) {
        let mut block = Block { values, flags, blank };
        let typed = |&value: &Value| T::from_parts((value, Value::Unsigned(0)));
        for missing in self.equals.iter().filter_map(typed) {
            block.blank_if(|value| value == missing);
        }
        if const { T::DTYPE.part().is_float() } && self.has_nan {
            block.blank_if(is_nan);
        }
        if const { !T::DTYPE.is_complex() } {
            if let Some([Some(low), Some(high)]) = self.range.map(|it| it.each_ref().map(typed)) {
                block.blank_if(|it| {
                    (it == low) | (it == high) | is_less(low, it) & is_less(it, high)
                });
            }
            if let Some(least) = self.bounds[0].as_ref().and_then(typed) {
                block.blank_if(|value| is_less(value, least));
            }
            if let Some(most) = self.bounds[1].as_ref().and_then(typed) {
                block.blank_if(|value| is_less(most, value));
            }
        }
    }
}

struct Block<'a, T> {
    values: &'a mut [T],
    flags: Option<&'a mut [u8]>,
    blank: T,
}

impl<T: Copy> Block<'_, T> {
    #[inline(always)]
    fn blank_if(&mut self, is_missing: impl Fn(T) -> bool) {
        let blank = self.blank;
        let test = |value: &mut T| {
            let is_missing = is_missing(*value);
            *value = if is_missing { blank } else { *value };
            u8::from(is_missing)
        };
        match &mut self.flags {
            Some(flags) => {
                for (value, flag) in self.values.iter_mut().zip(flags.iter_mut()) {
                    *flag |= test(value);
                }
            }
            None => {
                for value in self.values.iter_mut() {
                    test(value);
                }
            }
        }
    }
}

#[inline(always)]
fn is_less<T: Element>(a: T, b: T) -> bool {
    match (a.to_parts().0, b.to_parts().0) {
        (Value::Signed(a), Value::Signed(b)) => a < b,
        (Value::Unsigned(a), Value::Unsigned(b)) => a < b,
        (a, b) => a.float() < b.float(),
    }
}
