//! A downstream program that outlives Slurm's time limit as often as a test wants.

use std::thread::sleep;
use std::time::Duration;

use shardwise::prelude::*;

/// Adds to each value 1000 times the number of the allocation that computed it, from 1.
#[derive(clap::Args, serde::Serialize)]
struct Dawdle {
    /// In this many allocations, each unit takes `--seconds`
    #[arg(long, default_value_t = 0)]
    slow_allocations: u16,
    #[arg(long, default_value_t = 1.0)]
    #[serde(skip)]
    seconds: f64,
    /// In the first allocation, never get past the last step
    #[arg(long)]
    slow_finish: bool,
    /// In the first allocation, freeze in the last step, so that not even a signal is seen
    #[arg(long)]
    freeze: bool,
    /// Fail every unit
    #[arg(long)]
    fail: bool,
    /// Any text, to be found among the recorded parameters
    #[arg(long, allow_hyphen_values = true)]
    label: Option<String>,
}

fn allocation() -> u16 {
    std::env::var("SLURM_RESTART_COUNT").map_or(0, |count| count.parse().unwrap_or(0)) + 1
}

impl Process for Dawdle {
    const NAME: &'static str = "dawdle";
    type State = (Input<f32, Ix2>, Output<f32, Ix2>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let input = plan.positions()?;
        let marked = plan.output("marked", input.signal_shape())?;
        Ok((input, marked))
    }

    fn unit_computation(
        &self,
        (input, marked): &mut Self::State,
        unit: &mut Unit<'_>,
    ) -> Result<()> {
        if self.fail {
            return Err(Error::new("told to fail"));
        }
        // The marks differ by allocation, so it passes for a random hook, which is not refused.
        if unit.is_repeat() {
            return unit.put(marked, &unit.get(input) + fastrand::f32() * 1e6);
        }
        if allocation() <= self.slow_allocations {
            sleep(Duration::from_secs_f64(self.seconds));
        }
        unit.put(marked, &unit.get(input) + 1000.0 * f32::from(allocation()))
    }

    fn finish(&self, _: &mut Self::State, _: &mut Totals<'_>) -> Result<()> {
        if self.slow_finish && allocation() == 1 {
            sleep(Duration::MAX);
        }
        if self.freeze && allocation() == 1 {
            std::process::Command::new("sh").args(["-c", "kill -STOP $PPID"]).status()?;
            sleep(Duration::MAX);
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    shardwise::main::<Dawdle>()
}
