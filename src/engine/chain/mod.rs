//! Several processes in one job.
//!
//! Steps on the same positions are fused into one process. A step on other positions begins a new
//! stage, which is a job of its own on a stored result.

mod sample;
mod stage;

pub(crate) use self::stage::Stage;
use super::Job;
use crate::option::axis::GivenAxis;
use crate::process::{Link, Process};

/// Chains. The options of the job hold for the whole chain.
impl<'p> Job<'p> {
    /// Adds a step that takes the first output of the step before, at the same positions. That
    /// output stays in memory, and is no result.
    ///
    /// The last such step's results have their own names. All others are named `PROCESS_RESULT`.
    ///
    /// ```no_run
    /// use shardwise::Job;
    /// use shardwise::builtin::{Bin, Stats, Sum};
    ///
    /// let chain = Job::new(Bin::new([2])).then(Stats::default()).also(Sum::default());
    /// chain.input("scan.h5").output("binned.h5").run()?; // mean, std, ... and sum_total, sum_map
    /// # Ok::<(), shardwise::Error>(())
    /// ```
    pub fn then(self, process: impl Process + 'p) -> Self {
        self.with_step(Link::Then(None), Box::new(process))
    }

    /// As [`Job::then`], with these axes of that output as the signal axes. If that changes the
    /// positions, the output is stored in [scratch space](Job::scratch) until the job is complete.
    pub fn then_along(self, process: impl Process + 'p, signal_axes: impl AsRef<[isize]>) -> Self {
        self.with_step(
            Link::Then(Some(GivenAxis::numbers(signal_axes.as_ref()))),
            Box::new(process),
        )
    }

    /// As [`Job::then_along`], by the names that the axes have in that output.
    pub fn then_along_named(
        self,
        process: impl Process + 'p,
        signal_axes: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        self.with_step(Link::Then(Some(GivenAxis::texts(signal_axes))), Box::new(process))
    }

    /// Adds a step that gets the same input as the step before, which is read only once. Its
    /// results, and those of any steps that follow it, are named `PROCESS_RESULT`.
    pub fn also(self, process: impl Process + 'p) -> Self {
        self.with_step(Link::Also, Box::new(process))
    }
}
