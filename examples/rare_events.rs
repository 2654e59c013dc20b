//! Estimates how often a random walk against a drift climbs to a great height, by splitting the
//! climb into levels. Each level is one round of tasks on the same workers.
//!
//!     cargo run --example rare_events                  two threads
//!     cargo run --example rare_events runner.yaml      whatever that file says
//!     mpirun -n 4 target/debug/examples/rare_events    four ranks

use serde::{Deserialize, Serialize};
use shardwise::Result;
use shardwise::runner::{Config, Runner, Task, Tasks};

const STEP_UP: f64 = 0.4;
const HEIGHT: u64 = 40;
const WALKS_PER_LEVEL: u64 = 4000;

/// Walks from `level` until it is one higher, or back at zero.
#[derive(Serialize, Deserialize)]
struct Climb {
    level: u64,
    seed: u64,
}

impl Task for Climb {
    type Output = bool;

    fn run(self) -> Result<bool> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut height = self.level;
        while height > 0 && height <= self.level {
            height = if random.f64() < STEP_UP { height + 1 } else { height - 1 };
        }
        Ok(height > self.level)
    }
}

fn main() -> Result<()> {
    let config = match std::env::args_os().nth(1) {
        Some(file) => Config::from_file(file)?,
        None => Config::local(2),
    };
    // Workers stay in this call. Only the driver goes on.
    let mut runner = Runner::start(Tasks::new().with::<Climb>(), &config)?;

    let mut probability = 1.0;
    for level in 1..HEIGHT {
        let seeds = level * WALKS_PER_LEVEL..(level + 1) * WALKS_PER_LEVEL;
        let walks: Vec<_> = seeds.map(|seed| runner.make_promise(Climb { level, seed })).collect();
        let mut climbed = 0;
        for result in runner.execute_promises(walks) {
            climbed += u32::from(result?);
        }
        probability *= f64::from(climbed) / WALKS_PER_LEVEL as f64;
    }
    println!("{probability:e}");
    Ok(runner.close()?)
}
