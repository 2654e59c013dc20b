//! Rice's code, as FITS uses it. After a tile's first value come the differences between neighbours,
//! in blocks. A block starts with how many low bits of each are stored plainly. The rest of a
//! difference comes before those bits, as so many zeros and a one.

use num_traits::AsPrimitive;

use crate::array::elements_mut;
use crate::error::{Error, Result};

/// At least so many bits of a word are the stream's, wherever in a byte it starts.
const WORD_BITS: u32 = 57;

/// Fills `target` with values of `size` bytes, which is 1, 2 or 4. The tile is the first `len`
/// bytes of `source`. Whatever follows those only saves time at the tile's end.
pub(super) fn decode(
    (source, len): (&[u8], usize),
    block_len: usize,
    (size, target): (usize, &mut [u8]),
) -> Result<()> {
    let mut bits = Bits { bytes: source, at: 0 };
    let is_valid = with_bit_instructions(
        #[inline(always)]
        || match size {
            1 => decode_as::<u8>(&mut bits, [3, 6], block_len, target),
            2 => decode_as::<u16>(&mut bits, [4, 14], block_len, elements_mut(target)),
            _ => decode_as::<u32>(&mut bits, [5, 25], block_len, elements_mut(target)),
        },
    );
    // There is no checksum, but damage seldom leaves the end where it was.
    let rest = source.get(bits.at.div_ceil(8)..len);
    if is_valid && rest.is_some_and(|rest| rest.iter().all(|&byte| byte == 0)) {
        return Ok(());
    }
    Err(Error::input("it is damaged (it is not valid Rice code)"))
}

/// Runs `kernel` with the instructions that count zeros and shift in one cycle, if there are such.
#[inline]
fn with_bit_instructions<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("lzcnt") && is_x86_feature_detected!("bmi2") {
        #[target_feature(enable = "lzcnt,bmi2")]
        fn with_them<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the processor has these instructions, as was just checked.
        return unsafe { with_them(kernel) };
    }
    kernel()
}

/// A block's code has `code_bits`, and one that would have `most_low` low bits holds whole differences.
#[inline(always)]
fn decode_as<T: Copy + 'static>(
    stream: &mut Bits<'_>,
    [code_bits, most_low]: [u32; 2],
    block_len: usize,
    target: &mut [T],
) -> bool
where
    u32: AsPrimitive<T>,
{
    // A copy stays in registers.
    let (mut bits, width) = (*stream, 8 * size_of::<T>() as u32);
    let mut last = bits.take(width);
    for block in target.chunks_mut(block_len) {
        let state = (&mut bits, &mut last);
        match state.0.take(code_bits).checked_sub(1) {
            None => block.fill(last.as_()),
            Some(low) if low > most_low => return false,
            Some(low) if low == most_low => {
                for value in block {
                    *value = advance(&mut last, bits.take(width)).as_();
                }
            }
            Some(low @ ..=2) => in_groups::<T, 8>(state, low, block),
            Some(low @ ..=9) => in_groups::<T, 4>(state, low, block),
            Some(low) => in_groups::<T, 2>(state, low, block),
        }
    }
    *stream = bits;
    true
}

/// Takes `N` differences from each word, with no branch between them. A group that turns out not
/// to fit in a word is decoded again, one by one.
#[inline(always)]
fn in_groups<T: Copy + 'static, const N: usize>(
    (bits, last): (&mut Bits<'_>, &mut u32),
    low: u32,
    block: &mut [T],
) where
    u32: AsPrimitive<T>,
{
    let (groups, rest) = block.as_chunks_mut::<N>();
    for group in groups {
        let (mut word, mut used, mut value) = (bits.word(), N as u32 * (low + 1), *last);
        for slot in group.iter_mut() {
            let zeros = word.leading_zeros();
            // This has the one that ends the zeros, too.
            let tail = (word.wrapping_shl(zeros) >> (63 - low)) as u32;
            *slot = advance(&mut value, (zeros.wrapping_sub(1) << low).wrapping_add(tail)).as_();
            // Neither shift waits for more than it must.
            (word, used) = ((word << (low + 1)).wrapping_shl(zeros), used + zeros);
        }
        if used <= WORD_BITS {
            (bits.at, *last) = (bits.at + used as usize, value);
        } else {
            for slot in group {
                *slot = advance(last, bits.difference(low)).as_();
            }
        }
    }
    for slot in rest {
        *slot = advance(last, bits.difference(low)).as_();
    }
}

/// Adds a difference whose lowest bit is its sign.
#[inline(always)]
fn advance(value: &mut u32, folded: u32) -> u32 {
    *value = value.wrapping_add((folded >> 1) ^ (folded & 1).wrapping_neg());
    *value
}

/// A place in a stream of bits, which goes on with zeros past its end.
#[derive(Clone, Copy)]
struct Bits<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Bits<'_> {
    /// The next bits, from the highest down.
    #[inline(always)]
    fn word(&self) -> u64 {
        #[cold]
        fn padded(bytes: &[u8], start: usize) -> [u8; 8] {
            std::array::from_fn(|at| bytes.get(start + at).copied().unwrap_or(0))
        }
        let start = self.at / 8;
        let bytes = match self.bytes.get(start..start + 8) {
            Some(bytes) => bytes.try_into().expect("there are eight"),
            None => padded(self.bytes, start),
        };
        u64::from_be_bytes(bytes) << (self.at % 8)
    }

    /// `count` is at most 32.
    #[inline(always)]
    fn take(&mut self, count: u32) -> u32 {
        let value = self.word() >> 32 >> (32 - count);
        self.at += count as usize;
        value as u32
    }

    #[inline(always)]
    fn difference(&mut self, low: u32) -> u32 {
        let start = self.at;
        while self.word() == 0 && self.at / 8 < self.bytes.len() {
            self.at += WORD_BITS as usize;
        }
        self.at += self.word().leading_zeros() as usize;
        let zeros = (self.at - start) as u32;
        (zeros.wrapping_sub(1) << low).wrapping_add(self.take(low + 1))
    }
}
