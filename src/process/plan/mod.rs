//! The declarations that `setup` can make.

mod frames;
mod inputs;
mod results;
mod units;
mod values;

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use super::declaration::{Declaration, Domain};
use crate::array::{DType, checked_bytes, shape_text};
use crate::error::{Error, Result};
use crate::reduce::Accumulator;
use crate::source::{ArrayPath, Inputs};

/// HDF5 allows 32 axes, and a compressed shard needs one of them.
const MAX_AXES: usize = 31;
/// Far above any real result, and low enough that sums of sizes cannot overflow.
const MAX_RESULT_BYTES: usize = 1 << 56;

/// Where [`Process::setup`](crate::Process::setup) declares what it reads and writes.
///
/// First say what the units are, with one of [`positions`](Plan::positions),
/// [`blocks`](Plan::blocks) and [`indices`](Plan::indices); then declare the results.
pub struct Plan<'p> {
    pub(super) inputs: &'p Inputs,
    has_domain: bool,
    pub(super) declared: Declaration,
    /// The path and shape of each side input that `--select` does not cut.
    uncut_sides: Vec<(ArrayPath, Vec<usize>)>,
}

impl<'p> Plan<'p> {
    pub(super) fn new(inputs: &'p Inputs) -> Self {
        let declared = Declaration { budget_bytes: inputs.budget.limit(), ..Default::default() };
        Self { inputs, has_domain: false, declared, uncut_sides: Vec::new() }
    }

    /// Tells the user of something that looks like a mistake. It is shown once, however many
    /// ranks and threads run `setup`.
    pub fn warn(&mut self, message: impl Display) {
        let message = message.to_string();
        if !self.declared.warnings.contains(&message) {
            self.declared.warnings.push(message);
        }
    }

    /// Makes this a job of format 2, unless it began in format 1.
    pub(crate) fn use_format_2(&mut self) -> bool {
        self.declared.uses_format_2 = self.inputs.may_use_format_2;
        self.declared.uses_format_2
    }

    pub(super) fn into_declaration(mut self) -> Result<Declaration> {
        self.domain()?;
        if Accumulator::is_large(&self.declared.reductions)
            || self.inputs.needs_format_2.load(Relaxed)
        {
            self.use_format_2();
        }
        self.warn_of_uncut_sides();
        Ok(self.declared)
    }

    /// Refuses a job that cannot fit, whatever is declared later and however it is cut into units.
    pub(super) fn check_memory(&self) -> Result<()> {
        let what = match self.declared.main() {
            Some(main) if !self.declared.has_blocks() => {
                format!("with signals of shape {}, the job", shape_text(&main.signal_shape()))
            }
            _ => "the job".to_owned(),
        };
        self.inputs.budget.reserve(what, self.declared.least_bytes())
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
