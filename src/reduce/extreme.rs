//! Minima and maxima as keys, where the greatest key wins.
//!
//! NaN beats everything and complex numbers compare by real part first, both as in NumPy.
//! Between values that are otherwise equal, -0 is less than +0, so that ties do not depend on order.

use super::Operation;
use crate::array::{DType, Element, Value};

pub(super) type Key = [u64; 2];

const NAN_KEY: Key = [u64::MAX; 2];

#[inline]
pub(super) fn key<T: Element>(operation: Operation, value: T) -> Key {
    let parts: [Value; 2] = value.to_parts().into();
    if parts.iter().any(|part| matches!(part, Value::Float(x) if x.is_nan())) {
        return NAN_KEY;
    }
    parts.map(|part| oriented(operation, part.sort_key()))
}

/// Whether `rival` wins against `key`. The sign of a real part of zero counts only after the
/// imaginary part.
#[inline]
pub(super) fn beats(dtype: DType, rival: Key, key: Key) -> bool {
    const ZEROS: [u64; 2] = [u64::MAX >> 1, 1 << 63];
    if dtype.part().is_float() && ZEROS.contains(&rival[0]) && ZEROS.contains(&key[0]) {
        return [rival[1], rival[0]] > [key[1], key[0]];
    }
    rival > key
}

pub(super) fn oriented(operation: Operation, key: u64) -> u64 {
    if operation == Operation::Min { !key } else { key }
}

/// The value behind a key. The key of no value at all, zeros, gives NaN or 0.
pub(super) fn value<T: Element>(operation: Operation, key: Key) -> T {
    let part = |key| match Value::from_sort_key(oriented(operation, key), T::DTYPE.part()) {
        Value::Float(x) if x.is_nan() => Value::Float(f64::NAN),
        value => value,
    };
    T::from_parts(key.map(part).into()).unwrap_or_default()
}

/// The value that every other one beats.
pub(super) fn identity<T: Element>(operation: Operation) -> T {
    let (part, least) = (T::DTYPE.part(), operation == Operation::Max);
    let unused_bits = 64 - 8 * part.size();
    let bound = if part.is_float() {
        Value::Float(if least { f64::NEG_INFINITY } else { f64::INFINITY })
    } else if part.is_signed_integer() {
        Value::Signed(if least { i64::MIN } else { i64::MAX } >> unused_bits)
    } else if part.is_unsigned_integer() {
        Value::Unsigned(if least { 0 } else { u64::MAX >> unused_bits })
    } else {
        Value::Unsigned((!least).into())
    };
    T::from_parts((bound, bound)).expect("a type holds its own bounds")
}
