//! Some rows of a unit, centred, scaled and filled a tile at a time, and their matrix products.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;

use super::block::{Block, panels};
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

/// Adds the rows of a tile to `sums`.
pub(super) fn add_rows(tile: ArrayView2<'_, f64>, sums: &mut [f64]) {
    let (values, mut own) = (tile.to_slice().expect("C order"), [0.0; TILE_COLUMNS]);
    widely_vectorised(
        #[inline(always)]
        || {
            for row in values.chunks_exact(sums.len()) {
                own.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            }
        },
    );
    sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
}

/// The sum of a tile's squares, with a weight for each row.
pub(super) fn weighted_squares(tile: ArrayView2<'_, f64>, weights: &[f64]) -> f64 {
    let (values, mut sums) = (tile.to_slice().expect("C order"), [0.0; TILE_COLUMNS]);
    widely_vectorised(
        #[inline(always)]
        || {
            for (row, weight) in values.chunks_exact(tile.ncols()).zip(weights) {
                sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value * value);
            }
        },
    );
    sums[..tile.ncols()].iter().sum()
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
    pub(super) fn fill_gaps(&mut self) -> Result<()> {
        let Some(search) = self.search else { return Ok(()) };
        if self.flags.is_empty() || search.model.count() == 0 {
            return Ok(());
        }
        self.filling = Some(Array2::zeros((self.is_used.len(), search.model.count())));
        let mut scores = self.project(Some(&search.model), |_, _| {})?;
        expect_scores(search, self.flags, &mut scores)?;
        self.filling = Some(scores);
        Ok(())
    }

    /// The dot product of each row with each of `vectors`, for which `None` is the identity.
    /// `look` gets every tile too.
    pub(super) fn project(
        &mut self,
        vectors: Option<&Block>,
        mut look: impl FnMut(Range<usize>, ArrayView2<'_, f64>),
    ) -> Result<Array2<f64>> {
        let mut scores =
            Array2::zeros((self.is_used.len(), vectors.map_or(self.len(), Block::count)));
        for panel in panels(self.len()) {
            let (first, vectors) =
                (panel.start, vectors.map(|it| it.part(panel.clone())).transpose()?);
            self.for_each_tile(panel, |columns, tile| {
                match &vectors {
                    Some(vectors) => {
                        let part =
                            vectors.slice(s![.., columns.start - first..columns.end - first]);
                        general_mat_mul(1.0, &tile, &part.t(), 1.0, &mut scores);
                    }
                    None => scores.slice_mut(s![.., columns.clone()]).assign(&tile),
                }
                look(columns, tile);
            })?;
        }
        Ok(scores)
    }

    /// Adds each row times its `scores` to `products`, which has a row for each column of those.
    pub(super) fn add_products(
        &mut self,
        scores: ArrayView2<'_, f64>,
        products: &mut ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        panels(self.len()).try_for_each(|panel| {
            self.for_each_tile(panel, |columns, tile| {
                let mut part = products.slice_mut(s![..scores.ncols(), columns]);
                general_mat_mul(1.0, &scores.t(), &tile, 1.0, &mut part);
            })
        })
    }

    fn len(&self) -> usize {
        self.values.len() / self.is_used.len()
    }

    fn for_each_tile(
        &mut self,
        panel: Range<usize>,
        mut visit: impl FnMut(Range<usize>, ArrayView2<'_, f64>),
    ) -> Result<()> {
        let model = match (self.search, &self.filling) {
            (Some(search), Some(_)) => Some(search.model.part(panel.clone())?),
            _ => None,
        };
        let (rows, buffer) = (self.is_used.len(), std::mem::take(&mut self.tile));
        for start in panel.clone().step_by(TILE_COLUMNS) {
            let columns = start..panel.end.min(start + TILE_COLUMNS);
            let tile = &mut buffer[..rows * columns.len()];
            let model = model.as_ref().map(|it| it.slice(s![.., start - panel.start..]));
            widely_vectorised(
                #[inline(always)]
                || self.scale(columns.clone(), model, tile),
            );
            let shape = (rows, columns.len());
            visit(columns, ArrayView2::from_shape(shape, tile).expect("it has that size"));
        }
        self.tile = buffer;
        Ok(())
    }

    /// `model` begins at the first of `columns`, and is there if it fills the gaps.
    #[inline(always)]
    fn scale(&self, columns: Range<usize>, model: Option<ArrayView2<'_, f64>>, tile: &mut [f64]) {
        let (len, width) = (self.len(), columns.len());
        let (centres, scales) =
            self.search.map_or((&[][..], &[][..]), |Search { channels, .. }| {
                (&channels.centres()[columns.clone()], &channels.scales()[columns.clone()])
            });
        for (row, scaled) in tile.chunks_exact_mut(width).enumerate() {
            let start = row * len + columns.start;
            let values = &self.values[start..][..width];
            match self.search {
                _ if !self.is_used[row] => scaled.fill(0.0),
                None => scaled.iter_mut().zip(values).for_each(|(to, &value)| *to = value.into()),
                Some(search) => {
                    let (centres, scales) = (&centres[..width], &scales[..width]);
                    for at in 0..width {
                        scaled[at] = (values[at].into() - centres[at]) * scales[at];
                    }
                    if let Some(flags) = self.flags.get(start..start + width) {
                        for gap in gaps_in(flags, scales) {
                            scaled[gap] = match self.filling.as_ref().zip(model) {
                                Some((scores, model)) => scores.row(row).dot(&model.column(gap)),
                                None => {
                                    let mean = search.channels.means()[columns.start + gap];
                                    (mean - centres[gap]) * scales[gap]
                                }
                            };
                        }
                    }
                }
            }
        }
    }
}
