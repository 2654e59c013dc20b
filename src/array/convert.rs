//! Conversion from the stored type to the one a process computes in.

use std::marker::PhantomData;

use super::{Buffer, DType, Element, ElementVisitor, Value, bytes_of, elements, elements_mut};
use crate::error::{Error, Result};

/// Refuses a conversion that would drop an imaginary part or a fraction.
pub(crate) fn check_conversion(from: DType, to: DType) -> Result<()> {
    let lost = if from.is_complex() && !to.is_complex() {
        "the imaginary parts"
    } else if from.part().is_float() && !to.part().is_float() {
        "the fractions"
    } else {
        return Ok(());
    };
    Err(Error::input(format!("it holds {from}, and reading it as {to} would lose {lost}")))
}

/// Converts elements. An integer that the target cannot hold is an error; floats round.
pub(crate) fn convert(from: DType, source: &[u8], to: DType, target: &mut [u8]) -> Result<()> {
    struct PickSource<'a>(&'a [u8], DType, &'a mut [u8]);
    struct PickTarget<'a, S>(&'a [u8], &'a mut [u8], PhantomData<S>);

    impl ElementVisitor for PickSource<'_> {
        type Output = Result<()>;
        fn visit<S: Element>(self) -> Result<()> {
            self.1.dispatch(PickTarget::<S>(self.0, self.2, PhantomData))
        }
    }

    impl<S: Element> ElementVisitor for PickTarget<'_, S> {
        type Output = Result<()>;
        fn visit<T: Element>(self) -> Result<()> {
            // Lossy pairs are refused earlier; this keeps their loops out of the binary.
            if const { S::DTYPE.is_complex() && !T::DTYPE.is_complex() }
                || const { S::DTYPE.part().is_float() && !T::DTYPE.part().is_float() }
            {
                return check_conversion(S::DTYPE, T::DTYPE);
            }
            let (source, target) = (elements::<S>(self.0), elements_mut::<T>(self.1));
            let mut index = 0;
            while index < source.len().min(target.len()) {
                match T::from_parts(source[index].to_parts()) {
                    Some(value) => target[index] = value,
                    None => return Err(out_of_range(&source[index], T::DTYPE)),
                }
                index += 1;
            }
            Ok(())
        }
    }

    if from == to {
        target.copy_from_slice(source);
        return Ok(());
    }
    from.dispatch(PickSource(source, to, target))
}

/// A number as one element of `dtype`, if that can hold it.
pub(crate) fn constant_bytes(value: f64, dtype: DType) -> Result<Buffer> {
    let mut element = Buffer::zeroed(dtype.size());
    match value as i64 {
        whole if whole as f64 == value => {
            convert(DType::I64, bytes_of(&[whole]), dtype, &mut element)?
        }
        _ => convert(DType::F64, bytes_of(&[value]), dtype, &mut element)?,
    }
    Ok(element)
}

#[cold]
fn out_of_range(value: &dyn std::fmt::Debug, to: DType) -> Error {
    Error::input(format!("the value {value:?} does not fit in {to}, the type that it is read as"))
}

/// Whether each element differs from 0, as in a mask.
pub(crate) fn nonzero(dtype: DType, bytes: &[u8], flags: &mut Vec<bool>) {
    struct Test<'a>(&'a [u8], &'a mut Vec<bool>);

    impl ElementVisitor for Test<'_> {
        type Output = ();
        fn visit<T: Element>(self) {
            self.1.extend(elements::<T>(self.0).iter().map(|&value| value != T::default()));
        }
    }

    flags.clear();
    dtype.dispatch(Test(bytes, flags));
}

impl Value {
    /// A key whose order is that of the values of one type. The sign of a zero counts.
    pub(crate) fn sort_key(self) -> u64 {
        const SIGN: u64 = 1 << 63;
        match self {
            Self::Unsigned(x) => x,
            Self::Signed(x) => x.cast_unsigned() ^ SIGN,
            Self::Float(x) if x.is_sign_negative() => !x.to_bits(),
            Self::Float(x) => x.to_bits() | SIGN,
        }
    }

    /// The inverse of [`Value::sort_key`], for a real type.
    pub(crate) fn from_sort_key(key: u64, dtype: DType) -> Self {
        const SIGN: u64 = 1 << 63;
        if dtype.is_float() {
            Self::Float(f64::from_bits(if key & SIGN == 0 { !key } else { key ^ SIGN }))
        } else if dtype.is_signed_integer() {
            Self::Signed((key ^ SIGN).cast_signed())
        } else {
            Self::Unsigned(key)
        }
    }
}

#[cfg(test)]
mod tests {
    use num_complex::Complex;

    use super::*;

    fn converted<S: Element, T: Element>(values: &[S]) -> Result<Vec<T>> {
        let mut target = Buffer::zeroed(values.len() * size_of::<T>());
        convert(S::DTYPE, bytes_of(values), T::DTYPE, &mut target)?;
        Ok(elements(&target).to_vec())
    }

    #[test]
    fn widening_keeps_values() {
        assert_eq!(converted::<i16, f32>(&[-3, 7]).unwrap(), [-3.0, 7.0]);
        assert_eq!(converted::<bool, u64>(&[true, false]).unwrap(), [1, 0]);
        assert_eq!(converted::<u64, i64>(&[1 << 62 | 1]).unwrap(), [1 << 62 | 1]);
        let wide = converted::<_, Complex<f64>>(&[Complex::new(2_i32, -5)]).unwrap();
        assert_eq!(wide, [Complex::new(2.0, -5.0)]);
    }

    #[test]
    fn nothing_is_lost_silently() {
        let message = |error: Error| error.to_string();
        assert!(message(converted::<i32, u8>(&[1, 256]).unwrap_err()).contains("256"));
        assert!(message(converted::<i8, u64>(&[-1]).unwrap_err()).contains("-1"));
        assert!(message(converted::<f32, i64>(&[1.0]).unwrap_err()).contains("fractions"));
        let complex = [Complex::new(1.0_f32, 0.0)];
        assert!(message(converted::<_, f64>(&complex).unwrap_err()).contains("imaginary"));
    }
}
