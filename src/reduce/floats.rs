//! Many [`BinnedSum`]s, each field in an array of its own so that vector instructions can add to them.

use std::io::{self, Read};

use super::binned::{BIN_BITS, BinnedSum, KEPT, special_of};
use super::packing::{pack, unpack};
use crate::array::{Buffer, elements, elements_mut, touch_pages};
use crate::simd::{fetch_ahead, widely_vectorised};

/// Sums that are worked on together, in registers and the first-level cache.
const GROUP: usize = 64;
/// How many sums ahead their digits are fetched.
const AHEAD: usize = 4 * GROUP;

pub(super) struct FloatSums {
    floors: Vec<u8>,
    specials: Vec<u8>,
    /// All the sums' lowest digits, and then all their next ones.
    digits: Buffer,
}

/// A finite term's mantissa, the exponent of its lowest bit counted from the least, and the floor
/// that it asks for. What is not finite counts as zero, which asks for none.
#[inline(always)]
fn parts(term: f64) -> (u64, u64, u64) {
    let bits = term.to_bits();
    let biased = bits >> 52 & 0x7ff;
    let (mantissa, exponent) = (bits & ((1 << 52) - 1) | biased.min(1) << 52, biased.max(1) - 1);
    let floor = exponent / u64::from(BIN_BITS) + KEPT as u64 - 2;
    match biased {
        0x7ff => (0, exponent, 0),
        _ => (mantissa, exponent, if mantissa == 0 { 0 } else { floor }),
    }
}

impl FloatSums {
    pub(super) const BYTES_PER_SUM: usize = 2 + 8 * KEPT;

    pub(super) fn new(len: usize) -> Self {
        let mut new = Self {
            floors: vec![0; len],
            specials: vec![0; len],
            digits: Buffer::zeroed(8 * KEPT * len),
        };
        touch_pages(&mut new.floors);
        touch_pages(&mut new.digits);
        new
    }

    fn len(&self) -> usize {
        self.floors.len()
    }

    #[inline]
    fn set(&mut self, at: usize, sum: BinnedSum) {
        (self.floors[at], self.specials[at]) = (sum.floor as u8, sum.specials as u8);
        let (len, digits) = (self.len(), elements_mut(&mut self.digits));
        (0..KEPT).for_each(|bin| digits[bin * len + at] = sum.digits[bin]);
    }

    /// Adds to the sums from `start` on.
    pub(super) fn add(&mut self, start: usize, terms: &[f64]) {
        widely_vectorised(
            #[inline(always)]
            || {
                for (start, terms) in (start..).step_by(GROUP).zip(terms.chunks(GROUP)) {
                    self.add_group(start, terms);
                }
            },
        );
    }

    /// Raises the floors from `start` on to those `wanted`, and returns them as they are then.
    #[inline(always)]
    fn raise_floors(&mut self, start: usize, wanted: impl Iterator<Item = u64>) -> [u64; GROUP] {
        let (mut floors, mut rises, len) = ([0; GROUP], [0; GROUP], GROUP.min(self.len() - start));
        let (own, mut most) = (&mut self.floors[start..][..len], 0);
        floors.iter_mut().zip(&*own).for_each(|(wide, &floor)| *wide = u64::from(floor));
        for ((floor, rise), wanted) in floors.iter_mut().zip(&mut rises).zip(wanted) {
            let raised = wanted.max(*floor);
            // Until it has a floor, a sum has no digits to move.
            *rise = if *floor == 0 { 0 } else { raised - *floor };
            (*floor, most) = (raised, most.max(*rise));
        }
        own.iter_mut().zip(&floors).for_each(|(own, &floor)| *own = floor as u8);
        for round in 0..most.min(KEPT as u64) {
            self.drop_lowest_bins(start, &rises[..len], round);
        }
        floors
    }

    #[inline(always)]
    fn add_group(&mut self, start: usize, terms: &[f64]) {
        let floors = self.raise_floors(start, terms.iter().map(|&term| parts(term).2));
        let is_finite = terms.iter().fold(true, |all, term| all & term.is_finite());
        if !is_finite {
            let specials = self.specials[start..].iter_mut().zip(terms);
            specials.for_each(|(special, &term)| *special |= special_of(term) as u8);
        }
        let (mut halves, mut used) = ([[0; GROUP]; 2], [0; 2]);
        let [lows, highs] = &mut halves;
        for (((low, high), &term), &floor) in lows.iter_mut().zip(highs).zip(terms).zip(&floors) {
            (*low, *high) = kept_bits(term, floor);
            used = [used[0] | *low, used[1] | *high];
        }
        let len = self.len();
        for (bin, digits) in elements_mut::<i64>(&mut self.digits).chunks_mut(len).enumerate() {
            let digit_of = |half: u64| i64::from((half >> (bin as u32 % 2 * BIN_BITS)) as u32);
            // Counts and single-precision terms leave whole bins alone, which spares their memory.
            if digit_of(used[bin / 2]) == 0 {
                continue;
            }
            if let Some(ahead) = digits.get(start + AHEAD..start + AHEAD + GROUP) {
                fetch_ahead(ahead);
            }
            for ((digit, &half), term) in
                digits[start..].iter_mut().zip(&halves[bin / 2]).zip(terms)
            {
                let sign = term.to_bits() as i64 >> 63;
                *digit += (digit_of(half) ^ sign) - sign;
            }
        }
    }

