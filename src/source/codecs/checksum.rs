//! Four-byte checksums stored beside a chunk.

use std::ops::Range;

use super::cursor::Cursor;
use super::damaged;
use crate::error::Result;

#[derive(Clone, Copy, Debug)]
pub(in crate::source) enum Checksum {
    Fletcher32,
    Crc32 { leading: bool },
    Crc32c { leading: bool },
    Adler32 { leading: bool },
}

impl Checksum {
    /// Returns where the data is, without the checksum.
    pub(super) fn verify(self, source: &[u8]) -> Result<Range<usize>> {
        let (compute, leading): (fn(&[u8]) -> u32, _) = match self {
            Self::Fletcher32 => (fletcher32, false),
            Self::Crc32 { leading } => (crc32fast::hash, leading),
            Self::Crc32c { leading } => (crc32c::crc32c, leading),
            Self::Adler32 { leading } => (libdeflater::adler32, leading),
        };
        let len = source.len().saturating_sub(4);
        let (place, data) = if leading { (0, 4..len + 4) } else { (len, 0..len) };
        let stored = Cursor::at(source, place)?.little_endian(4)? as u32;
        let computed = compute(&source[data.clone()]);
        // HDF5 before 1.6.3 stored each half of the sum with its bytes exchanged.
        let old_style =
            matches!(self, Self::Fletcher32).then(|| computed.swap_bytes().rotate_left(16));
        if stored == computed || Some(stored) == old_style {
            return Ok(data);
        }
        Err(damaged("its checksum does not match"))
    }
}

/// HDF5's variant: big-endian words, and sums that are 0 only if all the data is.
fn fletcher32(data: &[u8]) -> u32 {
    let reduce = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 0xffff + 1 };
    let (mut low, mut high) = (0, 0);
    for block in data.chunks(1 << 16) {
        let (words, odd) = block.as_chunks();
        let last = odd.first().map(|&byte| [byte, 0]);
        for word in words.iter().chain(&last) {
            low += u64::from(u16::from_be_bytes(*word));
            high += low;
        }
        (low, high) = (reduce(low), reduce(high));
    }
    (high << 16 | low) as u32
}
