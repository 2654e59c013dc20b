//! The sum of the spectra that several detectors took at one position.

/// Buffers for the sums of some positions.
#[derive(Default)]
pub(super) struct DetectorSums {
    counts: Vec<f64>,
    missing: Vec<bool>,
}

impl DetectorSums {
    pub(super) const BYTES_PER_CHANNEL: usize = size_of::<f64>() + size_of::<bool>();

    /// Turns positions × detectors × channels into positions × channels.
    ///
    /// A detector with no channel at all is left out. A gap in any other is a gap in the sum, which
    /// would otherwise have a dip there.
    pub(super) fn add(
        &mut self,
        counts: &[f64],
        missing: Option<&[bool]>,
        (detectors, channels): (usize, usize),
    ) -> (&[f64], Option<&[bool]>) {
        self.counts.clear();
        self.counts.resize(counts.len() / detectors, 0.0);
        let positions = counts.chunks_exact(detectors * channels);
        for (sums, position) in self.counts.chunks_exact_mut(channels).zip(positions) {
            for spectrum in position.chunks_exact(channels) {
                sums.iter_mut().zip(spectrum).for_each(|(sum, count)| *sum += count);
            }
        }
        let Some(missing) = missing else { return (&self.counts, None) };

        self.missing.resize(self.counts.len(), false);
        let positions = missing.chunks_exact(detectors * channels);
        for (gaps, position) in self.missing.chunks_exact_mut(channels).zip(positions) {
            gaps.fill(!position.contains(&false));
            for spectrum in position.chunks_exact(channels).filter(|it| it.contains(&false)) {
                gaps.iter_mut().zip(spectrum).for_each(|(gap, missing)| *gap |= missing);
            }
        }
        let gaps = self.counts.iter_mut().zip(&self.missing).filter(|(_, missing)| **missing);
        gaps.for_each(|(sum, _)| *sum = 0.0);
        (&self.counts, Some(&self.missing))
    }
}
