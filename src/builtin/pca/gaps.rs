//! Estimating a position's missing values from its other ones.

use nalgebra::{DMatrix, DVector};

use super::search::Search;
use crate::prelude::*;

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

/// Turns the scores of a row with zeros in its gaps into those that are to be expected of the whole
/// row, as in probabilistic PCA. A component counts the less, the nearer it is to the noise, so a
/// few values cannot lead to wild ones.
pub(super) fn expect_scores(search: &Search, flags: &[bool], mut scores: ArrayViewMut1<'_, f64>) {
    let (count, noise) = (scores.len(), search.progress.noise);
    let mut matrix = DMatrix::<f64>::zeros(count, count);
    let (entries, mut has_gaps) = (matrix.as_mut_slice(), false);
    let mut column = vec![0.0; count];
    for gap in gaps_in(flags, search.channels.scales()) {
        column.iter_mut().zip(search.model.column(gap)).for_each(|(to, &from)| *to = from);
        for (entries, factor) in entries.chunks_exact_mut(count).zip(&column) {
            entries.iter_mut().zip(&column).for_each(|(entry, value)| *entry -= factor * value);
        }
        has_gaps = true;
    }
    if !has_gaps {
        return;
    }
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
