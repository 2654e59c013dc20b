//! The Rust types that arrays can hold.

use std::fmt::Debug;

use half::f16;
use num_complex::Complex;

use super::DType;

/// A type that inputs can be read as and results stored in: `bool`, the integers, the floats
/// (with `f16`), and [`Complex`] of the floats and signed integers.
#[diagnostic::on_unimplemented(
    message = "an array cannot hold `{Self}`; use `bool`, a sized integer such as `u64`, a float or `Complex`"
)]
pub trait Element: Sealed + Copy + Default + PartialEq + Debug + Send + Sync + 'static {
    /// This type's name at run time.
    const DTYPE: DType;
}

/// Any element, held without loss. Conversions go through it, and it compiles away.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

/// What the crate needs of an element. It cannot be named outside, so neither can it be implemented.
#[doc(hidden)]
pub trait Sealed: bytemuck::NoUninit {
    fn cast(bytes: &[u8]) -> &[Self];
    fn cast_mut(bytes: &mut [u8]) -> &mut [Self];
    /// The real and the imaginary part.
    fn to_parts(self) -> (Value, Value);
    /// `None` if the value is out of this type's range.
    fn from_parts(parts: (Value, Value)) -> Option<Self>;
}

pub(crate) fn bytes_of<T: Element>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

/// Views bytes from a [`Buffer`](super::Buffer) as elements.
pub(crate) fn elements<T: Element>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { T::cast(bytes) }
}

pub(crate) fn elements_mut<T: Element>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { T::cast_mut(bytes) }
}

/// The bytes of `values`, unless they are `bool`s, for which not every byte is valid.
pub(crate) fn plain_bytes_mut<T: Element>(values: &mut [T]) -> Option<&mut [u8]> {
    if T::DTYPE == DType::Bool {
        return None;
    }
    // SAFETY: The trait is sealed, and every other element is one or two numbers with no padding,
    // for which any bytes are valid.
    Some(unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) })
}

macro_rules! element {
    ($rust:ty, $dtype:ident, $casts:path, |$this:ident| $to:expr, |$parts:pat_param| $from:expr) => {
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        impl Sealed for $rust {
            fn cast(bytes: &[u8]) -> &[Self] {
                use $casts as casts;
                casts::cast_slice(bytes)
            }

            fn cast_mut(bytes: &mut [u8]) -> &mut [Self] {
                use $casts as casts;
                casts::cast_slice_mut(bytes)
            }

            #[inline(always)]
            fn to_parts(self) -> (Value, Value) {
                let $this = self;
                $to
            }

            #[inline(always)]
            fn from_parts($parts: (Value, Value)) -> Option<Self> {
                $from
            }
        }
    };
}

const NO_IMAGINARY_PART: Value = Value::Unsigned(0);

macro_rules! integers {
    ($class:ident: $($rust:ty, $dtype:ident);*) => {$(
        element!($rust, $dtype, bytemuck, |x| (Value::$class(x.into()), NO_IMAGINARY_PART), |(re, _)| {
            match re {
                Value::Signed(x) => x.try_into().ok(),
                Value::Unsigned(x) => x.try_into().ok(),
                Value::Float(_) => None,
            }
        });
    )*};
}
integers!(Signed: i8, I8; i16, I16; i32, I32; i64, I64);
integers!(Unsigned: u8, U8; u16, U16; u32, U32; u64, U64);

macro_rules! floats {
    ($($rust:ty, $dtype:ident);*) => {$(
        element!($rust, $dtype, bytemuck, |x| (Value::Float(x.into()), NO_IMAGINARY_PART), |(re, _)| {
            use num_traits::AsPrimitive;
            Some(match re {
                Value::Signed(x) => x.as_(),
                Value::Unsigned(x) => x.as_(),
                Value::Float(x) => x.as_(),
            })
        });
    )*};
}
floats!(f16, F16; f32, F32; f64, F64);

macro_rules! complexes {
    ($($part:ty, $dtype:ident);*) => {$(
        element!(Complex<$part>, $dtype, bytemuck, |z| (z.re.to_parts().0, z.im.to_parts().0), |(re, im)| {
            let part = |value| <$part>::from_parts((value, NO_IMAGINARY_PART));
            Some(Complex::new(part(re)?, part(im)?))
        });
    )*};
}
complexes!(f16, ComplexF16; f32, ComplexF32; f64, ComplexF64);
complexes!(i8, ComplexI8; i16, ComplexI16; i32, ComplexI32; i64, ComplexI64);

#[inline(always)]
fn bool_from(parts: (Value, Value)) -> Option<bool> {
    u8::from_parts(parts).filter(|&byte| byte <= 1).map(|byte| byte == 1)
}

element!(bool, Bool, bytemuck::checked, |x| u8::from(x).to_parts(), |parts| bool_from(parts));

pub(crate) fn nan_or_zero<T: Element>() -> T {
    T::from_parts((Value::Float(f64::NAN), Value::Float(f64::NAN))).unwrap_or_default()
}

#[inline(always)]
#[expect(clippy::eq_op, reason = "only a NaN differs from itself")]
pub(crate) fn is_nan<T: Element>(value: T) -> bool {
    value != value
}
