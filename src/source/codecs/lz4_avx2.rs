//! An LZ4 block decoder for AVX2.
//!
//! Shuffled counts are mostly runs of a short pattern, which the library copies eight bytes at a
//! time, each waiting for the one before. Here a pattern is spread over a vector once, and stored.

use std::arch::x86_64::*;

/// A target that has this much room past what is decoded is filled without a slower ending.
const SLACK_BYTES: usize = 32;
const EXTENDED: usize = 15;

/// For each period below 16, which byte of the pattern each byte of a vector is.
static SPREAD: [[u8; 32]; 16] = {
    let (mut table, mut at) = ([[0; 32]; 16], 32);
    while at < 16 * 32 {
        table[at / 32][at % 32] = (at % 32 % (at / 32)) as u8;
        at += 1;
    }
    table
};

/// Returns how many bytes it has decoded, or `None` if the block is not valid or does not fit.
#[target_feature(enable = "avx2")]
pub(super) fn decode(mut source: &[u8], target: &mut [u8]) -> Option<usize> {
    let mut filled = 0;
    loop {
        let token = usize::from(*source.split_off_first()?);
        let literals = length(token >> 4, &mut source)?;
        let rest = target.get_mut(filled..)?;
        match (source.first_chunk::<16>(), rest.first_chunk_mut::<16>()) {
            (Some(from), Some(to)) if literals <= 16 => *to = *from,
            _ => rest.get_mut(..literals)?.copy_from_slice(source.get(..literals)?),
        }
        (source, filled) = (&source[literals..], filled + literals);
        let Some((&distance, after)) = source.split_first_chunk() else {
            return source.is_empty().then_some(filled);
        };
        source = after;
        let distance = usize::from(u16::from_le_bytes(distance));
        let end = filled + 4 + length(token & EXTENDED, &mut source)?;
        if !(1..=filled).contains(&distance) || end > target.len() {
            return None;
        }
        let quick_end = end.min(target.len().saturating_sub(SLACK_BYTES));
        if filled < quick_end {
            // SAFETY: the distance is within what is filled, and there is slack after `quick_end`.
            unsafe { repeat(target.as_mut_ptr().add(filled), distance, quick_end - filled) };
        }
        (quick_end.max(filled)..end).for_each(|at| target[at] = target[at - distance]);
        filled = end;
    }
}

#[inline(always)]
fn length(mut len: usize, source: &mut &[u8]) -> Option<usize> {
    let mut is_extended = len == EXTENDED;
    while is_extended {
        let more = *source.split_off_first()?;
        (len, is_extended) = (len + usize::from(more), more == u8::MAX);
    }
    Some(len)
}

/// Makes each of `len` bytes from `start` on a copy of the one `distance` before it.
///
/// # Safety
/// The buffer must reach `distance` bytes before `start`, and `len + SLACK_BYTES` bytes after it.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn repeat(start: *mut u8, distance: usize, len: usize) {
    // SAFETY: every access begins at most `distance` before `start`, and before `len` after it,
    // and is at most `SLACK_BYTES` long.
    unsafe {
        let (from, mut at) = (start.sub(distance), 0);
        if distance >= 32 {
            while at < len {
                _mm256_storeu_si256(start.add(at).cast(), _mm256_loadu_si256(from.add(at).cast()));
                at += 32;
            }
        } else if distance >= 16 {
            while at < len {
                _mm_storeu_si128(start.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
                at += 16;
            }
        } else {
            let (pattern, spread) = (_mm_loadu_si128(from.cast()), &SPREAD[distance]);
            let order = _mm256_loadu_si256(spread.as_ptr().cast());
            let vector = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(pattern), order);
            // The most whole periods that a vector holds, found without a division.
            let step = if usize::from(spread[31]) + 1 == distance {
                32
            } else {
                31 - usize::from(spread[31])
            };
            while at < len {
                _mm256_storeu_si256(start.add(at).cast(), vector);
                at += step;
            }
        }
    }
}
