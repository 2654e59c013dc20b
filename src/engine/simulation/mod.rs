//! Whole jobs on ranks that are threads: the real protocol and real files, with no MPI.

mod faults;
mod passes;
mod timing;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::cluster::World;
use crate::prelude::*;
use crate::{Job, JobState, Report};

/// Gives each position a row of numbers, and adds up values whose plain sum depends on their order.
#[derive(Clone, serde::Serialize)]
struct Counting {
    positions: usize,
    width: usize,
    /// The positions below this number take `SLOW`, so that other ranks take them over.
    #[serde(skip)]
    slow_below: usize,
    /// How often the hook has had each position.
    #[serde(skip)]
    calls: Arc<[AtomicU32]>,
}

const SLOW: Duration = Duration::from_millis(60);
const BIG: f64 = 1e15;

impl Counting {
    fn new(positions: usize, width: usize) -> Self {
        let calls = (0..positions).map(|_| AtomicU32::new(0)).collect();
        Self { positions, width, slow_below: 0, calls }
    }

    fn job(&self, world: World, output: &Path) -> Job<'static> {
        Job::new(self.clone()).on(world).output(output).threads(1)
    }

    fn check(&self, report: &Report, output: &Path) {
        assert_eq!(report.status.state, JobState::Complete);
        assert!(self.calls.iter().all(|calls| calls.load(Relaxed) == 1), "{:?}", self.calls);
        self.check_file(output);
    }

    fn check_file(&self, path: &Path) {
        let file = hdf5::File::open(path).unwrap();
        let rows = file.dataset("results/rows").unwrap().read_raw::<u64>().unwrap();
        assert!(rows.into_iter().eq(0..(self.positions * self.width) as u64));
        let total = file.dataset("results/total").unwrap().read_raw::<f64>().unwrap();
        // The big terms cancel in pairs.
        assert_eq!(total, [self.positions as f64, 0.0]);
    }
}

impl Process for Counting {
    const NAME: &'static str = "counting";
    type State = (Output<u64, Ix2>, Reduction<f64, Ix1>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        plan.indices([self.positions])?;
        Ok((plan.output("rows", [self.width])?, plan.sum("total", [2])?))
    }

    fn unit_computation(&self, (rows, total): &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        let first = unit.flat_index(0);
        let values = unit.output_slice(rows)?.iter_mut();
        values.zip((first * self.width) as u64..).for_each(|(value, number)| *value = number);
        for position in first..first + unit.len() {
            self.calls[position].fetch_add(u32::from(!unit.is_repeat()), Relaxed);
            let sign = if position < self.positions / 2 { 1.0 } else { -1.0 };
            unit.add(total, array![1.0, sign * BIG])?;
            if position < self.slow_below {
                std::thread::sleep(SLOW);
            }
        }
        Ok(())
    }
}
