//! The bytes of an array that need not fit in memory: handed on to this pass, or made in it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use xxhash_rust::xxh3::Xxh3;

use super::passes::{EarlierPasses, HandedArray, damaged, digest_text};
use crate::array::{Buffer, lock};
use crate::error::{Context, Error, Result};

const PIECE_BYTES: usize = 1 << 20;

/// Clones share the bytes.
#[derive(Clone)]
pub(crate) struct LargeBytes {
    len: usize,
    medium: Arc<Medium>,
}

enum Medium {
    Memory(Mutex<Buffer>),
    /// It has no name, so a kill leaves nothing behind.
    Scratch(File),
    /// With the outcome of the check against its digest, which the first read makes.
    HandedOn(EarlierPasses, HandedArray, OnceLock<Result<()>>),
}

impl LargeBytes {
    pub(crate) fn in_memory(bytes: Buffer) -> Self {
        Self { len: bytes.len(), medium: Arc::new(Medium::Memory(Mutex::new(bytes))) }
    }

    /// Without a folder they lie in memory.
    pub(crate) fn zeroed(len: usize, folder: Option<&Path>) -> Result<Self> {
        let Some(folder) = folder else { return Ok(Self::in_memory(Buffer::zeroed(len))) };
        let file = tempfile::tempfile_in(folder).and_then(|it| it.set_len(len as u64).map(|()| it));
        let file = file.with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self { len, medium: Arc::new(Medium::Scratch(file)) })
    }

    pub(crate) fn handed_on(passes: EarlierPasses, array: HandedArray) -> Self {
        let len = array.bytes();
        Self { len, medium: Arc::new(Medium::HandedOn(passes, array, OnceLock::new())) }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        if let Medium::HandedOn(_, array, checked) = &*self.medium {
            let check = || if self.digest()? == array.digest { Ok(()) } else { Err(damaged()) };
            checked.get_or_init(check).clone()?;
        }
        self.read_unchecked(start, bytes)
    }

    fn read_unchecked(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        match &*self.medium {
            Medium::Memory(all) => {
                bytes.copy_from_slice(&lock(all)[start..][..bytes.len()]);
                Ok(())
            }
            Medium::Scratch(file) => (file.read_exact_at(bytes, start as u64))
                .context("cannot read back a large array from the output's folder"),
            Medium::HandedOn(passes, array, _) => (passes.read)(array, start, bytes),
        }
    }

    pub(crate) fn write(&self, start: usize, bytes: &[u8]) -> Result<()> {
        match &*self.medium {
            Medium::Memory(all) => {
                lock(all)[start..][..bytes.len()].copy_from_slice(bytes);
                Ok(())
            }
            Medium::Scratch(file) => (file.write_all_at(bytes, start as u64))
                .context("cannot write a large array in the output's folder"),
            Medium::HandedOn(..) => Err(Error::new("what was handed on cannot be written to")),
        }
    }

    /// Gives `visit` all bytes in order, each piece with its start.
    pub(crate) fn for_each_piece(
        &self,
        visit: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.pieces_by(Self::read, visit)
    }

    fn pieces_by(
        &self,
        read: fn(&Self, usize, &mut [u8]) -> Result<()>,
        mut visit: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if let Medium::Memory(all) = &*self.medium {
            return visit(0, &lock(all));
        }
        let mut piece = Buffer::default();
        (0..self.len).step_by(PIECE_BYTES).try_for_each(|start| {
            read(self, start, piece.reuse(PIECE_BYTES.min(self.len - start)))?;
            visit(start, &piece)
        })
    }

    pub(crate) fn digest(&self) -> Result<String> {
        let mut hasher = Xxh3::new();
        self.pieces_by(Self::read_unchecked, |_, piece| {
            hasher.update(piece);
            Ok(())
        })?;
        Ok(digest_text(&hasher))
    }

    pub(crate) fn to_buffer(&self) -> Result<Buffer> {
        let mut all = Buffer::zeroed(self.len);
        self.read(0, &mut all).map(|()| all)
    }
}