    /// Moves down the digits of the sums whose floor rises by more than `round`.
    #[inline(always)]
    fn drop_lowest_bins(&mut self, start: usize, rises: &[u64], round: u64) {
        let (len, mut above) = (self.len(), [0; GROUP]);
        for digits in elements_mut::<i64>(&mut self.digits).chunks_mut(len).rev() {
            for ((digit, above), &rise) in digits[start..].iter_mut().zip(&mut above).zip(rises) {
                (*digit, *above) = (if rise > round { *above } else { *digit }, *digit);
            }
        }
    }

    pub(super) fn merge(&mut self, mut other: Self) {
        widely_vectorised(
            #[inline(always)]
            || {
                for start in (0..self.len()).step_by(GROUP) {
                    let theirs = other.floors[start..].iter().map(|&floor| floor.into());
                    let floors = self.raise_floors(start, theirs);
                    other.raise_floors(start, floors.iter().copied());
                }
                self.specials.iter_mut().zip(&other.specials).for_each(|(own, more)| *own |= more);
                let digits = elements_mut::<i64>(&mut self.digits).iter_mut();
                digits.zip(elements::<i64>(&other.digits)).for_each(|(own, more)| *own += more);
            },
        );
    }

    pub(super) fn values(&self, values: &mut [f64]) {
        let digits = elements::<i64>(&self.digits);
        for (start, values) in (0..).step_by(GROUP).zip(values.chunks_mut(GROUP)) {
            let len = values.len();
            let bin = |bin: usize| &digits[bin * self.len() + start..][..len];
            let (floors, specials) = (&self.floors[start..][..len], &self.specials[start..][..len]);
            let all = bin(0).iter().zip(bin(1)).zip(bin(2)).zip(bin(3)).zip(floors).zip(specials);
            let sums = all.map(
                #[inline(always)]
                |(((((&a, &b), &c), &d), &floor), &specials)| BinnedSum {
                    floor: floor.into(),
                    specials: specials.into(),
                    digits: [a, b, c, d],
                },
            );
            let pairs = values.iter_mut().zip(sums.clone());
            let are_short = widely_vectorised(
                #[inline(always)]
                move || {
                    let mut are_short = true;
                    for (value, sum) in pairs {
                        (*value, are_short) = (sum.short_value(), are_short & sum.is_short());
                    }
                    are_short
                },
            );
            if !are_short {
                values.iter_mut().zip(sums).for_each(|(value, sum)| *value = sum.value());
            }
        }
    }

    pub(super) fn pack(&self, packed: &mut Vec<u8>) {
        packed.extend(&self.floors);
        packed.extend(&self.specials);
        elements(&self.digits).chunks(self.len()).for_each(|digits| pack(digits, true, packed));
    }

    /// Call it on new sums.
    pub(super) fn unpack(&mut self, mut packed: &[u8]) -> Option<()> {
        let len = self.len();
        self.floors.copy_from_slice(packed.split_off(..len)?);
        self.specials.copy_from_slice(packed.split_off(..len)?);
        let mut bins = elements_mut(&mut self.digits).chunks_mut(len);
        bins.try_for_each(|digits| unpack(&mut packed, true, digits))
    }

    /// Call it on new sums.
    pub(super) fn read_plain(&mut self, plain: &mut impl Read) -> io::Result<()> {
        for at in 0..self.len() {
            let mut sum = BinnedSum::default();
            plain.read_exact(bytemuck::bytes_of_mut(&mut sum))?;
            self.set(at, sum);
        }
        Ok(())
    }
}

/// The low and the high 64 bits that a term's size has in the bins from `floor` on. Nothing here branches.
#[inline(always)]
fn kept_bits(term: f64, floor: u64) -> (u64, u64) {
    let (mantissa, exponent, _) = parts(term);
    // At most 63, since the floor is at least what the term asks for.
    let shift = exponent as i64 - (floor as i64 - (KEPT as i64 - 1)) * i64::from(BIN_BITS);
    let (left, right) = (shift.clamp(0, 63), (-shift).clamp(0, 63));
    ((mantissa << left) >> right, (mantissa >> 1) >> (63 - left))
}
