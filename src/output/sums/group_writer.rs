//! The sums of one shard in a job with groups: as many as fit in memory, and the rest on disk.
//!
//! Each group has its slot in memory, which it may share with others. One that finds another there
//! *spills* that to the draft of the next file of sums. The commit completes such a file with all
//! that is in memory, and no later one replaces it. So the disk takes each spilled piece once.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use super::pieces::PieceWriter;
use super::writer::Series;
use super::{HeldSums, Replacement};
use crate::array::{Ranges, lock};
use crate::error::{Error, Result};
use crate::output::shard::UnitClass;
use crate::output::{Manifest, ResultLayout, ShardName};
use crate::reduce::{GroupAddends, GroupSums, SumsByGroup};

struct Resident {
    class: UnitClass,
    group: usize,
    sums: GroupSums,
}

type Slot = RwLock<Option<Box<Resident>>>;

pub(crate) struct GroupWriter<'m> {
    layout: &'m ResultLayout,
    shard: PathBuf,
    threads: usize,
    slots: Vec<Slot>,
    /// By class.
    series: [Mutex<Series>; 2],
    spilled: [Mutex<Option<Arc<PieceWriter>>>; 2],
    /// A part of some unit is in the sums then, so they must never count.
    error: Mutex<Option<Error>>,
}

/// The slot of a group's clean sums.
pub(crate) fn slot_of(group: usize, slots: usize) -> usize {
    group % slots
}

impl<'m> GroupWriter<'m> {
    pub(crate) fn new(
        shard: &Path,
        manifest: &'m Manifest,
        parameter_set: usize,
        (slots, threads): (usize, usize),
    ) -> Self {
        Self {
            layout: &manifest.layout,
            shard: shard.to_owned(),
            threads,
            slots: std::iter::repeat_with(Slot::default).take(slots).collect(),
            series: UnitClass::BOTH.map(|it| Mutex::new(Series::new(manifest, parameter_set, it))),
            spilled: Default::default(),
            error: Mutex::default(),
        }
    }

    /// Adds all that one unit has. Any number of threads may, but not during a commit.
    pub(crate) fn add(&self, class: UnitClass, parts: &mut [GroupAddends<'_>]) -> Result<()> {
        let mut piece = Vec::new();
        let added = parts.iter_mut().try_for_each(|part| self.add_part(class, part, &mut piece));
        added.inspect_err(|error| *lock(&self.error) = Some(error.clone()))
    }

    fn add_part(
        &self,
        class: UnitClass,
        part: &mut GroupAddends<'_>,
        piece: &mut Vec<u8>,
    ) -> Result<()> {
        let (group, groups) = (part.group, self.layout.groups.expect("the job has groups"));
        let slot = &self.slots[slot_of(group + class as usize * groups, self.slots.len())];
        let is_own = |it: &Resident| (it.class, it.group) == (class, group);
        if let Some(own) = &*slot.read().unwrap_or_else(PoisonError::into_inner)
            && is_own(own)
        {
            own.sums.add(part);
            return Ok(());
        }
        let mut slot = slot.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(other) = slot.take_if(|it| !is_own(it)) {
            self.draft_for_spills(other.class)?.add(other.group, &other.sums, piece)?;
        }
        let new = || Resident { class, group, sums: GroupSums::new(&self.layout.reductions) };
        slot.get_or_insert_with(|| Box::new(new())).sums.add(part);
        Ok(())
    }

    fn draft_for_spills(&self, class: UnitClass) -> Result<Arc<PieceWriter>> {
        Ok(match &mut *lock(&self.spilled[class as usize]) {
            Some(draft) => draft.clone(),
            none => none.insert(Arc::new(self.new_draft()?)).clone(),
        })
    }

    fn new_draft(&self) -> Result<PieceWriter> {
        PieceWriter::new(&ShardName::new_sums(&self.shard))
    }

    /// Drafts the sums of a class that have gained these units. If it `may_hold` them and none is
    /// spilled, it gives them up instead, and drafts a hollow file.
    pub(crate) fn draft(
        &self,
        class: UnitClass,
        gained: &[usize],
        may_hold: bool,
    ) -> Result<(Replacement, Option<HeldSums>)> {
        lock(&self.error).clone().map_or(Ok(()), Err)?;
        let mut series = lock(&self.series[class as usize]);
        series.label = series.label_with(gained.iter().map(|&unit| unit..unit + 1));
        let slots = self.slots.iter().map(|it| it.write().unwrap_or_else(PoisonError::into_inner));
        let mut slots =
            Vec::from_iter(slots.filter(|it| it.as_ref().is_some_and(|it| it.class == class)));
        let spilled = lock(&self.spilled[class as usize]).take();
        let spilled = spilled.map(|it| Arc::into_inner(it).expect("no thread is adding"));
        if may_hold && spilled.is_none() {
            let all = slots.iter_mut().filter_map(|it| it.take()).map(|it| (it.group, it.sums));
            let held = HeldSums {
                sums: SumsByGroup(all.collect()),
                has_groups: true,
                path: ShardName::new_sums(&self.shard),
                label: series.label.clone(),
                threads: self.threads,
            };
            return Ok((series.replace_with(held.draft(true)?), Some(held)));
        }
        let has_spilled = spilled.is_some();
        let writer = spilled.map_or_else(|| self.new_draft(), Ok)?;
        let all = slots.iter().filter_map(|it| it.as_deref()).map(|it| (it.group, &it.sums));
        writer.add_all(&Vec::from_iter(all), self.threads)?;
        let replacement = writer.finish(series.label.clone()).map(|it| series.replace_with(it))?;
        if has_spilled {
            slots.iter_mut().for_each(|slot| **slot = None);
            (series.label.units, series.files) = (Ranges::default(), Vec::new());
        }
        Ok((replacement, None))
    }
}
