//! The chunks of a Zarr array, each a file or a part of a shard.

use std::path::PathBuf;
use std::sync::Arc;

use zarrs::array::Array;
use zarrs::storage::store::MemoryStore;

use super::codecs::{LibraryChain, OwnChain};
use super::folder::{Folder, StoreFile};
use super::metadata::{Sharding, ZarrMetadata};
use crate::array::{Buffer, DType, checked_bytes, elements, ravel};
use crate::error::{Context, Error, Result};
use crate::source::ChunkAccess;
use crate::source::codecs::Workspace;
use crate::source::input::check_chunk;
use crate::source::storage::cache::Recent;
use crate::source::storage::chunked::{ChunkStore, Written};
use crate::source::storage::input_file::InputFile;

const MAX_INDEX_BYTES: usize = 1 << 30;
/// The indices of shards are kept up to this size in all, or else just one.
const KEPT_INDEX_BYTES: usize = 256 << 10;
const MAX_KEPT_INDICES: usize = 64;
const MAX_UNPACKED_SHARDS: usize = 8;
/// As both the offset and the length of a chunk that a shard lacks.
const ABSENT: u64 = u64::MAX;

pub(super) struct ZarrChunks {
    folder: Folder,
    /// The file of metadata.
    description: PathBuf,
    array: Array<MemoryStore>,
    chunk: Vec<usize>,
    chain: CodecChain,
    shards: Option<Shards>,
    /// shardwise stores every chunk, so one that is gone is damage, and must not read as the fill.
    is_own_output: bool,
}

enum CodecChain {
    Own(OwnChain),
    Library(LibraryChain),
}

struct Shards {
    /// The chunks in a shard, along each axis.
    counts: Vec<usize>,
    index_chain: OwnChain,
    index_bytes: usize,
    checksum_bytes: usize,
    index_is_first: bool,
    indices: Recent<Vec<u64>, Buffer>,
    /// Those that a zip archive has compressed, and that are unpacked in order to be read in parts.
    unpacked: Recent<Vec<u64>, InputFile>,
}

/// A chunk's stored bytes.
struct StoredChunk {
    file: StoreFile,
    offset: u64,
    len: u64,
}

impl ZarrChunks {
    pub(super) fn new(folder: Folder, metadata: &ZarrMetadata) -> Result<Self> {
        let (dtype, sharding) = (metadata.dtype()?, metadata.sharding());
        let (chunk, codecs) = match &sharding {
            Some(sharding) => (&sharding.chunk_shape, &sharding.codecs),
            None => (&metadata.chunk, &metadata.codecs),
        };
        check_chunk(chunk, dtype.size())?;
        let array = metadata.interpret()?;
        let chain =
            OwnChain::new(codecs, chunk, dtype).map(CodecChain::Own).or_else(|unknown| {
                let chain = LibraryChain::new(
                    codecs,
                    chunk,
                    (array.data_type(), array.fill_value()),
                    dtype,
                );
                chain.map(CodecChain::Library).ok_or(unknown)
            })?;
        let shards = sharding.as_ref().map(|sharding| Shards::new(sharding, &metadata.chunk));
        let description = folder.path.join(metadata.file_name());
        Ok(Self {
            is_own_output: super::declared::own_root(&folder).is_some(),
            folder,
            description,
            array,
            chunk: chunk.clone(),
            chain,
            shards: shards.transpose()?,
        })
    }

    pub(super) fn chunk(&self) -> &[usize] {
        &self.chunk
    }

    pub(super) fn fill(&self) -> Vec<u8> {
        self.array.fill_value().as_ne_bytes().to_vec()
    }

    /// The index of the file that holds a chunk, and its name.
    fn file_of(&self, cell: &[usize]) -> (Vec<u64>, String) {
        let per_file = |axis: usize| self.shards.as_ref().map_or(1, |shards| shards.counts[axis]);
        let index: Vec<_> =
            (0..cell.len()).map(|axis| (cell[axis] / per_file(axis)) as u64).collect();
        let key = self.array.chunk_key(&index).as_str().to_owned();
        (index, key)
    }

    fn find(&self, cell: &[usize]) -> Result<Option<StoredChunk>> {
        let (index, key) = self.file_of(cell);
        let Some(file) = self.folder.open(&key)? else {
            // If the array was moved or its file system is gone, every chunk seems unwritten.
            if self.folder.archive().is_none() {
                self.description.metadata().context("the array itself is no longer there")?;
            }
            return Ok(None);
        };
        let whole = StoredChunk { offset: 0, len: file.len(), file };
        match &self.shards {
            Some(shards) => shards.find(whole, index, cell),
            None => Ok(Some(whole)),
        }
    }

    fn decode(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        let Some(StoredChunk { file, offset, len }) = self.find(cell)? else {
            let lost = || {
                Error::io("it has lost a chunk, which its job mends once `verify` has noted that")
            };
            return if self.is_own_output { Err(lost()) } else { Ok(false) };
        };
        let fetch = |bytes: &mut [u8]| file.read(offset, bytes);
        match &self.chain {
            CodecChain::Own(chain) => chain.decode(len, &fetch, target, work)?,
            CodecChain::Library(chain) => chain.decode(len, &fetch, target, work)?,
        }
        Ok(true)
    }
}

