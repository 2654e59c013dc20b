//! A few real numbers with the type that they were stored in, as an attribute holds them.

use serde::{Deserialize, Serialize};

use super::{DType, Value};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Numbers {
    pub dtype: DType,
    /// Of an `i64`, a `u64` or an `f64` each, since JSON has no NaN.
    bits: Vec<u64>,
}

impl Numbers {
    pub(crate) fn signed(values: impl IntoIterator<Item = i64>) -> Self {
        Self { dtype: DType::I64, bits: values.into_iter().map(i64::cast_unsigned).collect() }
    }

    pub(crate) fn unsigned(values: impl IntoIterator<Item = u64>) -> Self {
        Self { dtype: DType::U64, bits: values.into_iter().collect() }
    }

    pub(crate) fn floats(values: impl IntoIterator<Item = f64>) -> Self {
        Self { dtype: DType::F64, bits: values.into_iter().map(f64::to_bits).collect() }
    }

    /// `None` unless there is a value, and `dtype` is a type of real numbers.
    pub(crate) fn of(dtype: DType, value: Option<Value>) -> Option<Self> {
        let bits = match value? {
            Value::Signed(value) => value.cast_unsigned(),
            Value::Unsigned(value) => value,
            Value::Float(value) => value.to_bits(),
        };
        (!dtype.is_complex() && dtype != DType::Bool).then(|| Self { dtype, bits: vec![bits] })
    }

    /// From elements of a type of real numbers, in this machine's byte order and at any address.
    pub(crate) fn of_elements(dtype: DType, bytes: &[u8]) -> Self {
        macro_rules! widened {
            ($constructor:ident, $stored:ty) => {
                Self::$constructor(
                    bytes.as_chunks().0.iter().map(|&it| <$stored>::from_ne_bytes(it).into()),
                )
            };
        }
        let wide = match dtype {
            DType::I8 => widened!(signed, i8),
            DType::I16 => widened!(signed, i16),
            DType::I32 => widened!(signed, i32),
            DType::I64 => widened!(signed, i64),
            DType::U8 => widened!(unsigned, u8),
            DType::U16 => widened!(unsigned, u16),
            DType::U32 => widened!(unsigned, u32),
            DType::U64 => widened!(unsigned, u64),
            DType::F16 => widened!(floats, half::f16),
            DType::F32 => widened!(floats, f32),
            DType::F64 => widened!(floats, f64),
            _ => unreachable!("{dtype} is no type of real numbers"),
        };
        Self { dtype, ..wide }
    }

    /// In the first of `i64`, `u64` and `f64` that holds them all.
    pub(crate) fn of_values(values: &[Value]) -> Self {
        fn whole<T: TryFrom<i128>>(values: &[Value]) -> Option<Vec<T>> {
            let exact = |value: &Value| match value {
                Value::Float(_) => None,
                _ => value.integer()?.try_into().ok(),
            };
            values.iter().map(exact).collect()
        }
        let integers = whole(values).map(Self::signed).or(whole(values).map(Self::unsigned));
        integers.unwrap_or_else(|| Self::floats(values.iter().map(|it| it.float())))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let whole = text
            .parse()
            .map(|it| Self::signed([it]))
            .or(text.parse().map(|it| Self::unsigned([it])));
        whole.ok().or_else(|| text.parse().ok().map(|it| Self::floats([it])))
    }

    /// The bytes of the first, which is an integer, in its own type.
    pub(crate) fn integer_bytes(&self) -> Vec<u8> {
        let (bytes, size) = (self.bits[0].to_ne_bytes(), self.dtype.size());
        bytes[if cfg!(target_endian = "big") { 8 - size } else { 0 }..][..size].to_vec()
    }

    pub(crate) fn values(&self) -> Vec<Value> {
        let value = |&bits: &u64| match self.dtype {
            dtype if dtype.is_float() => Value::Float(f64::from_bits(bits)),
            dtype if dtype.is_signed_integer() => Value::Signed(bits.cast_signed()),
            _ => Value::Unsigned(bits),
        };
        self.bits.iter().map(value).collect()
    }
}

impl Value {
    #[inline(always)]
    pub(crate) fn float(self) -> f64 {
        match self {
            Self::Signed(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// `None` unless it is a whole number.
    pub(crate) fn integer(self) -> Option<i128> {
        match self {
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Signed(value) => write!(f, "{value}"),
            Self::Unsigned(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
