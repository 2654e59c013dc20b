//! A sum of floats whose bits do not depend on the order of its terms.
//!
//! After Ahrens, Demmel and Nguyen's binned sums. The exponent range is cut into fixed bins of
//! 32 bits, and each term into one integer digit per bin. Digits add exactly. Only the four
//! highest bins in use are kept, and a bin kept at the end was kept all along, so every order
//! leaves the same state. That is at least 84 bits below the largest term, for 2^31 terms.

use bytemuck::{Pod, Zeroable};

pub(super) const BIN_BITS: u32 = 32;
pub(super) const KEPT: usize = 4;
/// Bin 0 lies far enough below the least subnormal that no bin's number is negative.
const LOWEST_EXPONENT: i32 = -1074 - (KEPT as i32 - 1) * BIN_BITS as i32;

const SAW_NAN: u32 = 1;
const SAW_PLUS_INFINITY: u32 = 2;
const SAW_MINUS_INFINITY: u32 = 4;

/// The bit of `specials` for a term, if it is not finite.
pub(super) fn special_of(term: f64) -> u32 {
    match term {
        f64::INFINITY => SAW_PLUS_INFINITY,
        f64::NEG_INFINITY => SAW_MINUS_INFINITY,
        _ if term.is_nan() => SAW_NAN,
        _ => 0,
    }
}

/// All zeros is the empty sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BinnedSum {
    /// The number of the lowest bin kept. A term spans three bins, and asks for one more below them.
    pub floor: u32,
    pub specials: u32,
    pub digits: [i64; KEPT],
}

impl BinnedSum {
    /// The kept bins' sum, rounded once.
    #[inline]
    pub(super) fn value(&self) -> f64 {
        match self.specials {
            0 => {}
            SAW_PLUS_INFINITY => return f64::INFINITY,
            SAW_MINUS_INFINITY => return f64::NEG_INFINITY,
            _ => return f64::NAN,
        }
        let [a, b, c, d] = self.digits.map(i128::from);
        let low = a + (b << BIN_BITS);
        let (high, low) = (c + (d << BIN_BITS) + (low >> 64), low as u64);
        // Past 128 bits, the lowest 40 shrink to one that says whether any was set.
        let dropped = if high.unsigned_abs() < 1 << 62 { 0 } else { 40 };
        let sticky = low & ((1 << dropped) - 1) != 0;
        let total = (high << (64 - dropped)) + i128::from(low >> dropped | u64::from(sticky));
        self.scaled(rounded(total), dropped)
    }

    /// Whether it is finite and fits in 128 bits, as a sum of up to a thousand terms does.
    #[inline(always)]
    pub(super) fn is_short(&self) -> bool {
        let [_, b, c, d] = self.digits;
        let beyond = (b.unsigned_abs() | c.unsigned_abs()) >> 61 | d.unsigned_abs() >> 30;
        (u64::from(self.specials) | beyond) == 0
    }

    /// The value of a short sum, in steps that vector instructions can take.
    #[inline(always)]
    pub(super) fn short_value(&self) -> f64 {
        let [a, b, c, d] = self.digits;
        let b = b.wrapping_add(a >> BIN_BITS);
        let low = u64::from(a as u32) | (b as u64) << BIN_BITS;
        let high = c.wrapping_add(b >> BIN_BITS).wrapping_add(d << BIN_BITS) as u64;
        let is_negative = high >> 63 == 1;
        let (high, low) = match is_negative {
            true => ((!high).wrapping_add(u64::from(low == 0)), low.wrapping_neg()),
            false => (high, low),
        };
        // The bits below the highest 64 shrink to one that says whether any was set.
        let dropped = (64 - u64::from(high.leading_zeros())) & 63;
        let sticky = (low << 1) << (63 - dropped) != 0;
        let kept = ((high << 1) << (63 - dropped) | low >> dropped | u64::from(sticky)) as f64;
        self.scaled(if is_negative { -kept } else { kept }, dropped as i32)
    }

    /// `total` counts in units of so many bits above the floor.
    #[inline(always)]
    fn scaled(&self, total: f64, bits: i32) -> f64 {
        let exponent = LOWEST_EXPONENT + (self.floor * BIN_BITS) as i32 + bits;
        let power_of_two = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
        total * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2)
    }
}

/// The same as `total as f64`, which is a slow call.
#[inline]
fn rounded(total: i128) -> f64 {
    let size = total.unsigned_abs();
    let dropped = 65_u32.saturating_sub(size.leading_zeros());
    let sticky = size.trailing_zeros() < dropped;
    let kept = ((size >> dropped) as i64 | i64::from(sticky)) as f64;
    (kept * f64::from_bits(u64::from(dropped + 1023) << 52)).copysign((total >> 64) as i64 as f64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_short_sum_has_the_same_value_either_way() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            // Few bits, so that many lie exactly between two floats, or just beside that.
            let digits = [0, 3, 3, 34].map(|least| match rng.u8(..3) {
                0 => rng.i64(-1..=1) << rng.u32(..62 - least),
                _ => rng.i64(..) >> rng.u32(least..64),
            });
            let sum = super::BinnedSum { floor: rng.u32(..66), specials: 0, digits };
            assert!(sum.is_short());
            assert_eq!(sum.short_value().to_bits(), sum.value().to_bits(), "{sum:?}");
        }
    }

    #[test]
    fn wide_integers_round_as_the_language_rounds_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            // Few bits, so that many lie exactly between two floats, or just beside that.
            let total = ((rng.i128(..) >> rng.u32(70..80)) << rng.u32(..70)) + rng.i128(-1..=1);
            for total in [total, total >> 60, 0, i128::MIN] {
                assert_eq!(super::rounded(total).to_bits(), (total as f64).to_bits(), "{total}");
            }
        }
    }
}
