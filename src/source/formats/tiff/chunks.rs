//! The strips or tiles of a stack of pages, as the chunks of an array of pages, planes, rows, columns
//! and samples.

use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use super::contents::TiffContents;
use super::directory::{TiffFile, damaged};
use super::page::{Page, PageKind};
use super::samples;
use super::series::Series;
use crate::array::{DType, ravel};
use crate::error::{Context, Result};
use crate::source::ChunkAccess;
use crate::source::codecs::{Codec, Workspace};
use crate::source::storage::cache::Recent;
use crate::source::storage::chunked::{ChunkStore, Written};
use crate::source::storage::flat::{Fixup, STAGE_BYTES, gather, read_exactly, will_need};
use crate::source::storage::window::CopyLoops;

const KEPT_PAGES: usize = 16;
const KEPT_FILES: usize = 8;
/// Plain strips may be single rows, so they are read in bands of about this size.
const BAND_BYTES: usize = 4 << 20;
/// So much could be read in the time that finding a page again takes.
const LOOK_UP_BYTES: usize = 256 << 10;

pub(super) struct TiffChunks {
    /// The file that was named.
    file: Arc<TiffFile>,
    /// Of that one, and of the further files of an OME image.
    paths: Vec<PathBuf>,
    further: Recent<usize, TiffFile>,
    kind: PageKind,
    pub dtype: DType,
    codec: Option<Codec>,
    /// The number of each page's file, and the offset of its directory.
    directories: Vec<(usize, u64)>,
    pages: Recent<usize, Page>,
}

impl TiffChunks {
    pub(super) fn new(contents: &TiffContents, series: &Series) -> Result<Self> {
        let (dtype, codec) = series.kind.check()?;
        Ok(Self {
            file: Arc::new(contents.file.try_clone()?),
            paths: contents.ome.files.clone(),
            further: Recent::new(KEPT_FILES),
            kind: series.kind,
            dtype,
            codec,
            directories: series.planes.iter().map(|it| (it.file, it.page.directory)).collect(),
            pages: Recent::new(KEPT_PAGES),
        })
    }

    pub(super) fn chunk(&self) -> Vec<usize> {
        let ([mut rows, columns], [_, height, _, samples]) = (self.kind.segment, self.kind.shape);
        if self.is_plain() {
            rows = (BAND_BYTES / self.kind.row_bytes()).clamp(1, height);
        }
        vec![1, 1, rows, columns, samples]
    }

    pub(super) fn file_of(&self, page: usize) -> Result<Arc<TiffFile>> {
        match self.directories[page].0 {
            0 => Ok(self.file.clone()),
            number => self.further.get(number, || {
                let path = &self.paths[number];
                TiffFile::open(path).map(Arc::new).with_context(|| path.display())
            }),
        }
    }

    pub(super) fn page(&self, number: usize) -> Result<Arc<Page>> {
        let (file, directory) = self.directories[number];
        self.pages.get(number, || match self.kind.page(&*self.file_of(number)?, directory) {
            Err(error) if file > 0 => Err(error.within(self.paths[file].display())),
            page => page.map(Arc::new),
        })
    }

    /// Whether any strip or tile is not stored.
    pub(super) fn is_sparse(&self) -> bool {
        (0..self.directories.len()).any(|it| self.page(it).is_ok_and(|it| it.lengths.contains(&0)))
    }

    /// The number of a strip or tile in its page, its offset and its length.
    fn segment(&self, cell: &[usize]) -> Result<(usize, u64, u64)> {
        let number = ravel(cell[1..4].iter().copied().zip(self.kind.segment_counts()));
        self.page(cell[0]).map(|page| (number, page.offsets[number], page.lengths[number]))
    }

    /// Visits the runs of the file that hold `len` bytes from `start` on in a band of plain strips.
    fn for_each_run(
        &self,
        cell: &[usize],
        (start, len): (usize, usize),
        mut visit: impl FnMut(u64, usize) -> Result<()>,
    ) -> Result<()> {
        let (page, row_bytes) = (self.page(cell[0])?, self.kind.row_bytes());
        let (first, each) =
            (cell[1] * self.kind.segment_counts()[1], self.kind.segment[0] * row_bytes);
        let start = start + cell[2] * self.chunk()[2] * row_bytes;
        let mut run = 0..0;
        for strip in start / each..(start + len).div_ceil(each) {
            let own = start.saturating_sub(strip * each)..each.min(start + len - strip * each);
            if page.lengths[first + strip] < own.end as u64 {
                return Err(damaged("a strip is shorter than its rows"));
            }
            let offset = page.offsets[first + strip] + own.start as u64;
            if offset != run.end {
                visit(run.start, (run.end - run.start) as usize)?;
                run.start = offset;
            }
            run.end = offset + own.len() as u64;
        }
        visit(run.start, (run.end - run.start) as usize)
    }

