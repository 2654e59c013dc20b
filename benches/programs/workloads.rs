//! The work that `scripts/bench` needs besides the built-in processes.
//!
//! `workloads promises N` prints the sum of N trivial tasks' results. `workloads bare FILE OFFSET` prints the
//! seconds that two plain loops take to read and add up 128 × 128 `uint16` frames, and their sum. Any other arguments are
//! those of `shardwise`, with the one process `spin`.

use std::os::unix::fs::FileExt;
use std::process::ExitCode;
use std::time::Instant;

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

const FRAME_LEN: usize = 128 * 128;
const READ_BYTES: usize = 256 << 10;

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn add_frames(frames: &[u16], total: &mut [u32], by_frame: &mut Vec<u32>) {
    for frame in frames.chunks(FRAME_LEN) {
        let add = |(sum, &count): (&mut u32, &u16)| {
            *sum += u32::from(count);
            u32::from(count)
        };
        by_frame.push(total.iter_mut().zip(frame).map(add).sum());
    }
}

fn bare(path: &str, offset: &str) -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    assert!(is_x86_feature_detected!("avx2"));
    let (file, offset) = (std::fs::File::open(path)?, offset.parse::<u64>()?);
    let (reads, began) = ((file.metadata()?.len() - offset) / READ_BYTES as u64, Instant::now());
    let add = |reads: std::ops::Range<u64>| -> Result<u64> {
        let (mut frames, mut total) = (vec![0_u16; READ_BYTES / 2], vec![0; FRAME_LEN]);
        let mut by_frame = Vec::new();
        for read in reads {
            let start = offset + read * READ_BYTES as u64;
            file.read_exact_at(bytemuck::cast_slice_mut(&mut frames), start)?;
            // SAFETY: the processor has the instructions, as was checked above.
            unsafe { add_frames(&frames, &mut total, &mut by_frame) };
        }
        std::hint::black_box(by_frame);
        Ok(total.into_iter().map(u64::from).sum())
    };
    let sum = std::thread::scope(|scope| -> Result<u64> {
        let other = scope.spawn(|| add(reads / 2..reads));
        Ok(add(0..reads / 2)? + other.join().expect("it does not panic")?)
    })?;
    println!("{} {sum}", began.elapsed().as_secs_f64());
    Ok(())
}

fn main() -> Result<ExitCode> {
    match Vec::from_iter(std::env::args().skip(1)).as_slice() {
        [mode, count] if mode == "promises" => promises(count).map(|()| ExitCode::SUCCESS),
        [mode, file, offset] if mode == "bare" => bare(file, offset).map(|()| ExitCode::SUCCESS),
        _ => Ok(shardwise::main::<Spin>()),
    }
}
