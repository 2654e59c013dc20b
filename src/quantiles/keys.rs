//! Unsigned integers that are as wide as the values, and have their order. NaN lies at both ends.

use crate::array::{DType, Element, Value};

#[inline(always)]
pub(super) const fn bits_of(dtype: DType) -> u32 {
    8 * dtype.part().size() as u32
}

#[inline(always)]
pub(super) fn key_of<T: Element>(value: T) -> u64 {
    let (mut bytes, size) = ([0; 8], const { T::DTYPE.part().size() });
    bytes[..size].copy_from_slice(&bytemuck::bytes_of(&value)[..size]);
    let (bits, sign) = (u64::from_le_bytes(bytes), const { 1 << (bits_of(T::DTYPE) - 1) });
    if const { T::DTYPE.is_float() } {
        bits ^ if bits & sign == 0 { sign } else { sign | (sign - 1) }
    } else if const { T::DTYPE.is_signed_integer() } {
        bits ^ sign
    } else {
        bits
    }
}

#[inline(always)]
pub(super) fn value_of(key: u64, dtype: DType) -> Value {
    let sign = 1 << (bits_of(dtype) - 1);
    let float_bits = key ^ if key & sign == 0 { sign | (sign - 1) } else { sign };
    match dtype {
        DType::F16 => Value::Float(half::f16::from_bits(float_bits as u16).to_f64()),
        DType::F32 => Value::Float(f32::from_bits(float_bits as u32).into()),
        DType::F64 => Value::Float(f64::from_bits(float_bits)),
        _ if dtype.is_signed_integer() => Value::Signed(key.wrapping_sub(sign).cast_signed()),
        _ => Value::Unsigned(key),
    }
}
