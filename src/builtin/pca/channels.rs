//! Each channel's mean and scale, which the first pass finds.

use crate::prelude::*;

/// The decomposition is of `(value - centre) * scale`.
#[derive(Clone)]
pub(super) struct Channels {
    /// The rows are the means, the centres and the scales. A channel that is missing everywhere has
    /// a mean of NaN, and 0 for the others.
    pub table: ArcArray<f64, Ix2>,
}

impl Channels {
    /// `counts` gives the number of values in each sum, and `scale` the scale for a mean.
    pub(super) fn new(
        sums: ArrayView1<'_, f64>,
        counts: impl Fn(usize) -> usize,
        is_centred: bool,
        scale: impl Fn(f64) -> f64,
    ) -> Self {
        let mut table = Array2::zeros((3, sums.len()));
        for (at, mut column) in table.columns_mut().into_iter().enumerate() {
            if counts(at) == 0 {
                column[0] = f64::NAN;
                continue;
            }
            let mean = sums[at] / counts(at) as f64;
            (column[0], column[2]) = (mean, scale(mean));
            column[1] = if is_centred { mean } else { 0.0 };
        }
        Self { table: table.into_shared() }
    }

    fn row(&self, row: usize) -> &[f64] {
        self.table.row(row).to_slice().expect("C order")
    }

    pub(super) fn means(&self) -> &[f64] {
        self.row(0)
    }

    pub(super) fn centres(&self) -> &[f64] {
        self.row(1)
    }

    pub(super) fn scales(&self) -> &[f64] {
        self.row(2)
    }

    /// How many are not missing everywhere.
    pub(super) fn known(&self) -> usize {
        self.means().iter().filter(|mean| !mean.is_nan()).count()
    }

    /// Centred anew, on `rows` scaled rows that add up to `sums`. It also gives the part of their
    /// sum of squares that this takes away.
    pub(super) fn moved(&self, sums: ArrayView1<'_, f64>, rows: usize) -> (Self, f64) {
        let (mut table, mut squares) = (self.table.to_owned(), 0.0);
        for (mut column, sum) in table.columns_mut().into_iter().zip(sums) {
            let (old, scale) = (column[1], column[2]);
            if scale > 0.0 {
                let mean = old + sum / rows as f64 / scale;
                (column[0], column[1]) = (mean, mean);
                let step = (mean - old) * scale;
                squares += step * step * rows as f64;
            }
        }
        (Self { table: table.into_shared() }, squares)
    }
}
