//! The `radial` process.

use std::sync::Arc;

use super::frames::Frames;
use super::matrix::Matrix;
use crate::builtin::typed::{Hooks, State};
use crate::builtin::values::{EvenBins, finite_numbers};
use crate::prelude::*;

/// Gives each frame's mean in rings around a centre.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct Radial {
    /// In the detector's pixels, from index 0. The default is the middle of what is selected.
    #[arg(long, alias = "center", value_name = "Y,X", value_parser = finite_numbers::<2>)]
    pub centre: Option<[f64; 2]>,

    /// The number of rings, out to the farthest pixel. By default each is one pixel wide.
    #[arg(long, value_name = "N")]
    pub bins: Option<usize>,
}

struct Rings {
    matrix: Matrix,
    /// The pixels in each ring.
    areas: Vec<f64>,
    radii: Vec<f64>,
}

struct Averager {
    frames: Frames,
    rings: Arc<Rings>,
    /// The pixels that are missing in each ring of each frame.
    missing: Vec<f64>,
    profile: Output<f64, Ix2>,
}

impl Radial {
    fn rings(&self, plan: &mut Plan<'_>, frames: &Frames) -> Result<Rings> {
        let middle = |it: &[f64]| it.first().zip(it.last()).map_or(0.0, |(a, b)| (a + b) / 2.0);
        let centre = self.centre.unwrap_or(frames.rows_and_columns(Self::NAME)?.map(middle));
        let distances = frames.distances(Self::NAME, centre)?;
        let farthest = distances.clone().map(|(_, distance)| distance).fold(0.0, f64::max);
        let (count, end) = match self.bins {
            Some(count) => (count, farthest.max(f64::MIN_POSITIVE)),
            None => ((farthest as usize).saturating_add(1), farthest.floor() + 1.0),
        };
        let bins = EvenBins::new(plan, count, 0.0..end)?;

        // The lists of the rings may take twice what they hold.
        (0..2).for_each(|_| frames.reserve_for_building(plan));
        let mut rings = vec![Vec::new(); count];
        for (pixel, distance) in distances {
            rings[bins.of(distance).expect("the last ring ends at the farthest")]
                .push((pixel, 1.0));
        }
        let (areas, mut matrix): (Vec<_>, _) = (
            rings.iter().map(|ring| ring.len() as f64).collect(),
            Matrix::for_frames_of(frames.len),
        );
        rings.into_iter().for_each(|ring| plan.reserve_memory(matrix.add_row(&ring)));
        if let empty @ 1.. = areas.iter().filter(|&&area| area == 0.0).count() {
            plan.warn(format!("{empty} of the {count} rings hold no pixel, and are NaN"));
        }

        Ok(Rings { matrix, areas, radii: bins.centres().collect() })
    }
}

impl Process for Radial {
    const NAME: &'static str = "radial";
    const SIGNAL_AXES: &'static [isize] = &[-2, -1];
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        plan.quick_hook();
        let frames = Frames::declare(plan, true)?;
        let rings = plan.shared("rings", |plan| self.rings(plan, &frames))?;
        frames.prepare_for(plan, &rings.matrix)?;
        let count = rings.areas.len();
        let row_bytes = frames.len * plan.stored_type()?.size() + count * size_of::<f64>();
        // For `missing`.
        plan.memory_multiplier(1.0 + (count * size_of::<f64>()) as f64 / row_bytes as f64);
        let profile = plan.output("profile", [count])?;
        let radius = Coordinate::new("radius").units("pixel").values(&rings.radii);
        plan.describe(&profile)
            .long_name("Mean in each ring")
            .units_like_input()
            .axis(0, radius)?;
        Ok(State::new(Averager { frames, rings, missing: Vec::new(), profile }))
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        state.0.compute(unit)
    }
}

impl Hooks for Averager {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let Self { frames, rings, missing, profile } = self;
        let means = unit.blank_output_slice(profile)?;
        frames.multiply(unit, &rings.matrix, means);
        missing.resize(means.len(), 0.0);
        if let Some(gaps) = &frames.gaps {
            rings.matrix.multiply::<u8>(bytemuck::cast_slice(unit.get_slice(gaps)), missing);
        }
        for ((mean, area), missing) in
            means.iter_mut().zip(rings.areas.iter().cycle()).zip(&*missing)
        {
            *mean = if area > missing { *mean / (area - missing) } else { f64::NAN };
        }
        Ok(())
    }
}
