//! Finishing a job with groups, in windows of as many groups as are small together.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::group_passes::NextGroupPasses;
use super::{Finished, FinishedGroup};
use crate::array::{Buffer, in_parallel, lock};
use crate::engine::{Prepared, samples};
use crate::error::{Context, Result};
use crate::output::sums::StoredGroups;
use crate::output::{Excerpt, OutputPaths, ResultLayout, StackedTotals, StopCheck};
use crate::process::Kernel;
use crate::reduce::{GroupSums, Operation, SumsByGroup};
use crate::schedule::groups_in_a_window;

#[derive(Clone, Copy)]
pub(in crate::engine) enum GroupSource<'s> {
    /// They stay as they are.
    Memory(&'s SumsByGroup),
    Files(&'s StoredGroups<'s>),
}

pub(in crate::engine) struct GroupFinishing<'a, 'p> {
    pub job: &'a Prepared<'p>,
    pub layout: &'a ResultLayout,
    pub source: GroupSource<'a>,
    /// Without them the results stay in memory.
    pub paths: Option<&'a OutputPaths>,
    pub threads: usize,
    /// How many windows fit in memory side by side.
    pub windows: usize,
    pub is_stopped: StopCheck<'a>,
}

/// What the groups have come to so far.
struct Gathering<'a> {
    stacked: StackedTotals,
    done: Mutex<Vec<u64>>,
    passes: Option<Mutex<NextGroupPasses<'a>>>,
    /// Of the summaries of the first group that has any position.
    excerpts: Mutex<Option<Vec<Excerpt>>>,
}

/// What a thread keeps from one group for the next.
#[derive(Default)]
struct ReusedByThread<'p> {
    kernel: Option<Box<dyn Kernel + 'p>>,
    /// New pages would cost more than filling these does.
    buffers: Vec<Buffer>,
    stripe: Buffer,
}

