//! The `radial` process.

use std::sync::Arc;

use super::frames::Frames;
use super::matrix::Matrix;
use crate::builtin::even_bins::EvenBins;
use crate::builtin::typed::{Hooks, State};
use crate::builtin::values::finite_numbers;
use crate::prelude::*;
use crate::simd::widely_vectorised;

/// Rings are thin if a line's pixels stay in one for fewer than so many, on average.
const THIN_RUN: usize = 5;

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

/// A frame's lines, by the squares of their distances from the centre.
struct Lines<'a> {
    bins: &'a EvenBins,
    downs: Vec<f64>,
    acrosses: Vec<f64>,
}

impl Lines<'_> {
    /// Gives the ring of each pixel of each line. The last ring ends at the farthest, so all have one.
    fn for_each(&self, mut visit: impl FnMut(&[u32])) {
        let (formula, len) = (self.bins.formula::<f64>(), self.acrosses.len());
        let (mut distances, mut rings) = (vec![0.0; len], vec![0; len]);
        for &down in self.downs.iter().take_while(|_| len > 0) {
            let line = distances.iter_mut().zip(&self.acrosses);
            widely_vectorised(
                #[inline(always)]
                move || {
                    for (distance, across) in line {
                        *distance = (down + across).sqrt();
                    }
                },
            );
            self.bins.find(formula, &distances, &mut rings);
            visit(&rings);
        }
    }
}

impl Radial {
    fn rings(&self, plan: &mut Plan<'_>, frames: &Frames) -> Result<Rings> {
        let middle = |it: &[f64]| it.first().zip(it.last()).map_or(0.0, |(a, b)| (a + b) / 2.0);
        let [ys, xs] = frames.rows_and_columns(Self::NAME)?;
        let [y, x] = self.centre.unwrap_or([ys, xs].map(middle));
        let squares =
            |all: &[f64], from: f64| Vec::from_iter(all.iter().map(|at| (at - from) * (at - from)));
        let (downs, acrosses) = (squares(ys, y), squares(xs, x));
        let largest = |all: &[f64]| all.iter().copied().fold(0.0, f64::max);
        let farthest =
            if frames.len == 0 { 0.0 } else { (largest(&downs) + largest(&acrosses)).sqrt() };
        let (count, end) = match self.bins {
            Some(count) => (count, farthest.max(f64::MIN_POSITIVE)),
            None => ((farthest as usize).saturating_add(1), farthest.floor() + 1.0),
        };
        let bins = EvenBins::new(plan, count, 0.0..end)?;
        let lines = Lines { bins: &bins, downs, acrosses };

        // Older formats added the pixels of some rings in another order.
        let may_label = u16::try_from(count).is_ok() && !plan.resumes_from_before(3);
        plan.reserve_memory(frames.len * size_of::<u16>());
        let (mut areas, mut runs, mut labels) =
            (vec![0.0; count], 0, Vec::with_capacity(frames.len));
        lines.for_each(|rings| {
            rings.iter().for_each(|&ring| areas[ring as usize] += 1.0);
            runs += rings.iter().zip(&rings[1..]).filter(|(a, b)| a != b).count();
            labels.extend(rings.iter().map(|&ring| ring as u16));
        });
        let matrix = if may_label && runs * THIN_RUN > frames.len {
            Matrix::of_labels(labels, count)
        } else {
            drop(labels);
            frames.reserve_for_building(plan);
            let mut lists = Vec::from_iter(areas.iter().map(|&it| Vec::with_capacity(it as usize)));
            let (mut pixels, mut matrix) = (0.., Matrix::for_frames_of(frames.len));
            lines.for_each(|rings| {
                for (&ring, pixel) in rings.iter().zip(&mut pixels) {
                    lists[ring as usize].push((pixel, 1.0));
                }
            });
            lists.into_iter().for_each(|list| plan.reserve_memory(matrix.add_row(&list)));
            matrix
        };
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
            rings.matrix.count(unit.get_slice(gaps), missing);
        }
        for ((mean, area), missing) in
            means.iter_mut().zip(rings.areas.iter().cycle()).zip(&*missing)
        {
            *mean = if area > missing { *mean / (area - missing) } else { f64::NAN };
        }
        Ok(())
    }
}
