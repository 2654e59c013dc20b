//! The `xrf-roi` process.

use std::ops::Range;
use std::str::FromStr;

use super::calibration::Purpose;
use super::channels::Channels;
use super::elements::PlacedElements;
use super::family::Family;
use super::net::{NetSpectra, parse_channels};
use super::{Elements, Snip, check_number};
use crate::builtin::names::{CHANNELS, E_LINEAR, E_OFFSET, ELEMENTS, ROI, SIGMAS, SIGNAL_AXES};
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;

/// Sums each spectrum, less its background, over regions of energy.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct XrfRoi {
    /// The elements whose main lines each get a region, before those of `regions`.
    #[command(flatten)]
    #[serde(flatten, skip_serializing_if = "Elements::is_empty")]
    pub elements: Elements,

    /// How far an element's region reaches to each side of its main line, in standard deviations
    /// of the peak; by default 4.
    #[arg(long, value_name = "X", allow_hyphen_values = true, requires = "elements")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[arg(hide_short_help = true, help_heading = "Peaks")]
    pub sigmas: Option<f64>,

    /// A region of interest, in keV. Give one for each region.
    #[arg(long = "roi", value_name = "NAME=LOW:HIGH")]
    #[serde(rename = "roi")]
    pub regions: Vec<Roi>,

    /// Add up the spectra at each position first. Their axis must be among --signal-axes.
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sum_detectors: bool,

    /// Use only the channels from N0 up to, but without, N1.
    #[arg(long, value_name = "N0:N1", value_parser = parse_channels)]
    pub channels: Option<Range<usize>>,

    /// Subtract no background.
    #[arg(long)]
    pub no_snip: bool,

    /// The calibration, and how the background is estimated.
    #[command(flatten)]
    #[serde(flatten)]
    pub snip: Snip,
}

impl XrfRoi {
    /// Sums over these regions, with all channels and the default [`Snip`].
    pub fn new(regions: impl IntoIterator<Item = Roi>) -> Self {
        let regions = regions.into_iter().collect();
        Self {
            elements: Elements::default(),
            sigmas: None,
            regions,
            sum_detectors: false,
            channels: None,
            no_snip: false,
            snip: Snip::default(),
        }
    }

    /// Sums around these elements' main lines, with all channels. `snip` has the calibration.
    pub fn of_elements(elements: Elements, snip: Snip) -> Self {
        Self { elements, snip, ..Self::new([]) }
    }

    /// If the calibration `is_of_axis`, a region's ends follow its quadratic term too.
    fn declare(&self, plan: &mut Plan<'_>, is_of_axis: bool) -> Result<State> {
        let channels = self.channels.clone();
        let spectra =
            NetSpectra::declare(plan, &self.snip, self.no_snip, channels, self.sum_detectors)?;
        spectra.axis.note_if_moved(plan);
        let mut regions = self.element_regions(plan, spectra.in_use)?;
        let names = Coordinate::new("region").labels(self.names());
        let roi = spectra.output(plan, "roi", Some((self.names().count(), names)), |result| {
            result.long_name("Counts in the region").units_like_input()
        })?;
        let place = |energy| match is_of_axis && self.snip.e_quadratic != 0.0 {
            true => self.nearest(energy, spectra.in_use),
            false => self.place(energy, spectra.in_use),
        };
        for roi in &self.regions {
            let range = place(roi.low)..place(roi.high.max(roi.low));
            if range.is_empty() {
                plan.warn(self.describe_empty(roi, spectra.in_use));
            }
            regions.push(range);
        }
        Ok(State::new(RegionSums { spectra, regions, roi }))
    }

    fn check(&self) -> Result<()> {
        if self.regions.is_empty() && self.elements.is_empty() {
            return Err(Error::usage(format!("xrf-roi needs {ELEMENTS} or at least one {ROI}")));
        }
        for (index, Roi { name, low, high }) in self.regions.iter().enumerate() {
            if !(low.is_finite() && high.is_finite()) {
                return Err(Error::usage(format!("{ROI} {name} needs finite energies")));
            }
            if self.names().take(self.elements.names.len() + index).any(|earlier| earlier == name) {
                return Err(Error::usage(format!("two regions are named '{name}'")));
            }
        }
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.elements.names.iter().chain(self.regions.iter().map(|roi| &roi.name))
    }

