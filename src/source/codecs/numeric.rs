//! The filters of numcodecs that change numbers, with NumPy's arithmetic.

use half::f16;

use super::cursor::Cursor;
use super::room;
use crate::array::DType;
use crate::error::Result;

/// An element type with a byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::source) struct NumberType {
    pub dtype: DType,
    pub big_endian: bool,
}

#[derive(Clone, Copy)]
enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    fn float(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}

impl NumberType {
    /// Parses NumPy's `<f4` or `float32`.
    pub(in crate::source) fn parse(text: &str) -> Option<Self> {
        let code = text.trim_start_matches(['<', '>', '|', '=']);
        let kind = |dtype: DType| match dtype {
            DType::Bool => Some('b'),
            DType::ComplexF32 | DType::ComplexF64 => Some('c'),
            _ if dtype.is_complex() => None,
            _ if dtype.is_float() => Some('f'),
            _ => Some(if dtype.is_signed_integer() { 'i' } else { 'u' }),
        };
        let dtype = DType::ALL.iter().copied().find(|&dtype| {
            let names =
                |kind| code == format!("{kind}{}", dtype.size()) || code == dtype.to_string();
            kind(dtype).is_some_and(names)
        })?;
        Some(Self { dtype, big_endian: text.starts_with('>') })
    }

    fn load(self, bytes: &[u8]) -> Number {
        let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bits =
            if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) };
        let unused = 64 - 8 * bytes.len();
        match self.dtype {
            DType::F16 => Number::Float(f16::from_bits(bits as u16).into()),
            DType::F32 => Number::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Number::Float(f64::from_bits(bits)),
            signed if signed.is_signed_integer() => {
                Number::Integer(((bits << unused).cast_signed() >> unused).into())
            }
            _ => Number::Integer(bits.into()),
        }
    }

    /// Integers wrap and floats round, as in `astype`.
    fn store(self, number: Number, bytes: &mut [u8]) {
        let bits: u64 = match (self.dtype, number) {
            (DType::Bool, _) => (number.float() != 0.0).into(),
            (DType::F16, _) => f16::from_f64(number.float()).to_bits().into(),
            (DType::F32, _) => (number.float() as f32).to_bits().into(),
            (DType::F64, _) => number.float().to_bits(),
            (_, Number::Integer(value)) => value as u64,
            (_, Number::Float(value)) => value as i128 as u64,
        };
        bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]);
        if self.big_endian {
            bytes.reverse();
        }
    }

    /// Rounds to this type if it is a float; NumPy divides integers in `f64`.
    fn round(self, value: f64) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_f64(value).into(),
            DType::F32 => (value as f32).into(),
            _ => value,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::source) enum Transform {
    Cast,
    Delta,
    ScaleOffset { scale: f64, offset: f64 },
}

/// A filter between two real types.
#[derive(Clone, Copy, Debug)]
pub(in crate::source) struct Numeric {
    pub transform: Transform,
    pub stored: NumberType,
    pub decoded: NumberType,
}

impl Numeric {
    pub(super) fn encoded_len(&self, len: usize) -> usize {
        len.div_ceil(self.decoded.dtype.size()) * self.stored.dtype.size()
    }

    pub(super) fn decode(&self, source: &[u8], target: &mut [u8]) -> Result<usize> {
        let Self { transform, stored, decoded } = *self;
        let source = source.chunks_exact(stored.dtype.size());
        let target = room(target, source.len() * decoded.dtype.size())?;
        // A running sum is kept in the wider of the two types.
        let wider = if stored.dtype.size() > decoded.dtype.size() { stored } else { decoded };
        let mut previous = None;
        for (from, to) in source.zip(target.chunks_exact_mut(decoded.dtype.size())) {
            let number = match (transform, previous, stored.load(from)) {
                (Transform::Cast, _, number) | (Transform::Delta, None, number) => number,
                (Transform::Delta, Some(Number::Integer(sum)), Number::Integer(step)) => {
                    Number::Integer(sum + step)
                }
                (Transform::Delta, Some(sum), step) => {
                    Number::Float(wider.round(sum.float() + step.float()))
                }
                (Transform::ScaleOffset { scale, offset }, _, number) => {
                    let scaled = stored.round(number.float() / stored.round(scale));
                    Number::Float(stored.round(scaled + stored.round(offset)))
                }
            };
            decoded.store(number, to);
            previous = Some(number);
        }
        Ok(target.len())
    }
}

/// The number of unused bits at the end, then the bits, highest first.
pub(super) fn unpack_bits(source: &[u8], target: &mut [u8]) -> Result<usize> {
    let mut source = Cursor(source);
    let unused = source.byte()?;
    let target = room(target, (8 * source.0.len()).saturating_sub(unused.into()))?;
    for (index, flag) in target.iter_mut().enumerate() {
        *flag = source.0[index / 8] >> (7 - index % 8) & 1;
    }
    Ok(target.len())
}
