//! The declarations that `setup` can make.

mod descriptions;
mod groups;
mod inputs;
mod results;
mod series;
mod stored;
mod units;
mod values;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

pub use self::groups::Groups;
pub use self::series::Series;
pub use self::stored::{StoredAxis, StoredCoordinate};
use super::declaration::{Blank, Declaration, Domain};
use super::description::Described;
use super::extremes::{ExtremeOfRows, SkippingMissing};
use super::input::signal_text;
use super::{Blocks, Input, Kernel};
use crate::array::{DType, checked_bytes, shape_text};
use crate::error::{Context, Error, Result};
use crate::reduce::Operation;
use crate::source::{ArrayPath, Inputs, Reading, Seen, Selection};

/// HDF5 allows 32 axes, and a compressed shard needs one of them.
const MAX_AXES: usize = 31;
/// Far above any real result, and low enough that sums of sizes cannot overflow.
const MAX_RESULT_BYTES: usize = 1 << 56;

/// Where [`Process::setup`](crate::Process::setup) declares what it reads and writes.
///
/// First say what the units are, with one of [`positions`](Plan::positions),
/// [`blocks`](Plan::blocks), [`series`](Plan::series) and [`indices`](Plan::indices); then declare
/// the results. Most processes need only the first two rows.
///
/// | To | Use |
/// | --- | --- |
/// | keep a result for each position | [`output`](Plan::output), [`output_like_input`](Plan::output_like_input), [`ragged`](Plan::ragged) |
/// | reduce over all positions | [`sum`](Plan::sum), [`min`](Plan::min), [`max`](Plan::max), [`argmax`](Plan::argmax), and [`summary`](Plan::summary) for what `finish` derives |
/// | read further arrays | [`side`](Plan::side) for a small one, [`aligned`](Plan::aligned) for one with the input's positions |
/// | give a result units and axes | [`describe`](Plan::describe) |
/// | deal with missing values | [`missing`](Plan::missing), [`stored_values`](Plan::stored_values) |
/// | learn about the input's axes | [`dims`](Plan::dims), [`axis`](Plan::axis), [`stored_axes`](Plan::stored_axes), [`stored_coordinates`](Plan::stored_coordinates) |
/// | go over the input again | [`pass_number`](Plan::pass_number), [`handed_on`](Plan::handed_on) |
/// | stay within the memory bound | [`reserve_memory`](Plan::reserve_memory), [`shared`](Plan::shared), [`scratch_space`](Plan::scratch_space) |
pub struct Plan<'p> {
    pub(super) reading: Reading<'p>,
    has_domain: bool,
    pub(super) declared: Declaration,
    /// What the inputs that are declared from now on have for a missing value.
    blank: Blank,
    /// What has been said of each result.
    pub(super) said: BTreeMap<String, Described>,
    extremes_of_rows: Vec<ExtremeOfRows>,
    /// The path and shape of each side input that `--select` does not cut.
    uncut_sides: Vec<(ArrayPath, Vec<usize>)>,
}

impl<'p> Plan<'p> {
    pub(super) fn new(inputs: &'p Inputs) -> Self {
        let declared = Declaration { budget_bytes: inputs.budget.limit(), ..Default::default() };
        let (reading, (said, extremes_of_rows, uncut_sides)) =
            (Reading::new(inputs), Default::default());
        Self {
            reading,
            has_domain: false,
            declared,
            blank: Blank::Nan,
            said,
            extremes_of_rows,
            uncut_sides,
        }
    }

    /// Tells the user of something that looks like a mistake. It is shown once, however many
    /// ranks and threads run `setup`.
    pub fn warn(&mut self, message: impl Display) {
        let message = message.to_string();
        if !self.declared.warnings.contains(&message) {
            self.declared.warnings.push(message);
        }
    }

    /// Puts into the fingerprint something that the results depend on, and that is neither a
    /// parameter nor an array, such as a calibration from the input's coordinates. A stored job
    /// that has another `value` for `what`, or none, is refused in those words.
    ///
    /// It also suits a fix that changes only some jobs, where a higher
    /// [`VERSION`](crate::Process::VERSION) would refuse them all.
    pub fn depends_on(&mut self, what: &str, value: impl Display) {
        self.declared.methods.insert(what.to_owned(), value.to_string());
    }

    /// Whether the output holds a job with a reduction of this name, hidden or not. A process that
    /// has changed its reductions can then declare the old ones, so that such a job still resumes.
    pub fn resumes_with(&self, reduction: &str) -> bool {
        self.reading.inputs.output.stored_reductions.iter().any(|name| name == reduction)
    }

    /// Whether the output holds a job that began in a format older than `format`. A process whose
    /// last digits have changed since can then compute as it did, so that the job ends as it began.
    pub fn resumes_from_before(&self, format: u64) -> bool {
        self.reading.inputs.output.stored_format.is_some_and(|stored| stored < format)
    }

