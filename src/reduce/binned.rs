//! A sum of floats whose bits do not depend on the order of its terms.
//!
//! After Ahrens, Demmel and Nguyen's binned sums. The exponent range is cut into fixed bins of
//! 32 bits, and each term into one integer digit per bin. Digits add exactly. Only the four
//! highest bins in use are kept, and a bin kept at the end was kept all along, so every order
//! leaves the same state. That is at least 84 bits below the largest term, for 2^31 terms.

use bytemuck::{Pod, Zeroable};

const BIN_BITS: u32 = 32;
const KEPT: usize = 4;
/// Bin 0 lies far enough below the least subnormal that no bin's number is negative.
const LOWEST_EXPONENT: i32 = -1074 - (KEPT as i32 - 1) * BIN_BITS as i32;

const SAW_NAN: u32 = 1;
const SAW_PLUS_INFINITY: u32 = 2;
const SAW_MINUS_INFINITY: u32 = 4;

/// All zeros is the empty sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BinnedSum {
    /// The number of the lowest bin kept.
    floor: u32,
    specials: u32,
    digits: [i64; KEPT],
}

impl BinnedSum {
    #[inline]
    pub(super) fn add(&mut self, term: f64) {
        if term == 0.0 {
            return;
        }
        if !term.is_finite() {
            self.specials |= match term {
                f64::INFINITY => SAW_PLUS_INFINITY,
                f64::NEG_INFINITY => SAW_MINUS_INFINITY,
                _ => SAW_NAN,
            };
            return;
        }
        let bits = term.to_bits();
        let biased = (bits >> 52) as u32 & 0x7ff;
        let mantissa = bits & ((1 << 52) - 1) | u64::from(biased != 0) << 52;
        let exponent = biased.max(1) - 1;
        // The term spans three bins, and asks for one more below them.
        let floor = exponent / BIN_BITS + KEPT as u32 - 2;
        if floor > self.floor {
            self.raise_floor(floor);
        }
        // Signs and sizes are as good as random, so nothing here branches on them.
        let (shift, sign) = (exponent % BIN_BITS, bits as i64 >> 63);
        let above_lowest = mantissa >> (BIN_BITS - shift);
        let own = [mantissa << shift, above_lowest, above_lowest >> BIN_BITS];
        let mut digits = [0; 2 * KEPT];
        for (digit, own) in digits[1..].iter_mut().zip(own) {
            *digit = (i64::from(own as u32) ^ sign) - sign;
        }
        let dropped = KEPT.min((self.floor - floor) as usize);
        self.digits.iter_mut().zip(&digits[dropped..]).for_each(|(digit, more)| *digit += more);
    }

    pub(super) fn merge(&mut self, mut other: Self) {
        let floor = self.floor.max(other.floor);
        self.raise_floor(floor);
        other.raise_floor(floor);
        self.specials |= other.specials;
        self.digits.iter_mut().zip(other.digits).for_each(|(digit, more)| *digit += more);
    }

    fn raise_floor(&mut self, floor: u32) {
        let (old, dropped) = (self.digits, (floor - self.floor) as usize);
        self.digits = std::array::from_fn(|bin| old.get(bin + dropped).copied().unwrap_or(0));
        self.floor = floor;
    }

    /// The kept bins' sum, rounded once.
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
        let exponent = LOWEST_EXPONENT + (self.floor * BIN_BITS) as i32 + dropped;
        let power_of_two = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
        total as f64 * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(terms: &[f64]) -> BinnedSum {
        let mut sum = BinnedSum::default();
        terms.iter().for_each(|&term| sum.add(term));
        sum
    }

    #[test]
    fn one_term_comes_back_exactly() {
        let rng = &mut fastrand::Rng::with_seed(4);
        let random = (0..5000).map(|_| f64::from_bits(rng.u64(..))).filter(|x| !x.is_nan());
        for term in random.chain([f64::MAX, f64::MIN_POSITIVE, 5e-324, -5e-324, 0.0]) {
            assert_eq!(sum(&[term]).value(), term);
        }
    }

    #[test]
    fn order_and_grouping_leave_one_state() {
        let rng = &mut fastrand::Rng::with_seed(5);
        for spread in [1, 30, 300] {
            let mut term = || (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-spread..spread));
            let mut terms: Vec<_> = (0..300).map(|_| term()).collect();
            let expected = sum(&terms);
            for _ in 0..30 {
                rng.shuffle(&mut terms);
                let mut total = BinnedSum::default();
                terms.chunks(rng.usize(1..40)).for_each(|group| total.merge(sum(group)));
                assert_eq!(total, expected);
            }
        }
    }

    #[test]
    fn sums_of_integers_are_rounded_once() {
        let rng = &mut fastrand::Rng::with_seed(6);
        for _ in 0..300 {
            let terms: Vec<_> =
                (0..200).map(|_| i128::from(rng.i64(-1 << 52..1 << 52)) << rng.u32(..30)).collect();
            let floats: Vec<_> = terms.iter().map(|&term| term as f64).collect();
            assert_eq!(sum(&floats).value(), terms.iter().sum::<i128>() as f64);
        }
    }

    #[test]
    fn cancellation_and_specials() {
        assert_eq!(sum(&[1e20, 1.0, -1e20]).value(), 1.0);
        assert_eq!(sum(&[f64::MAX, f64::MAX, -f64::MAX]).value(), f64::MAX);
        assert_eq!(sum(&[f64::MAX, f64::MAX]).value(), f64::INFINITY);
        assert_eq!(sum(&[1.0, f64::NEG_INFINITY]).value(), f64::NEG_INFINITY);
        assert!(sum(&[f64::INFINITY, f64::NEG_INFINITY]).value().is_nan());
        assert!(sum(&[f64::NAN, 1.0]).value().is_nan());
    }
}
