//! Reading a header of unknown length from its start, field by field.

use crate::error::{Error, Result};
use crate::source::storage::flat::read_exactly;
use crate::source::storage::input_file::InputFile;

const BUFFER_BYTES: usize = 16 << 10;

pub(super) struct HeaderReader<'a> {
    file: &'a InputFile,
    file_len: u64,
    position: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl<'a> HeaderReader<'a> {
    pub(super) fn new(file: &'a InputFile) -> Result<Self> {
        let file_len = file.len()?;
        Ok(Self { file, file_len, position: 0, buffer: Vec::new(), buffer_start: 0 })
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn file_len(&self) -> u64 {
        self.file_len
    }

    pub(super) fn skip(&mut self, len: u64) -> Result<()> {
        self.position = self.position.saturating_add(len);
        self.file.check_limit(self.position)?;
        check_length(self.file_len, self.position)
    }

    pub(super) fn bytes(&mut self, len: usize) -> Result<&[u8]> {
        let start = self.position;
        self.skip(len as u64)?;
        if self.position > self.buffer_start + self.buffer.len() as u64 {
            self.buffer
                .resize((self.file_len - start).min(len.max(BUFFER_BYTES) as u64) as usize, 0);
            self.buffer_start = start;
            read_exactly(self.file, start, &mut self.buffer)?;
        }
        Ok(&self.buffer[(start - self.buffer_start) as usize..][..len])
    }

    /// An unsigned, big-endian integer of so many bytes.
    pub(super) fn number(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.bytes(bytes)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }
}

pub(super) fn check_length(len: u64, needed: u64) -> Result<()> {
    if len < needed {
        return Err(Error::input(format!(
            "it is truncated or damaged: it has {len} bytes, and its header needs {needed}"
        )));
    }
    Ok(())
}
