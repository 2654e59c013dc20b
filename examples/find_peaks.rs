//! A list of any length at each position: `find_peaks run scan.h5::/data -o peaks.h5 --threshold 50`

use shardwise::prelude::*;
use shardwise::{Location, RaggedOutput};

/// Lists the peaks in each frame, and finds the frame that has the most.
#[derive(clap::Args, serde::Serialize)]
struct Peaks {
    /// The least height of a peak.
    #[arg(long)]
    threshold: f32,
    /// A peak is higher than all other pixels this near along both axes.
    #[arg(long, default_value_t = 1)]
    radius: usize,
}

impl Peaks {
    fn is_peak(&self, frame: ArrayView2<'_, f32>, y: usize, x: usize) -> bool {
        let near = |at: usize, len: usize| {
            at.saturating_sub(self.radius)..=at.saturating_add(self.radius).min(len - 1)
        };
        let height = frame[[y, x]];
        let is_lower = |v, u| (v, u) == (y, x) || frame[[v, u]] < height;
        height >= self.threshold
            && near(y, frame.nrows()).all(|v| near(x, frame.ncols()).all(|u| is_lower(v, u)))
    }
}

impl Process for Peaks {
    const NAME: &'static str = "find-peaks";
    const SIGNAL_AXES: &'static [isize] = &[-2, -1];
    type State = (Input<f32, Ix3>, RaggedOutput<f32, Ix2>, Location<u64, Ix0>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let frames = plan.positions()?;
        let peaks = plan.ragged("peaks", [3])?;
        plan.describe(&peaks).axis(0, Coordinate::new("part").labels(["y", "x", "height"]))?;
        Ok((frames, peaks, plan.argmax("most_peaks_at", [])?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (frames, peaks, most_peaks_at) = state;
        for (row, frame) in unit.get(frames).outer_iter().enumerate() {
            let mut count = 0;
            for ((y, x), &height) in frame.indexed_iter() {
                if self.is_peak(frame, y, x) {
                    unit.append(peaks, row, aview2(&[[y as f32, x as f32, height]]))?;
                    count += 1;
                }
            }
            unit.offer(most_peaks_at, row, count)?;
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    shardwise::main::<Peaks>()
}
