//! Blocks with a halo: `box_filter run mosaic.h5::/image -o smooth.h5 --radius 2 --edge nearest`

use shardwise::prelude::*;

/// Replaces each pixel of an image by the mean of the square around it.
#[derive(clap::Args, serde::Serialize)]
struct BoxFilter {
    /// Pixels from the square's centre to its side.
    #[arg(long, default_value_t = 1)]
    radius: usize,
    /// What lies beyond the image: `nearest`, `reflect` or a number.
    #[arg(long, default_value = "reflect")]
    edge: Edge,
    /// Pixels along a block's side.
    #[arg(long, default_value_t = 512)]
    block: usize,
}

impl Process for BoxFilter {
    const NAME: &'static str = "box-filter";
    type State = (Input<f64, Ix2>, Output<f64, Ix2>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let blocks = Blocks::of_shape([self.block; 2]).halo([self.radius; 2], self.edge);
        Ok((plan.blocks(blocks)?, plan.output_like_input("smooth")?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (image, smooth) = state;
        let side = 2 * self.radius + 1;
        Zip::from(unit.blank_output(smooth)?)
            .and(unit.get(image).windows([side, side]))
            .for_each(|mean, square| *mean = square.sum() / square.len() as f64);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    shardwise::main::<BoxFilter>()
}
