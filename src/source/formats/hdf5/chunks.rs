//! The chunks of an HDF5 dataset.

use std::fs::File;
use std::mem;
use std::ops::Range;
use std::sync::OnceLock;

use hdf5::dataset::ChunkOpts;

use super::chunk_index::ChunkIndex;
use super::facts::DatasetFacts;
use crate::array::Buffer;
use crate::error::{Error, Result};
use crate::h5::{self, ChunkAddress, ElementType, Plain};
use crate::source::codecs::{Bitshuffle, Codec, Pipeline, Workspace};
use crate::source::storage::chunked::{ChunkStore, Written, number_of, region_of};
use crate::source::storage::flat::{Fixup, STAGE_BYTES, gather, read_exactly, will_need};
use crate::source::storage::window::CopyLoops;
use crate::source::{ChunkAccess, Parts};

/// Each entry of the chunk index slows a look-up by about the time it takes to copy this many
/// bytes, and needs at most as much of the metadata cache.
const INDEX_ENTRY_BYTES: usize = 128;
/// The library's two buffers for converting types.
const LIBRARY_BUFFER_BYTES: usize = 2 << 20;

/// Fills `target` with `count` elements, which `load` gives as they are stored.
pub(super) fn converting(
    element: &ElementType,
    count: usize,
    stored_size: usize,
    target: &mut [u8],
    work: &mut Workspace,
    load: impl FnOnce(&mut [u8], &mut Workspace) -> Result<bool>,
) -> Result<bool> {
    if element.swapped.is_some() {
        if !load(target, work)? {
            return Ok(false);
        }
    } else {
        let mut stored = mem::take(&mut work.decoded);
        stored.reuse(count * element.conversion_size());
        if !load(&mut stored[..count * stored_size], work)? {
            return Ok(false);
        }
        element.convert(&mut stored, target)?;
        work.decoded = stored;
    }
    Fixup::new(element.dtype, element.swapped == Some(true)).apply(target);
    Ok(true)
}

/// Checks the part of the index that the library is about to trust.
fn check_index(index: Option<&ChunkIndex>, cell: &[usize]) -> Result<()> {
    index.map_or(Ok(()), |index| index.find(cell).map(drop))
}

/// Walks the whole index. Damage to it is left for those who look a chunk up.
fn count_written(facts: &DatasetFacts, index: Option<&ChunkIndex>) -> Written {
    // A writer adds chunks beyond the shape that was seen, so their count proves nothing.
    if facts.dataset.file().is_ok_and(|it| h5::is_swmr(&it)) {
        return Written::Unknown;
    }
    let count = index.map_or_else(|| facts.dataset.num_chunks(), |index| index.count().ok());
    count.map_or(Written::Unknown, Written::Count)
}

fn is_written(
    facts: &DatasetFacts,
    index: Option<&ChunkIndex>,
    chunk: &[usize],
    cell: &[usize],
) -> Result<bool> {
    match index {
        Some(index) => Ok(index.find(cell)?.is_some()),
        None => h5::has_chunk(&facts.dataset, &region_of(cell, chunk, &facts.shape).start),
    }
}

/// Chunks that are decoded here, outside the library's lock.
pub(super) struct StoredChunks {
    facts: DatasetFacts,
    chunk: Vec<usize>,
    stored_size: usize,
    pipeline: Pipeline,
    edges_are_unfiltered: bool,
    /// Without it, the library copies each stored chunk, one thread at a time.
    direct: Option<Direct>,
    index: Option<ChunkIndex>,
    written: OnceLock<Written>,
}

struct Direct {
    file: File,
    /// Without an index of our own: by chunk, in C order, each looked up when it is first needed.
    addresses: Vec<OnceLock<Result<Option<ChunkAddress>>>>,
}