    /// Runs `look`, and keeps what that learns of the input from counting for `--update`.
    ///
    /// A process that has asked for the scan's shape is otherwise computed anew when that changes.
    /// Use it only for a check, or for a choice that shows in what the process declares. No unit's
    /// results may depend on it in any other way.
    ///
    /// ```
    /// # use shardwise::prelude::*;
    /// # fn setup(plan: &mut Plan<'_>) -> Result<()> {
    /// let frames: Input<f32, Ix3> = plan.positions()?;
    /// if plan.glance(|_| frames.position_shape().len()) != 2 {
    ///     return Err(Error::input("the scan must have two axes"));
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn glance<T>(&self, look: impl FnOnce(&Self) -> T) -> T {
        Seen::glancing(|| look(self))
    }

    pub(super) fn seen(&self) -> &Arc<Seen> {
        &self.reading.inputs.seen
    }

    /// Something depends on how this array's signal axes are cut.
    fn note_signal(&self, array: &Selection) {
        self.seen().note_values("the signal axes", signal_text(array).as_bytes());
    }

    /// For the input of this number among all that the engine reads.
    pub(super) fn handle<T, D>(&self, index: usize) -> Input<T, D> {
        let selection = &self.declared.inputs[index].selection;
        Input::new(index, selection, self.seen(), self.declared.has_blocks())
    }

    /// The job's seed, and the numbers of the step and of its earlier passes.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(super) fn seed(&self) -> (&str, [usize; 2]) {
        let inputs = self.reading.inputs;
        (&inputs.seed, [inputs.step, inputs.finished_passes()])
    }

    /// What the process of this name has declared, and its hooks as the engine calls them.
    pub(super) fn conclude<'k>(
        self,
        process: &str,
        kernel: Box<dyn Kernel + 'k>,
    ) -> Result<(Declaration, Box<dyn Kernel + 'k>)> {
        self.domain().context(process)?;
        self.check_uncut_sides().context(process)?;
        let Self { reading, mut declared, blank, said, extremes_of_rows, .. } = self;
        declared.groups = reading.groups()?.filter(|_| declared.main().is_some());
        declared.reads = reading.finish().context(process)?;
        declared.combine_masks()?;
        declared.leave_groups_to_series().context(process)?;
        declared.describe(said)?;
        declared.warnings.iter_mut().for_each(|warning| *warning = format!("{process}: {warning}"));
        if !declared.reads.notes.has_missing_values {
            return Ok((declared, kernel));
        }
        let skips_nan = blank == Blank::Nan;
        for (index, spec) in declared.reductions.iter().enumerate() {
            if !skips_nan {
                break;
            }
            if let Some(location) = declared.locations.get_mut(&index) {
                location.skips_nan = location.dtype.is_float();
            } else if spec.operation != Operation::Sum && spec.dtype.part().is_float() {
                declared.extremes.entry(index).or_default();
            }
        }
        Ok((declared, Box::new(SkippingMissing { kernel, skips_nan, of_rows: extremes_of_rows })))
    }

    /// Refuses a job that cannot fit, whatever is declared later and however it is cut into units.
    pub(super) fn check_memory(&self) -> Result<()> {
        let what = match self.declared.main() {
            Some(main) if !self.declared.has_blocks() => {
                format!("with signals of shape {}, the job", shape_text(&main.signal_shape()))
            }
            _ => "the job".to_owned(),
        };
        self.reading.inputs.budget.reserve(what, self.declared.least_bytes())
    }

    /// Refuses to try a hook on a block that cannot fit, with its halo, a copy and a result.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub(super) fn check_memory_for_block(&self, dtype: DType) -> Result<()> {
        let Domain::Blocks(Blocks { shape: Some(block), .. }) = &self.declared.domain else {
            return self.check_memory();
        };
        let axes = block.iter().zip(&self.reading.main()?.shape).zip(self.declared.halo());
        let padded = Vec::from_iter(axes.map(|((len, all), halo)| len.min(all) + 2 * halo));
        let bytes = checked_bytes(&padded, 3 * dtype.size()).unwrap_or(MAX_RESULT_BYTES);
        let what = format!("with blocks and halos of shape {}, the job", shape_text(&padded));
        let least = self.declared.least_bytes();
        self.reading.inputs.budget.reserve(what, least.saturating_add(bytes))?;
        self.check_memory()
    }

    fn domain(&self) -> Result<&Domain> {
        let unset =
            || Error::new("setup must first call one of Plan::positions, blocks and indices");
        self.has_domain.then_some(&self.declared.domain).ok_or_else(unset)
    }
}

fn check_size(name: &str, shape: &[usize], dtype: DType) -> Result<()> {
    if shape.len() > MAX_AXES {
        return Err(Error::input(format!(
            "{name} has {} axes, and the limit is {MAX_AXES}",
            shape.len()
        )));
    }
    if checked_bytes(shape, dtype.size()).is_none_or(|bytes| bytes > MAX_RESULT_BYTES) {
        return Err(Error::input(format!(
            "{name} has shape {}, past the limit of 64 PiB",
            shape_text(shape)
        )));
    }
    Ok(())
}
