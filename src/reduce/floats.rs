//! Many [`BinnedSum`]s, each field in an array of its own so that vector instructions can add to them.

use std::io::{self, Read};

use super::binned::{BIN_BITS, BinnedSum, KEPT, special_of};
use super::packing::{pack, unpack};
use crate::array::{Buffer, elements, elements_mut, widely_vectorised};

/// Sums that are looked at together for a term that needs more than an addition.
const GROUP: usize = 64;

pub(super) struct FloatSums {
    floors: Vec<u8>,
    specials: Vec<u8>,
    /// All the sums' lowest digits, and then all their next ones.
    digits: Buffer,
}

/// A finite term's mantissa, the exponent of its lowest bit counted from the least, and the floor
/// that it asks for. A zero asks for none, and what is not finite for more than there can be.
#[inline(always)]
fn parts(term: f64) -> (u64, u64, u64) {
    let bits = term.to_bits();
    let biased = bits >> 52 & 0x7ff;
    let (mantissa, exponent) = (bits & ((1 << 52) - 1) | biased.min(1) << 52, biased.max(1) - 1);
    let floor = exponent / u64::from(BIN_BITS) + KEPT as u64 - 2;
    match biased {
        0x7ff => (0, exponent, u64::MAX),
        _ => (mantissa, exponent, if mantissa == 0 { 0 } else { floor }),
    }
}

impl FloatSums {
    pub(super) const BYTES_PER_SUM: usize = 2 + 8 * KEPT;

    pub(super) fn new(len: usize) -> Self {
        Self {
            floors: vec![0; len],
            specials: vec![0; len],
            digits: Buffer::zeroed(8 * KEPT * len),
        }
    }

    fn len(&self) -> usize {
        self.floors.len()
    }

    #[inline]
    fn get(&self, at: usize) -> BinnedSum {
        let digits = std::array::from_fn(|bin| elements(&self.digits)[bin * self.len() + at]);
        BinnedSum { floor: self.floors[at].into(), specials: self.specials[at].into(), digits }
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
                    let pairs = terms.iter().zip(&self.floors[start..]);
                    if pairs
                        .fold(false, |any, (&term, &floor)| any | (parts(term).2 > floor.into()))
                    {
                        self.make_room(start, terms);
                    }
                }
                let (floors, len) = (&self.floors[start..], self.len());
                for (bin, digits) in
                    (0..).zip(elements_mut::<i64>(&mut self.digits).chunks_mut(len))
                {
                    for ((digit, &term), &floor) in
                        digits[start..].iter_mut().zip(terms).zip(floors)
                    {
                        *digit += digit_of(term, bin + i64::from(floor));
                    }
                }
            },
        );
    }

    fn make_room(&mut self, start: usize, terms: &[f64]) {
        for (at, &term) in (start..).zip(terms) {
            match parts(term).2 {
                u64::MAX => self.specials[at] |= special_of(term) as u8,
                // Until it has a floor, a sum has no digits to move.
                floor if self.floors[at] == 0 => self.floors[at] = floor as u8,
                floor if floor > self.floors[at].into() => {
                    let mut sum = self.get(at);
                    sum.raise_floor(floor as u32);
                    self.set(at, sum);
                }
                _ => {}
            }
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for at in 0..self.len() {
            let mut sum = self.get(at);
            sum.merge(other.get(at));
            self.set(at, sum);
        }
    }

    pub(super) fn values(&self, values: &mut [f64]) {
        values.iter_mut().enumerate().for_each(|(at, value)| *value = self.get(at).value());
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

    pub(super) fn write_plain(&self, plain: &mut Vec<u8>) {
        (0..self.len()).for_each(|at| plain.extend(bytemuck::bytes_of(&self.get(at))));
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

/// What a term has in the bin of this number, with its sign. Nothing here branches.
#[inline(always)]
fn digit_of(term: f64, bin: i64) -> i64 {
    let (mantissa, exponent, _) = parts(term);
    let shift = exponent as i64 - (bin - (KEPT as i64 - 1)) * i64::from(BIN_BITS);
    let shifted = (mantissa << shift.clamp(0, 63)) >> (-shift).clamp(0, 63);
    let sign = term.to_bits() as i64 >> 63;
    (i64::from(shifted as u32) ^ sign) - sign
}
