//! A sparse matrix that multiplies frames straight from their stored type.
//!
//! The order of all additions is fixed, so the bits depend neither on the processor nor on how many
//! frames are multiplied together.

mod blocks;
mod labels;
mod moments;
mod scattered;

use std::ops::AddAssign;

use num_traits::AsPrimitive;

use self::blocks::{BlockRow, LANES};
pub(super) use self::moments::moments;
use self::scattered::Scattered;
use crate::simd::widely_vectorised;

/// The most that a row takes for each pixel while it is built.
pub(super) const BUILDING_BYTES: usize = size_of::<(u32, f64)>();
/// So many pixels cannot overflow a [`Pixel::Sum`].
const TERMS: usize = 1 << 15;

/// A type that frames are read in.
pub(super) trait Pixel: Copy + Default + AsPrimitive<f64> + AsPrimitive<Self::Sum> {
    /// The narrowest type, and so the fastest, to add them in.
    type Sum: Copy + Default + AddAssign + AsPrimitive<f64>;
    const IS_FLOAT: bool;

    /// The pixel where `mask` is -1, and 0 where that is 0. A comparison would be badly vectorised.
    fn masked(self, mask: i8) -> Self::Sum;
}

macro_rules! pixels {
    ($($pixel:ty: $sum:ty as $bits:ty),*) => {$(
        impl Pixel for $pixel {
            type Sum = $sum;
            const IS_FLOAT: bool = <$pixel as crate::Element>::DTYPE.is_float();

            #[inline(always)]
            fn masked(self, mask: i8) -> $sum {
                bytemuck::cast(bytemuck::cast::<$sum, $bits>(self.as_()) & <$bits>::from(mask))
            }
        }
    )*};
}
pixels!(u8: u32 as i32, u16: u32 as i32, i16: i32 as i32);
pixels!(u32: u64 as i64, i32: i64 as i64, f32: f64 as i64, f64: f64 as i64);

pub(super) struct Matrix {
    rows: usize,
    pixels: usize,
    /// The rows whose pixels lie together, with their numbers.
    in_blocks: Vec<(usize, BlockRow)>,
    scattered: Scattered,
    /// In place of those, each pixel's row.
    labels: Vec<u16>,
}

impl Matrix {
    /// It has no rows yet.
    pub(super) fn for_frames_of(pixels: usize) -> Self {
        Self {
            rows: 0,
            pixels,
            in_blocks: Vec::new(),
            scattered: Scattered::default(),
            labels: Vec::new(),
        }
    }

    /// Each pixel is in the row that it names, with a weight of 1. No more rows can be added.
    pub(super) fn of_labels(labels: Vec<u16>, rows: usize) -> Self {
        let pixels = labels.len();
        Self { rows, labels, ..Self::for_frames_of(pixels) }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    /// The numbers of frames that it is much faster on than on one, the best first.
    pub(super) fn best_groups(&self) -> &'static [usize] {
        match self.labels.is_empty() {
            false => &[labels::FRAMES_AT_ONCE, labels::FRAMES_AT_ONCE / 2],
            true if self.scattered.len() > self.pixels / 4 => {
                &[scattered::FRAMES_AT_ONCE, scattered::FRAMES_AT_ONCE / 2]
            }
            true => &[],
        }
    }

    /// What a thread needs for a moment to multiply by it.
    pub(super) fn working_bytes(&self) -> usize {
        match self.labels.is_empty() {
            true => self.scattered.working_bytes(),
            false => self.rows * size_of::<[f64; labels::FRAMES_AT_ONCE]>(),
        }
    }

    /// `entries` are pixels, in rising order, and their weights. Returns the row's bytes.
    pub(super) fn add_row(&mut self, entries: &[(u32, f64)]) -> usize {
        self.rows += 1;
        let Some(row) = BlockRow::of(entries, self.pixels) else {
            return self.scattered.add_row(self.rows - 1, entries);
        };
        let bytes = row.bytes();
        self.in_blocks.push((self.rows - 1, row));
        bytes
    }

    /// Fills `products` with a value for each of the frames and each row.
    pub(super) fn multiply<P: Pixel>(&self, frames: &[P], products: &mut [f64]) {
        if frames.is_empty() {
            return products.fill(0.0);
        }
        widely_vectorised(
            #[inline(always)]
            || {
                if !self.labels.is_empty() {
                    return labels::multiply(&self.labels, self.rows, frames, products);
                }
                self.scattered.multiply(frames, self.pixels, products, self.rows);
                for (frame, products) in
                    frames.chunks(self.pixels).zip(products.chunks_mut(self.rows))
                {
                    for (number, row) in &self.in_blocks {
                        products[*number] = row.times(frame);
                    }
                }
            },
        );
        // Which NaN an addition returns depends on the instructions.
        products.iter_mut().filter(|it| it.is_nan()).for_each(|it| *it = f64::NAN);
    }

    /// As [`Matrix::multiply`], for frames of flags.
    pub(super) fn count(&self, flags: &[bool], counts: &mut [f64]) {
        let flags: &[u8] = bytemuck::cast_slice(flags);
        if self.labels.is_empty() {
            return self.multiply(flags, counts);
        }
        for (flags, counts) in flags.chunks(self.pixels).zip(counts.chunks_mut(self.rows)) {
            labels::count(&self.labels, flags, counts);
        }
    }
}

#[inline(always)]
fn total<S: AsPrimitive<f64> + AddAssign>(lanes: [S; LANES]) -> f64 {
    // Folding the lanes in sight of the loop that fills them would keep that from being vectorised.
    let lanes = std::hint::black_box(lanes).map(AsPrimitive::<f64>::as_);
    let quarter = |at: usize| (lanes[at] + lanes[at + 8]) + (lanes[at + 4] + lanes[at + 12]);
    (quarter(0) + quarter(2)) + (quarter(1) + quarter(3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_any_density_give_the_plain_product() {
        let mut rng = fastrand::Rng::with_seed(2);
        for (pixels, count) in [(LANES * TERMS + 70, 1), (5000, 15), (17, 3), (3, 2)] {
            let frames: Vec<_> = (0..pixels * count).map(|_| rng.u16(60_000..)).collect();
            let (mut matrix, mut rows) = (Matrix::for_frames_of(pixels), Vec::new());
            for (share, is_even) in
                [(1.0, true), (1.0, false), (0.9, true), (0.9, false), (0.1, false), (0.0, true)]
            {
                let mut entry = |pixel| {
                    let weight = if is_even { 2.0 } else { f64::from(rng.i8(..)) };
                    (rng.f64() < share).then_some((pixel, weight))
                };
                rows.push(Vec::from_iter((0..pixels as u32).filter_map(&mut entry)));
                matrix.add_row(&rows[rows.len() - 1]);
            }
            let mut products = vec![f64::NAN; count * rows.len()];
            matrix.multiply(&frames, &mut products);
            let plain = frames.chunks(pixels).flat_map(|frame| {
                let term = |&(at, weight): &(u32, f64)| f64::from(frame[at as usize]) * weight;
                rows.iter().map(move |row| row.iter().map(term).sum::<f64>())
            });
            assert_eq!(products, Vec::from_iter(plain));
        }
    }

    #[test]
    fn a_pixel_that_is_listed_twice_counts_twice() {
        let mut entries = Vec::from_iter((0..64).map(|pixel| (pixel, 1.0)));
        entries.insert(5, (5, 1.0));
        let (mut matrix, mut product) = (Matrix::for_frames_of(64), [0.0]);
        matrix.add_row(&entries);
        matrix.multiply(&[1_u8; 64], &mut product);
        assert_eq!(product, [65.0]);
    }
}
