//! The `xrf-fit` process.

use std::ops::Range;

use super::Snip;
use super::model::Model;
use super::net::{GROUP, NetSpectra, parse_channels};
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;

/// Fits each spectrum, less its background, with non-negative weights of a model's lines.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct XrfFit {
    /// A matrix with a row for each channel in use and a column for each line.
    #[arg(long, value_name = "FILE::/path")]
    pub model: ArrayPath,

    /// The lines' names; by default the model's `lines` attribute, or the `lines` beside it.
    #[arg(long, value_name = "A,B,..", value_delimiter = ',')]
    pub lines: Vec<String>,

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
        let (model, snip) = (model.into(), Snip::default());
        Self { model, lines: Vec::new(), channels: None, no_snip: false, snip }
    }

    fn read_model(&self, plan: &mut Plan<'_>, channels: &Range<usize>) -> Result<Model> {
        let (path, matrix) = (&self.model, plan.side::<f64, IxDyn>(&self.model)?);
        if !matches!(*matrix.shape(), [rows, lines] if rows == channels.len() && lines > 0) {
            let shape: Vec<_> = matrix.shape().iter().map(usize::to_string).collect();
            let (shape, Range { start, end }, rows) = (shape.join(", "), channels, channels.len());
            return Err(Error::input(format!(
                "the model {path} has shape ({shape}), but channels {start}:{end} need the shape \
                 ({rows}, lines); see --channels"
            )));
        }
        let matrix = matrix.into_dimensionality::<Ix2>()?;
        if let Some((at, value)) = matrix.indexed_iter().find(|(_, value)| !value.is_finite()) {
            return Err(Error::input(format!("the model {path} holds {value} at {at:?}")));
        }
        plan.reserve_memory(Model::bytes(matrix.dim(), GROUP));
        let model = Model::new(matrix.view());
        let absent: Vec<_> = model.absent_lines().map(|line| line.to_string()).collect();
        if !absent.is_empty() {
            let (absent, Range { start, end }) = (absent.join(", "), channels);
            plan.warn(format!(
                "column(s) {absent} of the model {path} are zero in all of channels {start}:{end}, \
                 so those lines lie outside the spectrum and get weight 0"
            ));
        }
        Ok(model)
    }

    fn line_axis(&self, plan: &mut Plan<'_>, lines: usize) -> Result<Coordinate> {
        let (axis, given) = (Coordinate::new("line"), self.lines.len());
        if given == lines {
            return Ok(axis.labels(&self.lines));
        }
        if given > 0 {
            let model = &self.model;
            let problem = format!("--lines has {given} names, but {model} has {lines} columns");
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

impl Process for XrfFit {
    const NAME: &'static str = "xrf-fit";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        let spectra = NetSpectra::declare(plan, &self.snip, self.no_snip, self.channels.clone())?;
        let model = self.read_model(plan, &spectra.channels)?;
        let gapped =
            spectra.missing.as_ref().map(|_| Gapped::new(plan, &self.model)).transpose()?;
        let lines = Some((model.lines(), self.line_axis(plan, model.lines())?));
        let weights = spectra.output(plan, "weights", lines, |it| it.long_name("Line weight"))?;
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
struct Gapped {
    matrix: ArcArray<f64, Ix2>,
    last: Option<(Array1<bool>, Model)>,
}

impl Gapped {
    fn new(plan: &mut Plan<'_>, path: &ArrayPath) -> Result<Self> {
        let matrix: ArcArray<f64, Ix2> = plan.side(path)?;
        plan.reserve_memory(Model::bytes(matrix.dim(), 1) + matrix.len() * size_of::<f64>());
        Ok(Self { matrix, last: None })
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
    gapped: Option<Gapped>,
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
