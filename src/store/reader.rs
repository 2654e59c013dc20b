//! Reading a store part by part, from the parts' own files or from a merged one.

use std::ops::Range;

use super::Store;
use super::chunk::EncodedChunk;
use super::contents::StoreFile;
use crate::array::{Buffer, Region};
use crate::error::{Context, Result};
use crate::output::Compression;

/// Finds each part's data, and has at most one part open per caller.
pub(super) struct StoreReader<'a> {
    pub store: &'a Store,
    merged: Option<StoreFile>,
    /// A store whose part files are read, where they exist, instead of the merged file.
    preferred: Option<&'a Store>,
}

impl<'a> StoreReader<'a> {
    pub(super) fn new(store: &'a Store) -> Result<Self> {
        let merged = store.is_merged.then(|| store.merged_contents()).transpose()?;
        Ok(Self { store, merged, preferred: None })
    }

    pub(super) fn preferring(self, parts: &'a Store) -> Self {
        Self { preferred: Some(parts), ..self }
    }

    /// Opens a part for `visit`, and names it in any error.
    pub(super) fn with_part<T>(
        &self,
        number: usize,
        visit: impl FnOnce(&OpenPart<'_>) -> Result<T>,
    ) -> Result<T> {
        let preferred = self.preferred.filter(|parts| parts.part_file(number).path.exists());
        let store = preferred.unwrap_or(self.store);
        if let (Some(contents), None) = (&self.merged, preferred) {
            let part = OpenPart { store, number, contents, is_own_file: false };
            return visit(&part)
                .with_context(|| format!("part {number} in {}", store.path.display()));
        }
        let part = store.part_file(number);
        part.contents()
            .and_then(|file| visit(&OpenPart { store, number, contents: &file, is_own_file: true }))
            .with_context(|| format!("part {number} ({})", part.path.display()))
    }
}

/// One part's share of an open file.
pub(super) struct OpenPart<'a> {
    store: &'a Store,
    number: usize,
    contents: &'a StoreFile,
    is_own_file: bool,
}

impl OpenPart<'_> {
    pub(super) fn compression(&self) -> Compression {
        self.contents.compression()
    }

    pub(super) fn flags(&self) -> Result<Vec<String>> {
        let Range { start, end } = self.store.geometry.flags_of(self.number);
        self.contents.flags(if self.is_own_file { 0..end - start } else { start..end })
    }

    /// Reads a box of the whole array that lies inside this part.
    pub(super) fn read(&self, region: &Region) -> Result<Buffer> {
        self.contents.read(&self.in_file(&self.region()), &self.in_file(region))
    }

    /// Whether its file has stored any values. HDF5 gives them room only at the first write.
    pub(super) fn is_written(&self) -> bool {
        self.contents.data.storage_size() > 0
    }

    /// The first of the chosen rows, as its flags count them, that holds nothing but zeros.
    pub(super) fn first_zero_row(
        &self,
        is_chosen: impl Fn(usize) -> bool,
    ) -> Result<Option<usize>> {
        let rows = self.store.geometry.flags_of(self.number).len();
        if !(0..rows).any(&is_chosen) {
            return Ok(None);
        }
        let values = self.read(&self.region())?;
        let mut rows = values.chunks(values.len() / rows).enumerate();
        Ok(rows.position(|(row, bytes)| is_chosen(row) && bytes.iter().all(|&byte| byte == 0)))
    }

    /// Fails if the data cannot be read.
    pub(super) fn check(&self) -> Result<()> {
        self.stored().map_or_else(|| self.read(&self.region()).map(drop), |chunk| chunk.check())
    }

    /// The part as one chunk of a merged file: the stored chunk itself, wherever that will do.
    pub(super) fn chunk(&self, compression: Compression) -> Result<EncodedChunk> {
        let len = self.store.geometry.chunk_bytes();
        let fits =
            |chunk: &EncodedChunk| chunk.compression == compression && chunk.decoded_len == len;
        if let Some(chunk) = self.stored().filter(fits) {
            return chunk.check().map(|()| chunk);
        }
        let mut plain = self.read(&self.region())?;
        if plain.len() < len {
            let short = std::mem::replace(&mut plain, Buffer::zeroed(len));
            plain[..short.len()].copy_from_slice(&short);
        }
        Ok(EncodedChunk::encode(plain, compression))
    }

    /// Whether both hold the same flags and, bit for bit, the same data.
    pub(super) fn equals(&self, other: &OpenPart<'_>) -> Result<bool> {
        let is_same_chunk = || {
            let key = |chunk: &EncodedChunk| (chunk.compression, chunk.filter_mask);
            let pair = self.stored().zip(other.stored());
            pair.is_some_and(|(a, b)| key(&a) == key(&b) && *a.bytes == *b.bytes)
        };
        let region = self.region();
        Ok(self.flags()? == other.flags()?
            && (is_same_chunk() || *self.read(&region)? == *other.read(&region)?))
    }

    fn region(&self) -> Region {
        self.store.geometry.region(self.number)
    }

    fn stored(&self) -> Option<EncodedChunk> {
        self.contents.chunk_holding(&self.in_file(&self.region()))
    }

    fn in_file(&self, region: &Region) -> Region {
        if self.is_own_file {
            self.store.geometry.within_part(self.number, region)
        } else {
            region.clone()
        }
    }
}
