//! The public API as another crate sees it, in one binary, since each costs a link.

mod declarations;
mod geometry;
mod groups;
mod harness;
mod job;
mod ragged;
mod read_array;
mod rows;
mod signals;
mod ties;
mod updates;
mod values;

use std::path::PathBuf;

use shardwise::Job;
use shardwise::prelude::*;

/// Doubles its input and sums it, and then shows the unit to a closure.
#[derive(serde::Serialize)]
struct Double<F> {
    #[serde(skip)]
    then: F,
}

fn double<F: Fn(&mut Unit<'_>) -> Result<()> + Sync>(then: F) -> Double<F> {
    Double { then }
}

impl<F: Fn(&mut Unit<'_>) -> Result<()> + Sync> Process for Double<F> {
    const NAME: &'static str = "double";
    type State = (Input<i64, Ix2>, Output<i64, Ix2>, Reduction<i64, Ix1>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let input = plan.positions()?;
        let total = plan.sum("total", input.signal_shape())?;
        Ok((input, plan.output_like_input("doubled")?, total))
    }

    fn unit_computation(
        &self,
        (input, doubled, total): &mut Self::State,
        unit: &mut Unit<'_>,
    ) -> Result<()> {
        unit.put(doubled, &unit.get(input) * 2)?;
        unit.add(total, unit.get(input).sum_axis(Axis(0)))?;
        (self.then)(unit)
    }
}

/// A folder with an input of 20 positions.
struct Folder(tempfile::TempDir);

impl Folder {
    fn values() -> Array2<i64> {
        Array::from_shape_fn((20, 3), |(position, channel)| (3 * position + channel) as i64)
    }

    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let file = hdf5::File::create(folder.path("in.h5")).unwrap();
        let dataset = file.new_dataset::<i64>().shape([20, 3]).create("data").unwrap();
        dataset.write_raw(Self::values().as_slice().unwrap()).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// One position after another.
    fn job<'p>(&self, process: impl Process + 'p) -> Job<'p> {
        let input = ArrayPath::new(self.path("in.h5"), "data");
        Job::new(process).input(input).output(self.path("out.h5")).threads(1)
    }

    fn assert_results_are_right(&self) {
        let doubled = ArrayPath::new(self.path("out.h5"), "results/doubled");
        assert_eq!(shardwise::read_array(&doubled), Ok(Self::values() * 2));
        let file = hdf5::File::open(self.path("out.h5")).unwrap();
        let read = |name| Array::from(file.dataset(name).unwrap().read_raw::<i64>().unwrap());
        assert_eq!(read("results/doubled"), (Self::values() * 2).flatten());
        assert_eq!(read("results/total"), Self::values().sum_axis(Axis(0)));
    }
}
