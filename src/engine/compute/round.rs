//! What a rank is given for one round of computing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use super::SlabPlaces;
use crate::array::Ranges;
use crate::engine::stop::Stop;
use crate::engine::{Prepared, RankReport};
use crate::output::placed::Placing;
use crate::output::sums::HeldSums;
use crate::output::{LocatedUnits, Manifest, Precautions};
use crate::schedule::MemoryPlan;
use crate::spec::JobOptions;

#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct Assignment {
    pub manifest: Manifest,
    pub attempt: usize,
    pub parameter_set: usize,
    /// For all units that need any, since a rank may take over others'.
    pub precautions: BTreeMap<usize, Precautions>,
    pub memory: MemoryPlan,
    pub budget_bytes: u64,
    /// Where to read the input, if it is re-sliced.
    pub slabs: Option<SlabPlaces>,
    /// Whether a first commit that has all units may leave their sums in memory.
    pub may_hold_sums: bool,
    /// Set if results go straight to their place.
    pub placing: Option<Placing>,
    /// Whether units are taken by their groups, and not by their numbers.
    pub is_in_group_order: bool,
    /// Runs of units that ranks should not part in.
    pub bundles: Vec<std::ops::Range<usize>>,
    /// The units before which a file of sums must end, if any must.
    pub sums_ends: Vec<usize>,
    pub slice: Slice,
}

/// Units for one rank to compute.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::engine) struct Slice {
    pub units: Ranges,
    /// Those that a stored accumulator has counted already, and that are redone for their outputs.
    pub covered: Ranges,
    /// What they held before a retry with other parameters.
    pub earlier: LocatedUnits,
    /// Files of clean sums to start from and replace.
    pub sums: Vec<String>,
}

impl Slice {
    /// The same work for some of its units, with no sums to start from.
    pub(in crate::engine) fn only(&self, units: Ranges) -> Self {
        Self {
            covered: units.iter().filter(|&unit| self.covered.contains(unit)).collect(),
            earlier: self.earlier.only(&units),
            sums: Vec::new(),
            units,
        }
    }

    /// Its parts between these rising units. None is empty, and the first has the sums.
    pub(in crate::engine) fn cut_at(self, ends: &[usize]) -> VecDeque<Self> {
        if ends.is_empty() {
            return Some(self).filter(|it| !it.units.is_empty()).into_iter().collect();
        }
        let run = |unit: &usize| ends.partition_point(|end| end <= unit);
        let units = Vec::from_iter(self.units.iter());
        let parts = units.chunk_by(|a, b| run(a) == run(b));
        let mut parts = VecDeque::from_iter(parts.map(|it| self.only(Ranges::of_rising(it))));
        if let Some(first) = parts.front_mut() {
            first.sums = self.sums;
        }
        parts
    }
}

/// What stays the same for all of a rank's slices in one round. It is shared, since a thread that
/// is stuck in the hook may outlive the round.
#[derive(Clone)]
pub(in crate::engine) struct RoundContext<'p> {
    pub job: Arc<Prepared<'p>>,
    pub options: Arc<JobOptions>,
    pub assignment: Arc<Assignment>,
    pub stop: Arc<Stop>,
    pub totals: Arc<RankTotals>,
}

/// What a rank has done so far in one pass.
#[derive(Default)]
pub(in crate::engine) struct RankTotals {
    /// Positions stored, committed or not.
    pub positions: AtomicUsize,
    report: Mutex<RankReport>,
    held_sums: Mutex<Option<HeldSums>>,
}

impl RankTotals {
    pub(in crate::engine) fn report(&self) -> MutexGuard<'_, RankReport> {
        self.report.lock().expect("never poisoned")
    }

    pub(in crate::engine) fn held_sums(&self) -> MutexGuard<'_, Option<HeldSums>> {
        self.held_sums.lock().expect("never poisoned")
    }
}
