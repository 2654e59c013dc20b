//! The header of a group or a dataset in a new file, and the messages that it is made of.

use hdf5::filters::Filter;

use super::checksum::checksum;
use super::{HeapId, Space, StoredType};
use crate::error::{Error, Result};

pub(super) const LAYOUT: u8 = 0x08;
pub(super) const CONTINUATION: u8 = 0x10;
pub(in crate::h5) const NO_ADDRESS: u64 = u64::MAX;
pub(in crate::h5) const SUPERBLOCK_BYTES: u64 = 48;
/// The signature, the version, the flags and the length.
const START_BYTES: usize = 10;
/// A message that points to a further block, and an empty one that fills the first.
const END_BYTES: usize = 20 + 4;
/// Says that no heap and no tree has the links or the attributes, so they are messages.
const ALL_IN_HEADER: [u8; 18] = {
    let mut body = [u8::MAX; 18];
    (body[0], body[1]) = (0, 0);
    body
};

pub(in crate::h5) struct Message {
    kind: u8,
    body: Vec<u8>,
}

/// Its first block is placed at once, so that others can refer to it. What does not fit there
/// goes to a second, when the file is closed.
pub(in crate::h5) struct Header {
    pub address: u64,
    room: usize,
    messages: Vec<Message>,
}

impl Header {
    /// The first block has `messages`, and `spare` bytes for more.
    pub(in crate::h5) fn new(
        space: &mut Space,
        messages: Vec<Message>,
        spare: usize,
    ) -> Result<Self> {
        let room = messages.iter().map(Message::len).sum::<usize>() + spare + END_BYTES;
        Ok(Self { address: space.allocate((START_BYTES + room + 4) as u64)?, room, messages })
    }

    pub(in crate::h5) fn add(&mut self, message: Message) -> Result<()> {
        if u16::try_from(message.body.len()).is_err() {
            return Err(Error::io("it passes the limit of 64 KiB"));
        }
        self.messages.push(message);
        Ok(())
    }

    pub(in crate::h5) fn write(&self, space: &mut Space) -> Result<()> {
        let mut first = [&b"OHDR\x02\x02"[..], &(self.room as u32).to_le_bytes()].concat();
        let (end, mut rest) = (START_BYTES + self.room, self.messages.iter().peekable());
        while let Some(message) = rest.next_if(|it| first.len() + it.len() + END_BYTES <= end) {
            message.append_to(&mut first);
        }
        if rest.peek().is_some() {
            let mut second = b"OCHK".to_vec();
            rest.for_each(|message| message.append_to(&mut second));
            let second = with_checksum(second);
            let address = space.allocate(second.len() as u64)?;
            let body = numbers([address, second.len() as u64]).collect();
            Message { kind: CONTINUATION, body }.append_to(&mut first);
            space.put(address, second)?;
        }
        Message { kind: 0, body: vec![0; end - first.len() - 4] }.append_to(&mut first);
        space.put(self.address, with_checksum(first))
    }
}

/// Version 2, which HDF5 1.8 and later can read.
pub(in crate::h5) fn superblock(root: u64, file_bytes: u64) -> Vec<u8> {
    let start = *b"\x89HDF\r\n\x1a\n\x02\x08\x08\x00";
    with_checksum(start.into_iter().chain(numbers([0, NO_ADDRESS, file_bytes, root])).collect())
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(checksum(&bytes).to_le_bytes());
    bytes
}

fn numbers(all: impl IntoIterator<Item = u64>) -> impl Iterator<Item = u8> {
    all.into_iter().flat_map(u64::to_le_bytes)
}

fn short(number: usize) -> [u8; 2] {
    (number as u16).to_le_bytes()
}

/// The shape is also the largest that it can have.
fn dataspace(shape: &[usize]) -> Vec<u8> {
    let (has_axes, lengths) = (u8::from(!shape.is_empty()), shape.iter().map(|&len| len as u64));
    let start = [2, shape.len() as u8, has_axes, has_axes];
    start.into_iter().chain(numbers(lengths.clone().chain(lengths))).collect()
}

/// The number of a name's character set, which is ASCII where that will do.
fn character_set(name: &str) -> Result<u8> {
    match name.contains('\0') {
        true => Err(Error::usage(format!("the name {name:?} holds a NUL"))),
        false => Ok(u8::from(!name.is_ascii())),
    }
}

impl Message {
    fn len(&self) -> usize {
        4 + self.body.len()
    }

    fn append_to(&self, block: &mut Vec<u8>) {
        let [low, high] = short(self.body.len());
        block.extend([self.kind, low, high, 0]);
        block.extend(&self.body);
    }

    pub(in crate::h5) fn of_group() -> Vec<Self> {
        vec![Self { kind: 0x02, body: ALL_IN_HEADER.into() }, Self { kind: 0x0a, body: vec![0, 0] }]
    }

