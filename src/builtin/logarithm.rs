//! A natural logarithm within one unit in the last place. It has no branches and no tables, so it
//! runs in vector instructions, and gives the same bits on every processor.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

/// What ln 2 has beyond the nearest `f64`.
const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;

pub(super) trait Logarithm {
    /// Of a number above 0.
    fn logarithm(self) -> Self;
}

macro_rules! logarithms {
    ($($float:ty as $bits:ty, with $terms:literal;)*) => {$(
        impl Logarithm for $float {
            #[inline(always)]
            fn logarithm(self) -> Self {
                const FRACTION_BITS: u32 = <$float>::MANTISSA_DIGITS - 1;
                // So few bits that the product with any exponent is exact.
                const HIGH: $float = <$float>::from_bits((LN_2 as $float).to_bits() >> 12 << 12);
                const LOW: $float = (LN_2 - HIGH as f64 + LN_2_REST) as $float;
                // The number is 2^exponent × (1 + f), with 1 + f between √½ and √2.
                let (scale, scaled_by) = match self < Self::MIN_POSITIVE {
                    true => (1.0 / Self::EPSILON, FRACTION_BITS as i32),
                    false => (1.0, 0),
                };
                let bits = (self * scale).to_bits() as $bits;
                let exponent = bits.wrapping_sub((FRAC_1_SQRT_2 as Self).to_bits() as $bits) >> FRACTION_BITS;
                let f = Self::from_bits(bits.wrapping_sub(exponent << FRACTION_BITS) as _) - 1.0;
                let exponent = (exponent as i32 - scaled_by) as Self;
                // ln(1 + f) = 2 artanh s = 2s + s × tail, and 2s = f − f²/2 + s × f²/2.
                let (s, half_square, mut tail) = (f / (2.0 + f), 0.5 * f * f, 0.0);
                // A range that includes its end would not be unrolled, and so not be vectorised.
                for term in (1..$terms + 1).rev() {
                    tail = (tail + 2.0 / (2 * term + 1) as Self) * (s * s);
                }
                let small = half_square - (s * (half_square + tail) + exponent * LOW);
                if self == Self::INFINITY { self } else { exponent * HIGH + (f - small) }
            }
        }
    )*};
}

logarithms! {
    f32 as i32, with 5;
    f64 as i64, with 10;
}

#[cfg(test)]
mod tests {
    use super::Logarithm;
    use crate::simd::widely_vectorised;

    #[test]
    fn it_is_within_one_unit_and_the_same_in_vectors() {
        let spread = (1..f32::INFINITY.to_bits()).step_by(20_011);
        let near_one = (0.5_f32.to_bits()..2_f32.to_bits()).step_by(211);
        let values = Vec::from_iter(spread.chain(near_one).map(f32::from_bits));
        let mut found = values.clone();
        widely_vectorised(
            #[inline(always)]
            || found.iter_mut().for_each(|it| *it = it.logarithm()),
        );
        for (value, found) in values.into_iter().zip(found) {
            let exact = f64::from(value).ln();
            assert!(f64::from(found.next_down()) < exact && exact < f64::from(found.next_up()));
            assert_eq!(found.to_bits(), value.logarithm().to_bits());
        }
        assert_eq!([1.0, f64::INFINITY].map(f64::logarithm), [0.0, f64::INFINITY]);
    }
}