    /// For each element, the places among `channels` that are near its main line.
    fn element_regions(
        &self,
        plan: &mut Plan<'_>,
        channels: Channels,
    ) -> Result<Vec<Range<usize>>> {
        if self.elements.is_empty() {
            return Ok(Vec::new());
        }
        let sigmas = self.sigmas.unwrap_or(4.0);
        check_number("sigmas", sigmas, sigmas > 0.0, " above 0")?;
        let PlacedElements { energies, families, .. } =
            self.elements.place(plan, &self.snip, channels)?;
        let mut regions = Vec::new();
        for Family { name, main, .. } in families {
            let reach = sigmas * self.elements.sigma(main);
            let (low, high) = (main - reach, main + reach);
            let region = self.nearest(low, channels)..self.nearest(high, channels);
            let subject = format!("the region of {name}, {low:.3} to {high:.3} keV,");
            if region.is_empty() {
                return Err(Error::usage(format!("{subject} holds no channel; raise {SIGMAS}")));
            }
            if low < energies[0] || high > energies[energies.len() - 1] {
                plan.warn(format!("{subject} is cut short by an end of the channels in use"));
            }
            regions.push(region);
        }
        Ok(regions)
    }

    /// The place among `channels` of the one that is nearest to an energy.
    fn nearest(&self, energy: f64, channels: Channels) -> usize {
        let is_passed =
            |&at: &usize| self.snip.energy(at).midpoint(self.snip.energy(at + 1)) < energy;
        let passed = (channels.first..channels.last()).take_while(is_passed).count();
        channels.below(channels.first + passed)
    }

    fn energy_per_channel(&self) -> f64 {
        self.snip.e_linear * self.snip.spectral_binning.unwrap_or(1.0)
    }

    fn describe_empty(&self, Roi { name, low, high }: &Roi, channels: Channels) -> String {
        let energy = |channel| self.snip.e_offset + channel as f64 * self.energy_per_channel();
        let (first, last) = (energy(channels.first), energy(channels.last()));
        format!(
            "the region {name}={low}:{high} holds no channel, so its sums are 0. Channels \
             {channels} span {first:.3} to {last:.3} keV; check {SIGNAL_AXES}, {CHANNELS}, \
             {E_OFFSET} and {E_LINEAR}"
        )
    }

    /// The place of an energy among `channels`. As in PyXRF, the quadratic term plays no part.
    fn place(&self, energy: f64, channels: Channels) -> usize {
        let per_channel = self.energy_per_channel();
        let channel = ((energy - self.snip.e_offset) / per_channel).round_ties_even() as usize;
        channels.below(channel.min(channels.last()))
    }
}

/// A named region of energy. It parses from `NAME=LOW:HIGH`.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Roi {
    name: String,
    low: f64,
    high: f64,
}

impl Roi {
    /// The region from `low` to `high`, in keV.
    pub fn new(name: impl Into<String>, low: f64, high: f64) -> Self {
        Self { name: name.into(), low, high }
    }
}

impl FromStr for Roi {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (name, energies) = text.rsplit_once('=').filter(|(name, _)| !name.is_empty())?;
            let (low, high) = energies.split_once(':')?;
            Some(Self::new(name, low.trim().parse().ok()?, high.trim().parse().ok()?))
        };
        parse().ok_or_else(|| Error::usage("expected NAME=LOW:HIGH, such as Fe=6.2:6.6"))
    }
}

impl Process for XrfRoi {
    const NAME: &'static str = "xrf-roi";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        self.check()?;
        let purpose = if self.elements.is_empty() { Purpose::Regions } else { Purpose::Elements };
        match self.snip.fitted_to_axis(plan, purpose)? {
            Some(snip) => Self { snip, ..self.clone() }.declare(plan, true),
            None => self.declare(plan, false),
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

struct RegionSums {
    spectra: NetSpectra,
    regions: Vec<Range<usize>>,
    roi: Output<f64, Ix2>,
}

impl Hooks for RegionSums {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let sums = unit.blank_output_slice(&self.roi)?;
        let mut sums = sums.chunks_exact_mut(self.regions.len());
        self.spectra.for_each_group(unit, |group| {
            for (net, sums) in group.net.outer_iter().zip(&mut sums) {
                for (sum, region) in sums.iter_mut().zip(&self.regions) {
                    *sum = net.slice(s![region.clone()]).sum();
                }
            }
            Vec::new()
        })
    }
}
