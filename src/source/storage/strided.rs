//! Arrays whose elements lie in a file at fixed strides, as this machine holds them but perhaps for
//! the byte order.

use std::sync::Arc;

use crate::array::{DType, c_strides};
use crate::error::Result;
use crate::source::Span;
use crate::source::codecs::Workspace;
use crate::source::input::Reader;
use crate::source::storage::cache::Shared;
use crate::source::storage::chunked::{ChunkStore, region_of};
use crate::source::storage::flat::{
    Fixup, STAGE_BYTES, StoredFile, gather, is_dense, read_exactly, will_need,
};
use crate::source::storage::input_file::InputFile;
use crate::source::storage::window::{CopyLoops, Window, reach};

/// So much is still in the cache when it has been read.
const FIXUP_BYTES: usize = 256 << 10;

/// An array's bytes, counted from its first.
pub(in crate::source) trait StoredBytes: Send + Sync {
    fn read(&self, start: usize, target: &mut [u8]) -> Result<()>;

    fn will_need(&self, _start: usize, _len: usize) {}

    /// Where they start, if they are one run of one file.
    fn offset(&self) -> Option<u64> {
        None
    }
}

pub(in crate::source) struct InFile {
    pub file: InputFile,
    pub offset: u64,
}

impl StoredBytes for InFile {
    fn read(&self, start: usize, target: &mut [u8]) -> Result<()> {
        read_exactly(&self.file, self.offset + start as u64, target)
    }

    fn will_need(&self, start: usize, len: usize) {
        will_need(&self.file, self.offset + start as u64, len as u64);
    }

    fn offset(&self) -> Option<u64> {
        self.file.as_stored().map(|_| self.offset)
    }
}

pub(in crate::source) struct Strided {
    pub bytes: Box<dyn StoredBytes>,
    /// Falling.
    pub strides: Vec<usize>,
    pub element_size: usize,
    pub fixup: Fixup,
    pub shared: Arc<Shared>,
}

impl Strided {
    /// An array in C order, with nothing between its elements.
    pub(in crate::source) fn dense(
        bytes: Box<dyn StoredBytes>,
        (shape, dtype): (&[usize], DType),
        fixup: Fixup,
        shared: &Arc<Shared>,
    ) -> Self {
        let (element_size, shared) = (dtype.size(), shared.clone());
        Self { bytes, strides: c_strides(shape, element_size), element_size, fixup, shared }
    }

    fn gather(&self, spans: &[Span], mut target: Window<'_>, work: &mut Workspace) -> Result<()> {
        let walk = CopyLoops::new(spans, &self.strides, target.strides, self.element_size);
        if walk.axes.iter().all(|axis| axis.from.is_multiple_of(self.element_size)) {
            let read = |start, to: &mut [u8]| self.read_native(start, to);
            return gather(&read, &walk, target.bytes, &mut work.stored);
        }
        // What is staged does not consist of whole elements, as with netCDF's records.
        gather(&|start, to| self.bytes.read(start, to), &walk, target.bytes, &mut work.stored)?;
        target.for_each_run(spans, self.element_size, &|run| self.fixup.apply(run));
        Ok(())
    }

    fn read_native(&self, start: usize, target: &mut [u8]) -> Result<()> {
        if self.fixup == Fixup::None {
            return self.bytes.read(start, target);
        }
        let mut pieces = (start..).step_by(FIXUP_BYTES).zip(target.chunks_mut(FIXUP_BYTES));
        pieces.try_for_each(|(at, to)| self.bytes.read(at, to).map(|()| self.fixup.apply(to)))
    }
}

impl Reader for Strided {
    fn read(&self, spans: &[Span], target: Window<'_>, _threads: usize) -> Result<()> {
        self.shared.with_scratch(|scratch| self.gather(spans, target, &mut scratch.work))
    }

    fn plain_offset(&self, shape: &[usize]) -> Option<u64> {
        let is_dense = self.strides == c_strides(shape, self.element_size);
        if is_dense && self.fixup == Fixup::None { self.bytes.offset() } else { None }
    }

    fn prefetch(&self, spans: &[Span]) {
        let walk = CopyLoops::new(spans, &self.strides, &self.strides, self.element_size);
        if is_dense(&walk.axes, walk.run, walk.run.max(16 << 10)) {
            self.bytes.will_need(walk.start, reach(&walk.axes, walk.run));
        }
    }

    fn scratch_bytes(&self) -> usize {
        STAGE_BYTES
    }
}

/// An array in Fortran order. Its runs are offered as chunks, so that units follow them.
pub(in crate::source) struct FortranRuns {
    /// The same bytes as an array with its axes reversed.
    pub reversed: Strided,
    pub shape: Vec<usize>,
    pub chunk: Vec<usize>,
}

impl ChunkStore for FortranRuns {
    fn load(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        let mut spans = Span::all_of(&region_of(cell, &self.chunk, &self.shape));
        let mut strides = c_strides(&self.chunk, self.reversed.element_size);
        spans.reverse();
        strides.reverse();
        self.reversed.gather(&spans, Window { bytes: target, strides: &strides }, work)?;
        Ok(true)
    }

    fn scratch_bytes(&self) -> usize {
        STAGE_BYTES
    }
}
