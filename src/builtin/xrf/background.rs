//! The SNIP kernel.
//!
//! `L` spectra are interleaved, one to a vector lane, so that a pass needs no gather. Lanes never
//! mix, so a spectrum's bits do not depend on its lane or on the other spectra.

use std::cell::Cell;

use super::passes::{ChannelRun, Passes};
use super::real::Real;
use crate::simd::widely_vectorised;

/// Channels that go through smoothing and both logarithms, or back, while in the cache.
const TILE: usize = 128;
const CACHE_LINE: usize = 64;

/// Estimates the backgrounds of spectra of one length, `L` at a time.
pub(super) struct Background<F, const L: usize> {
    channels: usize,
    smoothing: usize,
    passes: Passes,
    scratch: Vec<F>,
}

impl<F: Real, const L: usize> Background<F, L> {
    /// `channels` and `smoothing` are at least 1.
    pub(super) fn new(channels: usize, smoothing: usize, passes: Passes) -> Self {
        Self { channels, smoothing, passes, scratch: Vec::new() }
    }

    fn scratch_len(&self) -> usize {
        (self.passes.start + self.channels + TILE + self.smoothing) * L + CACHE_LINE
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.scratch_len() * size_of::<F>()
    }

    /// Writes the background of each spectrum to its row of `backgrounds`.
    pub(super) fn estimate<'a>(
        &mut self,
        spectra: impl Iterator<Item = &'a [F]>,
        backgrounds: &mut [F],
    ) where
        F: 'a,
    {
        let mut spectra = spectra.fuse();
        for backgrounds in backgrounds.chunks_mut(L * self.channels) {
            let Some(first) = spectra.next() else { break };
            let mut group = [first; L];
            group[1..].iter_mut().zip(&mut spectra).for_each(|(lane, spectrum)| *lane = spectrum);
            widely_vectorised(
                #[inline(always)]
                || self.estimate_group(group, backgrounds),
            );
        }
    }

    #[inline(always)]
    fn estimate_group(&mut self, spectra: [&[F]; L], backgrounds: &mut [F]) {
        let (channels, smoothing) = (self.channels, self.smoothing);
        self.scratch.resize(self.scratch_len(), F::default());
        let skipped = self.scratch.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<F>();
        let buffer = self.scratch[skipped..].as_chunks_mut().0;
        let (buffer, raw) = buffer.split_at_mut(self.passes.start + channels);

        let before = (smoothing - 1) / 2;
        let tiles = buffer[self.passes.start..].chunks_mut(TILE);
        for (start, values) in (0_usize..).step_by(TILE).zip(tiles) {
            // The channels that the box covers, with zeros beyond the spectrum's ends.
            let raw = &mut raw[..values.len() + smoothing - 1];
            let (first, zeros) = (start.saturating_sub(before), before.saturating_sub(start));
            let end = raw.len().min(zeros + channels - first);
            raw[..zeros].fill([F::default(); L]);
            interleave(spectra, first, &mut raw[zeros..end]);
            raw[end..].fill([F::default(); L]);
            compress(raw.as_flattened(), smoothing, L, values.as_flattened_mut());
        }

        let cells = Cell::from_mut(&mut *buffer).as_slice_of_cells();
        for run in &self.passes.runs {
            clip(run, cells);
        }

        for (start, values) in (0..).step_by(TILE).zip(buffer[..channels].chunks_mut(TILE)) {
            expand(values.as_flattened_mut());
            for (lane, background) in backgrounds.chunks_exact_mut(channels).take(L).enumerate() {
                for (slot, lanes) in background[start..].iter_mut().zip(&*values) {
                    *slot = lanes[lane];
                }
            }
        }
    }
}

#[inline(always)]
fn interleave<F: Real, const L: usize>(
    mut spectra: [&[F]; L],
    first: usize,
    interleaved: &mut [[F; L]],
) {
    for spectrum in &mut spectra {
        *spectrum = &spectrum[first..][..interleaved.len()];
    }
    for (at, lanes) in interleaved.iter_mut().enumerate() {
        for lane in 0..L {
            lanes[lane] = spectra[lane][at];
        }
    }
}

/// Smooths with a box of `smoothing` values that are `stride` apart, and takes both logarithms.
#[inline(always)]
fn compress<F: Real>(padded: &[F], smoothing: usize, stride: usize, values: &mut [F]) {
    let (one, share) = (F::of(1.0), F::of(1.0 / smoothing as f64));
    values.copy_from_slice(&padded[..values.len()]);
    for shift in 1..smoothing {
        for (sum, &term) in values.iter_mut().zip(&padded[shift * stride..]) {
            *sum = *sum + term;
        }
    }
    // Two short loops overlap their iterations better than one long one.
    for value in values.iter_mut() {
        *value = (*value * share + one).ln();
    }
    for value in values {
        *value = (*value + one).ln();
    }
}

