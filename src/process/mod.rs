//! What a user implements, and what the hooks are given.

mod blocks;
mod declaration;
mod description;
mod erased;
mod extremes;
#[cfg(feature = "embed")]
pub(crate) mod foreign;
mod fusion;
mod handles;
mod input;
mod large;
mod location;
pub(crate) mod observed;
mod panics;
mod parameters;
mod passes;
mod place;
mod plan;
mod ragged;
mod totals;
mod unit;
mod values;

pub use blocks::{Block, Blocks, Edge};
pub(crate) use declaration::StepTypes;
pub(crate) use declaration::{
    Blank, Declaration, Domain, InputRole, InputSpec, NextStage, OutputForm, StepResults,
};
pub use description::{Coordinate, Describable, Description};
pub(crate) use erased::{AnyProcess, Kernel, Link, Step};
pub(crate) use extremes::never_beaten;
pub(crate) use fusion::{SetUpStep, fuse};
pub use handles::{Output, Reduction, Summable, Summary};
pub use input::Input;
pub use large::{LargeArray, ScratchSpace};
pub use location::Location;
pub(crate) use panics::{catch_panic, panic_message};
pub use passes::NextPass;
pub(crate) use place::Place;
pub use plan::{Groups, Plan, Series, StoredAxis, StoredCoordinate};
pub(crate) use ragged::Appended;
pub use ragged::RaggedOutput;
pub use totals::Totals;
pub(crate) use totals::{Finishing, Summarised};
pub use unit::Unit;
pub(crate) use unit::{HookEffects, Parts};
pub use values::Values;

use crate::error::Result;

/// A computation to run on every unit of an array.
///
/// The type's fields are the parameters. They are serialised into the job's fingerprint, so a
/// rerun with other values is refused rather than mixed with the old results. So derive
/// `serde::Serialize`, whatever else the compiler suggests where that is missing.
///
/// ```
/// use shardwise::prelude::*;
///
/// #[derive(serde::Serialize)]
/// struct Peak;
///
/// impl Process for Peak {
///     const NAME: &'static str = "peak";
///     type State = (Input<f32, Ix2>, Output<f32, Ix1>);
///
///     fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
///         Ok((plan.positions()?, plan.output("height", [])?))
///     }
///
///     fn unit_computation(&self, (spectra, height): &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
///         let highest = unit.get(spectra).fold_axis(Axis(1), f32::MIN, |a, &b| a.max(b));
///         unit.put(height, highest)
///     }
/// }
///
/// let results = shardwise::testing::Harness::new(Peak).input(array![[1, 7], [4, 2]]).run()?;
/// assert_eq!(results.get::<f32, Ix1>("height")?, array![7.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
pub trait Process: serde::Serialize + Sync {
    /// The name on the command line and in the results.
    const NAME: &'static str;

    /// Raise it when the same parameters start to give other results.
    const VERSION: u32 = 1;

    /// The signal axes where the user names none. Negative numbers count from the end.
    const SIGNAL_AXES: &'static [isize] = &[-1];

    /// Handles and scratch space. Each thread has its own.
    type State: Send;

    /// Declares what the process reads and writes. It runs at least once per thread, and must
    /// declare the same each time.
    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State>;

    /// Computes one unit. After an error or a panic nothing that it wrote or added counts.
    ///
    /// Units come in no fixed order, so the result must not depend on earlier calls.
    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()>;

    /// Derives the [summaries](Plan::summary) from the reductions, once all units are done.
    /// It runs even if every position was masked or failed. It may ask for
    /// [another pass](Totals::another_pass) instead.
    fn finish(&self, _state: &mut Self::State, _totals: &mut Totals<'_>) -> Result<()> {
        Ok(())
    }
}
