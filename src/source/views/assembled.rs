//! What joined and tiled arrays share: they are read part by part, with few parts open at once.

use super::plain::PlainPart;
use crate::error::Result;
use crate::source::input::Reader;
use crate::source::storage::absence::Absences;
use crate::source::storage::window::Window;
use crate::source::{ChunkAccess, Span};

pub(super) const MAX_OPEN_PARTS: usize = 8;
/// What libhdf5 holds for an open part.
pub(super) const OPEN_HDF5_BYTES: usize = 1 << 20;

/// The methods are those of [`Reader`].
pub(super) trait PartByPart: Send + Sync {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()>;

    fn find_absent(&self, _spans: &[Span], _marks: Window<'_>, found: &mut Absences) -> Result<()> {
        found.has_written = true;
        Ok(())
    }

    /// Only in the first part, since opening more would close those that are being read.
    fn prefetch(&self, spans: &[Span]);
}

/// What it takes to read the parts, going by one of them.
pub(super) struct PartCosts {
    pub chunk: Option<Vec<usize>>,
    pub access: ChunkAccess,
    pub scratch_bytes: usize,
}

impl PartCosts {
    /// Adds what it takes to open `count` parts, each with `len` indices of the first axis.
    pub(super) fn with_opening(
        mut self,
        count: usize,
        len: usize,
        layout: &str,
        is_plain: bool,
    ) -> Self {
        if count > MAX_OPEN_PARTS {
            let runs = len / self.chunk.as_ref().map_or(1, |chunk| chunk[0]);
            self.access = self.access.reopening(runs, PlainPart::opening_bytes(is_plain));
        }
        if layout == "hdf5" {
            self.scratch_bytes += count.min(MAX_OPEN_PARTS) * OPEN_HDF5_BYTES;
        }
        self
    }
}

pub(super) struct Assembled<P>(pub P, pub PartCosts);

impl<P: PartByPart> Reader for Assembled<P> {
    fn read(&self, spans: &[Span], target: Window<'_>, threads: usize) -> Result<()> {
        self.0.read(spans, target, threads)
    }

    fn find_absent(&self, spans: &[Span], marks: Window<'_>, found: &mut Absences) -> Result<()> {
        self.0.find_absent(spans, marks, found)
    }

    fn prefetch(&self, spans: &[Span]) {
        self.0.prefetch(spans);
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        self.1.chunk.clone()
    }

    fn access(&self) -> ChunkAccess {
        self.1.access
    }

    fn scratch_bytes(&self) -> usize {
        self.1.scratch_bytes
    }
}