impl StoredChunks {
    pub(super) fn new(
        facts: DatasetFacts,
        chunk: &[usize],
        stored_size: usize,
        codecs: Vec<Codec>,
        metadata_cache_bytes: usize,
    ) -> Result<Self> {
        let bytes = chunk.iter().product::<usize>() * stored_size;
        let count = facts.shape.iter().zip(chunk).map(|(len, &chunk)| len.div_ceil(chunk));
        let count: usize = count.product();
        let (file, space) = (facts.dataset.file().plain()?, facts.dataset.space().plain()?);
        let mut limits = space.maxdims().into_iter().zip(&facts.shape).skip(1);
        let trustworthy = file.userblock() == 0 && limits.all(|(limit, &len)| limit == Some(len));
        // The library's look-up walks the index, so it pays only where that is short beside a chunk.
        let typical_bytes = if codecs.is_empty() { bytes } else { bytes / 4 };
        let quick =
            count <= typical_bytes.clamp(16 << 10, metadata_cache_bytes) / INDEX_ENTRY_BYTES;
        let index = ChunkIndex::open(&facts)?;
        let listed = if index.is_some() { 0 } else { count };
        let direct = (index.is_some() || trustworthy && quick)
            .then(|| h5::duplicate_descriptor(&file))
            .transpose()?;
        let options = facts.properties.get_chunk_opts().plain()?;
        Ok(Self {
            edges_are_unfiltered: options
                .is_some_and(|options| options.contains(ChunkOpts::DONT_FILTER_PARTIAL_CHUNKS)),
            direct: direct.map(|file| Direct { file, addresses: vec![OnceLock::new(); listed] }),
            index,
            written: OnceLock::new(),
            pipeline: Pipeline::new(codecs, bytes),
            chunk: chunk.to_vec(),
            stored_size,
            facts,
        })
    }

    fn elements(&self) -> usize {
        self.chunk.iter().product()
    }

    fn blocks(&self) -> (&Direct, &Bitshuffle) {
        self.direct.as_ref().zip(self.pipeline.bitshuffle()).expect("it has blocks")
    }

    fn address(&self, direct: &Direct, cell: &[usize]) -> Result<Option<ChunkAddress>> {
        let DatasetFacts { dataset, shape, .. } = &self.facts;
        if let Some(index) = &self.index {
            return index.find(cell);
        }
        let number = number_of(cell, &self.chunk, shape);
        let look_up = || h5::chunk_address(dataset, &region_of(cell, &self.chunk, shape).start);
        direct.addresses[number].get_or_init(look_up).clone()
    }

    fn decode(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        let region = region_of(cell, &self.chunk, &self.facts.shape);
        let mask = match &self.direct {
            Some(direct) => self
                .address(direct, cell)?
                .map(|address| {
                    let landing = self.pipeline.landing(address.len, target, work)?;
                    read_exactly(&direct.file, address.offset, landing)
                        .map(|()| address.filter_mask)
                })
                .transpose()?,
            None => h5::read_chunk_into(&self.facts.dataset, &region.start, |len| {
                self.pipeline.landing(len, target, work)
            })?,
        };
        let Some(mask) = mask else {
            return Ok(false);
        };
        let unfiltered = self.edges_are_unfiltered && region.shape != self.chunk;
        self.pipeline.decode(if unfiltered { u32::MAX } else { mask }, target, work)?;
        Ok(true)
    }
}

impl ChunkStore for StoredChunks {
    fn load(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        let decode = |stored: &mut [u8], work: &mut Workspace| self.decode(cell, stored, work);
        converting(&self.facts.element, self.elements(), self.stored_size, target, work, decode)
    }

    fn access(&self) -> ChunkAccess {
        let whole = self.pipeline.access();
        match self.pipeline.bitshuffle() {
            _ if self.direct.is_none() || self.facts.element.swapped.is_none() => whole,
            _ if self.pipeline.is_empty() => ChunkAccess::PLAIN,
            Some(filter) => whole.in_blocks(filter.block_bytes()),
            None => whole,
        }
    }

