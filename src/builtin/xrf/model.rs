//! A model matrix, factored once as A = Q·R.
//!
//! ‖A·x − d‖ is least where ‖R·x − Qᵀ·d‖ is, so each spectrum costs two matrix products and a
//! problem as small as the number of lines.

use nalgebra::DMatrix;
use ndarray::linalg::general_mat_mul;
use ndarray::prelude::*;

use super::nnls::Nnls;
use crate::simd::vectorised;

/// Far below rounding. A Gaussian's tails go on to subnormal numbers, which are very slow.
const NEGLIGIBLE: f64 = 1e-50;
/// The most that `ndarray` allocates for a matrix product.
const PRODUCT_BYTES: usize = 9 << 18;

pub(super) struct Model {
    /// Qᵀ and R, of the model with its columns divided by `lengths`.
    basis: Array2<f64>,
    triangle: Array2<f64>,
    lengths: Array1<f64>,
    nnls: Nnls,
}

impl Model {
    /// `matrix` is channels × lines, finite and not empty.
    pub(super) fn new(matrix: ArrayView2<'_, f64>) -> Self {
        let (channels, lines) = matrix.dim();
        let lengths = matrix.map_axis(Axis(0), length);
        let scaled = |channel, line| significant(matrix[[channel, line]] / lengths[line]);
        let factors = DMatrix::from_fn(channels, lines, scaled).qr();
        let (q, r) = factors.unpack();
        let basis = Array2::from_shape_fn((q.ncols(), channels), |(i, j)| significant(q[(j, i)]));
        let triangle = Array2::from_shape_fn(r.shape(), |at| significant(r[at]));
        Self { nnls: Nnls::new(triangle.view()), basis, triangle, lengths }
    }

    /// An upper bound on the memory, while factoring and while fitting `spectra` at a time.
    pub(super) fn bytes((channels, lines): (usize, usize), spectra: usize) -> usize {
        let values = (3 * channels + 3 * channels.min(lines) + 2 * spectra) * lines;
        values * size_of::<f64>() + PRODUCT_BYTES
    }

    pub(super) fn lines(&self) -> usize {
        self.lengths.len()
    }

    /// The columns that are zero in every channel, and so always get weight 0.
    pub(super) fn absent_lines(&self) -> impl Iterator<Item = usize> {
        (0..self.lines()).filter(|&line| self.lengths[line].is_infinite())
    }

    /// Finds the weights for each row of `spectra`, and subtracts the fit from it. Where there
    /// is no solution the weights are not finite.
    pub(super) fn fit(&mut self, spectra: &mut ArrayViewMut2<'_, f64>, weights: &mut [f64]) {
        let mut projections = Array2::zeros((spectra.nrows(), self.basis.nrows()));
        general_mat_mul(1.0, spectra, &self.basis.t(), 0.0, &mut projections);
        for (b, x) in projections.outer_iter().zip(weights.chunks_exact_mut(self.lines())) {
            let converged = vectorised(
                #[inline(always)]
                || self.nnls.solve(b.as_slice().expect("C order"), x),
            );
            if !converged {
                x.fill(f64::NAN);
            }
        }
        let shape = (spectra.nrows(), self.lines());
        let mut weights = ArrayViewMut::from_shape(shape, weights).expect("a row for each");
        general_mat_mul(-1.0, &weights.dot(&self.triangle.t()), &self.basis, 1.0, spectra);
        weights /= &self.lengths;
    }
}

/// A column's length. One too small for its weight to be a number gets infinity, and so weight 0.
fn length(column: ArrayView1<'_, f64>) -> f64 {
    let largest = column.fold(0.0, |largest, value| value.abs().max(largest));
    if largest < 1e-250 {
        return f64::INFINITY;
    }
    largest * column.fold(0.0, |sum, value| sum + significant(value / largest).powi(2)).sqrt()
}

fn significant(value: f64) -> f64 {
    if value.abs() < NEGLIGIBLE { 0.0 } else { value }
}