#[inline(always)]
fn expand<F: Real>(values: &mut [F]) {
    let one = F::of(1.0);
    for value in values.iter_mut() {
        *value = value.exp() - one;
    }
    for value in values {
        *value = (value.exp() - one).finite_or_zero();
    }
}

#[inline(always)]
fn clip<F: Real, const L: usize>(run: &ChannelRun, buffer: &[Cell<[F; L]>]) {
    let (from, to) = (&buffer[run.from..][..run.len], &buffer[run.to..][..run.len]);
    let [low, high] = run.neighbours;
    if low.step == 1 && high.step == 1 {
        let (lows, highs) = (&buffer[low.first..][..run.len], &buffer[high.first..][..run.len]);
        for at in 0..run.len {
            to[at].set(clipped(from[at].get(), lows[at].get(), highs[at].get()));
        }
    } else {
        for at in 0..run.len {
            let (low, high) =
                (&buffer[low.first + at * low.step], &buffer[high.first + at * high.step]);
            to[at].set(clipped(from[at].get(), low.get(), high.get()));
        }
    }
}

#[inline(always)]
fn clipped<F: Real, const L: usize>(mut values: [F; L], low: [F; L], high: [F; L]) -> [F; L] {
    for lane in 0..L {
        let mean = (low[lane] + high[lane]) * F::of(0.5);
        values[lane] = if values[lane] > mean { mean } else { values[lane] };
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    /// SNIP as it is defined, one channel at a time.
    fn plain(
        spectrum: &[f64],
        smoothing: usize,
        passes: &[Vec<f64>],
        bounds: [usize; 2],
    ) -> Vec<f64> {
        let count = |at: usize| spectrum.get(at.wrapping_sub((smoothing - 1) / 2)).unwrap_or(&0.0);
        let smooth = |at| (at..at + smoothing).map(count).sum::<f64>() / smoothing as f64;
        let mut v: Vec<_> = (0..spectrum.len()).map(|at| smooth(at).ln_1p().ln_1p()).collect();
        for windows in passes {
            let at = |place: f64| v[place.clamp(bounds[0] as f64, bounds[1] as f64) as usize];
            let mean = |i: usize| (at(i as f64 - windows[i]) + at(i as f64 + windows[i])) / 2.0;
            v = (0..v.len()).map(|i| v[i].min(mean(i))).collect();
        }
        v.into_iter().map(|v| v.exp_m1().exp_m1()).collect()
    }

    fn bits(values: &[f64]) -> Vec<u64> {
        values.iter().map(|value| value.to_bits()).collect()
    }

    #[test]
    fn any_windows_give_the_definition_and_the_same_bits_on_every_path() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..60 {
            let (channels, smoothing) = (random.usize(1..300), random.usize(1..9));
            let mut bounds = [random.usize(..channels) / 4, random.usize(..2 * channels)];
            bounds = [bounds[0], bounds[1].clamp(bounds[0], channels - 1)];
            let mut windows = || {
                let (start, slope) = (20.0 * random.f64(), 12.0 * (random.f64() - 0.5).powi(3));
                (0..channels).map(|at| (start + slope * at as f64).abs()).collect()
            };
            let passes: Vec<Vec<f64>> = (0..channels % 5).map(|_| windows()).collect();
            let spectra: Vec<_> = (0..6 * channels).map(|_| 1e4 * random.f64()).collect();
            let schedule = Passes::new(passes.iter().rev().cloned(), bounds, |_| ());
            let mut kernel = Background::<f64, 4>::new(channels, smoothing, schedule);

            let mut together = vec![0.0; spectra.len()];
            kernel.estimate(spectra.chunks(channels), &mut together);
            for (spectrum, background) in spectra.chunks(channels).zip(together.chunks(channels)) {
                let expected = plain(spectrum, smoothing, &passes, bounds);
                assert!(
                    expected.iter().zip(background).all(|(a, b)| (a - b).abs() < 1e-11 * (1.0 + a))
                );
                // Without `estimate`, this takes the portable instructions.
                let mut alone = vec![0.0; channels];
                kernel.estimate_group([spectrum; 4], &mut alone);
                assert_eq!(bits(&alone), bits(background));
            }
        }
    }
}
