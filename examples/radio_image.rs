//! A function of each stored chunk, added into one image:
//! `mpirun -n 4 radio_image run visibilities.zarr -o image.h5`

use shardwise::prelude::*;

const PIXELS: usize = 100;

/// Adds the power of visibilities (time, baseline, channel, polarisation) into an image of time
/// against frequency.
#[derive(clap::Args, serde::Serialize)]
struct RadioImage {}

impl Process for RadioImage {
    const NAME: &'static str = "radio-image";
    type State = (Input<Complex32, Ix4>, Reduction<f64, Ix2>, Output<f64, Ix1>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let visibilities = plan.blocks(Blocks::stored())?;
        Ok((visibilities, plan.sum("image", [PIXELS, PIXELS])?, plan.output("chunk_power", [])?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (visibilities, image, chunk_power) = state;
        let (block, chunk, mask) = (unit.block()?, unit.get(visibilities), unit.mask());
        let mask = mask.as_ref().and_then(|mask| mask.broadcast(chunk.raw_dim()));
        let wanted = || chunk.indexed_iter().filter(|&(at, _)| mask.is_none_or(|mask| mask[at]));
        if !wanted().all(|(_, visibility)| visibility.is_finite()) {
            unit.fail(0, format!("chunk {:?} holds a value that is not finite", block.index()));
            return Ok(());
        }
        let pixel =
            |axis: usize, at| (block.offset()[axis] + at) * PIXELS / block.array_shape()[axis];
        let mut image = unit.contribution(image)?;
        for ((time, _, channel, _), visibility) in wanted() {
            image[[pixel(0, time), pixel(2, channel)]] += f64::from(visibility.norm_sqr());
        }
        unit.put(chunk_power, [image.sum()])
    }
}

fn main() -> std::process::ExitCode {
    shardwise::main::<RadioImage>()
}
