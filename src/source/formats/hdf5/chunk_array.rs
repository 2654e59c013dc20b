//! Look-ups in two chunk indexes of HDF5 1.10's format: the fixed array, and the extensible array
//! of a dataset that grows along its first axis. The library would take its lock for each.

use std::ops::Range;
use std::sync::Arc;

use super::chunk_tree::damaged;
use super::facts::DatasetFacts;
use crate::array::ravel;
use crate::error::Result;
use crate::h5::{ArrayRoot, ChunkAddress, RawFile};
use crate::source::codecs::Cursor;
use crate::source::storage::cache::Recent;

/// Enough for a page for each of many threads. Each takes about 15 kB.
const KEPT_BLOCKS: usize = 32;
/// A signature, a version and the kind of entry.
const START_BYTES: usize = 6;
const CHECKSUM_BYTES: usize = 4;
const MASK_BYTES: usize = 4;
const PAGE_BITS: usize = 10;
const PAGE_LEN: usize = 1 << PAGE_BITS;
const MAX_BITS: usize = 32;

// The library gives every extensible array these proportions. One with others is left to it.
const ENTRIES_IN_ROOT: usize = 4;
const LEAST_BLOCK_LEN: usize = 16;
const LEAST_BLOCKS_IN_LIST: usize = 4;
/// Each level has twice the entries of the last. The root lists the blocks of the first few itself.
const LEVELS: usize = 1 + MAX_BITS - LEAST_BLOCK_LEN.ilog2() as usize;
const LEVELS_IN_ROOT: usize = 4;
const BLOCKS_IN_ROOT: usize = 6;

pub(super) struct ChunkArray {
    file: RawFile,
    is_extensible: bool,
    /// Of the block that the header points to.
    root: Option<usize>,
    /// No chunk has this number or a higher one.
    len: usize,
    entry_bytes: usize,
    /// Without filters, an entry is only an address.
    chunk_bytes: u64,
    /// How many chunks there is room for along each axis.
    counts: Vec<usize>,
    /// By their address and length.
    blocks: Recent<(usize, usize), Vec<u8>>,
}

/// The entries of some chunks that follow each other.
struct EntryRun {
    numbers: Range<usize>,
    /// Their block and where they start in it, or `None` if none of them was written.
    stored: Option<(Arc<Vec<u8>>, usize)>,
}

fn has_bit(bits: &[u8], place: usize) -> bool {
    bits[place / 8] & 0x80 >> (place % 8) != 0
}

impl ChunkArray {
    /// `None` leaves the index to the library, which also reports a damaged header.
    pub(super) fn open(facts: &DatasetFacts, file: RawFile, root: &ArrayRoot) -> Option<Self> {
        let (is_extensible, address_bytes) = (root.is_extensible, file.address_bytes);
        let (signature, rest) = match is_extensible {
            true => (b"EAHD\0", 6 + 6 * file.length_bytes),
            false => (b"FAHD\0", 2 + file.length_bytes),
        };
        let header = file.read_checked(root.address, START_BYTES + rest + address_bytes).ok()??;
        let mut header = Cursor(header.strip_prefix(signature)?);
        let (is_filtered, entry_bytes) = (header.byte().ok()? == 1, header.byte().ok()?.into());
        let proportions: &[usize] = match is_extensible {
            true => &[MAX_BITS, ENTRIES_IN_ROOT, LEAST_BLOCK_LEN, LEAST_BLOCKS_IN_LIST, PAGE_BITS],
            false => &[PAGE_BITS],
        };
        let is_usual = proportions.iter().all(|&it| header.little_endian(1) == Ok(it));
        let mut lengths = Vec::new();
        while header.0.len() > address_bytes {
            lengths.push(header.little_endian(file.length_bytes).ok()?);
        }
        let len = lengths[if is_extensible { 4 } else { 0 }];

        let limits = facts.dataset.space().ok()?.maxdims().into_iter().zip(&root.chunk);
        let count = |(axis, (limit, &chunk)): (usize, (Option<usize>, &usize))| {
            let limit = limit.or((is_extensible && axis == 0).then(|| facts.shape[0]))?;
            (chunk > 0 && limit >= facts.shape[axis]).then(|| limit.div_ceil(chunk))
        };
        let counts: Vec<_> = limits.enumerate().map(count).collect::<Option<_>>()?;
        let room = counts.iter().copied().try_fold(1, usize::checked_mul)?;
        let sizes = if is_filtered { MASK_BYTES + 1..=MASK_BYTES + 8 } else { 0..=0 };
        let fits = root.chunk.len() == facts.shape.len() + 1
            && sizes.contains(&usize::checked_sub(entry_bytes, address_bytes)?)
            && (is_extensible || len == room)
            && len.max(room) as u64 <= 1 << MAX_BITS;
        (is_usual && fits && address_bytes <= 8).then_some(Self {
            root: file.address_in(header.0),
            chunk_bytes: root.chunk.iter().copied().try_fold(1, usize::checked_mul)? as u64,
            blocks: Recent::new(KEPT_BLOCKS),
            file,
            is_extensible,
            len,
            entry_bytes,
            counts,
        })
    }

