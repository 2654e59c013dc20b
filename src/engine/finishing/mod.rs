//! From accumulators to totals, through the `finish` hook.

mod group_passes;
mod groups;

use std::collections::BTreeMap;
use std::path::Path;

pub(super) use self::groups::{GroupFinishing, GroupSource};
use super::{Prepared, samples};
use crate::array::{Buffer, DType};
use crate::error::Result;
use crate::output::{Excerpt, ResultLayout, Spool, StackedTotals};
use crate::process::{Finishing, Kernel, NextPass, Summarised, never_beaten};
use crate::reduce::{Accumulator, GroupSums, Operation, SumsByGroup, coordinates_of};
use crate::source::{Declared, GroupPasses, LargeBytes, mark_missing};

#[derive(Default)]
pub(crate) struct Finished {
    /// One array for each of the layout's totals, unless they are `stacked`.
    pub totals: Vec<Buffer>,
    pub stacked: Option<StackedTotals>,
    /// By name, for those in which values have turned out to be missing.
    pub values: BTreeMap<String, Declared>,
    /// By group, the positions that are done. It is empty without groups.
    pub done: Vec<u64>,
    /// Of the summaries, unless the hooks are built in.
    pub excerpts: Vec<Excerpt>,
    /// If a step or a group has asked for one, there are no totals yet.
    pub next_passes: Vec<NextPass>,
    pub group_passes: Option<(GroupPasses, Spool)>,
}

impl Finished {
    pub(crate) fn asks_for_another_pass(&self) -> bool {
        !self.next_passes.is_empty() || self.group_passes.is_some()
    }
}

/// What one call of the hook has come to.
#[derive(Default)]
struct FinishedGroup {
    totals: Vec<Buffer>,
    /// By total, the values on disk of those that have only a sample there.
    large: BTreeMap<usize, LargeBytes>,
    values: BTreeMap<String, Declared>,
    /// By total, in a job with groups, which elements are missing.
    missing: Vec<(usize, Vec<bool>)>,
    next_passes: Vec<NextPass>,
}

impl Prepared<'_> {
    /// For a job without groups. It leaves `all` empty, unless it `keeps` it. With a large
    /// summary the totals are `stacked`, in a draft of `reduced` if there is one.
    pub(super) fn finish(
        &self,
        (layout, reduced): (&ResultLayout, Option<&Path>),
        sums: (&Accumulator, bool),
        done: usize,
        threads: usize,
    ) -> Result<Finished> {
        let FinishedGroup { mut totals, large, values, next_passes, .. } =
            self.finish_with(&mut *self.take_kernel()?, sums, done, threads, Vec::new())?;
        let is_sampled = next_passes.is_empty() && !samples::is_built_in(self);
        let excerpts = if is_sampled { samples::of_summaries(self, &totals) } else { Vec::new() };
        let mut stacked = None;
        if !large.is_empty() {
            let stacked = stacked.insert(StackedTotals::new(&layout.totals, 1, reduced)?);
            for (total, values) in totals.drain(..).enumerate() {
                match large.get(&total) {
                    Some(large) => stacked.write_large(total, 0, large)?,
                    None => stacked.write(total, 0, &values)?,
                }
            }
        }
        Ok(Finished { totals, stacked, values, excerpts, next_passes, ..Finished::default() })
    }

    /// For any job, on the calling thread. Its totals are never left `stacked`.
    pub(crate) fn finish_in_memory(
        &self,
        layout: &ResultLayout,
        sums: &SumsByGroup,
    ) -> Result<Finished> {
        let mut finished = if layout.groups.is_none() {
            let nothing = GroupSums::new(&layout.reductions);
            let all = sums.0.get(&0).unwrap_or(&nothing);
            self.finish((layout, None), (&all.sums, false), all.done(), 1)?
        } else {
            let (source, is_stopped) = (GroupSource::Memory(sums), &|| false);
            let finishing = GroupFinishing {
                job: self,
                layout,
                source,
                paths: None,
                threads: 1,
                windows: 1,
                is_stopped,
            };
            finishing.run()?.expect("nothing stops it")
        };
        if let Some(stacked) = finished.stacked.take() {
            finished.totals = stacked.into_arrays()?;
        }
        Ok(finished)
    }

    /// In the order of the layout's totals.
    fn total_names(&self) -> impl Iterator<Item = &String> {
        let reductions = self.declared.reductions.iter().map(|spec| &spec.name);
        let published = reductions.filter(|name| !self.declared.hidden.contains(name));
        published.chain(self.declared.summaries.iter().map(|spec| &spec.name))
    }

    /// The reductions' values go into the `spare` buffers that have their size.
    fn finish_with(
        &self,
        kernel: &mut dyn Kernel,
        (all, keeps): (&Accumulator, bool),
        done: usize,
        threads: usize,
        mut spare: Vec<Buffer>,
    ) -> Result<FinishedGroup> {
        let (declared, mut reductions, mut is_empty) = (&self.declared, Vec::new(), Vec::new());
        for (index, spec) in declared.reductions.iter().enumerate() {
            is_empty.push(done == 0 || all.is_surely_empty(index));
            let buffer = spare.extract_if(.., |it| it.len() == spec.bytes()).next();
            reductions.push(all.result(index, (threads, keeps), buffer.unwrap_or_default())?);
        }
        drop(spare);
        let mut finished = FinishedGroup::default();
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
            let array = (&*spec.name, spec.dtype, &*spec.shape);
            self.mark(&mut finished, array, &mut reductions[index], missing);
        }
        let Finishing { summaries, next_passes } = kernel.finish(declared, &reductions, done)?;
        if !next_passes.is_empty() {
            return Ok(FinishedGroup { next_passes, ..FinishedGroup::default() });
        }
        let named = reductions.into_iter().zip(&declared.reductions);
        let published = named.filter(|(_, spec)| !declared.hidden.contains(&spec.name));
        finished.totals = published.map(|(values, _)| values).collect();
        for (Summarised { mut values, large, missing }, spec) in
            summaries.into_iter().zip(&declared.summaries)
        {
            let array = (&*spec.name, spec.dtype, &*spec.shape);
            self.mark(&mut finished, array, &mut values, missing.unwrap_or_default());
            finished.large.extend(large.map(|it| (finished.totals.len(), it)));
            finished.totals.push(values);
        }
        Ok(finished)
    }

    fn mark(
        &self,
        finished: &mut FinishedGroup,
        (name, dtype, shape): (&str, DType, &[usize]),
        values: &mut [u8],
        missing: Vec<bool>,
    ) {
        if !missing.contains(&true) {
            return;
        }
        if self.declared.groups.is_some() {
            let total = self.total_names().position(|own| own == name);
            finished.missing.extend(total.map(|total| (total, missing.clone())));
        }
        finished.values.insert(name.to_owned(), mark_missing((dtype, shape), values, missing));
    }
}
