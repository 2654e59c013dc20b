//! Small non-negative least squares problems, by Lawson and Hanson's active set method.
//!
//! It works by orthogonal transformations, so nearly collinear columns lose no more digits than
//! they must.

use ndarray::ArrayView2;

/// A column closer than this to the span of those in use is taken to lie in it.
const DEPENDENT: f64 = 1e-13;

/// Minimises ‖A·x − b‖ over x ≥ 0, for one `A` whose columns have length 1 or 0.
pub(super) struct Nnls {
    /// The rows of `A`, each with room for its element of `b` at the end.
    original: Vec<f64>,
    width: usize,
    /// The same, transformed so that the columns in use are upper triangular.
    rows: Vec<f64>,
    in_use: Vec<usize>,
    /// One value for each column, or for each column in use.
    products: Vec<f64>,
    squares: Vec<f64>,
    trial: Vec<f64>,
}

impl Nnls {
    pub(super) fn new(matrix: ArrayView2<'_, f64>) -> Self {
        let with_room = matrix.outer_iter().flat_map(|row| row.into_iter().copied().chain([0.0]));
        let (original, width): (Vec<_>, _) = (with_room.collect(), matrix.ncols() + 1);
        let [products, squares, trial] = [(); 3].map(|()| vec![0.0; width]);
        let rows = original.clone();
        Self { original, width, rows, in_use: Vec::new(), products, squares, trial }
    }

    /// Returns whether it converged.
    #[inline(always)]
    pub(super) fn solve(&mut self, b: &[f64], x: &mut [f64]) -> bool {
        x.fill(0.0);
        // Scaling keeps the squares within range.
        let scale = b.iter().fold(f64::MIN_POSITIVE, |largest, b| largest.max(b.abs()));
        self.rows.copy_from_slice(&self.original);
        for (row, b) in self.rows.chunks_exact_mut(self.width).zip(b) {
            row[self.width - 1] = b / scale;
        }
        self.in_use.clear();
        let least_gain = 16.0 * f64::EPSILON * b.len() as f64;

        for _ in 0..30 * self.width {
            let Some(column) = self.most_useful_column(least_gain) else {
                x.iter_mut().for_each(|x| *x *= scale);
                return true;
            };
            self.take(column);
            while let Some(blocking) = self.advance(x) {
                self.release(blocking);
            }
        }
        false
    }

    /// The column that would shorten the residual most, with a positive weight.
    #[inline(always)]
    fn most_useful_column(&mut self, least_gain: f64) -> Option<usize> {
        let width = self.width;
        let (products, squares) = (&mut self.products[..width], &mut self.squares[..width]);
        products.fill(0.0);
        squares.fill(0.0);
        for row in self.rows[self.in_use.len() * width..].chunks_exact(width) {
            let residual = row[width - 1];
            for column in 0..width - 1 {
                products[column] += row[column] * residual;
                squares[column] += row[column] * row[column];
            }
        }
        let mut best = (None, least_gain);
        for column in 0..width - 1 {
            if products[column] > 0.0 && squares[column] > DEPENDENT * DEPENDENT {
                let gain = products[column] / squares[column].sqrt();
                if gain > best.1 {
                    best = (Some(column), gain);
                }
            }
        }
        best.0
    }

    /// Puts a column to use, with a reflection that clears it below the diagonal.
    #[inline(always)]
    fn take(&mut self, column: usize) {
        let width = self.width;
        let rows = &mut self.rows[self.in_use.len() * width..];
        let diagonal = -self.squares[column].sqrt().copysign(rows[column]);
        rows[column] -= diagonal;
        let factor = 1.0 / (diagonal * rows[column]);
        self.products.fill(0.0);
        for row in rows.chunks_exact(width) {
            add_multiple(&mut self.products, row[column], row);
        }
        for row in rows.chunks_exact_mut(width) {
            add_multiple(row, row[column] * factor, &self.products);
            row[column] = 0.0;
        }
        rows[column] = diagonal;
        self.in_use.push(column);
    }

    /// Moves `x` towards the unconstrained solution for the columns in use. If a weight reaches
    /// zero on the way, stops there and returns its place in `in_use`.
    #[inline(always)]
    fn advance(&mut self, x: &mut [f64]) -> Option<usize> {
        let trial = &mut self.trial[..self.in_use.len()];
        for (place, &column) in self.in_use.iter().enumerate().rev() {
            let row = &self.rows[place * self.width..][..self.width];
            let later = self.in_use.iter().zip(&*trial).skip(place + 1).rev();
            let known: f64 = later.map(|(&column, weight)| row[column] * weight).sum();
            trial[place] = (row[self.width - 1] - known) / row[column];
        }

        let shares = self.in_use.iter().zip(&*trial).enumerate().filter(|(_, (_, to))| **to < 0.0);
        let blocking = shares
            .map(|(place, (&column, to))| (place, x[column] / (x[column] - to)))
            .min_by(|a, b| a.1.total_cmp(&b.1));
        for (&column, &to) in self.in_use.iter().zip(&*trial) {
            let partly = |(_, share)| f64::max(x[column] + share * (to - x[column]), 0.0);
            x[column] = blocking.map_or(to, partly);
        }
        let (place, _) = blocking?;
        x[self.in_use[place]] = 0.0;
        Some(place)
    }

    /// Stops using a column, and restores the triangle with rotations.
    #[inline(always)]
    fn release(&mut self, place: usize) {
        self.in_use.remove(place);
        for (place, &column) in self.in_use.iter().enumerate().skip(place) {
            let pair = &mut self.rows[place * self.width..][..2 * self.width];
            let (upper, lower) = pair.split_at_mut(self.width);
            let length = (upper[column] * upper[column] + lower[column] * lower[column]).sqrt();
            let (cos, sin) = (upper[column] / length, lower[column] / length);
            for (upper, lower) in upper.iter_mut().zip(lower.iter_mut()) {
                (*upper, *lower) = (cos * *upper + sin * *lower, cos * *lower - sin * *upper);
            }
            lower[column] = 0.0;
        }
    }
}

#[inline(always)]
fn add_multiple(target: &mut [f64], factor: f64, row: &[f64]) {
    target.iter_mut().zip(row).for_each(|(target, value)| *target += factor * value);
}

#[cfg(test)]
mod tests {
    use ndarray::{Array1, Array2};

    use super::*;

    /// At the minimum, no weight can grow or shrink to advantage.
    #[test]
    fn solutions_meet_the_conditions_for_a_minimum() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..400 {
            let (rows, columns) = (random.usize(1..12), random.usize(1..12));
            let offset = [0.0, 0.5][random.usize(..2)];
            let mut a = Array2::from_shape_simple_fn((rows, columns), || random.f64() - offset);
            let twin = a.column(random.usize(..columns)).to_owned();
            a.column_mut(0).assign(&twin);
            for mut column in a.columns_mut() {
                column /= column.dot(&column).sqrt();
            }
            let b = Array1::from_shape_simple_fn(rows, || random.f64() - 0.3);

            let mut x = vec![f64::NAN; columns];
            assert!(Nnls::new(a.view()).solve(&b.to_vec(), &mut x));
            let x = Array1::from(x);
            for (&x, slope) in x.iter().zip((&b - a.dot(&x)).dot(&a)) {
                assert!(x >= 0.0 && slope < 1e-9 && (x == 0.0 || slope > -1e-9), "{a} {b}");
            }
        }
    }
}
