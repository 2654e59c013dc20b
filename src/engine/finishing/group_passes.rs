//! Taking each group through passes of its own.
//!
//! One pass has one set of results, those that the `setup` of its *leader* declares: the unfinished
//! group that has had the fewest passes. A group that declares others *rests* in that pass. A
//! finished group repeats its last pass, so the job ends with one in which all finish and none rests.

use std::collections::BTreeMap;
use std::path::Path;

use crate::array::DType;
use crate::error::{Error, Result};
use crate::output::Spool;
use crate::process::NextPass;
use crate::source::{EarlierPasses, GroupPasses, GroupRecord, HandedArray, LargeBytes};

/// The records for the next pass, to which the groups are added in order.
pub(super) struct NextGroupPasses<'a> {
    earlier: Option<&'a EarlierPasses>,
    spool: Spool,
    end: usize,
    most_bytes: usize,
    /// With the number of its passes.
    leader: Option<(usize, usize)>,
    first_resting: Option<usize>,
    were_all_finished: bool,
}

impl<'a> NextGroupPasses<'a> {
    /// The records go to a draft beside the file `beside`, if there is one.
    pub(super) fn new(
        earlier: Option<&'a EarlierPasses>,
        groups: usize,
        beside: Option<&Path>,
    ) -> Result<Self> {
        Ok(Self {
            earlier,
            spool: Spool::new(beside)?,
            end: groups * GroupRecord::ENTRY_BYTES,
            most_bytes: 0,
            leader: None,
            first_resting: None,
            were_all_finished: true,
        })
    }

    /// With what the group's `finish` has `asked` for, unless it has rested.
    pub(super) fn add(&mut self, group: usize, asked: Option<Vec<NextPass>>) -> Result<()> {
        let mut record = self.earlier.map_or(Ok(GroupRecord::default()), |it| it.record(group))?;
        let earlier = self.earlier.map(|it| it.of_record(record.clone()));
        self.were_all_finished &= record.is_finished;
        match &asked {
            Some(asked) => record.is_finished = asked.is_empty(),
            None => _ = self.first_resting.get_or_insert(group),
        }
        let mut offsets = BTreeMap::new();
        for next in asked.into_iter().flatten() {
            next.add_to(&mut record.steps, |array, values| {
                self.append_large(&values)
                    .map(|offset| _ = offsets.insert(array.digest.clone(), offset))
            })?;
        }
        for array in record.steps.iter().flat_map(|step| step.arrays.values()) {
            if !offsets.contains_key(&array.digest) {
                let earlier = earlier.clone().expect("a pass has handed it on");
                let values = LargeBytes::handed_on(earlier, array.clone());
                offsets.insert(array.digest.clone(), self.append_large(&values)?);
            }
        }
        let arrays = record.steps.iter().flat_map(|step| step.arrays.values());
        let held = arrays.filter(|it| !it.is_large);
        self.most_bytes = self.most_bytes.max(held.map(HandedArray::bytes).sum());
        if !record.is_finished {
            let passes = record.steps.iter().map(|step| step.finished).sum();
            self.leader = self.leader.into_iter().chain([(passes, group)]).min();
        }
        let mut bytes = Vec::new();
        ciborium::into_writer(&GroupRecord { offsets, ..record }, &mut bytes).expect("plain data");
        let entry = [self.append(&bytes)?, bytes.len()].map(|it| (it as u64).to_le_bytes());
        self.spool.write(group * GroupRecord::ENTRY_BYTES, entry.as_flattened())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<usize> {
        self.spool.write(self.end, bytes)?;
        self.end += bytes.len();
        Ok(self.end - bytes.len())
    }

    fn append_large(&mut self, bytes: &LargeBytes) -> Result<usize> {
        let offset = self.end;
        bytes.for_each_piece(|_, piece| self.append(piece).map(drop)).map(|()| offset)
    }

    pub(super) fn is_another_due(&self) -> bool {
        self.leader.is_some() || self.first_resting.is_some()
    }

    pub(super) fn conclude(self, label: impl Fn(usize) -> String) -> Result<(GroupPasses, Spool)> {
        if let (true, None, Some(other)) = (self.were_all_finished, self.leader, self.first_resting)
        {
            let (first, other) = (label(0), label(other));
            return Err(Error::new(format!(
                "the last pass of {first} declares other results than that of {other}, so they \
                 cannot be stacked. All groups must end with the same names, types and shapes"
            )));
        }
        let digest = HandedArray::digest_of(self.spool.reader(0))?;
        let records =
            HandedArray { dtype: DType::U8, shape: vec![self.end], digest, is_large: false };
        let leader = self.leader.map_or(0, |(_, group)| group);
        Ok((GroupPasses { records, leader, most_bytes: self.most_bytes }, self.spool))
    }
}
