//! The `xrf-fit` process.

use std::ops::Range;

use ndarray::Slice;

use super::calibration::Purpose;
use super::channels::Channels;
use super::model::Model;
use super::net::{GROUP, NetSpectra, parse_channels};
use super::peaks::{self, Compton, SCATTER};
use super::{Elements, Snip, check_number};
use crate::builtin::names::{CHANNELS, ELEMENTS, LINES, MODEL};
use crate::builtin::typed::{Hooks, State};
use crate::builtin::values::shape_text;
use crate::prelude::*;

/// Fits each spectrum, less its background, with the lines of elements or of a model.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct XrfFit {
    /// The elements whose lines make the model.
    #[command(flatten)]
    #[serde(flatten, skip_serializing_if = "Elements::is_empty")]
    pub elements: Elements,

    /// The angle between the beam and the way to the detector, in degrees; by default 90.
    #[arg(long, value_name = "DEGREES", allow_hyphen_values = true, requires = "elements")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[arg(hide_short_help = true, help_heading = "Peaks")]
    pub compton_angle: Option<f64>,

    /// The Compton peak's width, as a multiple of a line's; by default 2.
    #[arg(long, value_name = "X", allow_hyphen_values = true, requires = "elements")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[arg(hide_short_help = true, help_heading = "Peaks")]
    pub compton_width: Option<f64>,

    /// In place of --elements, a matrix with a row for each channel in use and a column for each
    /// line.
    // Programs rely on this field's type, so an empty path stands for no model.
    #[arg(long, value_name = "FILE::/path", default_value = "", hide_default_value = true)]
    #[arg(conflicts_with_all = ["elements", "incident_energy", "fwhm_offset", "fano"])]
    #[arg(conflicts_with_all = ["compton_angle", "compton_width"])]
    #[serde(skip_serializing_if = "is_unset")]
    pub model: ArrayPath,

    /// The lines' names; by default the model's `lines` attribute, or the `lines` beside it.
    #[arg(long, value_name = "A,B,..", value_delimiter = ',')]
    pub lines: Vec<String>,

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

impl XrfFit {
    /// Fits this model, with all channels and the default [`Snip`].
    pub fn new(model: impl Into<ArrayPath>) -> Self {
        Self {
            elements: Elements::default(),
            compton_angle: None,
            compton_width: None,
            model: model.into(),
            lines: Vec::new(),
            sum_detectors: false,
            channels: None,
            no_snip: false,
            snip: Snip::default(),
        }
    }

    /// Fits these elements and the scattered beam, with all channels. `snip` has the calibration.
    pub fn of_elements(elements: Elements, snip: Snip) -> Self {
        Self { elements, snip, ..Self::new("") }
    }

