//! How far each group has got in a job with passes, and what has been handed on to it.
//!
//! All of that is one handed-on array of bytes. It starts with the offset and the length of each
//! group's record, as `u64`. A record is CBOR, and says where the values of its arrays lie.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::passes::{EarlierPasses, HandedArray, StepPasses};
use crate::error::{Error, Result};

thread_local! {
    /// Those of the group whose `setup` this thread is in.
    static OF_GROUP: RefCell<Option<EarlierPasses>> = const { RefCell::new(None) };
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupPasses {
    pub records: HandedArray,
    /// The group whose `setup` declares the results of the pass at hand.
    pub leader: usize,
    /// The most that has been handed on to one group, apart from large arrays.
    pub most_bytes: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct GroupRecord {
    /// Its `finish` has asked for no more, so these are the passes before its last.
    pub is_finished: bool,
    pub steps: Vec<StepPasses>,
    /// By digest, the offsets of the values.
    pub offsets: BTreeMap<String, usize>,
}

impl GroupRecord {
    /// What the table at the start has for each group.
    pub(crate) const ENTRY_BYTES: usize = 16;
}

impl StepPasses {
    /// What a job with groups has for its steps, after so many passes.
    pub(crate) fn of_groups(finished: usize, groups: GroupPasses) -> Vec<Self> {
        vec![Self { finished, arrays: BTreeMap::new(), groups: Some(groups) }]
    }
}

impl EarlierPasses {
    /// `None` in a first pass, and in a job without groups.
    pub(crate) fn of_groups(&self) -> Option<&GroupPasses> {
        self.steps.first()?.groups.as_ref()
    }

    pub(crate) fn record(&self, group: usize) -> Result<GroupRecord> {
        let Some(GroupPasses { records, .. }) = self.of_groups() else {
            return Ok(GroupRecord::default());
        };
        let mut entry = [[0; 8]; 2];
        (self.read)(records, group * GroupRecord::ENTRY_BYTES, entry.as_flattened_mut())?;
        let [offset, len] = entry.map(|it| u64::from_le_bytes(it) as usize);
        let mut bytes = vec![0; len.min(records.bytes())];
        (self.read)(records, offset, &mut bytes)?;
        ciborium::from_reader(&bytes[..]).map_err(|_| super::passes::damaged())
    }

    /// The passes of one group, as if it were all of a job.
    pub(crate) fn of_record(&self, record: GroupRecord) -> Self {
        let (all, read) = (self.of_groups().cloned(), self.read.clone());
        let GroupRecord { steps, offsets, .. } = record;
        let read = move |array: &HandedArray, start: usize, values: &mut [u8]| {
            let place = all.as_ref().zip(offsets.get(&array.digest));
            let (all, offset) =
                place.ok_or_else(|| Error::io("a group lacks a handed-on array"))?;
            read(&all.records, offset + start, values)
        };
        Self { steps, read: Arc::new(read), folder: self.folder.clone() }
    }

    /// Every step that `set_up` sets up sees the passes of this group alone.
    pub(crate) fn for_group<T>(
        &self,
        group: usize,
        set_up: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        struct Reset;
        impl Drop for Reset {
            fn drop(&mut self) {
                OF_GROUP.set(None);
            }
        }
        OF_GROUP.set(Some(self.of_record(self.record(group)?)));
        let _reset = Reset;
        set_up()
    }
}

pub(super) fn of_current_group() -> Option<EarlierPasses> {
    OF_GROUP.with_borrow(Clone::clone)
}
