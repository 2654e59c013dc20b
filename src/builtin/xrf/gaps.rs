//! Spectra with missing channels.

use std::ops::Range;

use num_traits::AsPrimitive;

pub(super) const ALL_MISSING: &str = "every channel of the spectrum is missing";

/// Copies whole spectra of `channels` each, with every gap bridged by a straight line, so that a
/// background can be estimated across it. A gap at an end takes its one neighbour's value.
pub(super) fn bridge<F>(spectra: &[F], missing: &[bool], channels: usize, bridged: &mut Vec<F>)
where
    F: AsPrimitive<f64>,
    f64: AsPrimitive<F>,
{
    spectra.clone_into(bridged);
    for (spectrum, missing) in bridged.chunks_mut(channels).zip(missing.chunks(channels)) {
        for gap in gaps(missing) {
            let before = gap.start.checked_sub(1).map(|at| spectrum[at].as_());
            let after = spectrum.get(gap.end).map(|value| value.as_());
            let (before, after) =
                (before.or(after).unwrap_or(0.0), after.or(before).unwrap_or(0.0));
            let slope = (after - before) / (gap.len() + 1) as f64;
            for (value, steps) in spectrum[gap].iter_mut().zip(1..) {
                *value = (before + slope * f64::from(steps)).as_();
            }
        }
    }
}

pub(super) fn gaps(missing: &[bool]) -> impl Iterator<Item = Range<usize>> {
    let runs = missing.chunk_by(|a, b| a == b).scan(0, |end, run| {
        *end += run.len();
        Some(run[0].then(|| *end - run.len()..*end))
    });
    runs.flatten()
}