    fn list_blocks(&self, cell: &[usize], work: &mut Workspace) -> Result<Option<Buffer>> {
        let (direct, filter) = self.blocks();
        let is_unfiltered = self.edges_are_unfiltered
            && region_of(cell, &self.chunk, &self.facts.shape).shape != self.chunk;
        match self.address(direct, cell)? {
            Some(ChunkAddress { offset, len, filter_mask: 0 }) if !is_unfiltered => {
                read_exactly(&direct.file, offset, self.pipeline.landing(len, &mut [], work)?)?;
                filter.list_blocks(&work.stored, offset, self.elements() * self.stored_size)
            }
            _ => Ok(None),
        }
    }

    fn load_blocks(
        &self,
        range: Range<u64>,
        target: &mut [u8],
        work: &mut Workspace,
    ) -> Result<()> {
        let ((direct, filter), element) = (self.blocks(), &self.facts.element);
        let stored = work.stored.reuse((range.end - range.start) as usize);
        read_exactly(&direct.file, range.start, stored)?;
        filter.decode_some(target, work)?;
        Fixup::new(element.dtype, element.swapped == Some(true)).apply(target);
        Ok(())
    }

    fn load_part(
        &self,
        cell: &[usize],
        walk: &CopyLoops,
        target: &mut [u8],
        work: &mut Workspace,
    ) -> Result<bool> {
        let (direct, element) = (self.direct.as_ref().expect("it has parts"), &self.facts.element);
        let Some(ChunkAddress { offset, len, .. }) = self.address(direct, cell)? else {
            return Ok(false);
        };
        if len != (self.elements() * self.stored_size) as u64 {
            return Err(Error::input(format!("it is damaged (it claims to hold {len} bytes)")));
        }
        let fixup = Fixup::new(element.dtype, element.swapped == Some(true));
        let read = |start, bytes: &mut [u8]| {
            let offset = offset.saturating_add(start as u64);
            read_exactly(&direct.file, offset, bytes).map(|()| fixup.apply(bytes))
        };
        gather(&read, walk, target, &mut work.stored).map(|()| true)
    }

    fn written(&self) -> Written {
        *self.written.get_or_init(|| count_written(&self.facts, self.index.as_ref()))
    }

    fn is_written(&self, cell: &[usize]) -> Result<bool> {
        is_written(&self.facts, self.index.as_ref(), &self.chunk, cell)
    }

    fn prefetch(&self, cell: &[usize]) {
        if let Some(direct) = &self.direct
            && let Ok(Some(address)) = self.address(direct, cell)
        {
            will_need(&direct.file, address.offset, address.len);
        }
    }

    fn scratch_bytes(&self) -> usize {
        match self.facts.element.swapped {
            _ if self.access().parts == Parts::Elements => STAGE_BYTES,
            Some(_) => self.pipeline.scratch_bytes(),
            None => {
                self.pipeline.scratch_bytes()
                    + self.elements() * self.facts.element.conversion_size()
            }
        }
    }
}

/// Boxes that the library reads and decodes itself.
pub(super) struct LibraryChunks {
    pub facts: DatasetFacts,
    pub chunk: Vec<usize>,
    /// Only where the boxes are the dataset's own chunks.
    pub index: Option<ChunkIndex>,
    pub written: OnceLock<Written>,
}

impl ChunkStore for LibraryChunks {
    fn load(&self, cell: &[usize], target: &mut [u8], _: &mut Workspace) -> Result<bool> {
        let DatasetFacts { dataset, element, shape, .. } = &self.facts;
        check_index(self.index.as_ref(), cell)?;
        element.read(dataset, &region_of(cell, &self.chunk, shape), (target, &self.chunk))?;
        Fixup::new(element.dtype, false).apply(target);
        Ok(true)
    }

    fn written(&self) -> Written {
        *self.written.get_or_init(|| count_written(&self.facts, self.index.as_ref()))
    }

    fn is_written(&self, cell: &[usize]) -> Result<bool> {
        is_written(&self.facts, self.index.as_ref(), &self.chunk, cell)
    }

    /// A filter holds its input and its output, which it may find by doubling.
    fn scratch_bytes(&self) -> usize {
        let bytes = self.chunk.iter().product::<usize>() * self.facts.element.conversion_size();
        3 * bytes + LIBRARY_BUFFER_BYTES
    }
}
