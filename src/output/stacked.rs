//! The totals of a job with groups, which go to their place in `reduced.h5` a few groups at a time.
//! A job with large summaries counts as one group.
//!
//! The mark of a missing integer is a value that no group has. So where such elements lie is kept
//! in a spool of its own, and they get their mark once all groups are there.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crc32fast::Hasher;

use super::merge::PAGE_BYTES;
use super::{Spool, Total};
use crate::array::{Buffer, DType, LazyArray, Region, bytes_of, lock};
use crate::error::Result;
use crate::source::{Declared, LargeBytes, MarkSearch, set_mark};

/// Elements that are marked at a time.
const PIECE_LEN: usize = 1 << 16;

pub(crate) struct StackedTotals {
    values: Spool,
    flags: Arc<Spool>,
    groups: usize,
    stacks: Vec<Stack>,
}

struct Stack {
    total: Total,
    /// Where it begins among the values, and among the flags.
    offset: usize,
    flags_offset: usize,
    written: Mutex<Written>,
}

#[derive(Default)]
struct Written {
    /// For each run of bytes, by its offset.
    checksums: BTreeMap<usize, Hasher>,
    has_missing: bool,
}

impl StackedTotals {
    /// They lie in a draft of `reduced`, if there is one.
    pub(crate) fn new(totals: &[Total], groups: usize, reduced: Option<&Path>) -> Result<Self> {
        let alignment = if reduced.is_some() { PAGE_BYTES as usize } else { 1 };
        let (mut end, mut flags_end) = (alignment, 0);
        let stacks = totals.iter().map(|total| {
            let (offset, flags_offset) = (end.next_multiple_of(alignment), flags_end);
            end = offset + total.bytes();
            flags_end += total.bytes() / total.dtype.size();
            Stack { total: total.clone(), offset, flags_offset, written: Mutex::default() }
        });
        let (stacks, values, flags) =
            (stacks.collect(), Spool::new(reduced)?, Spool::new(reduced)?);
        Ok(Self { values, flags: Arc::new(flags), groups, stacks })
    }

    /// `bytes` are what the total of this number has for the groups from `first` on.
    pub(crate) fn write(&self, total: usize, first: usize, bytes: &[u8]) -> Result<()> {
        self.write_part(total, (first, 0), bytes)
    }

    /// As `write`, for one group.
    pub(crate) fn write_large(&self, total: usize, group: usize, bytes: &LargeBytes) -> Result<()> {
        bytes.for_each_piece(|start, part| self.write_part(total, (group, start), part))
    }

    /// As [`StackedTotals::write`], from an offset in the group's bytes on.
    pub(crate) fn write_part(
        &self,
        total: usize,
        (first, offset): (usize, usize),
        bytes: &[u8],
    ) -> Result<()> {
        /// So much is still in the cache when it is written.
        const AT_ONCE: usize = 1 << 20;
        let (stack, mut hasher) = (&self.stacks[total], Hasher::new());
        let start = stack.offset + stack.total.bytes() / self.groups * first + offset;
        for (offset, piece) in (start..).step_by(AT_ONCE).zip(bytes.chunks(AT_ONCE)) {
            hasher.update(piece);
            self.values.write(offset, piece)?;
        }
        lock(&stack.written).checksums.insert(start, hasher);
        Ok(())
    }

    /// Floats must have their mark already.
    pub(crate) fn note_missing(&self, total: usize, group: usize, flags: &[bool]) -> Result<()> {
        let stack = &self.stacks[total];
        lock(&stack.written).has_missing = true;
        if stack.total.dtype.part().is_float() {
            return Ok(());
        }
        self.flags.write(stack.flags_offset + group * flags.len(), bytes_of(flags))
    }

    /// Call it once all is written. Returns what must be declared of the total, if any of it is missing.
    pub(crate) fn mark_missing(&self, total: usize) -> Result<Option<Declared>> {
        let stack = &self.stacks[total];
        let (dtype, mut written) = (stack.total.dtype, lock(&stack.written));
        if !written.has_missing {
            return Ok(None);
        }
        let mut search = MarkSearch::new(dtype);
        if !dtype.part().is_float() {
            self.for_each_piece(stack, |_, values, flags| {
                search.note(values, flags);
                Ok(())
            })?;
            let (mark, mut hasher) = (search.mark(), Hasher::new());
            self.for_each_piece(stack, |offset, values, flags| {
                set_mark(dtype, values, flags, mark);
                hasher.update(values);
                if flags.contains(&1) { self.values.write(offset, values) } else { Ok(()) }
            })?;
            written.checksums = [(0, hasher)].into();
        }
        Ok(Some(search.declared(|| self.flags_of(stack))))
    }

    fn for_each_piece(
        &self,
        stack: &Stack,
        mut visit: impl FnMut(usize, &mut [u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (size, [mut values, mut flags]) = (stack.total.dtype.size(), <[Buffer; 2]>::default());
        let all = stack.total.bytes() / size;
        for start in (0..all).step_by(PIECE_LEN) {
            let (len, offset) = (PIECE_LEN.min(all - start), stack.offset + start * size);
            self.values.read(offset, values.reuse(len * size))?;
            self.flags.read(stack.flags_offset + start, flags.reuse(len))?;
            visit(offset, &mut values, &flags)?;
        }
        Ok(())
    }

    fn flags_of(&self, stack: &Stack) -> LazyArray {
        let (flags, offset) = (self.flags.clone(), stack.flags_offset);
        let whole = Region::whole(&stack.total.shape);
        LazyArray::new(DType::Bool, whole.shape.clone(), move |region, mut target| {
            region.try_for_each_run(&whole, |run| {
                let part = target.split_off_mut(..run.len()).expect("the runs fill the box");
                flags.read(offset + run.start, part)
            })
        })
    }

    pub(crate) fn into_arrays(self) -> Result<Vec<Buffer>> {
        let read = |stack: &Stack| {
            let mut values = Buffer::zeroed(stack.total.bytes());
            self.values.read(stack.offset, &mut values).map(|()| values)
        };
        self.stacks.iter().map(read).collect()
    }

    /// The CRC-32 of each total.
    pub(super) fn checksums(&self) -> Vec<u32> {
        let of_all = |stack: &Stack| {
            let mut all = Hasher::new();
            lock(&stack.written).checksums.values().for_each(|part| all.combine(part));
            all.finalize()
        };
        self.stacks.iter().map(of_all).collect()
    }

    /// The draft, where each total begins in it, and the part that they take in all.
    pub(super) fn into_draft(self) -> (super::publish::Draft, Vec<u64>, std::ops::Range<u64>) {
        let end = self.stacks.last().map_or(0, |last| last.offset + last.total.bytes());
        let offsets = self.stacks.iter().map(|stack| stack.offset as u64).collect();
        let end = (end as u64).max(PAGE_BYTES).next_multiple_of(8);
        (self.values.into_draft(), offsets, PAGE_BYTES..end)
    }
}
