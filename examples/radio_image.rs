//! A function of each stored chunk, added into one image, with further arrays along its axes:
//! `mpirun -n 4 radio_image run vis.zarr::/data -o image.h5 --max-baseline 2000
//! --uvw vis.zarr::/uvw --frequencies vis.zarr::/frequencies`

use shardwise::prelude::*;

const PIXELS: usize = 100;
const SPEED_OF_LIGHT: f64 = 299_792_458.0;

/// Adds the power of visibilities (time, baseline, channel, polarisation) into an image of time
/// against frequency.
#[derive(clap::Args, serde::Serialize)]
struct RadioImage {
    #[command(flatten)]
    #[serde(flatten)]
    cut: Option<BaselineCut>,
}

#[derive(clap::Args, serde::Serialize)]
#[group(requires_all = ["max_baseline", "uvw", "frequencies"])]
struct BaselineCut {
    /// Leave out baselines longer than this many wavelengths.
    #[arg(long, required = false)]
    max_baseline: f64,
    /// The baselines in metres, as (time, baseline, 3).
    #[arg(long, required = false)]
    uvw: ArrayPath,
    /// The frequency of each channel, in Hz.
    #[arg(long, required = false)]
    frequencies: ArrayPath,
}

struct State {
    visibilities: Input<Complex32, Ix4>,
    baselines: Option<Baselines>,
    image: Reduction<f64, Ix2>,
    chunk_power: Output<f64, Ix1>,
}

/// Both arrays are tied to axes of the visibilities, so `--select` cuts them alike.
struct Baselines {
    /// It is large, so it is read block by block.
    uvw: Input<f64, Ix3>,
    /// It is small, so it is read whole.
    frequencies: ArcArray<f64, Ix1>,
    longest: f64,
}

impl Baselines {
    /// Which of a block's (time, baseline, channel) are short enough.
    fn within_cut(&self, unit: &Unit<'_>) -> Result<Array3<bool>> {
        let (block, uvw) = (unit.block()?, unit.get(&self.uvw));
        let metres = uvw.map_axis(Axis(2), |uvw| uvw.dot(&uvw).sqrt());
        let frequencies = self.frequencies.slice(s![block.offset()[2]..]);
        let shape = (metres.nrows(), metres.ncols(), block.shape()[2]);
        Ok(Array::from_shape_fn(shape, |(time, baseline, channel)| {
            metres[[time, baseline]] * frequencies[channel] / SPEED_OF_LIGHT <= self.longest
        }))
    }
}

impl Process for RadioImage {
    const NAME: &'static str = "radio-image";
    type State = State;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<State> {
        let visibilities = plan.blocks(Blocks::stored())?;
        let baselines = match &self.cut {
            Some(cut) => Some(Baselines {
                uvw: plan.aligned_along(&cut.uvw, [Some(0), Some(1), None])?,
                frequencies: plan.side_along(&cut.frequencies, [Some(2)])?,
                longest: cut.max_baseline,
            }),
            None => None,
        };
        let image = plan.sum("image", [PIXELS, PIXELS])?;
        Ok(State { visibilities, baselines, image, chunk_power: plan.output("chunk_power", [])? })
    }

    fn unit_computation(&self, state: &mut State, unit: &mut Unit<'_>) -> Result<()> {
        let (block, chunk, mask) = (unit.block()?, unit.get(&state.visibilities), unit.mask());
        let mask = mask.as_ref().and_then(|mask| mask.broadcast(chunk.raw_dim()));
        let cut = state.baselines.as_ref().map(|it| it.within_cut(unit)).transpose()?;
        let is_wanted = |at: (usize, usize, usize, usize)| {
            mask.is_none_or(|mask| mask[at])
                && cut.as_ref().is_none_or(|cut| cut[[at.0, at.1, at.2]])
        };
        let wanted = || chunk.indexed_iter().filter(|&(at, _)| is_wanted(at));
        if !wanted().all(|(_, visibility)| visibility.is_finite()) {
            unit.fail(0, format!("chunk {:?} holds a value that is not finite", block.index()));
            return Ok(());
        }
        let pixel =
            |axis: usize, at| (block.offset()[axis] + at) * PIXELS / block.array_shape()[axis];
        let mut image = unit.contribution(&state.image)?;
        for ((time, _, channel, _), visibility) in wanted() {
            image[[pixel(0, time), pixel(2, channel)]] += f64::from(visibility.norm_sqr());
        }
        unit.put(&state.chunk_power, [image.sum()])
    }
}

fn main() -> std::process::ExitCode {
    shardwise::main::<RadioImage>()
}
