//! A whole program: `scale run scan.h5::/data -o scaled.h5 --gain 2.5`

use shardwise::prelude::*;

/// Multiplies every spectrum by a gain.
#[derive(clap::Args, serde::Serialize)]
struct Scale {
    /// The factor.
    #[arg(long)]
    gain: f32,
}

impl Process for Scale {
    const NAME: &'static str = "scale";
    type State = (Input<f32, Ix2>, Output<f32, Ix2>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let spectra = plan.positions()?;
        let scaled = plan.output("scaled", spectra.signal_shape())?;
        Ok((spectra, scaled))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (spectra, scaled) = state;
        unit.put(scaled, &unit.get(spectra) * self.gain)
    }
}

fn main() -> std::process::ExitCode {
    shardwise::main::<Scale>()
}
