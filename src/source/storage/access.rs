//! What it costs to read a part of a chunk, which decides how a job's batches are cut.

use super::cache::ENTRY_BYTES;
use super::flat::MAX_GAP;

/// Reading this much takes several times as long as the system call does.
const RUN_BYTES: usize = 32 << 10;

/// The least of a chunk that can be read without the rest.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Parts {
    /// It is not encoded, or the array has no chunks.
    Elements,
    /// Each of so many bytes is compressed by itself.
    Blocks(usize),
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ChunkAccess {
    pub parts: Parts,
    /// What a read should take from each chunk in one run, so that its own cost does not count.
    pub run_bytes: usize,
    /// Decoding this often takes about as long as a pass through scratch space.
    pub decodes_per_pass: f64,
}

impl ChunkAccess {
    pub(in crate::source) const PLAIN: Self = Self { parts: Parts::Elements, ..Self::WHOLE };
    /// For a decoder as fast as zlib's.
    pub(in crate::source) const WHOLE: Self =
        Self { parts: Parts::None, run_bytes: RUN_BYTES, decodes_per_pass: 2.0 };

    /// For chunks whose blocks of so many bytes are compressed one by one.
    pub(in crate::source) fn in_blocks(self, bytes: usize) -> Self {
        // A read goes on through short gaps, which must not hold a block that it does not need.
        let parts = if bytes > MAX_GAP { Parts::Blocks(bytes) } else { Parts::None };
        Self { parts, run_bytes: self.run_bytes.max(bytes.saturating_mul(4)), ..self }
    }

    /// What it takes to keep the list of one chunk's blocks, with the bookkeeping of that.
    pub(crate) fn list_bytes(chunk_bytes: usize, block_bytes: usize) -> usize {
        size_of::<u64>() * (chunk_bytes.div_ceil(block_bytes) + 1) + ENTRY_BYTES
    }

    /// Where each read opens a file again, for `runs` runs of it, at the cost of reading `bytes`.
    pub(in crate::source) fn reopening(self, runs: usize, bytes: usize) -> Self {
        Self { run_bytes: self.run_bytes.max(bytes / runs.max(1)), ..self }
    }
}
