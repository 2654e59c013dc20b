//! The flags that name elements, and their lines' places in a spectrum.

use std::f64::consts::LN_2;

use super::channels::Channels;
use super::family::Family;
use super::{Snip, check_number};
use crate::builtin::names::{
    CHANNELS, E_LINEAR, E_OFFSET, E_QUADRATIC, ELEMENTS, FWHM_OFFSET, INCIDENT_ENERGY, SIGNAL_AXES,
};
use crate::prelude::*;

/// The energy that makes an electron-hole pair in cold silicon, as in PyXRF's fit.
const KEV_PER_PAIR: f64 = 0.00385;
/// Far above any edge, and below nearly any beam's energy that is given in eV by mistake.
const MAX_INCIDENT: f64 = 500.0;

/// The elements to look for, the beam that excites them, and the detector's resolution.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[group(skip)]
#[non_exhaustive]
pub struct Elements {
    /// Elements, each with its K, L or M lines. Needs --incident-energy, and --e-linear or an axis of energies.
    #[arg(id = "elements", long, value_name = "Fe_K,Pb_L,..", value_delimiter = ',')]
    #[arg(requires = "incident_energy")]
    #[serde(rename = "elements")]
    pub names: Vec<String>,

    /// The beam's energy, in keV.
    #[arg(long, value_name = "KEV", allow_hyphen_values = true, requires = "elements")]
    pub incident_energy: Option<f64>,

    /// The full width at half maximum that the detector's noise gives a peak, in keV.
    #[arg(long, value_name = "KEV", allow_hyphen_values = true, requires = "elements")]
    #[arg(default_value_t = DEFAULT.fwhm_offset)]
    #[arg(hide_short_help = true, help_heading = "Peaks")]
    pub fwhm_offset: f64,

    /// The detector's Fano factor, by which peaks widen with their energy.
    #[arg(long, value_name = "X", allow_hyphen_values = true, requires = "elements")]
    #[arg(default_value_t = DEFAULT.fano)]
    #[arg(hide_short_help = true, help_heading = "Peaks")]
    pub fano: f64,
}

const DEFAULT: Elements =
    Elements { names: Vec::new(), incident_energy: None, fwhm_offset: 0.1, fano: 0.114 };

/// No elements.
impl Default for Elements {
    fn default() -> Self {
        DEFAULT
    }
}

/// Elements in the channels of a spectrum. Energies are in keV.
pub(super) struct PlacedElements {
    pub incident: f64,
    /// One for each channel in use. They rise.
    pub energies: Vec<f64>,
    pub families: Vec<Family>,
}

impl Elements {
    /// Line families such as `Fe_K`, under a beam of this many keV, with the default resolution.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>, incident_energy: f64) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        Self { names, incident_energy: Some(incident_energy), ..DEFAULT }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The standard deviation of a peak at this energy.
    pub(super) fn sigma(&self, energy: f64) -> f64 {
        (self.fwhm_offset * self.fwhm_offset / (8.0 * LN_2) + KEV_PER_PAIR * self.fano * energy)
            .sqrt()
    }

    /// Looks the lines up, and refuses any that these channels cannot show.
    pub(super) fn place(
        &self,
        plan: &mut Plan<'_>,
        calibration: &Snip,
        channels: Channels,
    ) -> Result<PlacedElements> {
        let incident = self.check()?;
        plan.reserve_memory(channels.len.saturating_mul(size_of::<f64>()));
        let energies: Vec<_> = channels.numbers().map(|at| calibration.energy(at)).collect();
        if let Some(at) = energies.windows(2).position(|pair| pair[1] <= pair[0]) {
            return Err(Error::usage(format!(
                "the energy stops rising at channel {}; check {E_QUADRATIC} and {CHANNELS}",
                channels.number(at)
            )));
        }
        let (first, last) = (energies[0], energies[energies.len() - 1]);
        let mut families = Vec::new();
        for name in &self.names {
            let family = Family::excited(name, incident)?;
            let main = family.main;
            if !(first..=last).contains(&main) {
                return Err(Error::usage(format!(
                    "{ELEMENTS} {name}: its main line, at {main:.3} keV, is outside the spectrum. \
                     Channels {channels} span {first:.3} to {last:.3} keV; check {SIGNAL_AXES}, \
                     {CHANNELS}, {E_OFFSET} and {E_LINEAR}"
                )));
            }
            let at = channels.number(energies.partition_point(|&energy| energy < main));
            let step = calibration.energy(at + channels.step) - calibration.energy(at);
            let fwhm = (8.0 * LN_2).sqrt() * self.sigma(main);
            if step > 2.0 * fwhm {
                return Err(Error::usage(format!(
                    "{ELEMENTS} {name}: its peak, {fwhm:.3} keV wide, can fall between channels \
                     that are {step:.3} keV apart; check that {E_LINEAR} is in keV, and \
                     {FWHM_OFFSET}"
                )));
            }
            families.push(family);
        }
        Ok(PlacedElements { incident, energies, families })
    }

    /// Returns the incident energy.
    fn check(&self) -> Result<f64> {
        let Some(incident) = self.incident_energy else {
            return Err(Error::usage(format!("{ELEMENTS} needs {INCIDENT_ENERGY}")));
        };
        let range = format!(" of keV, above 0 and up to {MAX_INCIDENT}");
        let is_valid = incident > 0.0 && incident <= MAX_INCIDENT;
        check_number("incident-energy", incident, is_valid, &range)?;
        let is_valid = self.fwhm_offset > 0.0 && self.fwhm_offset <= 5.0;
        check_number("fwhm-offset", self.fwhm_offset, is_valid, " of keV, above 0 and up to 5")?;
        check_number("fano", self.fano, (0.0..=10.0).contains(&self.fano), " from 0 to 10")?;
        match self.names.iter().enumerate().find(|(at, name)| self.names[..*at].contains(name)) {
            Some((_, name)) => Err(Error::usage(format!("{ELEMENTS} names {name} twice"))),
            None => Ok(incident),
        }
    }
}
