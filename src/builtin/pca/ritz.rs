//! The best estimates of the covariance's eigenvectors within a basis, after Rayleigh and Ritz.

use nalgebra::{DMatrix, SymmetricEigen};

use super::basis::orthonormalise;
use crate::prelude::*;

/// All vectors are rows of coordinates in the basis.
pub(super) struct Ritz {
    /// The covariance times each vector of the basis that has been multiplied. Those come first.
    images: Array2<f64>,
    /// The eigenvalues, from the greatest down.
    pub values: Vec<f64>,
    vectors: Array2<f64>,
    /// The part of each vector's image that lies along the rest of the basis.
    residuals: Array2<f64>,
}

/// Squares of eigenvalues may overflow, and `hypot` does not square.
fn length(vector: ArrayView1<'_, f64>) -> f64 {
    vector.fold(0.0, |length, &value| libm::hypot(length, value))
}

impl Ritz {
    /// The basis has `count` vectors. An image that is shorter goes on with zeros.
    pub(super) fn new(short_images: &[Vec<f64>], count: usize) -> Result<Self> {
        let known = short_images.len();
        let mut images = Array2::zeros((known, count));
        for (mut image, short) in images.rows_mut().into_iter().zip(short_images) {
            image.slice_mut(s![..short.len()]).assign(&aview1(short));
        }
        let matrix = DMatrix::from_fn(known, known, |i, j| images[[i.max(j), i.min(j)]]);
        let found = SymmetricEigen::try_new(matrix, f64::EPSILON, 1000 * known)
            .ok_or_else(|| Error::new("the eigenvalues of the covariance cannot be found"))?;
        let mut order = Vec::from_iter(0..known);
        order.sort_by(|&a, &b| found.eigenvalues[b].total_cmp(&found.eigenvalues[a]));
        let values = order.iter().map(|&at| found.eigenvalues[at].max(0.0)).collect();
        let vectors =
            Array2::from_shape_fn((known, known), |(i, j)| found.eigenvectors[(j, order[i])]);
        let residuals = vectors.dot(&images.slice(s![.., known..]));
        Ok(Self { images, values, vectors, residuals })
    }

    /// How far the image of a vector is from that vector times its eigenvalue.
    pub(super) fn residual(&self, at: usize) -> f64 {
        length(self.residuals.row(at))
    }

    /// The same for any vector within the part of the basis that has been multiplied.
    pub(super) fn residual_of(&self, vector: ArrayView1<'_, f64>, value: f64) -> f64 {
        let mut image = vector.slice(s![..self.values.len()]).dot(&self.images);
        image.scaled_add(-value, &vector);
        length(image.view())
    }

    /// The first `count` vectors, and their images in a basis of those and the rest of this one.
    pub(super) fn best(&self, count: usize) -> (Array2<f64>, Vec<Vec<f64>>) {
        let mut vectors = Array2::zeros((count, self.images.ncols()));
        vectors.slice_mut(s![.., ..self.values.len()]).assign(&self.vectors.slice(s![..count, ..]));
        let image = |at: usize| {
            let own = (0..count).map(|other| if other == at { self.values[at] } else { 0.0 });
            own.chain(self.residuals.row(at).iter().copied()).collect()
        };
        (vectors, (0..count).map(image).collect())
    }

    /// The first `count` vectors, with the rest of the basis after the last. One that is nearly
    /// right gives way to its image, which is as good as another round.
    pub(super) fn improved(&self, count: usize) -> Array2<f64> {
        let known = self.values.len();
        let mut vectors = Array2::zeros((count, self.images.ncols()));
        for (at, mut vector) in vectors.rows_mut().into_iter().enumerate() {
            if at >= known {
                vector[at] = 1.0;
                continue;
            }
            vector.slice_mut(s![..known]).assign(&self.vectors.row(at));
            if self.residual(at) < 1e-2 * self.values[at] {
                vector.slice_mut(s![known..]).assign(&(&self.residuals.row(at) / self.values[at]));
            }
        }
        orthonormalise(&mut vectors, [].into_iter(), 0).expect("it reads nothing");
        vectors
    }
}
