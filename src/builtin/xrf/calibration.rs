//! The calibration that the input's own axis of energies gives.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use super::Snip;
use super::channels::channel_axis;
use crate::builtin::names::{E_LINEAR, E_OFFSET, E_QUADRATIC, ELEMENTS};
use crate::prelude::*;

/// How far a stated energy may lie from the fitted one, in channels.
const TOLERANCE: f64 = 0.1;
/// An axis that is this near to the default calibration, in channels, agrees with it.
const AGREEMENT: f64 = 0.01;
const MAX_CHANNELS: usize = 1 << 24;

/// Which calibration flags were given. The numbers cannot tell, since a user may give the defaults.
#[derive(Clone, Copy, Debug)]
pub(super) struct GivenCalibration {
    pub is_any: bool,
    /// It is from a command line that has no `--e-linear`.
    pub lacks_linear: bool,
}

impl clap::Args for GivenCalibration {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

impl clap::FromArgMatches for GivenCalibration {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let has = |id| matches.value_source(id).is_some_and(|it| it != ValueSource::DefaultValue);
        let is_any = ["e_offset", "e_linear", "e_quadratic"].into_iter().any(has);
        Ok(Self { is_any, lacks_linear: !has("e_linear") })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

/// What a process needs the energies for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Only the widths of the background's windows, for which a guess will do.
    Windows,
    Regions,
    Elements,
}

impl Snip {
    /// The parameters with the calibration of the input's axis, if that is to be used in place of
    /// this one.
    pub(super) fn fitted_to_axis(
        &self,
        plan: &mut Plan<'_>,
        purpose: Purpose,
    ) -> Result<Option<Self>> {
        self.check()?;
        plan.physical_values()?;
        let is_open = !self.given.is_any && self.has_default_calibration();
        let stated = if is_open { stated_energies(plan)? } else { None };
        let Some((name, energies)) = stated else {
            if purpose == Purpose::Elements && self.given.lacks_linear {
                return Err(Error::usage(format!(
                    "{ELEMENTS} needs {E_LINEAR}, unless the channels have an axis in eV or keV \
                     and no part of the calibration is given"
                )));
            }
            return Ok(None);
        };
        let Some([offset, linear, quadratic]) = polynomial(&energies) else {
            if purpose == Purpose::Windows {
                return Ok(None);
            }
            return Err(Error::input(format!(
                "the energies of the channels' axis '{name}' do not rise along a line or a \
                 parabola; give the calibration with {E_OFFSET}, {E_LINEAR} and {E_QUADRATIC}"
            )));
        };
        if distance(&energies, |channel| self.energy(channel)) <= AGREEMENT * linear {
            return Ok(None);
        }
        plan.depends_on("the calibration", format!("{offset}, {linear}, {quadratic}"));
        let binning = self.spectral_binning.unwrap_or(1.0);
        Ok(Some(self.clone().calibrated(offset, linear / binning, quadratic / binning / binning)))
    }
}

/// The name of a coordinate in eV or keV, and its keV at each stored channel. The list is
/// empty if they cannot be read.
fn stated_energies(plan: &Plan<'_>) -> Result<Option<(String, Vec<f64>)>> {
    let Some((number, axis)) = channel_axis(plan)? else { return Ok(None) };
    Ok(plan.stored_coordinates(number)?.into_iter().find_map(|coordinate| {
        let per_kev = match &*coordinate.units()?.trim().to_lowercase() {
            "kev" => 1.0,
            "ev" => 1000.0,
            _ => return None,
        };
        let values = (axis.stored_len() <= MAX_CHANNELS).then(|| coordinate.read().ok());
        let energies = values.flatten().into_iter().flatten().map(|it| it / per_kev);
        Some((coordinate.name().to_owned(), energies.collect()))
    }))
}

fn distance(energies: &[f64], energy: impl Fn(usize) -> f64) -> f64 {
    energies.iter().zip(0..).map(|(stated, at)| (stated - energy(at)).abs()).fold(0.0, f64::max)
}

/// The offset, the linear and the quadratic term that fit these energies, if any do.
fn polynomial(energies: &[f64]) -> Option<[f64; 3]> {
    if energies.len() < 2 || !energies.is_sorted_by(|a, b| a < b && (b - a).is_finite()) {
        return None;
    }
    let len = energies.len() as f64;
    let step = (energies[energies.len() - 1] - energies[0]) / (len - 1.0);
    let error = |[a, b, c]: [f64; 3]| distance(energies, |at| a + (b + c * at as f64) * at as f64);
    // These three shapes are orthogonal over the channels, so each is fitted by itself.
    let (middle, spread) = ((len - 1.0) / 2.0, (len * len - 1.0) / 12.0);
    let weight = |shape: &dyn Fn(f64) -> f64| {
        let values = || (0..energies.len()).map(|at| shape(at as f64 - middle));
        let norm: f64 = values().map(|it| it * it).sum();
        values().zip(energies).map(|(a, b)| a * b).sum::<f64>() / norm.max(f64::MIN_POSITIVE)
    };
    let (mean, slope, bend) = (weight(&|_| 1.0), weight(&|x| x), weight(&|x| x * x - spread));
    let line = [mean - slope * middle, slope, 0.0];
    let parabola = [line[0] + bend * (middle * middle - spread), slope - 2.0 * bend * middle, bend];
    let allowed = (2.0 * error(parabola)).clamp(1e-7 * step, TOLERANCE * step);
    // The shortest decimals that fit are those that the axis was made from. With them, a region's
    // end that lies midway between two channels falls as it does with the flags.
    let rounded = |terms: [f64; 3], digits: i32| {
        [0, 1, 2].map(|power: usize| {
            let scale = 10_f64.powi(digits + power as i32 * len.log10().ceil() as i32);
            (terms[power] * scale).round() / scale + 0.0
        })
    };
    let candidates = [line, parabola].map(|terms| (0..16).map(move |it| rounded(terms, it)));
    candidates.into_iter().flatten().find(|&terms| terms[1] > 0.0 && error(terms) <= allowed)
}
