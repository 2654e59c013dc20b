//! Finding a dataset's chunk index in its object header, since the library does not tell.

use std::fs::File;

use crate::error::{Error, Result};
use crate::h5::{self, Plain};
use crate::source::codec::Cursor;
use crate::source::flat::read_exactly;

const LAYOUT: usize = 0x08;
const CONTINUATION: usize = 0x10;
/// From this version of the layout message on, every kind of index has checksums.
const FIRST_CHECKED_LAYOUT: u8 = 4;

/// An HDF5 file's bytes, by the addresses that its own structures use.
pub(super) struct RawFile {
    file: File,
    base: u64,
    pub address_bytes: usize,
    length_bytes: usize,
}

/// A version 1 B-tree of chunks.
pub(super) struct TreeRoot {
    pub address: usize,
    /// The shape of a chunk, and then the size of an element.
    pub chunk: Vec<usize>,
}

impl RawFile {
    pub(super) fn new(file: &hdf5::File) -> Result<Self> {
        let sizes = file.fcpl().and_then(|properties| properties.get_sizes()).plain()?;
        Ok(Self {
            file: h5::duplicate_descriptor(file)?,
            base: file.userblock(),
            address_bytes: sizes.sizeof_addr as usize,
            length_bytes: sizes.sizeof_size as usize,
        })
    }

    /// From the start of the file.
    pub(super) fn offset(&self, address: usize) -> u64 {
        self.base.saturating_add(address as u64)
    }

    pub(super) fn read(&self, address: usize, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        read_exactly(&self.file, self.offset(address), &mut bytes).map(|()| bytes)
    }

    fn number(&self, address: usize, len: usize) -> Result<usize> {
        Cursor(&self.read(address, len)?).little_endian(len)
    }

    /// For the chunked dataset whose header is at `header`. `None` if its index is of a newer
    /// kind, or if no chunk was ever written.
    pub(super) fn tree_root(&self, header: usize) -> Result<Option<TreeRoot>> {
        let message = self.layout_message(header)?;
        let mut message = Cursor(&message);
        let axes = match message.byte()? {
            FIRST_CHECKED_LAYOUT.. => return Ok(None),
            3 => message.take(2)?[1],
            _ => message.take(7)?[0],
        };
        let address = message.take(self.address_bytes)?;
        if address.iter().all(|&byte| byte == u8::MAX) {
            return Ok(None);
        }
        Ok(Some(TreeRoot {
            address: Cursor(address).little_endian(address.len())?,
            chunk: (0..axes).map(|_| message.little_endian(4)).collect::<Result<_>>()?,
        }))
    }

    /// The library has opened the dataset, so its header is well formed.
    fn layout_message(&self, header: usize) -> Result<Vec<u8>> {
        let start = self.read(header, 6)?;
        let (is_version_2, flags) = (start.starts_with(b"OHDR"), start[5]);
        let has = |flag: u8, bytes: usize| if flags & flag == 0 { 0 } else { bytes };
        // Version 2 may hold times and limits before its size, and an order in each message.
        let (first, type_bytes, prefix_bytes) = if is_version_2 {
            let (size_at, size_bytes) =
                (header + 6 + has(0x20, 16) + has(0x10, 4), 1 << (flags & 3));
            ((size_at + size_bytes, self.number(size_at, size_bytes)?), 1, 4 + has(0x04, 2))
        } else {
            ((header + 16, self.number(header + 8, 4)?), 2, 8)
        };
        let mut blocks = vec![first];
        while let Some((mut at, len)) = blocks.pop() {
            let end = at.saturating_add(len);
            while at + prefix_bytes <= end {
                let prefix = self.read(at, prefix_bytes)?;
                let mut prefix = Cursor(&prefix);
                let (kind, size) = (prefix.little_endian(type_bytes)?, prefix.little_endian(2)?);
                at += prefix_bytes;
                if kind == LAYOUT {
                    return self.read(at, size);
                }
                if kind == CONTINUATION {
                    let address = self.number(at, self.address_bytes)?;
                    let len = self.number(at + self.address_bytes, self.length_bytes)?;
                    // Version 2 puts a signature before the messages, and a checksum after them.
                    let margin = if is_version_2 { 4 } else { 0 };
                    blocks.push((address + margin, len.saturating_sub(2 * margin)));
                }
                at += size;
            }
        }
        Err(Error::input("it is damaged (its header has no layout)"))
    }
}
