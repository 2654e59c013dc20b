//! Some rows of a unit, centred, scaled and filled a tile at a time, and their matrix products.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;

use super::gaps::{expect_scores, gaps_in};
use super::search::Search;
use crate::Element;
use crate::prelude::*;
use crate::simd::widely_vectorised;

/// A tile of so many rows and columns stays in the processor's cache.
pub(super) const TILE_ROWS: usize = 64;
pub(super) const TILE_COLUMNS: usize = 256;
/// Sums that are kept side by side, so that a loop vectorises.
const LANES: usize = 16;

pub(super) trait Value: Element + Into<f64> {}
impl Value for f32 {}
impl Value for f64 {}

/// The total of a row, and the least and the greatest of its values and 0.
pub(super) fn total_and_range<T: Value>(row: &[T]) -> (f64, f64, f64) {
    let (mut total, mut low, mut high) = ([0.0; LANES], [0.0; LANES], [0.0; LANES]);
    let (whole, rest) = row.as_chunks::<LANES>();
    let mut last = [T::default(); LANES];
    last[..rest.len()].copy_from_slice(rest);
    widely_vectorised(
        #[inline(always)]
        || {
            for part in [whole, &[last]] {
                for values in part {
                    for lane in 0..LANES {
                        let value: f64 = values[lane].into();
                        total[lane] += value;
                        low[lane] = if value < low[lane] { value } else { low[lane] };
                        high[lane] = if value > high[lane] { value } else { high[lane] };
                    }
                }
            }
        },
    );
    (total.iter().sum(), low.into_iter().fold(0.0, f64::min), high.into_iter().fold(0.0, f64::max))
}

pub(super) struct Rows<'a, T> {
    pub values: &'a [T],
    /// Empty unless there are gaps to fill.
    pub flags: &'a [bool],
    /// A row that has failed, or has no value at all, is taken as zeros.
    pub is_used: &'a [bool],
    /// In the first pass there is none, and the values stay as they are.
    pub search: Option<&'a Search>,
    /// For each row, the scores that fill its gaps. Without them a gap gets its channel's mean.
    pub filling: Option<Array2<f64>>,
    pub tile: &'a mut [f64],
}

impl<T: Value> Rows<'_, T> {
    /// Finds what belongs in the gaps, if the search has a model by now.
    pub(super) fn fill_gaps(&mut self) {
        let Some(search) = self.search else { return };
        if self.flags.is_empty() || search.model.is_empty() {
            return;
        }
        self.filling = Some(Array2::zeros((self.is_used.len(), search.model.nrows())));
        let mut scores = self.project(Some(search.model.view()), |_, _| {});
        let flags = self.flags.chunks_exact(search.model.ncols());
        for (scores, flags) in scores.rows_mut().into_iter().zip(flags) {
            expect_scores(search, flags, scores);
        }
        self.filling = Some(scores);
    }

    /// The dot product of each row with each of `vectors`, for which `None` is the identity.
    /// `look` gets every tile too.
    pub(super) fn project(
        &mut self,
        vectors: Option<ArrayView2<'_, f64>>,
        mut look: impl FnMut(Range<usize>, ArrayView2<'_, f64>),
    ) -> Array2<f64> {
        let count = vectors.map_or(self.len(), |it| it.nrows());
        let mut scores = Array2::zeros((self.is_used.len(), count));
        self.for_each_tile(|columns, tile| {
            match vectors {
                Some(vectors) => {
                    let part = vectors.slice(s![.., columns.clone()]);
                    general_mat_mul(1.0, &tile, &part.t(), 1.0, &mut scores);
                }
                None => scores.slice_mut(s![.., columns.clone()]).assign(&tile),
            }
            look(columns, tile);
        });
        scores
    }

    /// Adds each row times its `scores` to `products`, which has a row for each column of those.
    pub(super) fn add_products(
        &mut self,
        scores: ArrayView2<'_, f64>,
        products: &mut ArrayViewMut2<'_, f64>,
    ) {
        self.for_each_tile(|columns, tile| {
            let mut part = products.slice_mut(s![..scores.ncols(), columns]);
            general_mat_mul(1.0, &scores.t(), &tile, 1.0, &mut part);
        });
    }

    fn len(&self) -> usize {
        self.values.len() / self.is_used.len()
    }

    fn for_each_tile(&mut self, mut visit: impl FnMut(Range<usize>, ArrayView2<'_, f64>)) {
        let (rows, len) = (self.is_used.len(), self.len());
        let buffer = std::mem::take(&mut self.tile);
        for start in (0..len).step_by(TILE_COLUMNS) {
            let columns = start..len.min(start + TILE_COLUMNS);
            let tile = &mut buffer[..rows * columns.len()];
            for (row, scaled) in tile.chunks_exact_mut(columns.len()).enumerate() {
                self.scale(row, columns.clone(), scaled);
            }
            let shape = (rows, columns.len());
            visit(columns, ArrayView2::from_shape(shape, tile).expect("it has that size"));
        }
        self.tile = buffer;
    }

    fn scale(&self, row: usize, columns: Range<usize>, scaled: &mut [f64]) {
        if !self.is_used[row] {
            return scaled.fill(0.0);
        }
        let start = row * self.len() + columns.start;
        let values = &self.values[start..][..columns.len()];
        let Some(Search { channels, model, .. }) = self.search else {
            return widely_vectorised(
                #[inline(always)]
                || scaled.iter_mut().zip(values).for_each(|(to, &value)| *to = value.into()),
            );
        };
        let centres = &channels.centres()[columns.clone()];
        let scales = &channels.scales()[columns.clone()];
        widely_vectorised(
            #[inline(always)]
            || {
                for (((to, &value), centre), scale) in
                    scaled.iter_mut().zip(values).zip(centres).zip(scales)
                {
                    *to = (value.into() - centre) * scale;
                }
            },
        );
        let Some(flags) = self.flags.get(start..start + columns.len()) else { return };
        for gap in gaps_in(flags, scales) {
            let channel = columns.start + gap;
            scaled[gap] = match &self.filling {
                Some(scores) => scores.row(row).dot(&model.column(channel)),
                None => (channels.means()[channel] - centres[gap]) * scales[gap],
            };
        }
    }
}
