//! The `flat-field` process.

use num_traits::Float;

use super::logarithm::Logarithm;
use super::typed::{Hooks, State};
use super::values::shape_text;
use crate::builtin::names::{FLATS, IMAGE_KEY, SIGNAL_AXES};
use crate::prelude::*;
use crate::simd::widely_vectorised;
use crate::{DType, Element, StoredAxis};

/// The values of NXtomo's `image_key`.
const PROJECTION: i64 = 0;
const FLAT: i64 = 1;
const DARK: i64 = 2;

/// Corrects each frame: (frame - mean dark) / (mean flat - mean dark).
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct FlatField {
    /// A frame taken without the beam, or a stack of those. Without any, the dark is 0.
    #[arg(long, value_name = "FILE::/path")]
    pub darks: Option<ArrayPath>,

    /// A frame taken without the sample, or a stack of those.
    #[arg(long, value_name = "FILE::/path")]
    pub flats: Option<ArrayPath>,

    /// For each of the input's own frames: 0 for a projection, 1 for a flat and 2 for a dark.
    /// That of an NXtomo file is found without this.
    #[arg(long, value_name = "FILE::/path")]
    pub image_key: Option<ArrayPath>,

    /// Give the negative of the natural logarithm.
    #[arg(long)]
    pub minus_log: bool,
}

struct Corrector<F> {
    frames: Input<F, Ix2>,
    data: Output<F, Ix2>,
    dark: Vec<F>,
    /// The flat less the dark, or NaN where that is 0.
    span: Vec<F>,
    /// By position. Only a job that began with other frames among its results has any.
    is_projection: Vec<bool>,
    minus_log: bool,
    /// A job that began with the C library's logarithm ends with it.
    has_c_logarithm: bool,
}

impl FlatField {
    /// The key in the input's own file. Beside `--flats`, it counts only if it makes a difference.
    fn own_key(&self, plan: &Plan<'_>) -> Result<Option<ArrayPath>> {
        let Some(path) = plan.image_key() else { return Ok(None) };
        if self.flats.is_none() {
            return Ok(Some(path));
        }
        let key = plan.peek::<i64, Ix1>(&path)?.to_vec();
        let Some(frames) = frame_axis(&plan.stored_axes()?) else { return Ok(None) };
        // A key of another length is refused, since nothing says which frames are the projections.
        if frames.stored_len() != key.len() {
            return Ok(key.iter().any(|&kind| kind != PROJECTION).then_some(path));
        }
        let selected = Vec::from_iter(frames.selected().map(|frame| key[frame]));
        let has_darks = self.darks.is_none() && key.contains(&DARK);
        let has_others = selected.iter().any(|&kind| kind != PROJECTION);
        // Without any projection, the user means to correct the flats or the darks themselves.
        Ok((selected.contains(&PROJECTION) && (has_darks || has_others)).then_some(path))
    }

    /// Reads the key, and leaves out the frames that are no projections.
    fn read_key(&self, plan: &mut Plan<'_>) -> Result<Option<Vec<i64>>> {
        let path = match &self.image_key {
            Some(path) => Some(path.clone()),
            None => plan.glance(|plan| self.own_key(plan))?,
        };
        let Some(path) = &path else { return Ok(None) };
        let key = plan.side::<i64, Ix1>(path)?.to_vec();
        take_projections(plan, &key).with_context(|| format!("the image key {path}"))?;
        Ok(Some(key))
    }

