//! Rows that share no pixel and have weights of 1, as thin rings do: each pixel names its row.
//!
//! Neighbours often add to the same sum, and each addition then waits for the last. So one pass
//! serves several frames, whose values lie side by side in a vector.

use num_traits::AsPrimitive;

use super::Pixel;

pub(super) const FRAMES_AT_ONCE: usize = 4;
/// Pixels that are worked on together, while they are in the first-level cache.
const BAND: usize = 256;

/// Fills `products` with `rows` sums for each frame.
#[inline(always)]
pub(super) fn multiply<P: Pixel>(labels: &[u16], rows: usize, frames: &[P], products: &mut [f64]) {
    const N: usize = FRAMES_AT_ONCE;
    let (pixels, mut values) = (labels.len(), [[P::default(); N]; BAND]);
    for (frames, products) in frames.chunks(N * pixels).zip(products.chunks_mut(N * rows)) {
        let (last, mut sums) = (frames.len() - pixels, vec![[0.0; N]; rows]);
        for (start, labels) in (0..).step_by(BAND).zip(labels.chunks(BAND)) {
            // The last frame fills the places that are left over.
            let line = |frame: usize| &frames[last.min(frame * pixels) + start..][..labels.len()];
            let lines = line(0).iter().zip(line(1)).zip(line(2)).zip(line(3));
            for (values, (((&a, &b), &c), &d)) in values.iter_mut().zip(lines) {
                *values = [a, b, c, d];
            }
            for (&label, values) in labels.iter().zip(&values) {
                let (place, values) = (&mut sums[usize::from(label)], *values);
                let mut sums = *place;
                for frame in 0..N {
                    sums[frame] += AsPrimitive::<f64>::as_(values[frame]);
                }
                *place = sums;
            }
        }
        for (frame, products) in products.chunks_mut(rows).enumerate() {
            products.iter_mut().zip(&sums).for_each(|(product, sums)| *product = sums[frame]);
        }
    }
}

/// As [`multiply`], for one frame of flags. Few are set, so it visits only those.
#[inline(always)]
pub(super) fn count(labels: &[u16], flags: &[u8], counts: &mut [f64]) {
    /// Moves the lowest bit of each byte into the highest byte.
    const GATHER_BITS: u64 = 0x0102_0408_1020_4080;
    let ((blocks, rest), (labels, rest_labels)) =
        (flags.as_chunks::<64>(), labels.as_chunks::<64>());
    counts.fill(0.0);
    for (flags, labels) in blocks.iter().zip(labels) {
        let mut set = 0_u64;
        for (at, &word) in flags.as_chunks::<8>().0.iter().enumerate() {
            set |= u64::from_le_bytes(word).wrapping_mul(GATHER_BITS) >> 56 << (8 * at);
        }
        while set != 0 {
            counts[usize::from(labels[set.trailing_zeros() as usize])] += 1.0;
            set &= set - 1;
        }
    }
    for (&flag, &label) in rest.iter().zip(rest_labels) {
        counts[usize::from(label)] += f64::from(flag);
    }
}
