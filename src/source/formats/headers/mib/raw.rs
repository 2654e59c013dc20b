//! Merlin's raw mode, `R64`: pixels as the chips deliver them, in big-endian words of 64 bits.

use crate::array::DType;
use crate::error::{Error, Result};
use crate::source::storage::flat::Fixup;

/// For each of four chips that lie side by side in the file: whether it is in the image's lower
/// half, where it is turned around, and whether it is in the right half.
const QUAD: [(bool, bool); 4] = [(true, true), (true, false), (false, true), (false, false)];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source::formats::headers) struct RawFrame {
    /// Of a counter. One of 24 bits is stored as two images of 12, the high bits first.
    bits: usize,
    /// The rows and columns of a chip.
    chip: [usize; 2],
    is_quad: bool,
}

impl RawFrame {
    /// `layout` is such as `1x1` or `2x2G`, and `stored` the shape that the header gives.
    pub(super) fn new(
        bits: usize,
        (chips, layout): (usize, &str),
        stored @ [rows, width]: [usize; 2],
    ) -> Result<Self> {
        let is_quad = chips == 4 && layout.starts_with("2x2");
        let side_by_side = if is_quad { 4 } else { 1 } * if bits == 24 { 2 } else { 1 };
        let frame = Self { bits, chip: [rows, width / side_by_side], is_quad };
        let what = if ![1, 6, 12, 24].contains(&bits) {
            format!("counters of {bits} bits")
        } else if chips != 1 && !is_quad {
            format!("{chips} chips in the layout '{layout}'")
        } else if stored.contains(&0)
            || !width.is_multiple_of(side_by_side * 64 / frame.bits_in_image())
            || is_quad && rows != frame.chip[1]
        {
            format!("frames of {rows} by {width}")
        } else {
            return Ok(frame);
        };
        Err(Error::input(format!(
            "it is a MIB file in raw mode with {what}, which neither shardwise nor LiberTEM reads; \
             if that is no damage, record with raw mode off"
        )))
    }

    pub(super) fn shape(self) -> [usize; 2] {
        self.chip.map(|len| if self.is_quad { 2 * len } else { len })
    }

    pub(super) fn dtype(self) -> DType {
        match self.bits {
            12 => DType::U16,
            24 => DType::U32,
            _ => DType::U8,
        }
    }

    /// What a pixel takes in one stored image.
    fn bits_in_image(self) -> usize {
        if self.bits == 1 { 1 } else { 8 * self.dtype().size().min(2) }
    }

    pub(in crate::source::formats::headers) fn stored_bytes(self) -> usize {
        let pixels = self.shape().iter().product::<usize>();
        if self.bits == 1 { pixels / 8 } else { pixels * self.dtype().size() }
    }

    pub(in crate::source::formats::headers) fn decode(self, stored: &mut [u8], target: &mut [u8]) {
        // A word's first pixel is in its lowest bits.
        Fixup::Swap(8).apply(stored);
        let stored = &*stored;
        match self.bits {
            1 => self.arrange::<1>(target, |first, row| {
                let bytes = row.as_flattened_mut().as_chunks_mut().0;
                bytes.iter_mut().zip(&stored[first / 8..]).for_each(|(to, &it)| *to = spread(it));
            }),
            6 => self.arrange::<1>(target, |first, row| {
                row.copy_from_slice(&stored.as_chunks().0[first..][..row.len()]);
            }),
            12 => self.arrange::<2>(target, |first, row| {
                row.copy_from_slice(&stored.as_chunks().0[first..][..row.len()]);
            }),
            _ => self.arrange::<4>(target, |first, row| {
                let (high, low) = stored.as_chunks().0.split_at(stored.len() / 4);
                let value = |half: &[u8; 2]| u32::from(u16::from_ne_bytes(*half));
                for (to, (high, low)) in row.iter_mut().zip(high[first..].iter().zip(&low[first..]))
                {
                    *to = ((value(high) << 12) + value(low)).to_ne_bytes();
                }
            }),
        }
    }

    /// `fill` gets each row of each chip, with the number of its first pixel in the stored image.
    fn arrange<const SIZE: usize>(
        self,
        target: &mut [u8],
        fill: impl Fn(usize, &mut [[u8; SIZE]]),
    ) {
        let ([rows, columns], [height, width]) = (self.chip, self.shape());
        let (pixels, chips) =
            (target.as_chunks_mut().0, if self.is_quad { &QUAD } else { &QUAD[3..] });
        for row in 0..rows {
            for (chip, &(is_turned, is_right)) in chips.iter().enumerate() {
                let down = if is_turned { height - 1 - row } else { row };
                let own = &mut pixels[down * width + usize::from(is_right) * columns..][..columns];
                fill((row * chips.len() + chip) * columns, own);
                if is_turned {
                    own.reverse();
                }
            }
        }
    }
}

/// Each bit as a byte, the lowest first.
fn spread(bits: u8) -> [u8; 8] {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let own_bit_in_each = (u64::from(bits) * ONES) & 0x8040_2010_0804_0201;
    (((own_bit_in_each + 0x7f * ONES) >> 7) & ONES).to_le_bytes()
}
