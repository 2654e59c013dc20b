//! Arrays stored as a regular grid of chunks, whatever the format.

use std::cell::{Cell, RefCell};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::array::{
    Buffer, DType, Region, c_strides, elements, fill_with, on_threads, ravel, unravel,
};
use crate::error::{Context, Result};
use crate::source::codecs::Workspace;
use crate::source::input::Reader;
use crate::source::storage::absence::Absences;
use crate::source::storage::cache::{Shared, ThreadBuffers};
use crate::source::storage::flat::gather;
use crate::source::storage::shared_window::SharedWindow;
use crate::source::storage::window::{CopyLoops, Window};
use crate::source::{ArrayPath, ChunkAccess, Parts, Span};

/// A hint that covers more chunks than this is cut short.
const MAX_PREFETCH: usize = 64;
const BAND_CHUNKS: usize = 4096;
const TURNS_PER_THREAD: usize = 16;

/// Where chunks come from. A cell is a chunk's index along each axis.
pub(in crate::source) trait ChunkStore: Send + Sync {
    /// Decodes a chunk into native elements in C order, at its full shape even at an edge.
    /// Returns false if it was never written.
    fn load(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool>;

    fn access(&self) -> ChunkAccess {
        ChunkAccess::WHOLE
    }

    /// For [`Parts::Blocks`]: where in its file each block of a chunk starts, and the last one ends,
    /// as `u64`. `None` if this chunk has to be loaded whole.
    fn list_blocks(&self, _cell: &[usize], _: &mut Workspace) -> Result<Option<Buffer>> {
        Ok(None)
    }

    /// Decodes the blocks that lie in this range of the file.
    fn load_blocks(&self, _: Range<u64>, _target: &mut [u8], _: &mut Workspace) -> Result<()> {
        unreachable!("this store lists no blocks")
    }

    /// Like `load`, for [`Parts::Elements`].
    fn load_part(
        &self,
        _: &[usize],
        _: &CopyLoops,
        _: &mut [u8],
        _: &mut Workspace,
    ) -> Result<bool> {
        unreachable!("this store has only whole chunks")
    }

    fn written(&self) -> Written {
        Written::All
    }

    /// Asked only where [`ChunkStore::written`] leaves it open.
    fn is_written(&self, _cell: &[usize]) -> Result<bool> {
        Ok(true)
    }

    fn prefetch(&self, _cell: &[usize]) {}

    /// The most that loading puts in the workspace.
    fn scratch_bytes(&self) -> usize;
}

/// Which of a store's chunks exist.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum Written {
    All,
    /// So many, which may be all.
    Count(usize),
    Unknown,
    /// Unknown too, in a format that leaves out chunks of fill.
    AsNeeded,
}

/// An array's elements in a chunk. `cell` may go on into the axes of an element.
pub(in crate::source) fn region_of(cell: &[usize], chunk: &[usize], shape: &[usize]) -> Region {
    let axes = cell.iter().zip(chunk).zip(shape);
    axes.map(|((cell, chunk), &len)| cell * chunk..len.min((cell + 1) * chunk)).collect()
}

/// A chunk's number in C order.
pub(in crate::source) fn number_of(cell: &[usize], chunk: &[usize], shape: &[usize]) -> usize {
    let axes = cell.iter().zip(chunk).zip(shape);
    ravel(axes.map(|((&cell, &chunk), len)| (cell, len.div_ceil(chunk))))
}

pub(in crate::source) struct Chunked {
    pub store: Box<dyn ChunkStore>,
    pub shape: Vec<usize>,
    pub chunk: Vec<usize>,
    /// The element that stands for what was never written.
    pub fill: Vec<u8>,
    /// Tells this array from others that use the same cache.
    pub id: u64,
    pub shared: Arc<Shared>,
}

/// What a read takes from one chunk along one axis.
struct Cut {
    cell: usize,
    inside: Span,
    /// How many of the read's indices come before.
    skipped: usize,
}

/// What a read takes from one chunk.
struct ChunkRead {
    cell: Vec<usize>,
    inside: Vec<Span>,
    /// Where it starts in the target, in bytes.
    offset: usize,
}

/// The parts of one read, numbered in C order.
struct ChunkReads {
    cuts: Vec<Vec<Cut>>,
    counts: Vec<usize>,
}

impl ChunkReads {
    fn new(spans: &[Span], chunk: &[usize]) -> Self {
        let cut = |(span, &chunk): (&Span, &usize)| {
            let (mut cuts, mut skipped) = (Vec::new(), 0);
            while skipped < span.len {
                let first = span.start + skipped * span.step;
                let (cell, start) = (first / chunk, first % chunk);
                let len = (chunk - start).div_ceil(span.step).min(span.len - skipped);
                cuts.push(Cut { cell, inside: Span { start, step: span.step, len }, skipped });
                skipped += len;
            }
            cuts
        };
        let cuts: Vec<_> = spans.iter().zip(chunk).map(cut).collect();
        Self { counts: cuts.iter().map(Vec::len).collect(), cuts }
    }

