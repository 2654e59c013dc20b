//! A process set up on its inputs.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::chain::Stage;
use crate::array::{Buffer, DType, Region};
use crate::cluster::{Probe, Share, shares};
use crate::error::{Error, Result};
use crate::output::BoxJournal;
use crate::process::{Declaration, Finishing, Kernel, NextPass, Summarised, never_beaten};
use crate::reduce::{Accumulator, Operation, coordinates_of};
use crate::schedule::MemoryPlan;
use crate::source::{Declared, Inputs, Source, mark_missing};

pub(crate) struct Prepared<'p> {
    pub stage: Stage<'p>,
    pub inputs: Inputs,
    pub declared: Declaration,
    pub boxes: BoxJournal,
    /// States that no thread is using, kept because `setup` may be costly.
    idle: Mutex<Vec<Box<dyn Kernel + 'p>>>,
}

impl<'p> Prepared<'p> {
    /// For a rank that has its node to itself. It shows the warnings of `setup`.
    pub(crate) fn new(stage: Stage<'p>, inputs: Inputs) -> Result<Self> {
        let share = shares(&[Probe::of_this_rank()], None).swap_remove(0);
        let job = Self::within(stage, inputs, &share)?;
        job.show_warnings();
        Ok(job)
    }

    /// Runs `setup` within a share that was worked out from probes taken before it.
    pub(crate) fn within(stage: Stage<'p>, inputs: Inputs, share: &Share) -> Result<Self> {
        inputs.budget.set_limit(share.origin().map(|origin| (share.budget_bytes, origin)));
        let (declared, kernel) = stage.set_up(&inputs)?;
        // The plan of a chain of several stages judges those together.
        if stage.first == 0 && declared.next_stage.is_none() && !declared.uses_groups() {
            declared.nothing_to_group().map_or(Ok(()), Err)?;
        }
        // From here on the memory plan counts, and it has room for each thread's state.
        inputs.budget.set_limit(None);
        Ok(Self {
            stage,
            inputs,
            declared,
            boxes: BoxJournal::default(),
            idle: Mutex::new(vec![kernel]),
        })
    }

    /// One rank should call this.
    pub(crate) fn show_warnings(&self) {
        self.declared.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    }

    pub(super) fn take_kernel(&self) -> Result<Box<dyn Kernel + 'p>> {
        if let Some(kernel) = self.idle.lock().expect("never poisoned").pop() {
            return Ok(kernel);
        }
        let (declared, kernel) = self.stage.set_up(&self.inputs)?;
        if declared.digest() != self.declared.digest() {
            return Err(Error::new(format!(
                "{}: setup must declare the same plan each time",
                self.stage.name()
            )));
        }
        Ok(kernel)
    }

    pub(super) fn return_kernel(&self, kernel: Box<dyn Kernel + 'p>) {
        self.idle.lock().expect("never poisoned").push(kernel);
    }

    /// The next call of the hook then follows a new `setup`.
    pub(super) fn drop_idle_states(&self) {
        self.idle.lock().expect("never poisoned").clear();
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
        inputs.chain(&self.declared.mask).map(|selection| &*selection.source)
    }

    /// Of the job's own input, so far.
    pub(super) fn chunks_decoded(&self) -> u64 {
        self.sources().next().map_or(0, |input| input.chunks_decoded())
    }

    /// Shares a cache among the sources whose chunks the batches do not follow.
    pub(super) fn set_caches(&self, plan: Option<&MemoryPlan>) {
        let (bytes, lists) = plan.map_or((0, None), |it| (it.cache_bytes, it.block_list_bytes));
        self.declared.main().inspect(|main| main.source.read_in_blocks(lists));
        let unaligned = || self.sources().skip(usize::from(!self.declared.has_blocks()));
        unaligned().for_each(|source| source.set_cache_bytes(bytes as usize / unaligned().count()));
    }

    /// Runs the `finish` hook. It leaves `all` empty, unless it `keeps` it.
    pub(crate) fn finish(
        &self,
        (all, keeps): (&Accumulator, bool),
        done: usize,
        threads: usize,
    ) -> Result<Finished> {
        let (declared, mut reductions, mut is_empty) = (&self.declared, Vec::new(), Vec::new());
        for index in 0..declared.reductions.len() {
            is_empty.push(done == 0 || all.is_surely_empty(index));
            reductions.push(all.result(index, threads, keeps)?);
        }
        let mut finished = Finished::default();
        for (index, spec) in declared.reductions.iter().enumerate() {
            if let Some(location) = declared.locations.get(&index) {
                reductions[index] = coordinates_of(&reductions[index], &location.position_shape);
                continue;
            }
            let missing = match declared.extremes.get(&index) {
                // An empty sum is rightly 0, and a hidden extreme is for the process to judge.
                _ if spec.operation == Operation::Sum => continue,
                None if declared.hidden.contains(&spec.name) => continue,
                _ if is_empty[index] => vec![true; spec.len()],
                Some(&Some(seen)) => reductions[seen].iter().map(|&it| it == 0).collect(),
                Some(None) => never_beaten(spec, &reductions[index]),
                None => continue,
            };
            finished.mark((&spec.name, spec.dtype, &spec.shape), &mut reductions[index], missing);
        }
        let Finishing { summaries, next_passes } =
            self.take_kernel()?.finish(declared, &reductions, done)?;
        if !next_passes.is_empty() {
            return Ok(Finished { next_passes, ..Finished::default() });
        }
        let named = reductions.into_iter().zip(&declared.reductions);
        let published = named.filter(|(_, spec)| !declared.hidden.contains(&spec.name));
        finished.totals = published.map(|(values, _)| values).collect();
        for (Summarised { mut values, missing }, spec) in
            summaries.into_iter().zip(&declared.summaries)
        {
            finished.mark(
                (&spec.name, spec.dtype, &spec.shape),
                &mut values,
                missing.unwrap_or_default(),
            );
            finished.totals.push(values);
        }
        Ok(finished)
    }
}

#[derive(Default)]
pub(crate) struct Finished {
    /// One array for each of the layout's totals.
    pub totals: Vec<Buffer>,
    /// By name, for those in which values have turned out to be missing.
    pub values: BTreeMap<String, Declared>,
    /// If a step has asked for one, there are no totals yet.
    pub next_passes: Vec<NextPass>,
}

impl Finished {
    fn mark(
        &mut self,
        (name, dtype, shape): (&str, DType, &[usize]),
        values: &mut [u8],
        missing: Vec<bool>,
    ) {
        if missing.contains(&true) {
            self.values.insert(name.to_owned(), mark_missing((dtype, shape), values, missing));
        }
    }
}