    fn declare<F: Element + Float + Logarithm>(
        &self,
        plan: &mut Plan<'_>,
        key: Option<&[i64]>,
    ) -> Result<State> {
        let frames = plan.positions::<F, Ix2>()?;
        let mut mean = |path: &Option<ArrayPath>, kind| match (path, key) {
            (Some(path), _) => plan.side_mean::<Ix1>(path).map(Some),
            (None, Some(key)) if key.contains(&kind) => {
                let wanted: Vec<_> = key.iter().map(|&own| own == kind).collect();
                plan.input_mean(&wanted).map(Some)
            }
            _ => Ok(None),
        };
        let (dark, flat) = (mean(&self.darks, DARK)?, mean(&self.flats, FLAT)?);
        let flat = flat.ok_or_else(|| {
            Error::usage(format!(
                "flat-field needs {FLATS}, or an {IMAGE_KEY} that marks some with 1"
            ))
        })?;
        if dark.is_none() {
            plan.warn("there are no darks, so the dark is 0");
        }
        plan.reserve_memory(frames.signal_len() * 2 * size_of::<F>());
        let darks =
            || dark.iter().flatten().copied().chain(std::iter::repeat(0.0)).take(flat.len());
        let spans = || flat.iter().zip(darks()).map(|(flat, dark)| flat - dark);
        if let dead @ 1.. = spans().filter(|&span| span == 0.0).count() {
            plan.warn(format!("the flat equals the dark in {dead} pixel(s), which are NaN"));
        }
        let rounded = |value: f64| F::from(value).unwrap_or(F::nan());
        let span = spans().map(|span| if span == 0.0 { F::nan() } else { rounded(span) }).collect();

        let of_position =
            |key: &[i64]| frames.stored_indices(0).map(|at| key[at] == PROJECTION).collect();
        let is_projection: Vec<_> = match key {
            Some(key) if !frames.position_shape().is_empty() => of_position(key),
            _ => Vec::new(),
        };
        if let others @ 1.. = is_projection.iter().filter(|&&is| !is).count() {
            plan.warn(format!("{others} of the result's frames are no projections, and are NaN"));
        }
        let data = plan.output_like_input("data")?;
        let name = if self.minus_log { "Absorbance" } else { "Transmission" };
        plan.describe(&data).long_name(name).marks_missing().axes_like_signal()?;
        let (dark, minus_log) = (darks().map(rounded).collect(), self.minus_log);
        let has_c_logarithm = plan.resumes_from_before(3);
        Ok(State::new(Corrector {
            frames,
            data,
            dark,
            span,
            is_projection,
            minus_log,
            has_c_logarithm,
        }))
    }
}

/// The first axis, if it is the only position axis.
fn frame_axis(axes: &[StoredAxis]) -> Option<StoredAxis> {
    let (&first, rest) = axes.split_first()?;
    let has_frames =
        !first.is_signal() && !rest.is_empty() && rest.iter().all(StoredAxis::is_signal);
    has_frames.then_some(first)
}

fn take_projections(plan: &mut Plan<'_>, key: &[i64]) -> Result<()> {
    let axes = plan.stored_axes()?;
    let Some(frames) = frame_axis(&axes).filter(|it| it.stored_len() == key.len()) else {
        return Err(Error::input(format!(
            "it speaks of {} frames along a first axis, and the input has shape {}; see {SIGNAL_AXES}",
            key.len(),
            shape_text(&Vec::from_iter(axes.iter().map(StoredAxis::stored_len)))
        )));
    };
    let is_projection = |frame: usize| key[frame] == PROJECTION;
    if !frames.selected().any(is_projection) {
        // The count tells a follower that more frames may mend this.
        let count = key.len();
        return Err(Error::input(format!("no selected frame is a projection, among {count}")));
    }
    plan.trim_first_axis(is_projection)?;
    // Such a job ends as it began, with NaN for the frames between its projections.
    if plan.resumes_from_before(3) {
        return Ok(());
    }
    plan.take(&Vec::from_iter((0..key.len()).map(is_projection)))
}

impl Process for FlatField {
    const NAME: &'static str = "flat-field";
    const SIGNAL_AXES: &'static [isize] = &[-2, -1];
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        plan.physical_values()?;
        let key = self.read_key(plan)?;
        match plan.stored_type()? {
            DType::F64 => self.declare::<f64>(plan, key.as_deref()),
            _ => self.declare::<f32>(plan, key.as_deref()),
        }
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

impl<F: Element + Float + Logarithm> Hooks for Corrector<F> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let len = self.span.len().max(1);
        let frames = unit.get_slice(&self.frames).chunks(len);
        for (row, (frame, data)) in
            frames.zip(unit.blank_output_slice(&self.data)?.chunks_mut(len)).enumerate()
        {
            if !self.is_projection.is_empty() && !self.is_projection[unit.flat_index(row)] {
                continue;
            }
            match (self.minus_log, self.has_c_logarithm) {
                (false, _) => self.correct(frame, data, |it| it),
                (true, false) => self.correct(
                    frame,
                    data,
                    #[inline(always)]
                    |it| absorbance(it, it.logarithm()),
                ),
                (true, true) => self.correct(frame, data, |it| absorbance(it, it.ln())),
            }
        }
        Ok(())
    }
}

/// An infinity would spread through later steps, where a NaN is left out.
#[inline(always)]
fn absorbance<F: Float>(transmission: F, logarithm: F) -> F {
    if transmission > F::zero() { -logarithm } else { F::nan() }
}

impl<F: Float> Corrector<F> {
    fn correct(&self, frame: &[F], data: &mut [F], of_transmission: impl Fn(F) -> F) {
        let all = data.iter_mut().zip(frame).zip(&self.dark).zip(&self.span);
        widely_vectorised(
            #[inline(always)]
            move || {
                for (((slot, &value), &dark), &span) in all {
                    *slot = of_transmission((value - dark) / span);
                }
            },
        );
    }
}