    fn read_band(&self, cell: &[usize], start: usize, target: &mut [u8]) -> Result<()> {
        let (file, mut rest) = (self.file_of(cell[0])?, &mut *target);
        self.for_each_run(cell, (start, rest.len()), |offset, len| {
            read_exactly(&file.file, offset, rest.split_off_mut(..len).expect("runs fill it"))
        })?;
        Fixup::new(self.dtype, file.big_endian).apply(target);
        Ok(())
    }

    fn decode(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        let ((number, offset, len), row_bytes) = (self.segment(cell)?, self.kind.row_bytes());
        if len == 0 {
            return Ok(false);
        }
        let file = self.file_of(cell[0])?;
        let (rows, size) = (self.kind.rows_in(number), self.dtype.size());
        let (row_len, is_packed) =
            (target.len() / self.kind.segment[0], self.kind.bits != 8 * size);
        let mut spare = mem::take(&mut work.decoded);
        let decoded =
            if is_packed { spare.reuse(self.kind.segment[0] * row_bytes) } else { &mut *target };
        let read = |stored: &mut [u8]| read_exactly(&file.file, offset, stored);
        let found = match &self.codec {
            Some(codec) => codec.decode_stored(len, read, decoded, work)?,
            None => {
                let len = decoded.len().min(len as usize);
                read(&mut decoded[..len]).map(|()| len)?
            }
        };
        if found < rows * row_bytes {
            return Err(damaged("a strip or tile is shorter than its rows"));
        }
        for (at, row) in target.chunks_mut(row_len).take(rows).enumerate() {
            let count = self.kind.shape[3];
            match self.kind.predictor {
                _ if is_packed => {
                    samples::widen(&spare[at * row_bytes..], self.kind.bits, row, size)
                }
                3 => samples::join_floats(row, size, count, spare.reuse(row_len)),
                predictor => {
                    Fixup::new(self.dtype, file.big_endian).apply(row);
                    if predictor == 2 {
                        samples::add_up(row, size, count);
                    }
                }
            }
        }
        work.decoded = spare;
        Ok(true)
    }

    fn is_plain(&self) -> bool {
        self.kind.is_plain(self.dtype)
    }

    fn chunk_bytes(&self) -> usize {
        self.chunk().iter().product::<usize>() * self.dtype.size()
    }
}

impl ChunkStore for TiffChunks {
    fn load(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        match self.is_plain() {
            true => self.read_band(cell, 0, target).map(|()| true),
            false => self.decode(cell, target, work),
        }
    }

    fn access(&self) -> ChunkAccess {
        let plain = ChunkAccess::PLAIN.reopening(1, LOOK_UP_BYTES);
        if self.is_plain() { plain } else { ChunkAccess::WHOLE }
    }

    fn load_part(
        &self,
        cell: &[usize],
        walk: &CopyLoops,
        target: &mut [u8],
        work: &mut Workspace,
    ) -> Result<bool> {
        let read = |start, bytes: &mut [u8]| self.read_band(cell, start, bytes);
        gather(&read, walk, target, &mut work.stored).map(|()| true)
    }

    fn written(&self) -> Written {
        if self.kind.is_tiled { Written::AsNeeded } else { Written::All }
    }

    fn is_written(&self, cell: &[usize]) -> Result<bool> {
        Ok(self.segment(cell)?.2 > 0)
    }

    fn prefetch(&self, cell: &[usize]) {
        let Ok(file) = self.file_of(cell[0]) else { return };
        let announce = |offset, len| {
            if len > 0 {
                will_need(&file.file, offset, len);
            }
        };
        // It is only a hint, and reading will meet the error again.
        _ = if self.is_plain() {
            let rows = self.chunk()[2].min(self.kind.shape[1] - cell[2] * self.chunk()[2]);
            self.for_each_run(cell, (0, rows * self.kind.row_bytes()), |offset, len| {
                announce(offset, len as u64);
                Ok(())
            })
        } else {
            self.segment(cell).map(|(_, offset, len)| announce(offset, len))
        };
    }

    fn scratch_bytes(&self) -> usize {
        let count: usize = self.kind.segment_counts().iter().product();
        let lists = 16 * count * KEPT_PAGES.min(self.directories.len());
        let working = self.codec.as_ref().map_or(0, |it| it.working_bytes(self.chunk_bytes()));
        lists + if self.is_plain() { STAGE_BYTES } else { 2 * self.chunk_bytes() + working }
    }
}
