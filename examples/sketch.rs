//! A job with no input: `sketch run -o sketch.h5 --size 20000 --columns 500`

use shardwise::prelude::*;

/// Multiplies a Hilbert matrix, too large to store, by columns of random signs.
#[derive(clap::Args, serde::Serialize)]
struct Sketch {
    /// The matrix's rows and columns.
    #[arg(long)]
    size: usize,
    /// The sketch's columns.
    #[arg(long)]
    columns: usize,
}

impl Process for Sketch {
    const NAME: &'static str = "sketch";
    type State = (Output<f64, Ix2>, Output<f64, Ix2>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        plan.indices([self.columns])?;
        plan.unit_size(1);
        Ok((plan.output("probes", [self.size])?, plan.output("sketch", [self.size])?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (mut probes, mut sketch) = (unit.blank_output(&state.0)?, unit.blank_output(&state.1)?);
        for (row, mut probe) in probes.outer_iter_mut().enumerate() {
            // Seeded by its index, a column is the same on any rank.
            let mut random = fastrand::Rng::with_seed(unit.flat_index(row) as u64);
            probe.mapv_inplace(|_| if random.bool() { 1.0 } else { -1.0 });
            for (i, element) in sketch.row_mut(row).indexed_iter_mut() {
                *element = probe.indexed_iter().map(|(j, sign)| sign / (i + j + 1) as f64).sum();
            }
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    shardwise::main::<Sketch>()
}
