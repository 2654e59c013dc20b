//! Rows whose pixels lie apart, as those of a diffractogram's bins do.
//!
//! Such a matrix is larger than a frame, and following it costs more than the arithmetic. So one
//! pass over it serves several frames, whose values lie side by side in a vector.

use num_traits::AsPrimitive;

use super::Pixel;

pub(super) const FRAMES_AT_ONCE: usize = 8;
/// Pixels that are worked on together, while they are in the first-level cache.
const BAND: usize = 256;

struct Entry {
    /// Among the scattered rows.
    row: u32,
    /// Within its band.
    pixel: u8,
    weight: f64,
}

#[derive(Default)]
pub(super) struct Scattered {
    /// Each row's number in the whole matrix.
    numbers: Vec<usize>,
    bands: Vec<Vec<Entry>>,
    len: usize,
}

impl Scattered {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn working_bytes(&self) -> usize {
        self.numbers.len() * size_of::<[f64; FRAMES_AT_ONCE]>()
    }

    /// Returns the bytes that it adds, with what the lists may have to spare.
    pub(super) fn add_row(&mut self, number: usize, entries: &[(u32, f64)]) -> usize {
        let (row, bands) = (self.numbers.len() as u32, self.bands.len());
        for &(pixel, weight) in entries {
            let band = pixel as usize / BAND;
            self.bands.resize_with(self.bands.len().max(band + 1), Vec::new);
            self.bands[band].push(Entry { row, pixel: pixel as u8, weight });
        }
        self.numbers.push(number);
        self.len += entries.len();
        2 * (entries.len() * size_of::<Entry>()
            + size_of_val(&self.bands[bands..])
            + size_of::<usize>())
    }

    /// Sets its own rows' places among the `rows` products of each frame.
    #[inline(always)]
    pub(super) fn multiply<P: Pixel>(
        &self,
        mut frames: &[P],
        pixels: usize,
        mut products: &mut [f64],
        rows: usize,
    ) {
        while !self.numbers.is_empty() && !frames.is_empty() {
            let done = match frames.len() / pixels {
                1 => self.multiply_first::<P, 1>(frames, pixels, products, rows),
                2..=4 => self.multiply_first::<P, 4>(frames, pixels, products, rows),
                _ => self.multiply_first::<P, FRAMES_AT_ONCE>(frames, pixels, products, rows),
            };
            (frames, products) = (&frames[done * pixels..], &mut products[done * rows..]);
        }
    }

    /// Takes up to `N` frames, and returns how many.
    #[inline(always)]
    fn multiply_first<P: Pixel, const N: usize>(
        &self,
        frames: &[P],
        pixels: usize,
        products: &mut [f64],
        rows: usize,
    ) -> usize {
        let count = N.min(frames.len() / pixels);
        let (mut sums, mut values) = (vec![[0.0; N]; self.numbers.len()], [[0.0; N]; BAND]);
        for (start, band) in (0..).step_by(BAND).zip(&self.bands) {
            let len = BAND.min(pixels - start);
            // The last frame fills the places that are left over.
            let lines: [&[P]; N] =
                std::array::from_fn(|it| &frames[it.min(count - 1) * pixels + start..][..len]);
            let mut gather = |pixel: usize| {
                for frame in 0..N {
                    values[pixel][frame] = AsPrimitive::<f64>::as_(lines[frame][pixel]);
                }
            };
            match band.len() < len {
                true => band.iter().for_each(|entry| gather(entry.pixel.into())),
                false => (0..len).for_each(gather),
            }
            for Entry { row, pixel, weight } in band {
                let (sums, values) = (&mut sums[*row as usize], values[usize::from(*pixel)]);
                for frame in 0..N {
                    sums[frame] += weight * values[frame];
                }
            }
        }
        for (&number, sums) in self.numbers.iter().zip(sums) {
            (0..count).for_each(|frame| products[frame * rows + number] = sums[frame]);
        }
        count
    }
}
