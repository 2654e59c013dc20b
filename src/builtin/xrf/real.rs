//! A logarithm and an exponential without branches or tables, so that loops over them vectorise.
//!
//! They use only operations that IEEE 754 rounds exactly, so every processor gives the same bits.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
use std::ops::{Add, Div, Mul, Sub};

/// `f32` or `f64`.
pub(super) trait Real:
    Copy
    + Default
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    fn of(value: f64) -> Self;

    /// The natural logarithm of a normal number or of infinity; NaN at zero and below.
    fn ln(self) -> Self;

    /// The exponential, where that is a normal number; NaN for NaN and the infinities.
    fn exp(self) -> Self;

    fn finite_or_zero(self) -> Self;
}

/// The series of 2·atanh(s) / s, in powers of s².
const fn atanh_series<const N: usize>() -> [f64; N] {
    let (mut terms, mut k) = ([0.0; N], 0);
    while k < N {
        terms[k] = 2.0 / (2 * k + 1) as f64;
        k += 1;
    }
    terms
}

/// The series of 2^x.
const fn exp2_series<const N: usize>() -> [f64; N] {
    let (mut terms, mut k) = ([1.0; N], 1);
    while k < N {
        terms[k] = terms[k - 1] * LN_2 / k as f64;
        k += 1;
    }
    terms
}

/// Takes the terms, an even number, in pairs: that halves the chain of operations to wait for.
macro_rules! polynomial {
    ($float:ty, $terms:expr, $x:expr) => {{
        let (terms, x) = (const { &$terms }, $x);
        let mut k = terms.len() - 2;
        let mut sum = terms[k] as $float + terms[k + 1] as $float * x;
        while k > 0 {
            k -= 2;
            sum = sum * (x * x) + (terms[k] as $float + terms[k + 1] as $float * x);
        }
        sum
    }};
}

macro_rules! real {
    ($float:ty, $bits:ty, $ln_terms:literal, $exp_terms:literal) => {
        const _: () = {
            const FRACTION_BITS: u32 = <$float>::MANTISSA_DIGITS - 1;
            const ONE: $bits = (1.0 as $float).to_bits();
            /// Numbers near this one are whole, and their low bits count them.
            const WHOLE: $float = ((3 as $bits) << (FRACTION_BITS - 1)) as $float;

            impl Real for $float {
                #[inline(always)]
                fn of(value: f64) -> Self {
                    value as Self
                }

                #[inline(always)]
                fn ln(self) -> Self {
                    // self = 2^exponent · m, with m between √½ and √2.
                    const LEAST: $bits = (FRAC_1_SQRT_2 as $float).to_bits();
                    const BIAS: $float = WHOLE + (ONE >> FRACTION_BITS) as $float;
                    let bits = self.to_bits().wrapping_add(ONE - LEAST);
                    let exponent =
                        Self::from_bits(WHOLE.to_bits() + (bits >> FRACTION_BITS)) - BIAS;
                    let m = Self::from_bits((bits & ((1 << FRACTION_BITS) - 1)) + LEAST);
                    let s = (m - 1.0) / (m + 1.0);
                    let series = polynomial!($float, atanh_series::<$ln_terms>(), s * s);
                    let ln = exponent * LN_2 as Self + s * series;
                    let ln = if self < Self::INFINITY { ln } else { self };
                    if self > 0.0 { ln } else { Self::from_bits(!0) }
                }

                #[inline(always)]
                fn exp(self) -> Self {
                    let power = self * LOG2_E as Self;
                    let rounded = power + WHOLE;
                    let fraction = power - (rounded - WHOLE);
                    let scale = (rounded.to_bits() << FRACTION_BITS).wrapping_add(ONE);
                    Self::from_bits(scale)
                        * polynomial!($float, exp2_series::<$exp_terms>(), fraction)
                }

                #[inline(always)]
                fn finite_or_zero(self) -> Self {
                    if self.abs() < Self::INFINITY { self } else { 0.0 }
                }
            }
        };
    };
}
real!(f32, u32, 4, 8);
real!(f64, u64, 8, 12);

#[cfg(test)]
mod tests {
    use super::Real;

    #[test]
    fn they_agree_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let x = 100.0 * random.f64() - 20.0;
            assert!((Real::exp(x) / x.exp() - 1.0).abs() < 5e-14, "exp({x})");
            assert!((Real::ln(x.exp()) - x).abs() < 5e-14, "ln(exp({x}))");
            let (x, tolerance) = (x as f32, 3e-7 * (1.0 + x.abs() as f32));
            assert!((Real::exp(x) / x.exp() - 1.0).abs() < tolerance, "exp({x})");
            assert!((Real::ln(x.exp()) - x).abs() < tolerance, "ln(exp({x}))");
        }
    }

    #[test]
    fn special_values() {
        assert_eq!((Real::ln(1.0_f32), Real::exp(0.0_f32)), (0.0, 1.0));
        assert_eq!(Real::ln(f64::INFINITY), f64::INFINITY);
        assert!([-1.0, 0.0, f64::NAN].into_iter().all(|x| Real::ln(x).is_nan()));
        assert!([f32::INFINITY, f32::NAN].into_iter().all(|x| Real::exp(x).is_nan()));
    }
}