impl<'p> GroupFinishing<'_, 'p> {
    /// `None` if it was stopped.
    pub(in crate::engine) fn run(&self) -> Result<Option<Finished>> {
        let Self { job, layout, paths, .. } = *self;
        let (groups, reduced) = (layout.groups.expect("it has some"), paths.map(|it| it.reduced()));
        let passes = job.declared.step_with_passes.map(|_| {
            NextGroupPasses::new(job.inputs.earlier_passes.as_ref(), groups, reduced.as_deref())
        });
        let all = Gathering {
            stacked: StackedTotals::new(&layout.totals, groups, reduced.as_deref())?,
            done: Mutex::new(vec![0; groups]),
            passes: passes.transpose()?.map(Mutex::new),
            excerpts: Mutex::default(),
        };
        // A user's `finish` may not be fit to run twice at once, and passes are recorded in order.
        let is_parallel = samples::is_built_in(job) && all.passes.is_none();
        let len = groups_in_a_window(layout);
        let firsts = (0..groups).step_by(len);
        let at_once = if is_parallel { self.windows.clamp(1, firsts.len()) } else { 1 };
        let threads = if len == 1 { (self.threads / at_once).max(1) } else { 1 };
        let finished = in_parallel(at_once, firsts, |spare, first| match (self.is_stopped)() {
            true => Err(None),
            false => {
                self.window(first..groups.min(first + len), spare, threads, &all).map_err(Some)
            }
        });
        match finished {
            Ok(()) => self.conclude(all).map(Some),
            Err(error) => error.map_or(Ok(None), Err),
        }
    }

    fn window(
        &self,
        groups: std::ops::Range<usize>,
        spare: &mut ReusedByThread<'p>,
        threads: usize,
        all: &Gathering<'_>,
    ) -> Result<()> {
        let read = Vec::from_iter(groups.clone().map(|_| GroupSums::new(&self.layout.reductions)));
        if let GroupSource::Files(files) = self.source {
            files.add_to(groups.start, &read, threads)?;
        }
        let mut joined = vec![Vec::new(); self.layout.totals.len()];
        for (group, read) in groups.clone().zip(&read) {
            let sums = match self.source {
                GroupSource::Memory(held) => (held.0.get(&group).unwrap_or(read), true),
                GroupSource::Files(_) => (read, false),
            };
            lock(&all.done)[group] = sums.0.done() as u64;
            if groups.len() == 1 && self.has_only_plain_sums() {
                return self.write_sums(group, sums, spare, threads, &all.stacked);
            }
            let mut finished = self.group(group, sums, spare, threads)?;
            if let Some(passes) = &all.passes {
                let asked = finished.as_mut().map(|it| std::mem::take(&mut it.next_passes));
                let mut passes = lock(passes);
                passes.add(group, asked)?;
                if passes.is_another_due() {
                    continue;
                }
            }
            let FinishedGroup { totals, large, missing, .. } = finished.expect("no group rests");
            if sums.0.done() > 0 && !samples::is_built_in(self.job) {
                lock(&all.excerpts).get_or_insert_with(|| samples::of_summaries(self.job, &totals));
            }
            for (total, flags) in missing {
                all.stacked.note_missing(total, group, &flags)?;
            }
            for (total, values) in totals.iter().enumerate() {
                match (large.get(&total), groups.len()) {
                    (Some(large), _) => all.stacked.write_large(total, group, large)?,
                    (None, 1) => all.stacked.write(total, group, values)?,
                    _ => joined[total].extend_from_slice(values),
                }
            }
            // Beside sums that are read from files, the plan has no room for them.
            if let GroupSource::Memory(_) = self.source {
                spare.buffers = totals;
            }
        }
        let mut joined = joined.iter().enumerate().filter(|(_, bytes)| !bytes.is_empty());
        joined.try_for_each(|(total, bytes)| all.stacked.write(total, groups.start, bytes))
    }

    /// If so, the totals are the reductions as they are, and no hook needs to see them whole.
    fn has_only_plain_sums(&self) -> bool {
        let declared = &self.job.declared;
        samples::is_built_in(self.job)
            && declared.step_with_passes.is_none()
            && declared.summaries.is_empty()
            && declared.hidden.is_empty()
            && declared.reductions.iter().all(|spec| spec.operation == Operation::Sum)
    }

    fn write_sums(
        &self,
        group: usize,
        (sums, keeps): (&GroupSums, bool),
        spare: &mut ReusedByThread<'p>,
        threads: usize,
        stacked: &StackedTotals,
    ) -> Result<()> {
        (0..self.layout.reductions.len())
            .try_for_each(|index| {
                let write =
                    |offset, bytes: &[u8]| stacked.write_part(index, (group, offset), bytes);
                sums.sums.result_in_stripes(index, (threads, keeps), &mut spare.stripe, write)
            })
            .with_context(|| self.job.label_of(group))
    }

    /// `None` for a group that rests in this pass.
    fn group(
        &self,
        group: usize,
        (sums, keeps): (&GroupSums, bool),
        spare: &mut ReusedByThread<'p>,
        threads: usize,
    ) -> Result<Option<FinishedGroup>> {
        let job = self.job;
        let kernel =
            spare.kernel.take().map_or_else(|| job.take_kernel_for(group), |it| Ok(Some(it)))?;
        let Some(mut kernel) = kernel else { return Ok(None) };
        let buffers = std::mem::take(&mut spare.buffers);
        let finished = job
            .finish_with(&mut *kernel, (&sums.sums, keeps), sums.done(), threads, buffers)
            .with_context(|| job.label_of(group))?;
        // A user's `finish` may use its state up.
        let is_unchanged = samples::is_built_in(job)
            || job.declared.is_interpreted && !job.declared.has_own_finish;
        if is_unchanged && !job.has_group_states() {
            spare.kernel = Some(kernel);
        }
        Ok(Some(finished))
    }

    fn conclude(
        &self,
        Gathering { stacked, done, passes, excerpts }: Gathering<'_>,
    ) -> Result<Finished> {
        let passes = passes.map(|it| it.into_inner().expect("never poisoned"));
        if let Some(passes) = passes.filter(NextGroupPasses::is_another_due) {
            let group_passes = Some(passes.conclude(|group| self.job.label_of(group))?);
            return Ok(Finished { group_passes, ..Finished::default() });
        }
        let mut values = BTreeMap::new();
        for (total, name) in self.job.total_names().enumerate() {
            values.extend(stacked.mark_missing(total)?.map(|it| (name.clone(), it)));
        }
        let excerpts = lock(&excerpts).take().unwrap_or_default();
        let done = done.into_inner().expect("never poisoned");
        Ok(Finished { stacked: Some(stacked), done, values, excerpts, ..Finished::default() })
    }
}
