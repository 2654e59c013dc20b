//! The sums that a rank has in memory while it computes.
//!
//! With groups, each group has its slot, which it may share with others. A job without any is one
//! group, whose clean sums may have several slots, so that threads need not wait for each other.

use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use crate::error::Result;
use crate::output::ResultLayout;
use crate::output::shard::UnitClass;
use crate::reduce::{GroupSums, SumsByGroup};

pub(super) struct Resident {
    pub class: UnitClass,
    pub group: usize,
    pub sums: GroupSums,
}

type Slot = RwLock<Option<Box<Resident>>>;

pub(super) struct Slots<'m> {
    layout: &'m ResultLayout,
    slots: Vec<Slot>,
    /// By group, its positions. It may be empty.
    sizes: Vec<usize>,
}

/// The slot of a group's clean sums.
pub(crate) fn slot_of(group: usize, slots: usize) -> usize {
    group % slots
}

impl<'m> Slots<'m> {
    /// Without groups, the sums of units with failures get one more than `count`.
    pub(super) fn new(layout: &'m ResultLayout, count: usize, sizes: Vec<usize>) -> Self {
        let count = count + usize::from(layout.groups.is_none());
        Self { layout, sizes, slots: std::iter::repeat_with(Slot::default).take(count).collect() }
    }

    fn slot(&self, thread: usize, class: UnitClass, group: usize) -> &Slot {
        let count = self.slots.len();
        &self.slots[match (self.layout.groups, class) {
            (Some(groups), _) => slot_of(group + class as usize * groups, count),
            (None, UnitClass::Clean) => thread % (count - 1),
            (None, UnitClass::WithFailures) => count - 1,
        }]
    }

    /// Lets `visit` add to a group's sums. Those of another in their slot go to `spill` first.
    pub(super) fn with<R>(
        &self,
        thread: usize,
        (class, group): (UnitClass, usize),
        spill: impl FnOnce(&Resident) -> Result<()>,
        visit: impl FnOnce(&GroupSums) -> R,
    ) -> Result<R> {
        let slot = self.slot(thread, class, group);
        let is_own = |it: &Resident| (it.class, it.group) == (class, group);
        if let Some(own) = &*slot.read().unwrap_or_else(PoisonError::into_inner)
            && is_own(own)
        {
            return Ok(visit(&own.sums));
        }
        let mut slot = slot.write().unwrap_or_else(PoisonError::into_inner);
        slot.take_if(|it| !is_own(it)).map_or(Ok(()), |other| spill(&other))?;
        slot.get_or_insert_with(|| {
            let sums = match self.sizes.get(group) {
                Some(&size) => GroupSums::of_size(&self.layout.reductions, size),
                None => GroupSums::new(&self.layout.reductions),
            };
            Box::new(Resident { class, group, sums })
        });
        let slot = RwLockWriteGuard::downgrade(slot);
        Ok(visit(&slot.as_ref().expect("it has just been filled").sums))
    }

    /// Empties the slots of a class. No thread may be adding.
    pub(super) fn take(&self, class: UnitClass) -> SumsByGroup {
        let mut all = SumsByGroup::default();
        for slot in &self.slots {
            let mut slot = slot.write().unwrap_or_else(PoisonError::into_inner);
            if let Some(own) = slot.take_if(|it| it.class == class) {
                all.join(own.group, own.sums);
            }
        }
        all
    }

    /// Undoes [`Slots::take`].
    pub(super) fn put_back(&self, class: UnitClass, all: SumsByGroup) {
        for (group, sums) in all.0 {
            let mut slot =
                self.slot(0, class, group).write().unwrap_or_else(PoisonError::into_inner);
            *slot = Some(Box::new(Resident { class, group, sums }));
        }
    }
}
