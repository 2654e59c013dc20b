//! CBF's byte offset: each value is stored as its step from the one before, in as few bytes as
//! hold that. The least number of each width says that the next wider one follows.

use std::hint::select_unpredictable;

use num_traits::{AsPrimitive, WrappingAdd};

use super::damaged;
use crate::array::{Element, elements_mut};
use crate::error::Result;
use crate::simd::vectorised;

const ESCAPE: u8 = 0x80;
/// The bytes that are looked at together, one for each bit of a mask.
const WINDOW: usize = 64;
const LANES: usize = 16;
/// With more wide steps in a window, going through it value by value is faster.
const FEW_ESCAPES: u32 = 2;

/// The stream must give exactly the elements of `target`, which have `size` bytes each.
pub(super) fn decode(size: usize, source: &[u8], target: &mut [u8]) -> Result<usize> {
    let mut attempt = |widest| match size {
        1 => decode_as::<i8>(source, elements_mut(target), widest),
        2 => decode_as::<i16>(source, elements_mut(target), widest),
        4 => decode_as::<i32>(source, elements_mut(target), widest),
        _ => decode_as::<i64>(source, elements_mut(target), widest),
    };
    // CBFlib lets steps of 32 bits wrap around, and then writes even the least of them as it is.
    match attempt(8).or_else(|| if size == 4 { attempt(4) } else { None }) {
        Some(()) => Ok(target.len()),
        None => Err(damaged(format!("it does not give exactly {} values", target.len() / size))),
    }
}

/// Sums wrap around, so signed types serve for unsigned ones too.
fn decode_as<T>(mut source: &[u8], mut target: &mut [T], widest: usize) -> Option<()>
where
    T: Element + WrappingAdd + Default,
    i16: AsPrimitive<T>,
    i64: AsPrimitive<T>,
{
    vectorised(
        #[inline(always)]
        || {
            let mut value = T::default();
            while !target.is_empty() {
                if let (Some(bytes), Some(values)) =
                    (source.first_chunk(), target.first_chunk_mut())
                {
                    let (used, count) = decode_window(bytes, values, value);
                    value = values[..count].last().copied().unwrap_or(value);
                    (source, target) = (&source[used..], &mut std::mem::take(&mut target)[count..]);
                    if used >= WINDOW {
                        continue;
                    }
                }
                value = value.wrapping_add(&next_step(&mut source, widest)?.as_());
                *target.split_off_first_mut()? = value;
            }
            source.is_empty().then_some(())
        },
    )
}

/// Returns how many bytes it has used and how many values it has made. It may stop before a wide step.
#[inline(always)]
fn decode_window<T>(
    bytes: &[u8; WINDOW + 2],
    values: &mut [T; WINDOW],
    mut last: T,
) -> (usize, usize)
where
    T: Copy + WrappingAdd + 'static,
    i16: AsPrimitive<T>,
{
    let (blocks, mut escapes) = (bytes.as_chunks::<LANES>().0, 0_u64);
    for (number, block) in blocks.iter().enumerate() {
        escapes |= u64::from(lanes::escapes(block)) << (number * LANES);
    }
    if escapes.count_ones() <= FEW_ESCAPES {
        for (block, values) in blocks.iter().zip(values.as_chunks_mut::<LANES>().0) {
            let sums = lanes::running_sums(block);
            for lane in 0..LANES {
                values[lane] = last.wrapping_add(&sums[lane].as_());
            }
            last = values[LANES - 1];
        }
        return if escapes == 0 {
            (WINDOW, WINDOW)
        } else {
            [escapes.trailing_zeros() as usize; 2].into()
        };
    }
    // In noisy frames a branch on each step's width would often be foreseen wrongly.
    let (mut used, mut count) = (0, 0);
    while used < WINDOW {
        let is_wide = (escapes >> used) as usize & 1;
        let wide = i16::from_le_bytes([bytes[used + 1], bytes[used + 2]]);
        let step = select_unpredictable(is_wide == 1, wide, bytes[used].cast_signed().into());
        if step == i16::MIN {
            break;
        }
        last = last.wrapping_add(&step.as_());
        values[count % WINDOW] = last;
        (used, count) = (used + 1 + 2 * is_wide, count + 1);
    }
    (used, count)
}

