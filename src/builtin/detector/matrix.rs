//! A sparse matrix that multiplies frames straight from their stored type.
//!
//! The order of all additions is fixed, so the bits do not depend on the processor.

use num_traits::AsPrimitive;

use crate::array::widely_vectorised;

/// Independent partial sums.
const LANES: usize = 16;
/// A row whose pixels lie in shorter runs than this, on average, is kept as a list of them.
const SHORT_RUN: usize = 12;
/// The most that a row takes for each pixel while it is built.
pub(super) const BUILDING_BYTES: usize = size_of::<(u32, f64)>();

/// A type that frames are read in.
pub(super) trait Pixel: Copy + AsPrimitive<f64> {
    fn sum(values: &[Self]) -> f64;
}

macro_rules! integers {
    ($($pixel:ty: $sum:ty),*) => {$(
        impl Pixel for $pixel {
            #[inline(always)]
            fn sum(values: &[Self]) -> f64 {
                // So few cannot overflow the narrow sum.
                let mut total = 0.0;
                for part in values.chunks(1 << 15) {
                    total += part.iter().fold(0, |sum: $sum, &value| sum + <$sum>::from(value)) as f64;
                }
                total
            }
        }
    )*};
}
integers!(u8: u32, u16: u32, u32: u64, i16: i32, i32: i64);

macro_rules! floats {
    ($($pixel:ty),*) => {$(
        impl Pixel for $pixel {
            #[inline(always)]
            fn sum(values: &[Self]) -> f64 {
                add_pairs(values, values, |value, _| value.as_())
            }
        }
    )*};
}
floats!(f32, f64);

/// The sum of `term` over two slices of one length.
#[inline(always)]
fn add_pairs<A: Copy, B: Copy>(first: &[A], second: &[B], term: impl Fn(A, B) -> f64) -> f64 {
    let ((firsts, first_rest), (seconds, second_rest)) =
        (first.as_chunks::<LANES>(), second.as_chunks::<LANES>());
    let (mut lanes, mut sum) = ([0.0; LANES], 0.0);
    for (a, b) in firsts.iter().zip(seconds) {
        for lane in 0..LANES {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    if !firsts.is_empty() {
        // Folding the lanes in sight of the loop above would keep it from being vectorised.
        let lanes = std::hint::black_box(lanes);
        let quarter = |at: usize| (lanes[at] + lanes[at + 8]) + (lanes[at + 4] + lanes[at + 12]);
        sum = (quarter(0) + quarter(2)) + (quarter(1) + quarter(3));
    }
    for (&a, &b) in first_rest.iter().zip(second_rest) {
        sum += term(a, b);
    }
    sum
}

/// Neighbouring pixels.
struct Run {
    start: u32,
    len: u32,
    weights: Weights,
}

enum Weights {
    Same(f64),
    /// From this place in the row's list.
    From(usize),
}

struct Row {
    runs: Vec<Run>,
    /// Pixels that lie apart, for the first of the weights.
    scattered: Vec<u32>,
    weights: Vec<f64>,
}

#[derive(Default)]
pub(super) struct Matrix(Vec<Row>);

impl Matrix {
    /// The rows give a frame's sum, and its sums weighted by `ys` and by `xs`.
    pub(super) fn of_moments(ys: &[f64], xs: &[f64]) -> Self {
        let lines = |weights: &dyn Fn(f64) -> Weights| Row {
            runs: (0..)
                .step_by(xs.len().max(1))
                .zip(ys)
                .map(|(start, &y)| Run { start, len: xs.len() as u32, weights: weights(y) })
                .collect(),
            scattered: Vec::new(),
            weights: xs.to_vec(),
        };
        Self(vec![
            lines(&|_| Weights::Same(1.0)),
            lines(&Weights::Same),
            lines(&|_| Weights::From(0)),
        ])
    }

    pub(super) fn rows(&self) -> usize {
        self.0.len()
    }

    /// `entries` are pixels, best in rising order, and their weights. Returns the row's bytes.
    pub(super) fn add_row(&mut self, entries: &[(u32, f64)]) -> usize {
        let runs = || entries.chunk_by(|a, b| a.0 + 1 == b.0);
        let mut row = Row { runs: Vec::new(), scattered: Vec::new(), weights: Vec::new() };
        if runs().count() * SHORT_RUN > entries.len() {
            (row.scattered, row.weights) = entries.iter().copied().unzip();
        } else {
            for run in runs() {
                let ((start, first), mut weights) = (run[0], Weights::From(row.weights.len()));
                match run.iter().all(|&(_, weight)| weight == first) {
                    true => weights = Weights::Same(first),
                    false => row.weights.extend(run.iter().map(|&(_, weight)| weight)),
                }
                row.runs.push(Run { start, len: run.len() as u32, weights });
            }
        }
        let bytes = row.runs.capacity() * size_of::<Run>()
            + row.scattered.capacity() * size_of::<u32>()
            + row.weights.capacity() * size_of::<f64>();
        self.0.push(row);
        bytes + 2 * size_of::<Row>()
    }

    /// Fills `products` with a value for each row.
    pub(super) fn multiply<P: Pixel>(&self, frame: &[P], products: &mut [f64]) {
        widely_vectorised(
            #[inline(always)]
            || {
                for (row, product) in self.0.iter().zip(products) {
                    let sum = row.times(frame);
                    // Which NaN an addition returns depends on the instructions.
                    *product = if sum.is_nan() { f64::NAN } else { sum };
                }
            },
        );
    }
}

impl Row {
    #[inline(always)]
    fn times<P: Pixel>(&self, frame: &[P]) -> f64 {
        let mut sum =
            add_pairs(&self.scattered, &self.weights[..self.scattered.len()], |pixel, weight| {
                frame[pixel as usize].as_() * weight
            });
        for Run { start, len, weights } in &self.runs {
            let values = &frame[*start as usize..][..*len as usize];
            sum += match *weights {
                Weights::Same(weight) => weight * P::sum(values),
                Weights::From(first) => {
                    add_pairs(values, &self.weights[first..][..values.len()], |a, b| a.as_() * b)
                }
            };
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_any_density_give_the_plain_product() {
        let mut rng = fastrand::Rng::with_seed(2);
        let frame: Vec<_> = (0..70_000).map(|_| rng.u16(60_000..)).collect();
        for (share, is_even) in
            [(1.0, true), (1.0, false), (0.98, true), (0.98, false), (0.3, false)]
        {
            let mut entry = |pixel| {
                let weight = if is_even { 2.0 } else { f64::from(rng.i8(..)) };
                (rng.f64() < share).then_some((pixel, weight))
            };
            let entries: Vec<_> = (0..frame.len() as u32).filter_map(&mut entry).collect();
            let (mut matrix, mut product) = (Matrix::default(), [0.0]);
            matrix.add_row(&entries);
            matrix.multiply(&frame, &mut product);
            let terms = entries.iter().map(|&(at, weight)| f64::from(frame[at as usize]) * weight);
            assert_eq!(product[0], terms.sum::<f64>());
        }
    }
}