    fn len(&self) -> usize {
        self.counts.iter().product()
    }

    fn get(&self, number: usize, strides: &[usize]) -> ChunkRead {
        let index = unravel(number, &self.counts);
        let cuts = || self.cuts.iter().zip(&index).map(|(cuts, &index)| &cuts[index]);
        ChunkRead {
            cell: cuts().map(|cut| cut.cell).collect(),
            inside: cuts().map(|cut| cut.inside).collect(),
            offset: cuts().zip(strides).map(|(cut, stride)| cut.skipped * stride).sum(),
        }
    }
}

/// Visits what `spans` take from each cell of a grid, with where that starts in a target of these strides.
pub(in crate::source) fn for_each_cell(
    spans: &[Span],
    cell_shape: &[usize],
    strides: &[usize],
    mut visit: impl FnMut(&[Span], usize) -> Result<()>,
) -> Result<()> {
    let parts = ChunkReads::new(spans, cell_shape);
    (0..parts.len()).try_for_each(|number| {
        let ChunkRead { cell, mut inside, offset } = parts.get(number, strides);
        for ((span, cell), len) in inside.iter_mut().zip(cell).zip(cell_shape) {
            span.start += cell * len;
        }
        visit(&inside, offset)
    })
}

impl Chunked {
    /// For a file that is one array, and has no fill value of its own.
    pub(in crate::source) fn of_file(
        path: &ArrayPath,
        store: impl ChunkStore + 'static,
        (shape, chunk): (Vec<usize>, Vec<usize>),
        dtype: DType,
        shared: &Arc<Shared>,
    ) -> Self {
        let (fill, id) = (vec![0; dtype.size()], Shared::id_of(path));
        Self { store: Box::new(store), shape, chunk, fill, id, shared: shared.clone() }
    }

    fn chunk_bytes(&self) -> usize {
        self.chunk.iter().product::<usize>() * self.fill.len()
    }

    /// The elements of the array that a chunk holds.
    fn region(&self, cell: &[usize]) -> Region {
        region_of(cell, &self.chunk, &self.shape)
    }

    /// Counts a load of this share of a chunk, or says where it failed.
    fn tally(&self, cell: &[usize], share: f64, loaded: Result<bool>) -> Result<bool> {
        if loaded == Ok(true) {
            self.shared.count_decoded(share);
        }
        loaded.with_context(|| format!("the chunk at {}", self.region(cell)))
    }

    fn walk(&self, part: &ChunkRead, strides: &[usize]) -> CopyLoops {
        let size = self.fill.len();
        CopyLoops::new(&part.inside, &c_strides(&self.chunk, size), strides, size)
    }

    /// Reads a part into a target that this thread has to itself.
    fn read_part(
        &self,
        part: &ChunkRead,
        mut target: Window<'_>,
        scratch: &mut ThreadBuffers,
    ) -> Result<()> {
        let (walk, work) = (self.walk(part, target.strides), &mut scratch.work);
        let mut share = 1.0;
        let loaded = if walk.run == self.chunk_bytes() {
            self.store.load(&part.cell, &mut target.bytes[..walk.run], work)
        } else if self.store.access().parts == Parts::Elements {
            let len: usize = part.inside.iter().map(|span| span.len).product();
            share = len as f64 / self.region(&part.cell).len() as f64;
            self.store.load_part(&part.cell, &walk, target.bytes, work)
        } else if self.read_blocks(&part.cell, &walk, target.bytes, scratch)? {
            return Ok(());
        } else {
            return self.with_chunk(part, scratch, |chunk| self.place(part, chunk, target));
        };
        if !self.tally(&part.cell, share, loaded)? {
            target.fill(&part.inside, &self.fill);
        }
        Ok(())
    }

    /// The size of a block, if reads are to decode only those that they need.
    fn block_bytes(&self) -> Option<usize> {
        match self.store.access().parts {
            Parts::Blocks(bytes) if self.shared.reads_in_blocks() => Some(bytes),
            _ => None,
        }
    }

