//! Element types known at run time.

use std::fmt;
use std::str::FromStr;

use half::f16;
use num_complex::Complex;
use serde::{Deserialize, Serialize};

use super::Element;
use crate::error::{Error, Result};

/// Generic code to run on the Rust type behind a [`DType`]; see [`DType::dispatch`].
pub trait ElementVisitor {
    /// What the code returns.
    type Output;

    /// Runs with `T` as the element type.
    fn visit<T: Element>(self) -> Self::Output;
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $rust:ty),* $(,)?) => {
        /// The type of an array's elements. It prints and parses as NumPy's name for it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $(
                #[doc = concat!("`", $name, "`, in Rust `", stringify!($rust), "`.")]
                #[serde(rename = $name)]
                $variant,
            )*
        }

        impl DType {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            /// Calls `visitor` with the Rust type of these elements.
            pub fn dispatch<V: ElementVisitor>(self, visitor: V) -> V::Output {
                match self {
                    $(Self::$variant => visitor.visit::<$rust>(),)*
                }
            }

            /// Bytes per element.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$rust>(),)*
                }
            }

            const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

dtypes! {
    Bool "bool" bool,
    I8 "int8" i8,
    I16 "int16" i16,
    I32 "int32" i32,
    I64 "int64" i64,
    U8 "uint8" u8,
    U16 "uint16" u16,
    U32 "uint32" u32,
    U64 "uint64" u64,
    F16 "float16" f16,
    F32 "float32" f32,
    F64 "float64" f64,
    ComplexF16 "complex32" Complex<f16>,
    ComplexF32 "complex64" Complex<f32>,
    ComplexF64 "complex128" Complex<f64>,
    ComplexI8 "complex-int8" Complex<i8>,
    ComplexI16 "complex-int16" Complex<i16>,
    ComplexI32 "complex-int32" Complex<i32>,
    ComplexI64 "complex-int64" Complex<i64>,
}

impl DType {
    /// The type of a complex number's two parts; for any other type, itself.
    pub const fn part(self) -> Self {
        match self {
            Self::ComplexF16 => Self::F16,
            Self::ComplexF32 => Self::F32,
            Self::ComplexF64 => Self::F64,
            Self::ComplexI8 => Self::I8,
            Self::ComplexI16 => Self::I16,
            Self::ComplexI32 => Self::I32,
            Self::ComplexI64 => Self::I64,
            real => real,
        }
    }

    /// Whether the elements are complex, with float or integer parts.
    pub const fn is_complex(self) -> bool {
        self.part().size() != self.size()
    }

    /// Whether the elements are real floating-point numbers.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// Whether the elements are signed integers.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether the elements are unsigned integers.
    pub const fn is_unsigned_integer(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Itself, or where NumPy has no such type, a wider one that it has.
    pub(crate) const fn in_numpy(self) -> Self {
        match self {
            Self::ComplexF16 | Self::ComplexI8 | Self::ComplexI16 => Self::ComplexF32,
            Self::ComplexI32 | Self::ComplexI64 => Self::ComplexF64,
            known => known,
        }
    }

    /// The bytes of one element that was not computed: NaN, or 0 where there is no NaN.
    pub(crate) fn fill_bytes(self) -> Vec<u8> {
        let part = match self.part() {
            Self::F16 => f16::NAN.to_ne_bytes().to_vec(),
            Self::F32 => f32::NAN.to_ne_bytes().to_vec(),
            Self::F64 => f64::NAN.to_ne_bytes().to_vec(),
            integer => vec![0; integer.size()],
        };
        part.repeat(self.size() / part.len())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == text).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            Error::usage(format!("unknown type '{text}'; the types are {}", names.join(", ")))
        })
    }
}
