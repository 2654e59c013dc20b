//! Storing 64-bit words in as few bytes as their neighbours need. Sums of counts are mostly small.
//!
//! Each run of words is a byte that gives its width, and then that many planes of bytes, lowest first.

use super::RUN;
use crate::simd::widely_vectorised;

/// With `is_signed`, the sign becomes the lowest bit, so that small negative numbers are short too.
pub(super) fn pack(words: &[u64], is_signed: bool, packed: &mut Vec<u8>) {
    let (shift, mut folded) = (u32::from(is_signed), [0; RUN]);
    widely_vectorised(
        #[inline(always)]
        || {
            for run in words.chunks(RUN) {
                let (folded, mut used) = (&mut folded[..run.len()], 0);
                for (folded, &word) in folded.iter_mut().zip(run) {
                    *folded = word << shift ^ (word >> 63 & u64::from(shift)).wrapping_neg();
                    used |= *folded;
                }
                let width = 8 - used.leading_zeros() / 8;
                packed.push(width as u8);
                for plane in 0..width {
                    let start = packed.len();
                    packed.resize(start + folded.len(), 0);
                    for (byte, word) in packed[start..].iter_mut().zip(&*folded) {
                        *byte = (word >> (8 * plane)) as u8;
                    }
                }
            }
        },
    );
}

/// Fills `words` from the start of `packed`, and moves past that. `None` if it is too short.
pub(super) fn unpack(packed: &mut &[u8], is_signed: bool, words: &mut [u64]) -> Option<()> {
    widely_vectorised(
        #[inline(always)]
        || {
            for run in words.chunks_mut(RUN) {
                let width = packed.split_off_first().filter(|&&width| width <= 8)?;
                run.fill(0);
                for plane in 0..u32::from(*width) {
                    let bytes = packed.split_off(..run.len())?;
                    for (word, &byte) in run.iter_mut().zip(bytes) {
                        *word |= u64::from(byte) << (8 * plane);
                    }
                }
                if is_signed {
                    run.iter_mut().for_each(|word| *word = *word >> 1 ^ (*word & 1).wrapping_neg());
                }
            }
            Some(())
        },
    )
}
