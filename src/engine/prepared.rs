//! A process set up on its inputs.

use std::collections::{HashSet, VecDeque};
use std::sync::Mutex;

use super::chain::Stage;
use super::following::with_doubt;
use crate::array::lock;
use crate::cluster::{Probe, Share, shares};
use crate::error::{Context, Error, Result};
use crate::output::BoxJournal;
use crate::process::{Declaration, Kernel};
use crate::schedule::MemoryPlan;
use crate::source::{EarlierPasses, Inputs, Source};

/// Where groups have states of their own, so many are kept, in so many bytes, but always one.
const MOST_GROUP_STATES: usize = 32;
const GROUP_STATES_BYTES: usize = 4 << 20;

pub(crate) struct Prepared<'p> {
    pub stage: Stage<'p>,
    pub inputs: Inputs,
    pub declared: Declaration,
    pub boxes: BoxJournal,
    /// States that no thread is using, kept because `setup` may be costly. Each has the group that
    /// it is for, which is 0 unless groups have states of their own.
    idle: Mutex<VecDeque<(usize, Box<dyn Kernel + 'p>)>>,
    most_idle: usize,
    /// Groups that are known to declare other results than this pass has.
    resting: Mutex<HashSet<usize>>,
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
        let (mut group, mut most_idle) = (0, usize::MAX);
        let (declared, kernel) =
            match inputs.earlier_passes.as_ref().and_then(|it| Some((it, it.of_groups()?))) {
                None => stage.set_up(&inputs).map_err(|it| with_doubt(it, &inputs))?,
                Some((earlier, groups)) => {
                    group = groups.leader;
                    let (mut declared, kernel) =
                        earlier.for_group(group, || stage.set_up(&inputs))?;
                    let each = declared.state_bytes.saturating_add(groups.most_bytes).max(1);
                    most_idle = (GROUP_STATES_BYTES / each).clamp(1, MOST_GROUP_STATES);
                    declared.state_bytes = each * most_idle;
                    (declared, kernel)
                }
            };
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
            idle: Mutex::new([(group, kernel)].into()),
            most_idle,
            resting: Mutex::default(),
        })
    }

    /// One rank should call this.
    pub(crate) fn show_warnings(&self) {
        self.declared.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    }

    fn passes_of_groups(&self) -> Option<&EarlierPasses> {
        self.inputs.earlier_passes.as_ref().filter(|it| it.of_groups().is_some())
    }

    /// After a first pass, each group has a `setup` of its own.
    pub(super) fn has_group_states(&self) -> bool {
        self.passes_of_groups().is_some()
    }

    pub(super) fn label_of(&self, group: usize) -> String {
        self.declared.groups.as_ref().expect("the job has groups").label_text(group)
    }

    /// `None` for a group that rests in this pass.
    pub(super) fn take_kernel_for(&self, group: usize) -> Result<Option<Box<dyn Kernel + 'p>>> {
        let Some(earlier) = self.passes_of_groups() else { return self.take_kernel().map(Some) };
        if lock(&self.resting).contains(&group) {
            return Ok(None);
        }
        let mut idle = lock(&self.idle);
        if let Some(at) = idle.iter().rposition(|(own, _)| *own == group) {
            return Ok(idle.remove(at).map(|(_, kernel)| kernel));
        }
        let surplus = (idle.len() + 1).saturating_sub(self.most_idle);
        let oldest = Vec::from_iter(idle.drain(..surplus));
        drop((idle, oldest));
        let set_up = earlier.for_group(group, || self.stage.set_up(&self.inputs));
        let (declared, kernel) = set_up.with_context(|| self.label_of(group))?;
        if declared.digest_of_buffers() == self.declared.digest_of_buffers() {
            return Ok(Some(kernel));
        }
        if earlier.of_groups().is_some_and(|it| it.leader == group) {
            return Err(self.changed_plan());
        }
        lock(&self.resting).insert(group);
        Ok(None)
    }

    fn changed_plan(&self) -> Error {
        Error::new(format!("{}: setup must declare the same plan each time", self.stage.name()))
    }

    /// Unless groups have states of their own.
    pub(super) fn take_kernel(&self) -> Result<Box<dyn Kernel + 'p>> {
        if let Some((_, kernel)) = lock(&self.idle).pop_back() {
            return Ok(kernel);
        }
        let (declared, kernel) = self.stage.set_up(&self.inputs)?;
        if declared.digest() != self.declared.digest() {
            return Err(self.changed_plan());
        }
        Ok(kernel)
    }

    pub(super) fn return_kernel(&self, group: usize, kernel: Box<dyn Kernel + 'p>) {
        lock(&self.idle).push_back((group, kernel));
    }

    /// The next call of the hook then follows a new `setup`.
    pub(super) fn drop_idle_states(&self) {
        self.idle.lock().expect("never poisoned").clear();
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
}