    /// Decodes only the blocks that a walk reaches into. Returns false if it cannot be done so.
    fn read_blocks(
        &self,
        cell: &[usize],
        walk: &CopyLoops,
        target: &mut [u8],
        scratch: &mut ThreadBuffers,
    ) -> Result<bool> {
        let Some(block) = self.block_bytes() else { return Ok(false) };
        let (key, all) = ((self.id, number_of(cell, &self.chunk, &self.shape)), self.chunk_bytes());
        let list_bytes = size_of::<u64>() * (all.div_ceil(block) + 1);
        let slot = self.shared.block_lists.slot(key, list_bytes).unwrap_or_default();
        let starts = match slot.get_or_init(|| self.store.list_blocks(cell, &mut scratch.work)) {
            Ok(Some(starts)) => elements::<u64>(starts),
            Ok(None) => return Ok(false),
            Err(error) => return self.tally(cell, 0.0, Err(error.clone())),
        };
        scratch.holds = None;
        let mut stage = mem::take(&mut scratch.work.decoded);
        let (buffers, decoded) = (RefCell::new(&mut *scratch), Cell::new(0));
        let read = |start: usize, target: &mut [u8]| {
            let ThreadBuffers { chunk, work, .. } = &mut **buffers.borrow_mut();
            let (first, end) = (start / block, (start + target.len()).div_ceil(block));
            let (stored, len) = (starts[first]..starts[end], all.min(end * block) - first * block);
            decoded.set(decoded.get() + len);
            if len == target.len() {
                return self.store.load_blocks(stored, target, work);
            }
            self.store.load_blocks(stored, chunk.reuse(len), work)?;
            target.copy_from_slice(&chunk[start % block..][..target.len()]);
            Ok(())
        };
        let loaded = gather(&read, walk, target, &mut stage).map(|()| true);
        scratch.work.decoded = stage;
        self.tally(cell, decoded.get() as f64 / all as f64, loaded)
    }

    fn place(&self, part: &ChunkRead, chunk: Option<&[u8]>, mut target: Window<'_>) {
        match chunk {
            Some(chunk) => self.walk(part, target.strides).copy(chunk, target.bytes),
            None => target.fill(&part.inside, &self.fill),
        }
    }

    /// Lends the decoded chunk, keeping it in the cache if `part` leaves some of it unread.
    fn with_chunk(
        &self,
        part: &ChunkRead,
        scratch: &mut ThreadBuffers,
        lend: impl FnOnce(Option<&[u8]>),
    ) -> Result<()> {
        let (cell, bytes) = (&part.cell, self.chunk_bytes());
        let key = (self.id, number_of(cell, &self.chunk, &self.shape));
        let used_up = part.inside.iter().map(|span| span.len).eq(self.region(cell).shape);
        if !used_up && let Some(slot) = self.shared.cache.slot(key, bytes) {
            // This thread's own buffer goes, since it may be left holding an evicted chunk.
            let mut chunk = mem::take(&mut scratch.chunk);
            scratch.holds = None;
            let loaded = slot.get_or_init(|| {
                let loaded = self.store.load(cell, chunk.reuse(bytes), &mut scratch.work);
                Ok(self.tally(cell, 1.0, loaded)?.then_some(chunk))
            });
            lend(loaded.as_ref().map_err(Clone::clone)?.as_deref());
            return Ok(());
        }
        if scratch.holds != Some(key) {
            scratch.holds = None;
            let loaded = self.store.load(cell, scratch.chunk.reuse(bytes), &mut scratch.work);
            scratch.holds = self.tally(cell, 1.0, loaded)?.then_some(key);
        }
        lend(scratch.holds.map(|_| &*scratch.chunk));
        Ok(())
    }

