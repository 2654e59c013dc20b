//! Spectra cut to the chosen channels and freed of their background.

use std::ops::Range;

use super::background::Background;
use super::channels::{ChannelAxis, Channels, reverse_each};
use super::detectors::DetectorSums;
use super::{Snip, gaps};
use crate::Description;
use crate::builtin::names::{CHANNELS, SELECT, SIGNAL_AXES, SUM_DETECTORS};
use crate::prelude::*;

/// Spectra taken at a time: enough for a matrix product to pay, few enough to stay in the cache.
pub(super) const GROUP: usize = 32;

pub(super) fn parse_channels(text: &str) -> Result<Range<usize>> {
    let number = |text: &str| text.trim().parse().ok();
    let range = text.split_once(':').and_then(|(start, end)| Some(number(start)?..number(end)?));
    range.ok_or_else(|| Error::usage("expected N0:N1, such as 100:2000"))
}

/// Some consecutive spectra of a unit.
pub(super) struct SpectrumGroup<'a> {
    /// Their places among the unit's spectra.
    pub places: Range<usize>,
    /// As they were measured, with all selected channels, rising.
    pub whole: ArrayView2<'a, f64>,
    /// The chosen channels less the background; zeros for a spectrum that failed.
    pub net: ArrayViewMut2<'a, f64>,
    /// Over the chosen channels, if any is missing. Those are 0 in `whole` and in `net`.
    pub missing: Option<ArrayView2<'a, bool>>,
    /// Sums over the chosen channels.
    pub counts: &'a [f64],
    pub backgrounds: &'a [f64],
}

/// The input of `xrf-fit` and `xrf-roi`.
pub(super) struct NetSpectra {
    input: Input<f64, Ix2>,
    pub missing: Option<Input<bool, Ix2>>,
    bridged: Vec<f64>,
    /// How many stored spectra add up to one.
    detectors: usize,
    sums: DetectorSums,
    /// The shape of the spectra at one position, after any such sum.
    shape: Vec<usize>,
    pub axis: ChannelAxis,
    /// The numbers of `--channels`, or of all that are stored.
    pub asked: Range<usize>,
    /// Those of them that are selected, and their places among the selected ones.
    pub in_use: Channels,
    places: Range<usize>,
    /// A group's counts and gaps with the channels rising, where `--select` reverses them.
    rising: (Vec<f64>, Vec<bool>),
    kernel: Option<Background<f64, 4>>,
    net: Vec<f64>,
}

impl NetSpectra {
    pub(super) fn declare(
        plan: &mut Plan<'_>,
        snip: &Snip,
        no_snip: bool,
        channels: Option<Range<usize>>,
        sum_detectors: bool,
    ) -> Result<Self> {
        snip.check()?;
        if let Some(Range { start, end }) = channels.clone().filter(Range::is_empty) {
            return Err(Error::usage(format!("{CHANNELS} {start}:{end} holds no channel")));
        }
        plan.physical_values()?;
        plan.missing_as_zero();
        let input = plan.positions()?;
        let missing = plan.missing(&input);
        let (axis, shape) = ChannelAxis::of(plan, &input)?;
        let (mut shape, selected, stored_len) = (shape.to_vec(), axis.selected, axis.stored_len);
        let asked @ Range { start, end } = channels.unwrap_or(0..stored_len);
        if end > stored_len {
            return Err(Error::input(format!(
                "{CHANNELS} {start}:{end} reaches past the spectra's {stored_len} channels"
            )));
        }
        let places = selected.places(&asked);
        if places.is_empty() {
            return Err(Error::usage(format!(
                "{CHANNELS} {start}:{end} holds none of the channels {selected} that {SELECT} leaves"
            )));
        }
        let in_use =
            Channels { first: selected.number(places.start), len: places.len(), ..selected };
        let all_channels = selected.len;
        if axis.is_reversed {
            plan.reserve_memory(all_channels.saturating_mul(GROUP * size_of::<(f64, bool)>()));
        }
        let mut detectors = 1;
        if sum_detectors {
            if shape.is_empty() || shape.contains(&0) {
                return Err(Error::usage(format!(
                    "{SUM_DETECTORS} needs a signal of detectors and channels, but its shape is \
                     {:?}; name both axes, as in {SIGNAL_AXES}=-2,-1",
                    input.signal_shape()
                )));
            }
            detectors = shape.drain(..).product();
            let per_channel = GROUP * DetectorSums::BYTES_PER_CHANNEL;
            plan.reserve_memory(all_channels.saturating_mul(per_channel));
        }
        plan.reserve_memory(in_use.len.saturating_mul(GROUP * size_of::<f64>()));
        if missing.is_some() {
            plan.reserve_memory(all_channels.saturating_mul(GROUP * size_of::<f64>()));
        }
        // As in PyXRF, the background counts channels from the start of `--channels`.
        let counted = Channels { first: in_use.first - start, ..in_use };
        let kernel = (!no_snip).then(|| snip.kernel(plan, counted)).transpose()?;
        Ok(Self {
            input,
            missing,
            bridged: Vec::new(),
            detectors,
            sums: DetectorSums::default(),
            shape,
            axis,
            asked,
            in_use,
            places,
            rising: Default::default(),
            kernel,
            net: Vec::new(),
        })
    }