    /// `None` if the chunk was never written. `cell` may go on into the axes of an element.
    pub(super) fn find(&self, cell: &[usize]) -> Result<Option<ChunkAddress>> {
        let number = ravel(cell.iter().copied().zip(self.counts.iter().copied()));
        let EntryRun { numbers, stored: Some((block, start)) } = self.run_around(number)? else {
            return Ok(None);
        };
        let entry = &block[start + (number - numbers.start) * self.entry_bytes..];
        let Some(address) = self.file.address_in(entry) else { return Ok(None) };
        let mut rest = Cursor(&entry[self.file.address_bytes..self.entry_bytes]);
        let (len, filter_mask) = match rest.0.len().checked_sub(MASK_BYTES) {
            Some(bytes) => (rest.little_endian(bytes)? as u64, rest.little_endian(MASK_BYTES)?),
            None => (self.chunk_bytes, 0),
        };
        let offset = self.file.offset(address);
        Ok(Some(ChunkAddress { offset, len, filter_mask: filter_mask as u32 }))
    }

    pub(super) fn count(&self) -> Result<usize> {
        let (mut count, mut next) = (0, 0);
        while next < self.len {
            let EntryRun { numbers, stored } = self.run_around(next)?;
            if let Some((block, start)) = stored {
                let entries = block[start..].chunks(self.entry_bytes).take(numbers.len());
                count += entries.filter_map(|entry| self.file.address_in(entry)).count();
            }
            next = numbers.end;
        }
        Ok(count)
    }

    fn block(&self, address: usize, len: usize) -> Result<Arc<Vec<u8>>> {
        self.blocks.get((address, len), || {
            let bytes = self.file.read_checked(address, len)?;
            bytes.map(Arc::new).ok_or_else(|| damaged("a checksum is wrong"))
        })
    }

    /// `numbers` are in the block at `address`, after `start` other bytes.
    fn run(&self, numbers: Range<usize>, address: Option<usize>, start: usize) -> Result<EntryRun> {
        let len = start + numbers.len() * self.entry_bytes;
        let block = address.map(|address| self.block(address, len)).transpose()?;
        Ok(EntryRun { numbers, stored: block.map(|block| (block, start)) })
    }

    /// The pages of a block's `numbers` follow its `head_bytes`, and each has a checksum.
    fn page_around(
        &self,
        number: usize,
        numbers: Range<usize>,
        (address, head_bytes): (usize, usize),
        is_written: impl FnOnce(usize) -> bool,
    ) -> Result<EntryRun> {
        let page = (number - numbers.start) / PAGE_LEN;
        let first = numbers.start + page * PAGE_LEN;
        let offset = head_bytes + CHECKSUM_BYTES;
        let offset = offset + page * (PAGE_LEN * self.entry_bytes + CHECKSUM_BYTES);
        let address = is_written(page).then(|| address.saturating_add(offset));
        self.run(first..numbers.end.min(first + PAGE_LEN), address, 0)
    }

    fn run_around(&self, number: usize) -> Result<EntryRun> {
        // Every block names the header too.
        let start = START_BYTES + self.file.address_bytes;
        let root = if number < self.len { self.root } else { None };
        match root {
            None => Ok(EntryRun { numbers: number..usize::MAX, stored: None }),
            Some(root) if self.is_extensible => self.extensible_run(number, root, start),
            Some(root) if self.len <= PAGE_LEN => self.run(0..self.len, Some(root), start),
            Some(root) => {
                let head = self.block(root, start + self.len.div_ceil(8 * PAGE_LEN))?;
                let is_written = |page| has_bit(&head[start..], page);
                self.page_around(number, 0..self.len, (root, head.len()), is_written)
            }
        }
    }

    fn extensible_run(&self, number: usize, root: usize, start: usize) -> Result<EntryRun> {
        let size = self.file.address_bytes;
        let listed = |list: &[u8], place: usize| self.file.address_in(&list[place * size..]);
        let list_start = start + ENTRIES_IN_ROOT * self.entry_bytes;
        let root =
            self.block(root, list_start + (BLOCKS_IN_ROOT + LEVELS - LEVELS_IN_ROOT) * size)?;
        let Some(beyond) = number.checked_sub(ENTRIES_IN_ROOT) else {
            return Ok(EntryRun { numbers: 0..ENTRIES_IN_ROOT, stored: Some((root, start)) });
        };
        let level = (beyond / LEAST_BLOCK_LEN + 1).ilog2() as usize;
        let blocks_of = |level: usize| 1 << (level / 2);
        let block_len = LEAST_BLOCK_LEN << level.div_ceil(2);
        let level_start = ENTRIES_IN_ROOT + ((1 << level) - 1) * LEAST_BLOCK_LEN;
        let place = (number - level_start) / block_len;
        let numbers = level_start + place * block_len..level_start + (place + 1) * block_len;
        // The blocks below the root also hold the number of their first entry.
        let start = start + MAX_BITS / 8;
        if level < LEVELS_IN_ROOT {
            let before: usize = (0..level).map(blocks_of).sum();
            return self.run(numbers, listed(&root[list_start..], before + place), start);
        }
        let Some(list) = listed(&root[list_start..], BLOCKS_IN_ROOT + level - LEVELS_IN_ROOT)
        else {
            return self.run(numbers, None, 0);
        };
        let pages = if block_len > PAGE_LEN { block_len / PAGE_LEN } else { 0 };
        let list_start = start + blocks_of(level) * pages.div_ceil(8);
        let list = self.block(list, list_start + blocks_of(level) * size)?;
        match listed(&list[list_start..], place) {
            Some(address) if pages > 0 => {
                let is_written = |page| has_bit(&list[start..], place * pages + page);
                self.page_around(number, numbers, (address, start), is_written)
            }
            address => self.run(numbers, address, start),
        }
    }
}
