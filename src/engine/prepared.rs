//! A process set up on its inputs.

use std::sync::Mutex;

use bytesize::ByteSize;

use crate::array::{Buffer, Region};
use crate::cluster::{Probe, Share, shares};
use crate::error::{Error, Result};
use crate::process::{AnyProcess, Declaration, Kernel};
use crate::reduce::{Accumulator, Operation, ReductionSpec, coordinates_of};
use crate::source::{Inputs, Source};

pub(crate) struct Prepared<'p> {
    pub program: &'p dyn AnyProcess,
    pub inputs: Inputs,
    pub declared: Declaration,
    /// States that no thread is using, kept because `setup` may be costly.
    idle: Mutex<Vec<Box<dyn Kernel + 'p>>>,
}

impl<'p> Prepared<'p> {
    /// For a rank that has its node to itself. It shows the warnings of `setup`.
    pub(crate) fn new(program: &'p dyn AnyProcess, inputs: Inputs) -> Result<Self> {
        let share = shares(&[Probe::of_this_rank()], inputs.max_memory).swap_remove(0);
        let job = Self::within(program, inputs, &share)?;
        job.show_warnings();
        Ok(job)
    }

    /// Runs `setup` within a share that was worked out from probes taken before it.
    pub(crate) fn within(
        program: &'p dyn AnyProcess,
        mut inputs: Inputs,
        share: &Share,
    ) -> Result<Self> {
        inputs.mask_scan_bytes = share.budget_bytes as usize / 8;
        inputs.budget.set_limit(setup_limit(share));
        let (declared, kernel) = program.setup(&inputs)?;
        // From here on the memory plan counts, and it has room for each thread's state.
        inputs.budget.set_limit(None);
        Ok(Self { program, inputs, declared, idle: Mutex::new(vec![kernel]) })
    }

    /// One rank should call this.
    pub(crate) fn show_warnings(&self) {
        for warning in &self.declared.warnings {
            match self.declared.is_of_steps {
                true => log::warn!("{warning}"),
                false => log::warn!("{}: {warning}", self.program.name()),
            }
        }
    }

    pub(super) fn take_kernel(&self) -> Result<Box<dyn Kernel + 'p>> {
        if let Some(kernel) = self.idle.lock().expect("never poisoned").pop() {
            return Ok(kernel);
        }
        let (declared, kernel) = self.program.setup(&self.inputs)?;
        if declared.digest() != self.declared.digest() {
            return Err(Error::new(format!(
                "{}: setup must declare the same plan each time",
                self.program.name()
            )));
        }
        Ok(kernel)
    }

    pub(super) fn return_kernel(&self, kernel: Box<dyn Kernel + 'p>) {
        self.idle.lock().expect("never poisoned").push(kernel);
    }

    /// The positions in a box of the grid. The grid of a job on blocks has the signal axes too.
    pub(super) fn positions_of(&self, region: &Region) -> Region {
        match self.declared.main() {
            Some(main) if self.declared.has_blocks() => {
                main.position_axes.iter().map(|&axis| region.range(axis)).collect()
            }
            _ => region.clone(),
        }
    }

    /// The sources that are read unit by unit, the job's own input first.
    pub(super) fn sources(&self) -> impl Iterator<Item = &dyn Source> {
        let inputs = self.declared.read_inputs().map(|input| &input.selection);
        inputs.chain(&self.inputs.mask).map(|selection| &*selection.source)
    }

    /// Of the job's own input, so far.
    pub(super) fn chunks_decoded(&self) -> u64 {
        self.sources().next().map_or(0, |input| input.chunks_decoded())
    }

    /// Shares a cache among the sources whose chunks the batches do not follow.
    pub(super) fn set_cache_bytes(&self, bytes: u64) {
        let unaligned = || self.sources().skip(usize::from(!self.declared.has_blocks()));
        unaligned().for_each(|source| source.set_cache_bytes(bytes as usize / unaligned().count()));
    }

    /// Runs the `finish` hook, and returns one array for each of the layout's totals.
    pub(crate) fn finish(&self, mut reductions: Vec<Buffer>, done: usize) -> Result<Vec<Buffer>> {
        if done == 0 {
            self.declared.reductions.iter().for_each(|spec| self.warn_of_empty(spec));
        }
        for (&index, location) in &self.declared.locations {
            reductions[index] = coordinates_of(&reductions[index], &location.position_shape);
        }
        let summaries = self.take_kernel()?.finish(&self.declared, &reductions, done)?;
        let named = reductions.into_iter().zip(&self.declared.reductions);
        let published = named.filter(|(_, spec)| !self.declared.hidden.contains(&spec.name));
        Ok(published.map(|(values, _)| values).chain(summaries).collect())
    }

    /// As [`Prepared::finish`], which cannot see a reduction that every unit passed over.
    pub(crate) fn finish_from(
        &self,
        all: Accumulator,
        done: usize,
        threads: usize,
    ) -> Result<Vec<Buffer>> {
        let mut reductions = Vec::new();
        for (index, spec) in self.declared.reductions.iter().enumerate() {
            if done > 0 && all.is_surely_empty(index) {
                self.warn_of_empty(spec);
            }
            reductions.push(all.take_result(index, threads)?);
        }
        drop(all);
        self.finish(reductions, done)
    }

    /// An empty sum is rightly 0, an empty location is -1 and an empty extreme of floats is NaN,
    /// but one of integers cannot tell.
    fn warn_of_empty(&self, spec: &ReductionSpec) {
        let ReductionSpec { name, operation, dtype, .. } = spec;
        let is_published = !self.declared.hidden.contains(name);
        let mut locations = self.declared.locations.keys();
        let is_location = locations.any(|&index| self.declared.reductions[index].name == *name);
        if is_published && !is_location && *operation != Operation::Sum && !dtype.part().is_float()
        {
            log::warn!(
                "no position contributed to '{name}', so its values mean nothing: {dtype} has no NaN to show that"
            );
        }
    }
}

/// A rank's budget, and where it comes from.
fn setup_limit(share: &Share) -> Option<(u64, String)> {
    let limit = share.limits.iter().min_by_key(|limit| limit.bytes / limit.ranks as u64)?;
    let (name, bytes, ranks) = (&limit.name, ByteSize(limit.bytes), limit.ranks);
    let margin = ByteSize(share.margin_bytes);
    let origin = format!(
        "The budget is {name} ({bytes}) over {ranks} rank(s), less {margin} for the program."
    );
    Some((share.budget_bytes, origin))
}