    fn check(&self) -> Result<()> {
        let problem = match (self.elements.is_empty(), is_unset(&self.model)) {
            (true, true) => format!("xrf-fit needs {ELEMENTS} or {MODEL}"),
            (false, false) => format!("{ELEMENTS} cannot be used with {MODEL}"),
            (false, true) if !self.lines.is_empty() => {
                format!(
                    "{LINES} names the columns of {MODEL}, so it cannot be used with {ELEMENTS}"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::usage(problem))
    }

    fn build_matrix(
        &self,
        plan: &mut Plan<'_>,
        snip: &Snip,
        channels: Channels,
    ) -> Result<ArcArray<f64, Ix2>> {
        let (angle, width) =
            (self.compton_angle.unwrap_or(90.0), self.compton_width.unwrap_or(2.0));
        check_number("compton-angle", angle, (0.0..=180.0).contains(&angle), " from 0 to 180")?;
        check_number("compton-width", width, width >= 1.0, " of at least 1")?;
        let placed = self.elements.place(plan, snip, channels)?;
        let shape = (channels.len, placed.families.len() + SCATTER.len());
        plan.reserve_memory(Model::bytes(shape, GROUP) + shape.0 * shape.1 * size_of::<f64>());
        Ok(peaks::matrix(&self.elements, &placed, &Compton { angle, width }).into_shared())
    }

    /// The model's rows for the channels in use.
    fn read_matrix(&self, plan: &mut Plan<'_>, spectra: &NetSpectra) -> Result<ArcArray<f64, Ix2>> {
        let (path, matrix) = (&self.model, plan.side::<f64, IxDyn>(&self.model)?);
        let (Range { start, end }, in_use) = (spectra.asked.clone(), spectra.in_use);
        let rows = match *matrix.shape() {
            [rows, (1..)] if rows == end - start => {
                Slice::from(in_use.first - start..=in_use.last() - start)
                    .step_by(in_use.step as isize)
            }
            // The model is already cut to the selected channels. If those are reversed, its row order is ambiguous.
            [rows, (1..)] if rows == in_use.len && !spectra.axis.is_reversed => Slice::from(..),
            _ => {
                let (shape, rows) = (shape_text(matrix.shape()), end - start);
                return Err(Error::input(format!(
                    "the model {path} has shape {shape}, but channels {start}:{end} need the shape \
                     ({rows}, lines); see {CHANNELS}"
                )));
            }
        };
        let matrix = matrix.into_dimensionality::<Ix2>()?;
        if let Some((at, value)) = matrix.indexed_iter().find(|(_, value)| !value.is_finite()) {
            return Err(Error::input(format!("the model {path} holds {value} at {at:?}")));
        }
        Ok(matrix.slice_axis_move(Axis(0), rows))
    }

    fn factor(
        &self,
        plan: &mut Plan<'_>,
        matrix: &ArcArray<f64, Ix2>,
        channels: Channels,
    ) -> Model {
        plan.reserve_memory(Model::bytes(matrix.dim(), GROUP));
        let model = Model::new(matrix.view());
        let absent: Vec<_> = model.absent_lines().map(|line| line.to_string()).collect();
        if !absent.is_empty() {
            let (absent, path) = (absent.join(", "), &self.model);
            plan.warn(format!(
                "column(s) {absent} of the model {path} are zero in all of channels {channels}, \
                 so those lines lie outside the spectrum and get weight 0"
            ));
        }
        model
    }

    fn line_axis(&self, plan: &mut Plan<'_>, lines: usize) -> Result<Coordinate> {
        let (axis, given) = (Coordinate::new("line"), self.lines.len());
        if !self.elements.is_empty() {
            return Ok(axis.labels(self.elements.names.iter().map(String::as_str).chain(SCATTER)));
        }
        if given == lines {
            return Ok(axis.labels(&self.lines));
        }
        if given > 0 {
            let model = &self.model;
            let problem = format!("{LINES} has {given} names, but {model} has {lines} columns");
            return Err(Error::input(problem));
        }
        let dataset = self.model.dataset().unwrap_or("/");
        let group = dataset.rsplit_once('/').map_or("", |(group, _)| group);
        // The names are optional, and a list of another length belongs to something else.
        let stored = [format!("{dataset}@lines"), format!("{group}/lines")]
            .iter()
            .filter_map(|place| plan.side_strings(&ArrayPath::new(self.model.file(), place)).ok())
            .find(|names| names.len() == lines);
        Ok(match stored {
            Some(names) => axis.labels(names),
            None => axis,
        })
    }
}

fn is_unset(model: &ArrayPath) -> bool {
    model.file().as_os_str().is_empty() && model.dataset().is_none()
}

impl Process for XrfFit {
    const NAME: &'static str = "xrf-fit";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        self.check()?;
        let fitted = match (self.elements.is_empty(), self.no_snip) {
            (true, true) => None,
            (true, false) => self.snip.fitted_to_axis(plan, Purpose::Windows)?,
            (false, _) => self.snip.fitted_to_axis(plan, Purpose::Elements)?,
        };
        let (snip, channels) = (fitted.as_ref().unwrap_or(&self.snip), self.channels.clone());
        let spectra = NetSpectra::declare(plan, snip, self.no_snip, channels, self.sum_detectors)?;
        let numbers_matter = !self.no_snip || !self.elements.is_empty() || self.channels.is_some();
        if numbers_matter || spectra.axis.is_reversed {
            spectra.axis.note_if_moved(plan);
        }
        let (model, matrix) = if self.elements.is_empty() {
            let matrix = self.read_matrix(plan, &spectra)?;
            (self.factor(plan, &matrix, spectra.in_use), matrix)
        } else {
            let matrix = self.build_matrix(plan, snip, spectra.in_use)?;
            (Model::new(matrix.view()), matrix)
        };
        let gapped = spectra.missing.is_some().then(|| ModelWithGaps::new(plan, matrix));
        let lines = Some((model.lines(), self.line_axis(plan, model.lines())?));
        let weights = spectra.output(plan, "weights", lines, |it| {
            if self.elements.is_empty() {
                it.long_name("Line weight")
            } else {
                it.long_name("Fitted counts").units_like_input()
            }
        })?;
        let r_factor = spectra.output(plan, "r_factor", None, |it| it.long_name("R-factor"))?;
        let mut counts = |name, title: &str| {
            spectra.output(plan, name, None, |it| it.long_name(title).units_like_input())
        };
        let snip_bkg = counts("snip_bkg", "Background counts")?;
        let sel_cnt = counts("sel_cnt", "Counts in the fitted channels")?;
        let total_cnt = counts("total_cnt", "Total counts")?;
        Ok(State::new(Fitter {
            spectra,
            model,
            gapped,
            weights,
            snip_bkg,
            r_factor,
            sel_cnt,
            total_cnt,
        }))
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

/// The model without the rows of some missing channels. Those are usually the same in every spectrum.
struct ModelWithGaps {
    matrix: ArcArray<f64, Ix2>,
    last: Option<(Array1<bool>, Model)>,
}

impl ModelWithGaps {
    fn new(plan: &mut Plan<'_>, matrix: ArcArray<f64, Ix2>) -> Self {
        plan.reserve_memory(Model::bytes(matrix.dim(), 1) + matrix.len() * size_of::<f64>());
        Self { matrix, last: None }
    }

    fn fit(
        &mut self,
        mut net: ArrayViewMut2<'_, f64>,
        missing: ArrayView2<'_, bool>,
        weights: &mut [f64],
    ) {
        let spectra = net.axis_chunks_iter_mut(Axis(0), 1).zip(missing.outer_iter());
        for ((mut net, missing), weights) in spectra.zip(weights.chunks_mut(self.matrix.ncols())) {
            self.last.take_if(|(known, _)| *known != missing);
            let (_, model) = self.last.get_or_insert_with(|| {
                let mut matrix = self.matrix.to_owned();
                let rows = matrix.outer_iter_mut().zip(missing).filter(|(_, missing)| **missing);
                rows.for_each(|(mut row, _)| row.fill(0.0));
                (missing.to_owned(), Model::new(matrix.view()))
            });
            model.fit(&mut net, weights);
        }
    }
}

struct Fitter {
    spectra: NetSpectra,
    model: Model,
    gapped: Option<ModelWithGaps>,
    weights: Output<f64, Ix2>,
    snip_bkg: Output<f64, Ix2>,
    r_factor: Output<f64, Ix2>,
    sel_cnt: Output<f64, Ix2>,
    total_cnt: Output<f64, Ix2>,
}

impl Hooks for Fitter {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let mut lend = |output| unit.blank_output_slice(output);
        let (weights, r_factor) = (lend(&self.weights)?, lend(&self.r_factor)?);
        let (snip_bkg, sel_cnt) = (lend(&self.snip_bkg)?, lend(&self.sel_cnt)?);
        let (total_cnt, lines) = (lend(&self.total_cnt)?, self.model.lines());

        self.spectra.for_each_group(unit, |mut group| {
            let places = group.places;
            snip_bkg[places.clone()].copy_from_slice(group.backgrounds);
            sel_cnt[places.clone()].copy_from_slice(group.counts);
            aview_mut1(&mut total_cnt[places.clone()]).assign(&group.whole.sum_axis(Axis(1)));

            let sizes = group.net.map_axis(Axis(1), absolute_sum);
            let own = &mut weights[places.start * lines..places.end * lines];
            match self.gapped.as_mut().zip(group.missing) {
                Some((gapped, missing)) => gapped.fit(group.net.view_mut(), missing, own),
                None => self.model.fit(&mut group.net, own),
            }
            Zip::from(&mut r_factor[places.clone()]).and(group.net.rows()).and(&sizes).for_each(
                |r_factor, residual, size| *r_factor = absolute_sum(residual) / size.max(1e-30),
            );
            let is_solved = |place: usize| {
                weights[place * lines..][..lines]
                    .iter()
                    .chain([&r_factor[place]])
                    .all(|x| x.is_finite())
            };
            places.filter(|&place| !is_solved(place)).collect()
        })
    }
}

/// Keeps several partial sums, so that it vectorises.
fn absolute_sum(values: ArrayView1<'_, f64>) -> f64 {
    let (blocks, rest) = values.as_slice().expect("C order").as_chunks::<8>();
    let mut sums = [0.0; 8];
    for block in blocks {
        sums.iter_mut().zip(block).for_each(|(sum, value)| *sum += value.abs());
    }
    sums.iter().chain(rest).map(|value| value.abs()).sum()
}
