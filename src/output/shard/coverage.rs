//! Stored accumulators. A unit cannot be subtracted again, so each is stored together with the
//! set of units that it covers, under one checksum, in the older of two alternating records.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::array::Ranges;
use crate::output::ResultLayout;
use crate::reduce::Accumulator;

/// The checksum, then the sequence number, as two little-endian `u64`.
const HEADER_BYTES: usize = 16;

/// Units with a failed position add to an accumulator of their own, which a retry can drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum UnitClass {
    Clean,
    WithFailures,
}

impl UnitClass {
    pub(crate) const BOTH: [Self; 2] = [Self::Clean, Self::WithFailures];

    pub(crate) fn of(failed_positions: u32) -> Self {
        if failed_positions == 0 { Self::Clean } else { Self::WithFailures }
    }
}

/// A whole record, and the slots whose units it covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Coverage {
    pub class: UnitClass,
    pub sequence: u64,
    pub slots: Ranges,
}

pub(super) fn record_bytes(layout: &ResultLayout, slots: usize) -> usize {
    match layout.reductions.as_slice() {
        [] => 0,
        reductions => HEADER_BYTES + slots.div_ceil(8) + Accumulator::plain_bytes(reductions),
    }
}

/// A shard's four records.
pub(super) struct Records<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub layout: &'a ResultLayout,
    pub slots: usize,
}

impl Records<'_> {
    fn offset_of(&self, class: UnitClass, sequence: u64) -> u64 {
        self.offset
            + (2 * class as u64 + sequence % 2) * record_bytes(self.layout, self.slots) as u64
    }

    /// `covered` has one bit per slot, lowest first.
    pub(super) fn write(
        &self,
        class: UnitClass,
        sequence: u64,
        covered: &[u8],
        state: &[u8],
    ) -> io::Result<()> {
        let mut head = [&[0; 8][..], &sequence.to_le_bytes(), covered].concat();
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&head[8..]);
        hasher.update(state);
        head[..4].copy_from_slice(&hasher.finalize().to_le_bytes());
        let offset = self.offset_of(class, sequence);
        self.file.write_all_at(state, offset + head.len() as u64)?;
        self.file.write_all_at(&head, offset)
    }

    /// Reads the record where `sequence` would lie, and adds it to `sums` before it is checked.
    /// `None` if it was never written or is not whole.
    pub(super) fn read(
        &self,
        class: UnitClass,
        sequence: u64,
        sums: Option<&Accumulator>,
    ) -> io::Result<Option<Coverage>> {
        let offset = self.offset_of(class, sequence);
        let mut head = vec![0; HEADER_BYTES + self.slots.div_ceil(8)];
        self.file.read_exact_at(&mut head, offset)?;
        let (words, covered) = (head.as_chunks::<8>().0, &head[HEADER_BYTES..]);
        let (checksum, sequence) = (u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]));
        if sequence == 0 {
            return Ok(None);
        }
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&head[8..]);
        let len = record_bytes(self.layout, self.slots) - head.len();
        let state =
            Hashing { file: self.file, offset: offset + head.len() as u64, hasher: &mut hasher };
        let mut state = BufReader::with_capacity(len.min(1 << 18), state.take(len as u64));
        match sums {
            Some(sums) => sums.add_plain(&mut state)?,
            None => _ = io::copy(&mut state, &mut io::sink())?,
        }
        let used_bytes = covered.iter().enumerate().filter(|&(_, &bits)| bits != 0);
        let slots = used_bytes
            .flat_map(|(at, bits)| {
                (0..8).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| 8 * at + bit)
            })
            .filter(|&slot| slot < self.slots)
            .collect();
        Ok((checksum == u64::from(hasher.finalize())).then_some(Coverage {
            class,
            sequence,
            slots,
        }))
    }
}

/// Reads on from an offset, and keeps the checksum of what it has read.
struct Hashing<'a> {
    file: &'a File,
    offset: u64,
    hasher: &'a mut crc32fast::Hasher,
}

impl Read for Hashing<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file.read_exact_at(bytes, self.offset)?;
        self.hasher.update(bytes);
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }
}
