//! The `snip` process, and the windows that its parameters give.

use std::f64::consts::{LN_2, SQRT_2};

use super::background::Background;
use super::calibration::{GivenCalibration, Purpose};
use super::channels::{ChannelAxis, Channels, reverse_each};
use super::check_number;
use super::gaps;
use super::passes::Passes;
use super::real::Real;
use crate::builtin::names::{
    DECREASE_FACTOR, ITERATIONS, SMOOTHING, WIDTH, WIDTH_THRESHOLD, XMAX, XMIN,
};
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;
use crate::{DType, Element};
use num_traits::AsPrimitive;

/// Both are far above real use, and keep a slip of the finger from running for ever.
const MAX_PASSES: usize = 1000;
const MAX_SMOOTHING: usize = 1000;

/// Estimates the background of each spectrum with SNIP.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct Snip {
    // It comes first, since clap takes each field's flag out of the matches as it reads it.
    #[command(flatten)]
    #[serde(skip)]
    pub(super) given: GivenCalibration,

    /// Energy of channel 0, in keV.
    #[arg(long, value_name = "KEV", allow_hyphen_values = true, default_value_t = DEFAULT.e_offset)]
    pub e_offset: f64,

    /// Energy per channel, in keV. With no part of the calibration given, an axis in eV or keV gives it.
    #[arg(long, value_name = "KEV", allow_hyphen_values = true, default_value_t = DEFAULT.e_linear)]
    pub e_linear: f64,

    /// Energy per channel squared, in keV.
    #[arg(long, value_name = "KEV", allow_hyphen_values = true)]
    #[arg(default_value_t = DEFAULT.e_quadratic)]
    pub e_quadratic: f64,

    /// The widest half-window, as a multiple of a peak's full width at half maximum.
    #[arg(long, value_name = "X", allow_hyphen_values = true, default_value_t = DEFAULT.width)]
    #[arg(hide_short_help = true, help_heading = "Background")]
    pub width: f64,

    /// Energy to create an electron-hole pair, in eV: 2.96 in germanium, 3.61 in silicon.
    #[arg(long, value_name = "EV", allow_hyphen_values = true, default_value_t = DEFAULT.epsilon)]
    #[arg(hide_short_help = true, help_heading = "Background")]
    pub epsilon: f64,

    /// The first channel that a window may reach.
    #[arg(long, value_name = "CHANNEL", default_value_t = DEFAULT.xmin)]
    #[arg(hide_short_help = true, help_heading = "Background")]
    pub xmin: usize,

    /// The last channel that a window may reach; by default the spectrum's last.
    #[arg(long, value_name = "CHANNEL")]
    #[arg(hide_short_help = true, help_heading = "Background")]
    pub xmax: Option<usize>,

    /// Channels in the smoothing box; by default 3, or 5 with binning.
    #[arg(long, value_name = "N", visible_alias = "con-val")]
    #[arg(hide_short_help = true, help_heading = "Background")]
    pub smoothing: Option<usize>,

    /// Extra passes with the widest window; by default 3, or 5 with binning.
    #[arg(long, value_name = "N", visible_alias = "iter-num")]
    #[arg(hide_short_help = true, help_heading = "Background")]
    pub iterations: Option<usize>,

    /// What the window is divided by after each further pass.
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    #[arg(default_value_t = DEFAULT.decrease_factor)]
    #[arg(hide_short_help = true, help_heading = "Background")]
    pub decrease_factor: f64,

    /// Passes end once every half-window is under this many channels.
    #[arg(long, value_name = "CHANNELS", allow_hyphen_values = true)]
    #[arg(default_value_t = DEFAULT.width_threshold)]
    #[arg(hide_short_help = true, help_heading = "Background")]
    pub width_threshold: f64,

    /// Calibrated channels in each channel of a binned spectrum. It also halves the windows.
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    #[arg(hide_short_help = true, help_heading = "Background")]
    pub spectral_binning: Option<f64>,
}

const DEFAULT: Snip = Snip {
    given: GivenCalibration { is_any: false, lacks_linear: false },
    e_offset: 0.0,
    e_linear: 0.01,
    e_quadratic: 0.0,
    width: 0.5,
    epsilon: 2.96,
    xmin: 0,
    xmax: None,
    smoothing: None,
    iterations: None,
    decrease_factor: SQRT_2,
    width_threshold: 0.5,
    spectral_binning: None,
};

impl Default for Snip {
    fn default() -> Self {
        DEFAULT
    }
}