    /// Reads a part into a target that other threads fill too.
    ///
    /// # Safety
    /// No other thread may use the part's elements of the target meanwhile.
    unsafe fn read_shared_part(
        &self,
        part: &ChunkRead,
        (target, strides): (&SharedWindow<'_>, &[usize]),
        scratch: &mut ThreadBuffers,
    ) -> Result<()> {
        let walk = self.walk(part, strides);
        if walk.run == self.chunk_bytes() {
            // SAFETY: the part is this one run.
            let bytes = unsafe { target.run(part.offset, walk.run) };
            return self.read_part(part, Window { bytes, strides }, scratch);
        }
        // SAFETY: the walk's runs are the part's elements.
        self.with_chunk(part, scratch, |chunk| unsafe {
            match chunk {
                Some(chunk) => target.for_each_run(part.offset, &walk, |from, run| {
                    run.copy_from_slice(&chunk[from..][..run.len()]);
                }),
                None => {
                    target.for_each_run(part.offset, &walk, |_, run| fill_with(run, &self.fill))
                }
            }
        })
    }

    /// Threads decode side by side, and each copies its chunks into the target.
    fn read_together(
        &self,
        parts: &ChunkReads,
        (target, strides): (&SharedWindow<'_>, &[usize]),
        threads: usize,
    ) -> Result<()> {
        let next = AtomicUsize::new(0);
        // Neighbouring chunks share cache lines and pages of the target, so a thread takes several.
        let turn_len = (parts.len() / (TURNS_PER_THREAD * threads)).max(1);
        let work = || {
            self.shared.with_scratch(|scratch| {
                while let first = next.fetch_add(turn_len, Ordering::Relaxed)
                    && first < parts.len()
                {
                    for number in first..parts.len().min(first + turn_len) {
                        let part = parts.get(number, strides);
                        // SAFETY: each part goes to one thread, and no two have an element in common.
                        unsafe { self.read_shared_part(&part, (target, strides), scratch) }
                            .inspect_err(|_| next.store(parts.len(), Ordering::Relaxed))?;
                    }
                }
                Ok(())
            })
        };
        on_threads(threads, work)
    }
}

impl Reader for Chunked {
    fn read(&self, spans: &[Span], mut target: Window<'_>, threads: usize) -> Result<()> {
        let parts = ChunkReads::new(spans, &self.chunk);
        let is_in_parts = self.access().parts == Parts::Elements || self.block_bytes().is_some();
        if threads.min(parts.len()) > 1 && !is_in_parts {
            let (strides, size) = (target.strides, self.fill.len());
            let target = SharedWindow::new(target, spans, size);
            return self.read_together(&parts, (&target, strides), threads.min(parts.len()));
        }
        self.shared.with_scratch(|scratch| {
            (0..parts.len()).try_for_each(|number| {
                let part = parts.get(number, target.strides);
                self.read_part(&part, target.at(part.offset), scratch)
            })
        })
    }

    fn find_absent(
        &self,
        spans: &[Span],
        mut marks: Window<'_>,
        found: &mut Absences,
    ) -> Result<()> {
        let cells = self.shape.iter().zip(&self.chunk).map(|(len, &chunk)| len.div_ceil(chunk));
        let (all, written) = (cells.product(), self.store.written());
        let is_passed_over = found.passes_over_usual && written == Written::AsNeeded;
        if is_passed_over || [Written::All, Written::Count(all)].contains(&written) {
            found.has_written = true;
            return Ok(());
        }
        found.is_usual |= written == Written::AsNeeded;
        let is_all = spans.iter().map(|span| span.len).eq(self.shape.iter().copied());
        if let (Written::Count(count), true) =
            (written, is_all && marks.strides.iter().all(|&it| it == 0))
        {
            found.add_chunks(all.saturating_sub(count), &self.fill);
            found.chunks_seen += all;
            found.has_written |= count > 0;
            marks.mark(spans);
            return Ok(());
        }
        // A list of the chunks along an axis may be too long to hold, so the first axis goes in bands.
        let mut band = spans.to_vec();
        let Span { start, step, len } =
            spans.first().copied().unwrap_or(Span { start: 0, step: 1, len: 1 });
        let most = self.chunk.first().map_or(1, |chunk| chunk.saturating_mul(BAND_CHUNKS));
        for done in (0..len).step_by(most) {
            band.iter_mut().take(1).for_each(|it| {
                *it = Span { start: start + done * step, step, len: most.min(len - done) }
            });
            let parts = ChunkReads::new(&band, &self.chunk);
            for part in (0..parts.len()).map(|number| parts.get(number, marks.strides)) {
                if found.patience == Some(0) {
                    return Ok(());
                }
                found.chunks_seen += 1;
                if found.is_usual || found.chunks > 0 {
                    found.patience = found.patience.map(|it| it - 1);
                }
                let is_written = self.store.is_written(&part.cell);
                if is_written
                    .with_context(|| format!("the chunk at {}", self.region(&part.cell)))?
                {
                    found.has_written = true;
                } else {
                    found.add_chunks(1, &self.fill);
                    marks
                        .at(done * marks.strides.first().unwrap_or(&0) + part.offset)
                        .mark(&part.inside);
                }
            }
        }
        Ok(())
    }

    fn prefetch(&self, spans: &[Span]) {
        let parts = ChunkReads::new(spans, &self.chunk);
        for number in 0..parts.len().min(MAX_PREFETCH) {
            let part = parts.get(number, &[]);
            // A chunk that is read piece by piece is announced once, by its first piece.
            if part.inside.iter().all(|span| span.start < span.step) {
                self.store.prefetch(&part.cell);
            }
        }
    }

    fn chunk(&self) -> Option<Vec<usize>> {
        Some(self.chunk.clone())
    }

    fn access(&self) -> ChunkAccess {
        self.store.access()
    }

    fn scratch_bytes(&self) -> usize {
        let is_plain = self.access().parts == Parts::Elements;
        self.store.scratch_bytes() + if is_plain { 0 } else { self.chunk_bytes() }
    }
}
