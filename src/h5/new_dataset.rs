//! The datasets of a new file, and writing their values.

use std::fs::File;
use std::os::unix::fs::FileExt;

use hdf5::filters::Filter;

use super::format::{
    Mapping, Message, NO_ADDRESS, PlacedChunk, Space, StoredType, encode_mappings,
    write_sparse_chunk_index,
};
use super::new_file::{FileContents, NewObject};
use super::strings::check_has_no_nul;
use crate::array::{Chunking, DType, MAX_AXES, Region, checked_bytes, copy_region, ravel};
use crate::error::{Error, Result};

/// How a new dataset is stored.
pub(crate) enum Layout<'a> {
    /// One run of the file, placed now and left as a hole, to be filled at [`offset_of`].
    Preallocated,
    /// One run that starts at this address, in a part that the file [leaves out](super::NewFile::leave_out).
    At(u64),
    Chunked {
        chunk: &'a [usize],
        filters: &'a [Filter],
    },
    Virtual(&'a mut dyn Iterator<Item = Mapping>),
}

pub(super) struct DatasetStorage {
    shape: Vec<usize>,
    element_bytes: usize,
    /// Where a contiguous one lies, or all the chunks of one that is written in boxes.
    offset: Option<u64>,
    chunking: Option<Chunking>,
    /// Each with its number in C order.
    chunks: Vec<(usize, PlacedChunk)>,
}

impl DatasetStorage {
    /// Also returns the messages of the dataset's header.
    pub(super) fn new(
        space: &mut Space,
        (stored, shape): (StoredType, &[usize]),
        layout: Layout<'_>,
        fill: Option<&[u8]>,
    ) -> Result<(Self, Vec<Message>)> {
        let element_bytes = stored.size();
        assert!(fill.is_none_or(|fill| fill.len() == element_bytes), "the fill is one element");
        let bytes = checked_bytes(shape, element_bytes).filter(|_| shape.len() <= MAX_AXES);
        let bytes = bytes.ok_or_else(|| Error::io("it has too many axes or elements"))? as u64;
        let (mut messages, mut offset, mut chunking) =
            (Message::of_dataset(stored, shape), None, None);
        match layout {
            // An empty dataset can have neither chunks nor mappings.
            _ if bytes == 0 => {
                offset = Some(0);
                messages.extend([Message::no_fill(stored), Message::contiguous(NO_ADDRESS, 0)]);
            }
            Layout::Preallocated => {
                let address = *offset.insert(space.allocate(bytes)?);
                messages.extend([Message::no_fill(stored), Message::contiguous(address, bytes)]);
            }
            Layout::At(address) => {
                offset = Some(address);
                messages.extend([Message::no_fill(stored), Message::contiguous(address, bytes)]);
            }
            Layout::Chunked { chunk, filters } => {
                let chunk = &chunking.insert(Chunking::new(shape, chunk.iter().copied())).chunk;
                let bytes = checked_bytes(chunk, element_bytes).and_then(|it| it.try_into().ok());
                let bytes = bytes.ok_or_else(|| Error::io("a chunk passes the limit of 4 GiB"))?;
                messages.push(Message::fill(fill, stored));
                if !filters.is_empty() {
                    messages.push(Message::filters(filters, bytes));
                }
                messages.push(Message::chunked(chunk, element_bytes));
            }
            Layout::Virtual(mappings) => {
                let list = encode_mappings(mappings).map(|it| space.put_in_heap(it)).transpose()?;
                messages.extend([Message::fill(fill, stored), Message::virtual_layout(list)]);
            }
        }
        let (shape, chunks) = (shape.to_vec(), Vec::new());
        Ok((Self { shape, element_bytes, offset, chunking, chunks }, messages))
    }

    /// For a closed file of this `length`. Returns its new one.
    pub(super) fn write_chunk_index(
        &mut self,
        file: &File,
        header: u64,
        length: u64,
    ) -> Result<u64> {
        let (Some(chunking), false) = (&self.chunking, self.chunks.is_empty()) else {
            return Ok(length);
        };
        self.chunks.sort_unstable_by_key(|(number, _)| *number);
        let geometry = (&self.shape[..], &chunking.chunk[..], self.element_bytes);
        let chunks = (self.chunks.len(), |index: usize| self.chunks[index]);
        write_sparse_chunk_index(file, header, geometry, chunks, length)
    }

