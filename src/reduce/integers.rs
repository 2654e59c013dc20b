//! Exact sums of 64-bit integers: a wrapping word for each, and the rare carries out of it.

use std::io::{self, Read};

use super::RUN;
use super::packing::{pack, unpack};
use crate::array::{Buffer, elements, elements_mut, touch_pages};
use crate::simd::widely_vectorised;

pub(super) struct IntegerSums {
    words: Buffer,
    carries: Carries,
}

/// How many times 2^64 a sum is more than its word.
enum Carries {
    /// One for each sum, or none while all are 0. Later terms may undo one.
    Signed(Vec<i32>),
    /// Only that of the first sum to have one, since that sum can never fit again.
    Unsigned(Option<(usize, i32)>),
}

#[inline(always)]
fn carry_out(is_signed: bool, sum: u64, term: u64) -> i32 {
    let before = sum.wrapping_sub(term);
    match is_signed {
        true if ((before ^ sum) & (term ^ sum)) >> 63 == 0 => 0,
        true => 1 - 2 * (term >> 63) as i32,
        false => (sum < term).into(),
    }
}

/// Adds with wrapping, and returns whether any sum has wrapped.
#[inline(always)]
pub(super) fn add_words(is_signed: bool, sums: &mut [u64], terms: &[u64]) -> bool {
    let (mut signed, mut unsigned) = (0, 0);
    for (sum, &term) in sums.iter_mut().zip(terms) {
        let before = std::mem::replace(sum, sum.wrapping_add(term));
        signed |= (before ^ *sum) & (term ^ *sum);
        unsigned |= before & term | (before | term) & !*sum;
    }
    (if is_signed { signed } else { unsigned }) >> 63 == 1
}

impl IntegerSums {
    pub(super) fn new(len: usize, is_signed: bool) -> Self {
        let carries = if is_signed { Carries::Signed(Vec::new()) } else { Carries::Unsigned(None) };
        let mut words = Buffer::zeroed(8 * len);
        touch_pages(&mut words);
        Self { words, carries }
    }

    fn is_signed(&self) -> bool {
        matches!(self.carries, Carries::Signed(_))
    }

    fn carry(&mut self, at: usize, more: i32) {
        match &mut self.carries {
            _ if more == 0 => {}
            Carries::Signed(all) => {
                all.resize(self.words.len() / 8, 0);
                all[at] += more;
            }
            Carries::Unsigned(Some((first, carry))) if *first == at => *carry += more,
            Carries::Unsigned(Some((first, _))) if *first < at => {}
            Carries::Unsigned(first) => *first = Some((at, more)),
        }
    }

    fn carries(&self) -> impl Iterator<Item = (usize, i32)> {
        let (all, first) = match &self.carries {
            Carries::Signed(all) => (&all[..], None),
            Carries::Unsigned(first) => (&[][..], *first),
        };
        all.iter().copied().enumerate().chain(first).filter(|&(_, carry)| carry != 0)
    }

    fn widen(&self, word: u64) -> i128 {
        if self.is_signed() { word.cast_signed().into() } else { word.into() }
    }

    /// Adds to the sums from `start` on.
    pub(super) fn add(&mut self, start: usize, terms: &[u64]) {
        let is_signed = self.is_signed();
        let sums = &mut elements_mut(&mut self.words)[start..];
        if widely_vectorised(
            #[inline(always)]
            || add_words(is_signed, sums, terms),
        ) {
            for (at, &term) in (start..).zip(terms) {
                self.carry(at, carry_out(is_signed, elements(&self.words)[at], term));
            }
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.add(0, elements(&other.words));
        other.carries().for_each(|(at, carry)| self.carry(at, carry));
    }

    /// The sums, or the first that does not fit in a word, with its place.
    pub(super) fn values(&self) -> Result<&[u8], (usize, i128)> {
        match self.carries().next() {
            None => Ok(&self.words),
            Some((at, carry)) => {
                Err((at, self.widen(elements(&self.words)[at]) + (i128::from(carry) << 64)))
            }
        }
    }

    pub(super) fn pack(&self, packed: &mut Vec<u8>) {
        pack(elements(&self.words), self.is_signed(), packed);
        for (at, carry) in self.carries() {
            packed.extend([(at as u32).to_le_bytes(), carry.to_le_bytes()].as_flattened());
        }
    }

    pub(super) fn add_packed(&mut self, mut packed: &[u8]) -> Option<()> {
        let (len, mut run) = (self.words.len() / 8, [0; RUN]);
        for start in (0..len).step_by(RUN) {
            let run = &mut run[..RUN.min(len - start)];
            unpack(&mut packed, self.is_signed(), run)?;
            self.add(start, run);
        }
        for &[at, carry] in packed.as_chunks::<4>().0.as_chunks().0 {
            let at = Some(u32::from_le_bytes(at) as usize).filter(|&at| at < len)?;
            self.carry(at, i32::from_le_bytes(carry));
        }
        Some(())
    }

    /// Each sum is an `i128`. Call it on new sums.
    pub(super) fn read_plain(&mut self, plain: &mut impl Read) -> io::Result<()> {
        for at in 0..self.words.len() / 8 {
            let mut bytes = [0; 16];
            plain.read_exact(&mut bytes)?;
            let sum = i128::from_le_bytes(bytes);
            elements_mut(&mut self.words)[at] = sum as u64;
            self.carry(at, (sum.wrapping_sub(self.widen(sum as u64)) >> 64) as i32);
        }
        Ok(())
    }
}