    pub(in crate::h5) fn of_dataset(stored: StoredType, shape: &[usize]) -> Vec<Self> {
        vec![
            Self { kind: 0x01, body: dataspace(shape) },
            Self { kind: 0x03, body: stored.encode() },
        ]
    }

    pub(in crate::h5) fn hard_link(name: &str, address: u64) -> Result<Self> {
        Self::link(name, 0, &address.to_le_bytes())
    }

    pub(in crate::h5) fn soft_link(name: &str, path: &str) -> Result<Self> {
        Self::link(name, 1, &[&short(path.len()), path.as_bytes()].concat())
    }

    fn link(name: &str, kind: u8, target: &[u8]) -> Result<Self> {
        // The flags say that the kind and the character set follow, and two bytes of length.
        let start = [1, 0x19, kind, character_set(name)?];
        let body = [&start[..], &short(name.len()), name.as_bytes(), target].concat();
        Ok(Self { kind: 0x06, body })
    }

    /// It must come with an object's first attribute.
    pub(in crate::h5) fn of_attributes() -> Self {
        Self { kind: 0x15, body: ALL_IN_HEADER.into() }
    }

    pub(in crate::h5) fn attribute(
        name: &str,
        (stored, shape): (StoredType, &[usize]),
        values: &[u8],
    ) -> Result<Self> {
        assert_eq!(values.len(), shape.iter().product::<usize>() * stored.size());
        let (stored, space) = (stored.encode(), dataspace(shape));
        let lengths = [name.len() + 1, stored.len(), space.len()].map(short);
        let start = [&[3, 0], lengths.as_flattened(), &[character_set(name)?]].concat();
        let body = [&start, name.as_bytes(), &[0], &stored, &space, values].concat();
        Ok(Self { kind: 0x0c, body })
    }

    /// For a dataset that has its place from the start, and that the library must never fill.
    /// It would refuse to copy a dataset of strings that said so.
    pub(in crate::h5) fn no_fill(stored: StoredType) -> Self {
        let flags = if matches!(stored, StoredType::Text) { 0x02 } else { 0x05 };
        Self { kind: 0x05, body: vec![3, flags] }
    }

    /// For a dataset that gets its space as it is written. `None` stands for zeros.
    pub(in crate::h5) fn fill(value: Option<&[u8]>, stored: StoredType) -> Self {
        let body = match (value, stored) {
            (Some(value), _) => {
                [&[3, 0x2b], &(value.len() as u32).to_le_bytes()[..], value].concat()
            }
            // The library must clear the space of strings before it writes any.
            (None, StoredType::Text) => vec![3, 0x03],
            (None, _) => vec![3, 0x0b],
        };
        Self { kind: 0x05, body }
    }

    pub(in crate::h5) fn contiguous(address: u64, bytes: u64) -> Self {
        Self { kind: LAYOUT, body: [3, 1].into_iter().chain(numbers([address, bytes])).collect() }
    }

    /// With no chunk yet.
    pub(in crate::h5) fn chunked(chunk: &[usize], element_bytes: usize) -> Self {
        let lengths = chunk.iter().chain([&element_bytes]);
        let start = [3, 2, chunk.len() as u8 + 1].into_iter().chain(NO_ADDRESS.to_le_bytes());
        let body = start.chain(lengths.flat_map(|&len| (len as u32).to_le_bytes())).collect();
        Self { kind: LAYOUT, body }
    }

    pub(in crate::h5) fn virtual_layout(mappings: Option<HeapId>) -> Self {
        let none = [&NO_ADDRESS.to_le_bytes()[..], &[0; 4]].concat();
        Self { kind: LAYOUT, body: [vec![4, 3], mappings.map_or(none, Vec::from)].concat() }
    }

    /// Each is optional, so that a chunk may skip it.
    pub(in crate::h5) fn filters(filters: &[Filter], chunk_bytes: u32) -> Self {
        const FIRST_WITH_NAME: usize = 256;
        let mut body = vec![2, filters.len() as u8];
        for filter in filters {
            let (name, values): (&[u8], _) = match filter {
                Filter::Deflate(level) => (b"", vec![u32::from(*level)]),
                // The versions of h5py's filter and of LZF, and the room that decoding needs.
                Filter::LZF => (b"lzf\0", vec![4, 0x0105, chunk_bytes]),
                Filter::User(_, values) => (b"", values.clone()),
                _ => (b"", Vec::new()),
            };
            let id = filter.id() as usize;
            body.extend(short(id));
            if id >= FIRST_WITH_NAME {
                body.extend(short(name.len()));
            }
            body.extend(short(1).into_iter().chain(short(values.len())));
            body.extend(name);
            body.extend(values.into_iter().flat_map(u32::to_le_bytes));
        }
        Self { kind: 0x0b, body }
    }
}