    /// Lays all its chunks end to end, unless it has a place already.
    fn place(&mut self, space: &mut Space) -> Result<u64> {
        if let (None, Some(chunking)) = (self.offset, &self.chunking) {
            let bytes = chunking.chunk_len() * self.element_bytes;
            let first = *self.offset.insert(space.allocate((chunking.count() * bytes) as u64)?);
            self.chunks.extend((0..chunking.count()).map(|number| {
                let address = first + (number * bytes) as u64;
                (number, PlacedChunk { address, bytes: bytes as u32, filter_mask: 0 })
            }));
        }
        self.offset.ok_or_else(|| Error::io("a virtual dataset has no values of its own"))
    }
}

impl NewObject {
    fn with_storage<T>(&self, visit: impl FnOnce(&mut DatasetStorage, &mut Space) -> T) -> T {
        let FileContents { space, objects } = &mut *self.lock();
        visit(objects[self.number].storage.as_mut().expect("it is a dataset"), space)
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        self.with_storage(|storage, _| storage.shape.clone())
    }

    /// The file that it is in.
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Writes into a list of strings, from index `start` on.
    pub(crate) fn write_texts(&self, start: usize, texts: &[String]) -> Result<()> {
        texts.iter().try_for_each(|text| check_has_no_nul(text))?;
        let region = std::iter::once(start..start + texts.len()).collect();
        self.write_box(StoredType::Text.size(), &region, &self.store_texts(texts)?)
    }

    fn write_box(&self, size: usize, region: &Region, bytes: &[u8]) -> Result<()> {
        if region.len() == 0 {
            return Ok(());
        }
        let (offset, whole, chunking) = self.with_storage(|storage, space| {
            (storage.place(space), Region::whole(&storage.shape), storage.chunking.clone())
        });
        assert!(bytes.len() == region.len() * size, "the buffer must match the region");
        assert!(region.intersection(&whole).as_ref() == Some(region), "it lies in the dataset");
        let write = |part: &Region, mut bytes: &[u8], within: &Region, offset: u64| {
            part.try_for_each_run(within, |run| {
                let values = bytes.split_off(..run.len() * size).expect("runs fill the box");
                self.file.write_all_at(values, offset + (run.start * size) as u64)
            })
        };
        let offset = offset?;
        let Some(chunking) = chunking else { return Ok(write(region, bytes, &whole, offset)?) };
        let touched = region.ranges().zip(&chunking.chunk);
        let touched: Region =
            touched.map(|(it, len)| it.start / len..it.end.div_ceil(*len)).collect();
        let (all, mut values) = (Region::whole(&chunking.counts()), Vec::new());
        for cell in touched.pieces(1) {
            let chunk = Region { shape: chunking.chunk.clone(), ..chunking.region(&cell) };
            let part = chunk.intersection(region).expect("the chunk touches the region");
            values.resize(part.len() * size, 0);
            copy_region(&part, (bytes, region), (&mut values, &part), size);
            let start = offset + (cell.offset_in(&all) * chunk.len() * size) as u64;
            write(&part, &values, &chunk, start)?;
        }
        Ok(())
    }
}

/// Where a contiguous dataset's elements start. An empty one gives 0.
pub(crate) fn offset_of(dataset: &NewObject) -> Result<u64> {
    dataset.with_storage(|storage, _| match storage {
        DatasetStorage { offset: Some(offset), chunking: None, .. } => Ok(*offset),
        _ => Err(Error::io("the dataset is not stored in one piece")),
    })
}

/// Writes a box of a dataset that has no filters. All of a chunked one must be written in the end.
pub(crate) fn write_region(
    dataset: &NewObject,
    dtype: DType,
    region: &Region,
    source: &[u8],
) -> Result<()> {
    dataset.write_box(dtype.size(), region, source)
}

/// Appends an encoded chunk to the file, and returns its address. Bit `i` of `filter_mask` says
/// that filter `i` was skipped.
pub(crate) fn write_chunk(
    dataset: &NewObject,
    start: &[usize],
    filter_mask: u32,
    chunk: &[u8],
) -> Result<u64> {
    let address = dataset.with_storage(|storage, space| {
        let chunking = storage.chunking.as_ref().expect("the dataset has chunks");
        let cell = start.iter().zip(&chunking.chunk).map(|(at, len)| at / len);
        let (address, bytes) = (space.allocate(chunk.len() as u64)?, chunk.len() as u32);
        let number = ravel(cell.zip(chunking.counts()));
        storage.chunks.push((number, PlacedChunk { address, bytes, filter_mask }));
        Ok::<_, Error>(address)
    })?;
    dataset.file.write_all_at(chunk, address)?;
    Ok(address)
}
