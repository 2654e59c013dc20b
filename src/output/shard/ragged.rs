//! A unit's rows of the ragged results. They lie in the shard's tail, and a table points at them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::StoredUnit;
use super::tail::Tail;
use crate::error::{Error, Result};

/// The most of a unit's rows that a reader holds at once.
pub(crate) const ROWS_PIECE_BYTES: usize = 1 << 20;
pub(super) const EXTENT_WORDS: usize = size_of::<Extent>() / 8;

/// Where one unit's rows of one result lie.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Extent {
    offset: u64,
    len: u64,
    checksum: u64,
}

/// For the ledger. It leaves out the offsets, so that equal rows have one checksum in any shard.
fn checksum_of(extents: &[Extent]) -> u32 {
    let words: Vec<_> = extents.iter().map(|extent| [extent.len, extent.checksum]).collect();
    crc32fast::hash(bytemuck::cast_slice(&words))
}

/// A shard's table, with an extent for each slot and result.
#[derive(Clone, Copy)]
pub(super) struct RaggedTable<'f> {
    pub file: &'f File,
    pub offset: u64,
    pub results: usize,
}

impl RaggedTable<'_> {
    fn offset_of(&self, slot: usize) -> u64 {
        self.offset + (slot * self.results * size_of::<Extent>()) as u64
    }

    /// Writes a unit's rows of each result, and returns their checksum for the ledger.
    pub(super) fn write(&self, tail: &Tail, slot: usize, rows: &[Vec<u8>]) -> io::Result<u32> {
        let mut extents = Vec::new();
        for bytes in rows {
            let (len, checksum) = (bytes.len() as u64, crc32fast::hash(bytes).into());
            let offset = tail.reserve(len);
            self.file.write_all_at(bytes, offset)?;
            extents.push(Extent { offset, len, checksum });
        }
        self.file.write_all_at(bytemuck::cast_slice(&extents), self.offset_of(slot))?;
        Ok(checksum_of(&extents))
    }

    fn extents(&self, stored: StoredUnit<'_>) -> Result<Vec<Extent>> {
        let mut extents = vec![Extent::default(); self.results];
        let offset = self.offset_of(stored.slot);
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut extents), offset)?;
        match checksum_of(&extents) == stored.entry.ragged_checksum {
            true => Ok(extents),
            false => Err(Error::io("wrong checksum")),
        }
    }

    /// Gives `visit` a unit's rows of one result, piece by piece, each with its offset among them.
    /// They are known to be sound only at the end. The outer error is that of `visit`.
    pub(super) fn read(
        &self,
        stored: StoredUnit<'_>,
        result: usize,
        visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<Result<()>> {
        match self.extents(stored) {
            Ok(extents) => self.read_extent(extents[result], visit),
            Err(error) => Ok(Err(error)),
        }
    }

    fn read_extent(
        &self,
        Extent { offset, len, checksum }: Extent,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<Result<()>> {
        let (mut piece, mut hasher) = (Vec::new(), crc32fast::Hasher::new());
        for start in (0..len).step_by(ROWS_PIECE_BYTES) {
            piece.resize(ROWS_PIECE_BYTES.min((len - start) as usize), 0);
            if let Err(error) = self.file.read_exact_at(&mut piece, offset.saturating_add(start)) {
                return Ok(Err(error.into()));
            }
            hasher.update(&piece);
            visit(start, &piece)?;
        }
        let is_sound = u64::from(hasher.finalize()) == checksum;
        Ok(if is_sound { Ok(()) } else { Err(Error::io("wrong checksum")) })
    }

    /// Copies a unit's rows to the same slot of another shard. The outer error is one of writing.
    pub(super) fn copy(
        &self,
        stored: StoredUnit<'_>,
        target: Self,
        tail: &Tail,
    ) -> Result<Result<()>> {
        let mut extents = match self.extents(stored) {
            Ok(extents) => extents,
            Err(error) => return Ok(Err(error)),
        };
        for extent in &mut extents {
            let offset = tail.reserve(extent.len);
            let write = |start, piece: &_| Ok(target.file.write_all_at(piece, offset + start)?);
            if let Err(error) = self.read_extent(*extent, write)? {
                return Ok(Err(error));
            }
            extent.offset = offset;
        }
        target.file.write_all_at(bytemuck::cast_slice(&extents), target.offset_of(stored.slot))?;
        Ok(Ok(()))
    }
}
