//! Bytes that threads write and read back at any offsets: in a draft, or for a small job in memory.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use super::bulk_writes::BulkWrites;
use super::publish::{Draft, cannot_write};
use crate::array::lock;
use crate::error::{Context, Result};

pub(crate) struct Spool(Medium);

enum Medium {
    Memory(Mutex<Vec<u8>>),
    File(Draft, BulkWrites),
}

impl Spool {
    /// A draft of `target`, if there is one.
    pub(crate) fn new(target: Option<&Path>) -> Result<Self> {
        let Some(target) = target else { return Ok(Self(Medium::Memory(Mutex::default()))) };
        let draft = Draft::new(target)?;
        let writes = BulkWrites::for_file(draft.file());
        Ok(Self(Medium::File(draft, writes)))
    }

    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        match &self.0 {
            Medium::Memory(all) => {
                let mut all = lock(all);
                let len = all.len().max(offset + bytes.len());
                all.resize(len, 0);
                all[offset..][..bytes.len()].copy_from_slice(bytes);
                Ok(())
            }
            Medium::File(draft, writes) => writes
                .write(draft.file(), bytes, offset as u64)
                .with_context(|| cannot_write(draft.target())),
        }
    }

    /// What was never written is zeros.
    pub(crate) fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let read = self.reader(offset).chain(io::repeat(0)).read_exact(bytes);
        read.context("cannot read back the groups' results")
    }

    pub(crate) fn reader(&self, offset: usize) -> impl Read {
        Reader(self, offset)
    }

    pub(super) fn into_draft(self) -> Draft {
        let Medium::File(draft, _) = self.0 else { unreachable!("it was made for a file") };
        draft
    }
}

struct Reader<'s>(&'s Spool, usize);

impl Read for Reader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Self(spool, offset) = self;
        let len = match &spool.0 {
            Medium::Memory(all) => lock(all).get(*offset..).unwrap_or_default().read(bytes)?,
            Medium::File(draft, _) => draft.file().read_at(bytes, *offset as u64)?,
        };
        *offset += len;
        Ok(len)
    }
}
