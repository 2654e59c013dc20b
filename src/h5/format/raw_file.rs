//! An HDF5 file's own bytes: finding a dataset's layout in its header, and pointing it elsewhere.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::checksum::checksum;
use super::header::{CONTINUATION, LAYOUT};
use crate::error::{Error, Result};
use crate::h5::{self, Plain};

/// From this version of the layout message on, every kind of index has checksums.
const FIRST_CHECKED_LAYOUT: u8 = 4;
/// Each waits a millisecond longer than the one before.
const LIVE_ATTEMPTS: u64 = 40;
const FIXED_ARRAY: usize = 3;
const EXTENSIBLE_ARRAY: usize = 4;
/// In a superblock of version 2: the place of the file's length, and the bytes before the checksum.
const LENGTH_IN_SUPERBLOCK: usize = 28;
const SUPERBLOCK: Range<usize> = 0..44;

/// An HDF5 file's bytes, by the addresses that its own structures use.
pub(crate) struct RawFile<F = File> {
    file: F,
    base: u64,
    /// A writer may be changing it.
    pub is_live: bool,
    pub address_bytes: usize,
    pub length_bytes: usize,
}

/// A version 1 B-tree of chunks.
pub(crate) struct TreeRoot {
    pub address: usize,
    /// The shape of a chunk, and then the size of an element.
    pub chunk: Vec<usize>,
}

/// The header of a fixed or an extensible array of chunks.
pub(crate) struct ArrayRoot {
    pub address: usize,
    pub is_extensible: bool,
    /// The shape of a chunk, and then the size of an element.
    pub chunk: Vec<usize>,
}

struct LayoutMessage {
    address: usize,
    /// The part of a version 2 header that holds the message, which a checksum follows.
    block: Range<usize>,
}

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte))
}

impl RawFile {
    pub(crate) fn new(file: &hdf5::File) -> Result<Self> {
        let sizes = file.fcpl().and_then(|properties| properties.get_sizes()).plain()?;
        Ok(Self {
            file: h5::duplicate_descriptor(file)?,
            base: file.userblock(),
            is_live: h5::is_swmr(file),
            address_bytes: sizes.sizeof_addr as usize,
            length_bytes: sizes.sizeof_size as usize,
        })
    }
}

impl<F: std::borrow::Borrow<File>> RawFile<F> {
    /// From the start of the file.
    pub(crate) fn offset(&self, address: usize) -> u64 {
        self.base.saturating_add(address as u64)
    }