    /// Declares a result with one value for each spectrum, or one for each index of a `last` axis.
    pub(super) fn output(
        &self,
        plan: &mut Plan<'_>,
        name: &str,
        last: Option<(usize, Coordinate)>,
        describe: impl FnOnce(Description<'_>) -> Description<'_>,
    ) -> Result<Output<f64, Ix2>> {
        let shape = self.shape.iter().copied().chain(last.as_ref().map(|(len, _)| *len));
        let output = plan.output(name, shape.collect::<Vec<_>>())?;
        let mut description = describe(plan.describe(&output));
        for axis in 0..self.shape.len() {
            description = description.axis_like_signal(axis, axis)?;
        }
        if let Some((_, coordinate)) = last {
            description.axis(self.shape.len(), coordinate)?;
        }
        Ok(output)
    }

    /// Hands the unit's spectra to `work`, which returns the places of those that it could not
    /// solve. Their positions fail, as do those with a count that is not finite.
    pub(super) fn for_each_group(
        &mut self,
        unit: &mut Unit<'_>,
        mut work: impl FnMut(SpectrumGroup<'_>) -> Vec<usize>,
    ) -> Result<()> {
        let (channels, all_channels) = (&self.places, self.axis.selected.len);
        let per_position: usize = self.shape.iter().product();
        let (values, flags) =
            (unit.get_slice(&self.input), self.missing.as_ref().map(|it| unit.get_slice(it)));
        let stored_len = self.detectors * all_channels;
        for (first, stored) in (0..).step_by(GROUP).zip(values.chunks(GROUP * stored_len)) {
            let missing = flags.map(|all| &all[first * stored_len..][..stored.len()]);
            let (mut whole, mut missing) = match self.detectors {
                1 => (stored, missing),
                detectors => self.sums.add(stored, missing, (detectors, all_channels)),
            };
            if self.axis.is_reversed {
                let (counts, gaps) = &mut self.rising;
                whole.clone_into(counts);
                missing.unwrap_or_default().clone_into(gaps);
                reverse_each(counts, all_channels);
                reverse_each(gaps, all_channels);
                (whole, missing) = (counts, missing.and(Some(&gaps[..])));
            }
            let chosen = whole.chunks_exact(all_channels).map(|whole| &whole[channels.clone()]);
            let len = chosen.len();
            self.net.resize(len * channels.len(), 0.0);
            let missing = missing.filter(|it| it.contains(&true));
            match (&mut self.kernel, missing) {
                (Some(kernel), Some(missing)) => {
                    gaps::bridge(whole, missing, all_channels, &mut self.bridged);
                    let bridged = self.bridged.chunks_exact(all_channels);
                    kernel.estimate(bridged.map(|whole| &whole[channels.clone()]), &mut self.net);
                }
                (Some(kernel), None) => kernel.estimate(chosen.clone(), &mut self.net),
                (None, _) => {}
            }
            let missing =
                missing.map(|it| ArrayView::from_shape((len, all_channels), it)).transpose()?;
            let missing = missing.map(|it| it.slice_move(s![.., channels.clone()]));
            for (at, missing) in missing.iter().flat_map(|it| it.outer_iter()).enumerate() {
                let net = &mut self.net[at * channels.len()..];
                gaps::gaps(missing.to_slice().expect("C order")).for_each(|gap| net[gap].fill(0.0));
                if missing.iter().all(|&it| it) {
                    unit.fail((first + at) / per_position, gaps::ALL_MISSING);
                }
            }

            let (mut counts, mut backgrounds) = ([0.0; GROUP], [0.0; GROUP]);
            let pairs = chosen.zip(self.net.chunks_exact_mut(channels.len()));
            for (at, (spectrum, net)) in pairs.enumerate() {
                counts[at] = aview1(spectrum).sum();
                if self.kernel.is_some() {
                    backgrounds[at] = aview1(net).sum();
                    net.iter_mut().zip(spectrum).for_each(|(net, count)| *net = count - *net);
                } else {
                    net.copy_from_slice(spectrum);
                }
                if !counts[at].is_finite() {
                    net.fill(0.0);
                    unit.fail((first + at) / per_position, "the spectrum holds NaN or infinity");
                }
            }

            let unsolved = work(SpectrumGroup {
                places: first..first + len,
                whole: ArrayView::from_shape((len, all_channels), whole)?,
                net: ArrayViewMut::from_shape((len, channels.len()), &mut self.net[..])?,
                missing,
                counts: &counts[..len],
                backgrounds: &backgrounds[..len],
            });
            for place in unsolved {
                unit.fail(place / per_position, "the fit has no finite solution");
            }
        }
        Ok(())
    }
}
