//! The `masks` process.

use std::sync::Arc;

use super::frames::Frames;
use super::matrix::Matrix;
use super::normaliser::Normaliser;
use super::{Mask, sparse_file};
use crate::builtin::names::{DISC, MASKS, NORMALISE, RESPONSE, RING};
use crate::builtin::typed::{Hooks, State};
use crate::prelude::*;

/// Sums each frame under masks, as virtual detectors.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Masks {
    /// In the order of the result's last axis.
    pub masks: Vec<Mask>,

    /// Divides each sum by the mask's weights on the pixels that are valid in that frame.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub normalise: bool,

    /// For `normalise`, a frame that multiplies those weights, such as each pixel's solid angle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<ArrayPath>,
}

impl Masks {
    /// Applies these masks.
    pub fn new(masks: impl IntoIterator<Item = Mask>) -> Self {
        Self { masks: masks.into_iter().collect(), normalise: false, response: None }
    }

    /// Also returns a label for each row.
    fn matrix(&self, plan: &mut Plan<'_>, frames: &Frames) -> Result<(Matrix, Vec<String>)> {
        frames.reserve_for_building(plan);
        let (mut matrix, mut labels) = (Matrix::for_frames_of(frames.len), Vec::new());
        for mask in &self.masks {
            let (option, label, centre, inner, outer) = match *mask {
                Mask::Disc([y, x], outer) => {
                    (DISC, format!("disc {y},{x},{outer}"), [y, x], -1.0, outer)
                }
                Mask::Ring([y, x], inner, outer) => {
                    (RING, format!("ring {y},{x},{inner},{outer}"), [y, x], inner, outer)
                }
                Mask::File(ref path) => {
                    add_file(plan, frames, path, &mut matrix)?;
                    labels.extend((labels.len()..matrix.rows()).map(|row| format!("mask {row}")));
                    continue;
                }
            };
            let (_, numbers) = label.split_once(' ').unwrap_or_default();
            let asked = format!("{option} {numbers}");
            let pixels = pixels_between(plan, frames, &asked, centre, [inner, outer])?;
            plan.reserve_memory(matrix.add_row(&pixels));
            labels.push(label);
        }
        Ok((matrix, labels))
    }
}

struct Detectors {
    frames: Frames,
    matrix: Arc<(Matrix, Vec<String>)>,
    normaliser: Option<Normaliser>,
    intensity: Output<f64, Ix2>,
}

impl Process for Masks {
    const NAME: &'static str = "masks";
    const SIGNAL_AXES: &'static [isize] = &[-2, -1];
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        if self.response.is_some() && !self.normalise {
            return Err(Error::usage(format!("{RESPONSE} needs {NORMALISE}")));
        }
        let frames = Frames::declare(plan, self.normalise)?;
        let shared = plan.shared("masks", |plan| self.matrix(plan, &frames))?;
        let (matrix, labels) = &*shared;
        frames.prepare_for(plan, matrix)?;
        if matrix.rows() == 0 {
            return Err(Error::usage(format!(
                "masks needs at least one {DISC}, {RING} or {MASKS}"
            )));
        }
        let normaliser = self
            .normalise
            .then(|| Normaliser::new(plan, &frames, matrix, self.response.as_ref()))
            .transpose()?;
        let (intensity, axis) =
            (plan.output("intensity", [matrix.rows()])?, Coordinate::new("mask"));
        let has_shapes = self.masks.iter().any(|mask| !matches!(mask, Mask::File(_)));
        let axis = if has_shapes { axis.labels(labels) } else { axis };
        plan.describe(&intensity)
            .long_name(if self.normalise { "Mean under the mask" } else { "Sum under the mask" })
            .units_like_input()
            .axis(0, axis)?;
        Ok(State::new(Detectors { frames, matrix: shared, normaliser, intensity }))
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

fn pixels_between(
    plan: &mut Plan<'_>,
    frames: &Frames,
    flag: &str,
    centre: [f64; 2],
    [inner, outer]: [f64; 2],
) -> Result<Vec<(u32, f64)>> {
    if inner >= outer {
        return Err(Error::usage(format!("{flag} is empty: its outer radius must be the larger")));
    }
    let within = frames.distances(flag, centre)?.filter(|&(_, it)| inner < it && it <= outer);
    let pixels: Vec<_> = within.map(|(pixel, _)| (pixel, 1.0)).collect();
    let ends = |it: &[f64]| it.iter().fold([f64::MAX, 0.0], |[a, b], &at| [a.min(at), at.max(b)]);
    let ends @ [[top, bottom], [left, right]] = frames.rows_and_columns(flag)?.map(ends);
    let frame =
        format!("the frame, which has y from {top} to {bottom} and x from {left} to {right}");
    if pixels.is_empty() {
        return Err(Error::input(format!("{flag} holds no pixel of {frame}")));
    }
    if ends
        .iter()
        .zip(centre)
        .any(|([low, high], at)| at - outer <= low - 1.0 || at + outer >= high + 1.0)
    {
        plan.warn(format!("{flag} reaches beyond {frame}"));
    }
    Ok(pixels)
}

fn add_file(
    plan: &mut Plan<'_>,
    frames: &Frames,
    path: &ArrayPath,
    matrix: &mut Matrix,
) -> Result<()> {
    let mut add_row = |plan: &mut Plan<'_>, entries: &mut dyn Iterator<Item = (u32, f64)>| {
        // Without the zeros, a NaN outside a mask does not reach its sum.
        let entries: Vec<_> = entries.filter(|&(_, weight)| weight != 0.0).collect();
        if let Some((_, weight)) = entries.iter().find(|(_, weight)| !weight.is_finite()) {
            return Err(Error::input(format!("the masks {path} hold {weight}")));
        }
        plan.reserve_memory(matrix.add_row(&entries));
        Ok(())
    };
    if path.dataset().is_none() && path.file().extension().is_some_and(|it| it == "npz") {
        let rows =
            sparse_file::read(plan, path.file()).with_context(|| format!("the masks {path}"))?;
        return rows.into_iter().try_for_each(|row| add_row(plan, &mut row.into_iter()));
    }
    let masks = plan.side_like_signal::<f64, IxDyn>(path)?;
    let mut rows = masks.as_slice().expect("a side input is in C order").chunks(frames.len.max(1));
    rows.try_for_each(|weights| add_row(plan, &mut (0..).zip(weights.iter().copied())))
}

impl Hooks for Detectors {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let intensity = unit.blank_output_slice(&self.intensity)?;
        self.frames.multiply(unit, &self.matrix.0, intensity);
        if let Some(normaliser) = &mut self.normaliser {
            let gaps = self.frames.gaps.as_ref().map(|gaps| unit.get_slice(gaps));
            normaliser.divide(intensity, gaps, &self.matrix.0);
        }
        Ok(())
    }
}
