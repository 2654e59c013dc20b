//! Reading the sums that formats 1 and 2 kept in a shard's `/accumulators`.
//!
//! Each class of units has two alternating records there. A record is a checksum and a sequence
//! number as little-endian `u64`, a bit for each slot that it covers, and the plain state.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::UnitClass;
use crate::array::Ranges;
use crate::error::{Error, Result};
use crate::reduce::{Accumulator, ReductionSpec};

pub(super) const DATASET: &str = "accumulators";
const HEADER_BYTES: usize = 16;

/// Names one of a shard's records.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OldRecord {
    pub class: UnitClass,
    sequence: u64,
}

/// A shard's four records.
pub(super) struct OldRecords<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub reductions: &'a [ReductionSpec],
    pub slots: usize,
}

impl OldRecords<'_> {
    /// The whole ones, each with the units that it covers. `units` has the unit in each slot.
    pub(super) fn list(&self, units: &[usize]) -> Result<Vec<(OldRecord, Ranges)>> {
        let mut whole = Vec::new();
        for class in UnitClass::BOTH {
            for sequence in [0, 1] {
                if let Some((record, bits)) = self.read(OldRecord { class, sequence }, None)? {
                    let slots =
                        (0..self.slots).filter(|slot| bits[slot / 8] >> (slot % 8) & 1 == 1);
                    whole.push((record, slots.map(|slot| units[slot]).collect()));
                }
            }
        }
        Ok(whole)
    }

    pub(super) fn add(&self, record: OldRecord, sums: &Accumulator) -> Result<()> {
        match self.read(record, Some(sums))? {
            Some((found, _)) if found == record => Ok(()),
            _ => Err(Error::io("its accumulator has changed")),
        }
    }

    /// Reads what lies in the place of `record`, and adds it to `sums` before it is checked. It
    /// returns that with its bits of slots, or `None` if it was never written or is not whole.
    fn read(
        &self,
        record: OldRecord,
        sums: Option<&Accumulator>,
    ) -> io::Result<Option<(OldRecord, Vec<u8>)>> {
        let mut head = vec![0; HEADER_BYTES + self.slots.div_ceil(8)];
        let len = Accumulator::plain_bytes(self.reductions);
        let place = 2 * record.class as u64 + record.sequence % 2;
        let offset = self.offset + place * (head.len() + len) as u64;
        self.file.read_exact_at(&mut head, offset)?;
        let words = head.as_chunks::<8>().0;
        let (checksum, sequence) = (u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]));
        if sequence == 0 {
            return Ok(None);
        }
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&head[8..]);
        let state =
            Hashing { file: self.file, offset: offset + head.len() as u64, hasher: &mut hasher };
        let mut state = BufReader::with_capacity(len.min(1 << 18), state.take(len as u64));
        match sums {
            Some(sums) => sums.add_plain(&mut state)?,
            None => _ = io::copy(&mut state, &mut io::sink())?,
        }
        let is_whole = checksum == u64::from(hasher.finalize());
        Ok(is_whole.then(|| (OldRecord { sequence, ..record }, head.split_off(HEADER_BYTES))))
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
