//! Reading a header without running past its end.

use super::damaged;
use crate::error::Result;

pub(in crate::source) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub(in crate::source) fn at(bytes: &'a [u8], offset: usize) -> Result<Self> {
        let mut cursor = Self(bytes);
        cursor.take(offset)?;
        Ok(cursor)
    }

    pub(in crate::source) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| damaged("it ends too soon"))
    }

    pub(in crate::source) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub(in crate::source) fn big_endian(&mut self, len: usize) -> Result<usize> {
        Ok(self.take(len)?.iter().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    pub(in crate::source) fn little_endian(&mut self, len: usize) -> Result<usize> {
        Ok(self.take(len)?.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    }
}
