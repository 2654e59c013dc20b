//! A process set up on its inputs.

use std::sync::Mutex;

use crate::array::{Buffer, Region};
use crate::error::{Error, Result};
use crate::process::{AnyProcess, Declaration, Kernel};
use crate::source::{Inputs, Source};

pub(crate) struct Prepared<'p> {
    pub program: &'p dyn AnyProcess,
    pub inputs: Inputs,
    pub declared: Declaration,
    /// States that no thread is using, kept because `setup` may be costly.
    idle: Mutex<Vec<Box<dyn Kernel + 'p>>>,
}

impl<'p> Prepared<'p> {
    pub(crate) fn new(program: &'p dyn AnyProcess, inputs: Inputs) -> Result<Self> {
        let (declared, kernel) = program.setup(&inputs)?;
        Ok(Self { program, inputs, declared, idle: Mutex::new(vec![kernel]) })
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
        let inputs = self.declared.inputs.iter().map(|input| &input.selection);
        inputs.chain(&self.inputs.mask).map(|selection| &*selection.source)
    }

    /// Shares a cache among the sources whose chunks the batches do not follow.
    pub(super) fn set_cache_bytes(&self, bytes: u64) {
        let unaligned = || self.sources().skip(usize::from(!self.declared.has_blocks()));
        unaligned().for_each(|source| source.set_cache_bytes(bytes as usize / unaligned().count()));
    }

    /// Runs the `finish` hook, and returns one array for each of the layout's totals.
    pub(crate) fn finish(&self, reductions: Vec<Buffer>, done: usize) -> Result<Vec<Buffer>> {
        let summaries = self.take_kernel()?.finish(&self.declared, &reductions, done)?;
        let named = reductions.into_iter().zip(&self.declared.reductions);
        let published = named.filter(|(_, spec)| !self.declared.hidden.contains(&spec.name));
        Ok(published.map(|(values, _)| values).chain(summaries).collect())
    }
}
