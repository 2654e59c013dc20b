//! The work that `scripts/bench` needs besides the built-in processes.
//!
//! `workloads promises N` prints the sum of N trivial tasks' results. Any other arguments are
//! those of `shardwise`, with the one process `spin`.

use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use shardwise::prelude::*;
use shardwise::runner::{Config, Runner, Task, Tasks};

/// Keeps the processor busy: each position's result is its index after some rounds of xorshift.
#[derive(clap::Args, Serialize)]
struct Spin {
    #[arg(long)]
    positions: usize,
    #[arg(long)]
    rounds: u64,
    /// How many times as costly the first quarter of the positions is.
    #[arg(long, default_value_t = 1)]
    imbalance: u64,
}

impl Process for Spin {
    const NAME: &'static str = "spin";
    type State = Output<u64, Ix1>;

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        plan.indices([self.positions])?;
        plan.output("value", [])
    }

    fn unit_computation(&self, values: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let spin = |row| {
            let index = unit.flat_index(row);
            let cost = if index < self.positions / 4 { self.imbalance } else { 1 };
            (0..self.rounds * cost).fold(index as u64, |value, _| xorshift(value))
        };
        let spun = Array1::from_shape_fn(unit.len(), spin);
        unit.put(values, spun)
    }
}

fn xorshift(mut value: u64) -> u64 {
    value ^= value << 13;
    value ^= value >> 7;
    value ^ (value << 17)
}

#[derive(Serialize, Deserialize)]
struct Square(u64);

impl Task for Square {
    type Output = u64;

    fn run(self) -> Result<u64> {
        Ok(self.0 * self.0)
    }
}

fn promises(count: &str) -> Result<()> {
    let count = count.parse().map_err(Error::usage)?;
    let mut runner = Runner::start(Tasks::new().with::<Square>(), &Config::local(2))?;
    let promises: Vec<_> = (0..count).map(|number| runner.make_promise(Square(number))).collect();
    let squares = runner.execute_promises(promises);
    println!("{}", squares.into_iter().sum::<Result<u64, _>>()?);
    Ok(runner.close()?)
}

fn main() -> Result<ExitCode> {
    match Vec::from_iter(std::env::args().skip(1)).as_slice() {
        [mode, count] if mode == "promises" => promises(count).map(|()| ExitCode::SUCCESS),
        _ => Ok(shardwise::main::<Spin>()),
    }
}