impl Process for Snip {
    const NAME: &'static str = "snip";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        let fitted = self.fitted_to_axis(plan, Purpose::Windows)?;
        let windows = fitted.as_ref().unwrap_or(self);
        plan.missing_as_zero();
        match plan.stored_type()? {
            DType::F64 => self.declare::<f64, 4>(plan, windows),
            _ => self.declare::<f32, 16>(plan, windows),
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

impl Snip {
    /// With this calibration, in keV. It holds even if it is the default one, which otherwise gives
    /// way to an input's axis in eV or keV.
    #[must_use]
    pub fn calibrated(self, e_offset: f64, e_linear: f64, e_quadratic: f64) -> Self {
        let given = GivenCalibration { is_any: true, lacks_linear: false };
        Self { given, e_offset, e_linear, e_quadratic, ..self }
    }

    pub(super) fn has_default_calibration(&self) -> bool {
        let calibration = |snip: &Self| [snip.e_offset, snip.e_linear, snip.e_quadratic];
        calibration(self) == calibration(&DEFAULT)
    }

    fn declare<F: Real + Element + AsPrimitive<f64>, const L: usize>(
        &self,
        plan: &mut Plan<'_>,
        windows: &Self,
    ) -> Result<State>
    where
        f64: AsPrimitive<F>,
    {
        let spectra = plan.positions()?;
        let missing = plan.missing(&spectra);
        let (axis, leading) = ChannelAxis::of(plan, &spectra)?;
        axis.note_if_moved(plan);
        if missing.is_some() || axis.is_reversed {
            // For the bridged or reversed copy of a unit.
            plan.memory_multiplier(1.5);
        }
        let kernel = windows.kernel::<F, L>(plan, axis.selected)?;
        let background = plan.output("background", spectra.signal_shape())?;
        let description = plan.describe(&background).long_name("SNIP background");
        let description = description.units_like_input().axes_like_signal()?;
        // The default calibration is only a guess, and the input's own axis is better.
        if !self.has_default_calibration() {
            let numbers = spectra.stored_indices(spectra.signal_axes()[leading.len()]);
            let energies = numbers.map(|channel| self.energy(channel));
            description
                .axis(leading.len(), Coordinate::new("energy").units("keV").values(energies))?;
        }
        Ok(State::new(Estimator { spectra, missing, copy: Vec::new(), background, axis, kernel }))
    }

    /// Refuses parameters that make no sense for any spectrum.
    pub(super) fn check(&self) -> Result<()> {
        let binning = self.spectral_binning.unwrap_or(1.0);
        for (flag, value, is_valid, range) in [
            ("e-offset", self.e_offset, true, ""),
            ("e-linear", self.e_linear, self.e_linear > 0.0, " above 0"),
            ("e-quadratic", self.e_quadratic, true, ""),
            ("width", self.width, self.width >= 0.0, " of at least 0"),
            ("epsilon", self.epsilon, self.epsilon >= 0.0, " of at least 0"),
            ("decrease-factor", self.decrease_factor, self.decrease_factor > 1.0, " above 1"),
            ("width-threshold", self.width_threshold, self.width_threshold > 0.0, " above 0"),
            ("spectral-binning", binning, binning > 0.0, " above 0"),
        ] {
            check_number(flag, value, is_valid, range)?;
        }
        if let Some(smoothing) = self.smoothing.filter(|n| !(1..=MAX_SMOOTHING).contains(n)) {
            let problem = format!("{SMOOTHING} must be from 1 to {MAX_SMOOTHING}, not {smoothing}");
            return Err(Error::usage(problem));
        }
        if let Some(xmax) = self.xmax.filter(|&xmax| xmax < self.xmin) {
            return Err(Error::usage(format!("{XMAX} {xmax} is below {XMIN} {}", self.xmin)));
        }
        Ok(())
    }

    /// The kernel for spectra of these channels, with its memory reserved.
    pub(super) fn kernel<F: Real, const L: usize>(
        &self,
        plan: &mut Plan<'_>,
        channels: Channels,
    ) -> Result<Background<F, L>> {
        let (xmin, count) = (self.xmin, channels.last() + 1);
        if xmin >= count {
            return Err(Error::input(format!("{XMIN} {xmin} is past the {count} channels")));
        }
        let reached = channels.places(&(xmin..self.xmax.unwrap_or(count).saturating_add(1)));
        if reached.is_empty() {
            return Err(Error::usage(format!(
                "{XMIN} and {XMAX} leave none of the channels {channels}"
            )));
        }
        let bounds = [reached.start, reached.end - 1];
        // The kernel's buffer is at least this large, and working out the passes takes no more.
        let least = channels.len.saturating_mul(L * size_of::<F>());
        plan.reserve_memory(least);
        let in_places = |channel| self.half_window(channel) / channels.step as f64;
        let widest: Vec<_> = channels.numbers().map(in_places).collect();
        // Dividing step by step rounds as PyXRF does, so windows end on the same channels.
        let narrowed = |times| {
            let narrow = |&window| (0..times).fold(window, |w, _| w / self.decrease_factor);
            widest.iter().map(narrow).collect()
        };
        let backwards = self.narrowings(&widest)?.into_iter().rev().map(narrowed);
        let smoothing = self.smoothing.unwrap_or(self.default_count());
        let passes = Passes::new(backwards, bounds, |bytes| plan.reserve_memory(bytes));
        let kernel = Background::new(channels.len, smoothing, passes);
        plan.reserve_memory(kernel.scratch_bytes() - least);
        Ok(kernel)
    }

    pub(super) fn energy(&self, channel: usize) -> f64 {
        let channel = channel as f64 * self.spectral_binning.unwrap_or(1.0);
        self.e_offset + channel * self.e_linear + channel * channel * self.e_quadratic
    }

    fn half_window(&self, channel: usize) -> f64 {
        let fwhm_per_sigma = 2.0 * (2.0 * LN_2).sqrt();
        let noise = self.e_offset / fwhm_per_sigma;
        let variance = noise * noise + self.energy(channel) * self.epsilon * self.e_linear;
        let fwhm = fwhm_per_sigma * if variance < 0.0 { 0.0 } else { variance.sqrt() };
        self.width * fwhm / self.e_linear / if self.spectral_binning.is_some() { 2.0 } else { 1.0 }
    }

    fn default_count(&self) -> usize {
        if self.spectral_binning.is_some() { 5 } else { 3 }
    }

    /// For each pass, how often the window has been narrowed.
    fn narrowings(&self, windows: &[f64]) -> Result<Vec<usize>> {
        if !windows.iter().all(|window| window.is_finite()) {
            return Err(Error::usage(format!(
                "the calibration and {WIDTH} give a window that overflows"
            )));
        }
        let widest = windows.iter().copied().fold(0.0, f64::max);
        let narrowing = std::iter::successors(Some(widest), |w| Some(w / self.decrease_factor))
            .take_while(|&window| window >= self.width_threshold)
            .zip(0..)
            .map(|(_, times)| times);
        let fixed = std::iter::repeat_n(0, self.iterations.unwrap_or(self.default_count()));
        let passes: Vec<_> = fixed.chain(narrowing).take(MAX_PASSES + 1).collect();
        if passes.len() > MAX_PASSES {
            return Err(Error::usage(format!(
                "SNIP would take over {MAX_PASSES} passes; lower {ITERATIONS} or {WIDTH}, or raise \
                 {DECREASE_FACTOR} or {WIDTH_THRESHOLD}"
            )));
        }
        Ok(passes)
    }
}

struct Estimator<F, const L: usize> {
    spectra: Input<F, Ix2>,
    missing: Option<Input<bool, Ix2>>,
    /// The spectra with their gaps bridged and their channels rising, where the input is not so.
    copy: Vec<F>,
    background: Output<F, Ix2>,
    axis: ChannelAxis,
    kernel: Background<F, L>,
}

impl<F: Real + Element + AsPrimitive<f64>, const L: usize> Hooks for Estimator<F, L>
where
    f64: AsPrimitive<F>,
{
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let (stored, channels) = (unit.get_slice(&self.spectra), self.axis.selected.len);
        if let Some(missing) = self.missing.as_ref().map(|it| unit.get_slice(it)) {
            gaps::bridge(stored, missing, channels, &mut self.copy);
            let rows = missing.chunks(self.spectra.signal_len()).enumerate();
            rows.filter(|(_, row)| !row.contains(&false))
                .for_each(|(row, _)| unit.fail(row, gaps::ALL_MISSING));
        } else if self.axis.is_reversed {
            stored.clone_into(&mut self.copy);
        }
        // The windows and the smoothing are not symmetric, so the channels must rise.
        if self.axis.is_reversed {
            reverse_each(&mut self.copy, channels);
        }
        let spectra = if self.copy.is_empty() { stored } else { &self.copy };
        let backgrounds = unit.blank_output_slice(&self.background)?;
        self.kernel.estimate(spectra.chunks_exact(channels), backgrounds);
        if self.axis.is_reversed {
            reverse_each(backgrounds, channels);
        }
        Ok(())
    }
}
