//! Estimating a position's missing values from its other ones.

use nalgebra::{DMatrix, DVector};

use super::block::panels;
use super::search::Search;
use crate::prelude::*;

/// Rows share a reading of the model, while their matrices have no more elements than this.
pub(super) const MATRICES_LEN: usize = 1 << 16;

/// The channels that are missing in a row and count elsewhere.
pub(super) fn gaps_in<'a>(
    flags: &'a [bool],
    scales: &'a [f64],
) -> impl Iterator<Item = usize> + 'a {
    // Most runs have none, and are passed over whole.
    const RUN: usize = 16;
    let runs = (0..).step_by(RUN).zip(flags.chunks(RUN)).filter(|(_, run)| **run != [false; RUN]);
    runs.flat_map(|(start, run)| start..start + run.len())
        .filter(|&at| flags[at] && scales[at] > 0.0)
}

/// Turns the scores of rows with zeros in their gaps into those that are to be expected of the whole
/// rows, as in probabilistic PCA.
pub(super) fn expect_scores(
    search: &Search,
    flags: &[bool],
    scores: &mut Array2<f64>,
) -> Result<()> {
    let (count, scales) = (scores.ncols(), search.channels.scales());
    let (at_once, mut column) = ((MATRICES_LEN / (count * count)).max(1), vec![0.0; count]);
    let batches = scores.axis_chunks_iter_mut(Axis(0), at_once);
    for (mut scores, flags) in batches.zip(flags.chunks(at_once * scales.len())) {
        let mut matrices = vec![None; scores.nrows()];
        for columns in panels(scales.len()) {
            let model = search.model.part(columns.clone())?;
            for (matrix, flags) in matrices.iter_mut().zip(flags.chunks(scales.len())) {
                for gap in gaps_in(&flags[columns.clone()], &scales[columns.clone()]) {
                    column.iter_mut().zip(model.column(gap)).for_each(|(to, &from)| *to = from);
                    let matrix = matrix.get_or_insert_with(|| DMatrix::<f64>::zeros(count, count));
                    for (entries, factor) in
                        matrix.as_mut_slice().chunks_exact_mut(count).zip(&column)
                    {
                        entries
                            .iter_mut()
                            .zip(&column)
                            .for_each(|(to, value)| *to -= factor * value);
                    }
                }
            }
        }
        for (matrix, scores) in matrices.into_iter().zip(scores.rows_mut()) {
            if let Some(matrix) = matrix {
                solve_for_scores(search, matrix, scores);
            }
        }
    }
    Ok(())
}

/// `matrix` is what a row's gaps take from the products of the components with each other. A component
/// counts the less, the nearer it is to the noise, so a few values cannot lead to wild ones.
fn solve_for_scores(search: &Search, mut matrix: DMatrix<f64>, mut scores: ArrayViewMut1<'_, f64>) {
    let (count, noise) = (scores.len(), search.progress.noise);
    for (at, &value) in search.progress.values.iter().enumerate() {
        let fills = at < search.progress.filling && value > noise;
        let damping = if fills { noise / (value - noise) } else { f64::INFINITY };
        matrix[(at, at)] += 1.0 + damping.clamp(1e-12, 1e12);
    }
    let mut expected = DVector::from_iterator(count, scores.iter().copied());
    match matrix.cholesky() {
        Some(factors) => factors.solve_mut(&mut expected),
        None => expected.fill(0.0),
    }
    scores.assign(&aview1(expected.as_slice()));
}

/// A position's total, if its gaps had the share of it that their channels have on average.
pub(super) fn expect_total(search: &Search, flags: &[bool], total: f64) -> f64 {
    let (mut seen, mut all) = (0.0, 0.0);
    for (&is_missing, &scale) in flags.iter().zip(search.channels.scales()) {
        let share = if scale > 0.0 { 1.0 / (scale * scale) } else { 0.0 };
        all += share;
        seen += if is_missing { 0.0 } else { share };
    }
    if seen > 0.0 { total * (all / seen) } else { 0.0 }
}