    pub(crate) fn read(&self, address: usize, len: usize) -> Result<Vec<u8>> {
        let (mut bytes, offset) = (vec![0; len], self.offset(address));
        match self.file.borrow().read_exact_at(&mut bytes, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                let end = offset.saturating_add(len as u64);
                Err(Error::input(format!("the file is truncated: it ends before byte {end}")))
            }
            read => Ok(read.map(|()| bytes)?),
        }
    }

    /// `None` if the checksum that follows the bytes is not theirs.
    pub(crate) fn read_checked(&self, address: usize, len: usize) -> Result<Option<Vec<u8>>> {
        // A read may meet a write of the same bytes.
        for attempt in 0..if self.is_live { LIVE_ATTEMPTS } else { 1 } {
            std::thread::sleep(std::time::Duration::from_millis(attempt));
            let mut bytes = self.read(address, len + 4)?;
            if bytes.split_off(len) == checksum(&bytes).to_le_bytes() {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    /// The address that `bytes` start with, unless it stands for none.
    pub(crate) fn address_in(&self, bytes: &[u8]) -> Option<usize> {
        let bytes = &bytes[..self.address_bytes];
        bytes.iter().any(|&byte| byte != u8::MAX).then(|| little_endian(bytes))
    }

    fn number(&self, address: usize, len: usize) -> Result<usize> {
        Ok(little_endian(&self.read(address, len)?))
    }

    /// For the chunked dataset whose header is at `header`. `None` if its index is of a newer
    /// kind, or if no chunk was ever written.
    pub(crate) fn tree_root(&self, header: usize) -> Result<Option<TreeRoot>> {
        let message = self.layout_message(header)?.address;
        let (axes_at, address_at) = match self.read(message, 1)?[0] {
            FIRST_CHECKED_LAYOUT.. => return Ok(None),
            3 => (message + 2, message + 3),
            _ => (message + 1, message + 8),
        };
        let Some(address) = self.address_in(&self.read(address_at, self.address_bytes)?) else {
            return Ok(None);
        };
        let length = |axis| self.number(address_at + self.address_bytes + 4 * axis, 4);
        Ok(Some(TreeRoot {
            address,
            chunk: (0..self.number(axes_at, 1)?).map(length).collect::<Result<_>>()?,
        }))
    }

    /// As [`RawFile::tree_root`], for those two kinds of index.
    pub(crate) fn array_root(&self, header: usize) -> Result<Option<ArrayRoot>> {
        let message = self.layout_message(header)?.address;
        let [FIRST_CHECKED_LAYOUT, _, _, axes, size @ 1..=8] = self.read(message, 5)?[..] else {
            return Ok(None);
        };
        let lengths = self.read(message + 5, usize::from(axes) * usize::from(size))?;
        let kind_at = message + 5 + lengths.len();
        // The array's proportions come before its address.
        let (is_extensible, address_at) = match self.number(kind_at, 1)? {
            FIXED_ARRAY => (false, kind_at + 2),
            EXTENSIBLE_ARRAY => (true, kind_at + 6),
            _ => return Ok(None),
        };
        let chunk = lengths.chunks(size.into()).map(little_endian).collect();
        let address = self.address_in(&self.read(address_at, self.address_bytes)?);
        Ok(address.map(|address| ArrayRoot { address, is_extensible, chunk }))
    }

    /// The library has opened the dataset, so its header is well formed.
    fn layout_message(&self, header: usize) -> Result<LayoutMessage> {
        let start = self.read(header, 6)?;
        let (is_version_2, flags) = (start.starts_with(b"OHDR"), start[5]);
        let has = |flag: u8, bytes: usize| if flags & flag == 0 { 0 } else { bytes };
        // Version 2 may hold times and limits before its size, and an order in each message.
        let (first, type_bytes, prefix_bytes) = if is_version_2 {
            let (size_at, size_bytes) =
                (header + 6 + has(0x20, 16) + has(0x10, 4), 1 << (flags & 3));
            ((header, size_at + size_bytes, self.number(size_at, size_bytes)?), 1, 4 + has(0x04, 2))
        } else {
            ((header, header + 16, self.number(header + 8, 4)?), 2, 8)
        };
        let mut blocks = vec![first];
        while let Some((start, mut at, len)) = blocks.pop() {
            let end = at.saturating_add(len);
            while at + prefix_bytes <= end {
                let (kind, size) = (self.number(at, type_bytes)?, self.number(at + type_bytes, 2)?);
                at += prefix_bytes;
                if kind == usize::from(LAYOUT) {
                    return Ok(LayoutMessage { address: at, block: start..end });
                }
                if kind == usize::from(CONTINUATION) {
                    let address = self.number(at, self.address_bytes)?;
                    let len = self.number(at + self.address_bytes, self.length_bytes)?;
                    // Version 2 puts a signature before the messages, and a checksum after them.
                    let margin = if is_version_2 { 4 } else { 0 };
                    blocks.push((address, address + margin, len.saturating_sub(2 * margin)));
                }
                at += size;
            }
        }
        Err(Error::input("it is damaged (its header has no layout)"))
    }
}

/// Each of these changes can be made again after an interruption.
impl<'f> RawFile<&'f File> {
    /// For a file that [`h5::NewFile`] has made and closed.
    pub(super) fn of_new_file(file: &'f File) -> Result<Self> {
        let raw = Self { file, base: 0, is_live: false, address_bytes: 8, length_bytes: 8 };
        match raw.read(8, 3)?[..] {
            [2, 8, 8] => Ok(raw),
            _ => Err(Error::io("its superblock is not of the expected kind")),
        }
    }

    /// Writes `bytes` into the layout message of the dataset whose header is at `header`, after
    /// `known`, with which the message must start.
    pub(super) fn change_layout(&self, header: u64, known: &[u8], bytes: &[u8]) -> Result<()> {
        let LayoutMessage { address, block } = self.layout_message(header as usize)?;
        if self.read(header as usize, 4)? != b"OHDR" || self.read(address, known.len())? != known {
            return Err(Error::io("a dataset's header is not of the expected kind"));
        }
        self.change(block, address + known.len(), bytes)
    }

    /// Readers refuse every address past the length that the superblock gives.
    pub(super) fn set_length(&self, length: u64) -> Result<()> {
        self.change(SUPERBLOCK, LENGTH_IN_SUPERBLOCK, &length.to_le_bytes())
    }

    /// Changes part of a block, and the checksum that follows it.
    fn change(&self, block: Range<usize>, address: usize, bytes: &[u8]) -> Result<()> {
        let mut changed = self.read(block.start, block.len())?;
        changed[address - block.start..][..bytes.len()].copy_from_slice(bytes);
        changed.extend(checksum(&changed).to_le_bytes());
        Ok(self.file.write_all_at(&changed[address - block.start..], address as u64)?)
    }
}