#[inline(always)]
fn next_step(source: &mut &[u8], widest: usize) -> Option<i64> {
    macro_rules! take {
        ($($word:ty),*) => {$(
            let (bytes, rest) = source.split_first_chunk()?;
            let step = <$word>::from_le_bytes(*bytes);
            *source = rest;
            if step != <$word>::MIN || size_of::<$word>() == widest {
                return Some(step.into());
            }
        )*};
    }
    take!(i8, i16, i32, i64);
    None
}

#[cfg(target_arch = "x86_64")]
mod lanes {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{ESCAPE, LANES};

    #[inline(always)]
    pub(super) fn escapes(block: &[u8; LANES]) -> u16 {
        // SAFETY: every x86-64 processor has SSE2.
        unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(cast(*block), cast([ESCAPE; LANES]))) as u16 }
    }

    #[inline(always)]
    pub(super) fn running_sums(block: &[u8; LANES]) -> [i16; LANES] {
        // SAFETY: every x86-64 processor has SSE2.
        unsafe {
            let steps = cast(*block);
            let mut halves = [_mm_unpacklo_epi8(steps, steps), _mm_unpackhi_epi8(steps, steps)];
            for sums in &mut halves {
                *sums = _mm_srai_epi16::<8>(*sums);
                *sums = _mm_add_epi16(*sums, _mm_slli_si128::<2>(*sums));
                *sums = _mm_add_epi16(*sums, _mm_slli_si128::<4>(*sums));
                *sums = _mm_add_epi16(*sums, _mm_slli_si128::<8>(*sums));
            }
            let carried = _mm_shuffle_epi32::<0xff>(_mm_shufflehi_epi16::<0xff>(halves[0]));
            cast([halves[0], _mm_add_epi16(halves[1], carried)])
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod lanes {
    use super::{ESCAPE, LANES};

    #[inline(always)]
    pub(super) fn escapes(block: &[u8; LANES]) -> u16 {
        block.iter().rev().fold(0, |mask, &byte| mask << 1 | u16::from(byte == ESCAPE))
    }

    #[inline(always)]
    pub(super) fn running_sums(block: &[u8; LANES]) -> [i16; LANES] {
        let mut sum = 0;
        block.map(|step| {
            sum += i16::from(step.cast_signed());
            sum
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::{Buffer, elements};

    fn encoded(steps: &[i64]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &step in steps {
            for width in [1, 2, 4, 8] {
                let least = i64::MIN >> (64 - 8 * width);
                let fits = step > least && step <= !least;
                bytes.extend(&if fits { step } else { least }.to_le_bytes()[..width]);
                if fits {
                    break;
                }
            }
        }
        bytes
    }

    #[test]
    fn any_mixture_of_steps_adds_up_and_a_wrong_count_is_damage() {
        let mut rng = fastrand::Rng::with_seed(34);
        for _ in 0..300 {
            let (len, rarity) = (rng.usize(1..700), 1 << rng.u8(..9));
            let step = |_| match rng.u32(..rarity) {
                0 if rng.bool() => rng.choice([-128, 128, -32_768, -32_640, -1 << 31]).unwrap(),
                0 => rng.i64(..) >> rng.choice([1, 33, 49, 49, 49]).unwrap(),
                _ => rng.i64(-127..=127),
            };
            let steps = Vec::from_iter((0..len).map(step));
            let (stream, size) = (encoded(&steps), 1 << rng.u8(..4));
            let mut values = Buffer::zeroed(len * size);
            decode(size, &stream, &mut values).unwrap();
            let mut sum = 0_i64;
            for (step, value) in steps.iter().zip(values.chunks(size)) {
                sum = sum.wrapping_add(*step);
                assert_eq!(value, &sum.to_le_bytes()[..size]);
            }
            for wrong in [len - 1, len + 1] {
                assert!(decode(size, &stream, &mut Buffer::zeroed(wrong * size)).is_err());
            }
        }
    }

    #[test]
    fn the_least_step_of_32_bits_may_stand_for_itself() {
        let mut values = Buffer::zeroed(12);
        decode(4, &[5, 0x80, 0, 0x80, 0, 0, 0, 0x80, 1], &mut values).unwrap();
        assert_eq!(elements::<u32>(&values), [5, (1 << 31) + 5, (1 << 31) + 6]);
    }
}
