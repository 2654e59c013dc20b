//! Side inputs and an aligned input:
//! `flat_field run tooth.h5::/exchange/data -o corrected.h5 --darks tooth.h5::/exchange/data_dark
//! --flats tooth.h5::/exchange/data_white`

use shardwise::prelude::*;

/// Turns projections into transmission: (frame - dark) / (flat - dark).
#[derive(clap::Args, serde::Serialize)]
struct FlatField {
    /// Frames taken without the beam.
    #[arg(long)]
    darks: ArrayPath,
    /// Frames taken without the sample.
    #[arg(long)]
    flats: ArrayPath,
    /// The beam's intensity at each projection, relative to that in the flats.
    #[arg(long)]
    monitor: Option<ArrayPath>,
}

struct State {
    frames: Input<f32, Ix3>,
    monitor: Option<Input<f32, Ix1>>,
    dark: Array2<f32>,
    beam: Array2<f32>,
    transmission: Output<f32, Ix3>,
}

fn mean_frame(plan: &mut Plan<'_>, path: &ArrayPath) -> Result<Array2<f32>> {
    let mean = plan.side_like_signal::<f32, Ix3>(path)?.mean_axis(Axis(0));
    mean.ok_or_else(|| Error::input(format!("{path} has no frames")))
}

impl Process for FlatField {
    const NAME: &'static str = "flat-field";
    const SIGNAL_AXES: &'static [isize] = &[-2, -1];
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        let frames: Input<f32, Ix3> = plan.positions()?;
        let monitor = self.monitor.as_ref().map(|path| plan.aligned(path)).transpose()?;
        plan.reserve_memory(2 * frames.signal_len() * size_of::<f32>());
        let dark = mean_frame(plan, &self.darks)?;
        let beam = mean_frame(plan, &self.flats)? - &dark;
        let transmission = plan.output_like_input("transmission")?;
        Ok(State { frames, monitor, dark, beam, transmission })
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        let mut transmission = unit.blank_output(&state.transmission)?;
        transmission.assign(&unit.get(&state.frames));
        transmission -= &state.dark;
        transmission /= &state.beam;
        if let Some(monitor) = &state.monitor {
            transmission /= &unit.get(monitor).slice(s![.., NewAxis, NewAxis]);
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    shardwise::main::<FlatField>()
}