impl ChunkStore for ZarrChunks {
    fn load(&self, cell: &[usize], target: &mut [u8], work: &mut Workspace) -> Result<bool> {
        self.decode(cell, target, work)
            .with_context(|| self.folder.path.join(self.file_of(cell).1).display().to_string())
    }

    fn access(&self) -> ChunkAccess {
        match &self.chain {
            CodecChain::Own(chain) => chain.access(),
            CodecChain::Library(_) => ChunkAccess::WHOLE,
        }
    }

    fn written(&self) -> Written {
        if self.is_own_output { Written::All } else { Written::AsNeeded }
    }

    fn is_written(&self, cell: &[usize]) -> Result<bool> {
        Ok(self.find(cell)?.is_some())
    }

    fn prefetch(&self, cell: &[usize]) {
        // To find a chunk in a compressed shard is to unpack that, which is for the thread that reads it.
        let is_compressed = || {
            let file = self.folder.archive().map(|_| self.folder.open(&self.file_of(cell).1));
            matches!(file, Some(Ok(Some(StoreFile::Member(it)))) if it.is_compressed())
        };
        if self.shards.is_some() && is_compressed() {
            return;
        }
        if let Ok(Some(stored)) = self.find(cell) {
            stored.file.will_need(stored.offset, stored.len);
        }
    }

    fn scratch_bytes(&self) -> usize {
        let indices =
            self.shards.as_ref().map_or(0, |shards| 2 * shards.index_bytes + KEPT_INDEX_BYTES);
        indices
            + self.folder.archive().map_or(0, |(archive, _)| archive.scratch_bytes())
            + match &self.chain {
                CodecChain::Own(chain) => chain.scratch_bytes(),
                CodecChain::Library(chain) => chain.scratch_bytes(),
            }
    }
}

impl Shards {
    fn new(sharding: &Sharding, shard: &[usize]) -> Result<Self> {
        let axes = || shard.iter().zip(&sharding.chunk_shape);
        if shard.len() != sharding.chunk_shape.len()
            || axes().any(|(len, &chunk)| len.checked_rem(chunk) != Some(0))
        {
            return Err(Error::input("its shards are not made of whole chunks"));
        }
        let counts: Vec<_> = axes().map(|(len, chunk)| len / chunk).collect();
        let shape = [counts.as_slice(), &[2]].concat();
        let index_bytes =
            checked_bytes(&shape, size_of::<u64>()).filter(|&bytes| bytes <= MAX_INDEX_BYTES);
        let index_bytes = index_bytes
            .ok_or_else(|| Error::input("the index of a shard is past the limit of 1 GiB"))?;
        let is_checksum = |name: &str| !["bytes", "transpose"].contains(&name);
        Ok(Self {
            counts,
            index_chain: OwnChain::new(&sharding.index_codecs, &shape, DType::U64)?,
            index_bytes,
            checksum_bytes: 4 * sharding
                .index_codecs
                .iter()
                .filter(|codec| is_checksum(codec.name()))
                .count(),
            index_is_first: sharding.index_location.as_deref() == Some("start"),
            indices: Recent::new((KEPT_INDEX_BYTES / index_bytes).clamp(1, MAX_KEPT_INDICES)),
            unpacked: Recent::new(MAX_UNPACKED_SHARDS),
        })
    }

    fn find(
        &self,
        mut shard: StoredChunk,
        shard_index: Vec<u64>,
        cell: &[usize],
    ) -> Result<Option<StoredChunk>> {
        if let StoreFile::Member(member) = &shard.file
            && member.is_compressed()
        {
            let file =
                self.unpacked.get(shard_index.clone(), || member.unpacked().map(Arc::new))?;
            shard.file = StoreFile::whole((*file).clone())?;
        }
        let index = self
            .indices
            .get(shard_index, || self.read_index(&shard))
            .context("the shard's index")?;
        let number =
            ravel(cell.iter().zip(&self.counts).map(|(cell, &count)| (cell % count, count)));
        match elements::<u64>(&index).as_chunks().0[number] {
            [ABSENT, ABSENT] => Ok(None),
            [offset, len] if offset.saturating_add(len) <= shard.len => {
                Ok(Some(StoredChunk { offset, len, ..shard }))
            }
            _ => Err(Error::input("the shard is truncated, or its index is damaged")),
        }
    }

    fn read_index(&self, shard: &StoredChunk) -> Result<Arc<Buffer>> {
        let len = (self.index_bytes + self.checksum_bytes) as u64;
        let last =
            shard.len.checked_sub(len).ok_or_else(|| Error::input("the file is truncated"))?;
        let fetch =
            |bytes: &mut [u8]| shard.file.read(if self.index_is_first { 0 } else { last }, bytes);
        let mut index = Buffer::zeroed(self.index_bytes);
        self.index_chain.decode(len, &fetch, &mut index, &mut Workspace::default())?;
        Ok(Arc::new(index))
    }
}
