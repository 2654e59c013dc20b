//! The reductions of each group of positions. A job without groups has the one group 0.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Accumulator, Addend, ReductionSpec};

/// What a group takes besides its states: once, and for each reduction.
const GROUP_BYTES: usize = 512;
const REDUCTION_BYTES: usize = 512;

/// What one unit adds to one group.
pub(crate) struct GroupAddends<'a> {
    pub group: usize,
    /// The positions that they come from.
    pub done: usize,
    /// By reduction.
    pub addends: Vec<Addend<'a>>,
}

pub(crate) struct GroupSums {
    pub sums: Accumulator,
    done: AtomicUsize,
}

impl GroupSums {
    pub(crate) fn new(specs: &[ReductionSpec]) -> Self {
        Self { sums: Accumulator::new(specs), done: AtomicUsize::new(0) }
    }

    /// For a group to which no more than so many positions will be added.
    pub(crate) fn of_size(specs: &[ReductionSpec], positions: usize) -> Self {
        Self { sums: Accumulator::for_rows(specs, positions), done: AtomicUsize::new(0) }
    }

    /// What it costs to keep a group's states, or its addends, apart from those of others.
    pub(crate) fn overhead_bytes(specs: &[ReductionSpec]) -> usize {
        GROUP_BYTES + REDUCTION_BYTES * specs.len()
    }

    pub(crate) fn memory_bytes(specs: &[ReductionSpec]) -> usize {
        Accumulator::memory_bytes(specs) + Self::overhead_bytes(specs)
    }

    pub(crate) fn add(&self, part: &mut GroupAddends<'_>) {
        self.sums.add(&mut part.addends);
        self.count(part.done);
    }

    pub(crate) fn count(&self, positions: usize) {
        self.done.fetch_add(positions, Relaxed);
    }

    /// The positions that have been added.
    pub(crate) fn done(&self) -> usize {
        self.done.load(Relaxed)
    }
}

/// The groups to which anything was added, all in memory.
#[derive(Default)]
pub(crate) struct SumsByGroup(pub BTreeMap<usize, GroupSums>);

impl SumsByGroup {
    pub(crate) fn add(&mut self, specs: &[ReductionSpec], parts: &mut [GroupAddends<'_>]) {
        for part in parts {
            self.0.entry(part.group).or_insert_with(|| GroupSums::new(specs)).add(part);
        }
    }

    pub(crate) fn join(&mut self, group: usize, more: GroupSums) {
        match self.0.entry(group) {
            Entry::Vacant(entry) => _ = entry.insert(more),
            Entry::Occupied(own) => {
                own.get().sums.absorb(&more.sums);
                own.get().count(more.done());
            }
        }
    }
}
