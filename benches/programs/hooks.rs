//! Processes as a user would write them, with no thought of tiles or vector instructions.

use shardwise::prelude::*;

/// Adds up frames of counts, and finds each pixel's least and greatest.
#[derive(clap::Args, serde::Serialize)]
struct Counts {}

impl Process for Counts {
    const NAME: &'static str = "counts";
    type State = (Input<u16, Ix2>, Reduction<u64, Ix1>, [Reduction<u16, Ix1>; 2]);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let frames = plan.positions()?;
        let shape = frames.signal_shape().to_vec();
        let extremes = [plan.min("min", &shape)?, plan.max("max", &shape)?];
        Ok((frames, plan.sum("total", &shape)?, extremes))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let (frames, total, extremes) = state;
        let mut total = unit.contribution(total)?;
        for frame in unit.get(frames).outer_iter() {
            total.zip_mut_with(&frame, |sum, &count| *sum += u64::from(count));
            extremes.iter().try_for_each(|extreme| unit.add(extreme, frame))?;
        }
        Ok(())
    }
}

/// As `counts`, with the adding left to the engine.
#[derive(clap::Args, serde::Serialize)]
struct Rows {}

impl Process for Rows {
    const NAME: &'static str = "rows";
    type State = ();

    fn setup(&self, plan: &mut Plan<'_>) -> Result<()> {
        let frames: Input<u16, Ix2> = plan.positions()?;
        let shape = frames.signal_shape();
        let extremes = [plan.min::<u16, Ix1>("min", shape)?, plan.max("max", shape)?];
        extremes.iter().try_for_each(|extreme| plan.add_rows(extreme, &frames))?;
        let total = plan.sum::<u64, Ix1>("total", shape)?;
        plan.add_rows(&total, &frames)
    }

    fn unit_computation(&self, (): &mut (), _: &mut Unit<'_>) -> Result<()> {
        Ok(())
    }
}

/// Adds up frames as floats.
#[derive(clap::Args, serde::Serialize)]
struct Floats {}

impl Process for Floats {
    const NAME: &'static str = "floats";
    type State = (Input<f64, Ix2>, Reduction<f64, Ix1>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let frames = plan.positions()?;
        let total = plan.sum("total", frames.signal_shape())?;
        Ok((frames, total))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        unit.get(&state.0).outer_iter().try_for_each(|frame| unit.add(&state.1, frame))
    }
}

/// The difference between the next row's pixel and the last one's.
#[derive(clap::Args, serde::Serialize)]
struct Slope {}

impl Process for Slope {
    const NAME: &'static str = "slope";
    type State = (Input<i32, Ix3>, Output<i32, Ix3>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let blocks = Blocks::stored().halo([0, 1, 0], Edge::Nearest);
        Ok((plan.blocks(blocks)?, plan.output_like_input("slope")?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let block = unit.get(&state.0);
        Zip::from(unit.blank_output(&state.1)?)
            .and(block.slice(s![.., 2.., ..]))
            .and(block.slice(s![.., ..-2, ..]))
            .for_each(|slope, next, last| *slope = next - last);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    shardwise::Program::new()
        .process::<Counts>()
        .process::<Rows>()
        .process::<Floats>()
        .process::<Slope>()
        .main()
}
