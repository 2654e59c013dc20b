//! Writing the index of a chunked dataset, a version 1 B-tree, for chunks that are in place.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::RawFile;
use crate::array::unravel;
use crate::error::Result;

/// Twice the "indexed storage K" that holds where a file does not state another.
const CHILDREN: usize = 64;
const NO_SIBLING: u64 = u64::MAX;
const WRITE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlacedChunk {
    pub address: u64,
    pub bytes: u32,
    pub filter_mask: u32,
}

/// The shapes of a dataset and of its chunks, and the size of an element.
type ChunkGeometry<'a> = (&'a [usize], &'a [usize], usize);

/// Gives the dataset whose header is at `header` all its `chunks`, in C order. The index starts at
/// `address`, past all else in the file. Returns the file's new length.
pub(crate) fn write_chunk_index(
    file: &File,
    header: u64,
    geometry: ChunkGeometry<'_>,
    chunks: &[PlacedChunk],
    address: u64,
) -> Result<u64> {
    let counts = geometry.0.iter().zip(geometry.1).map(|(len, chunk)| len.div_ceil(*chunk));
    assert_eq!(chunks.len(), counts.product::<usize>(), "the index has every chunk");
    let chunks = (chunks.len(), |number: usize| (number, chunks[number]));
    write_sparse_chunk_index(file, header, geometry, chunks, address)
}

/// As [`write_chunk_index`], for `count` of the chunks. `listed` gives each with its number.
pub(in crate::h5) fn write_sparse_chunk_index(
    file: &File,
    header: u64,
    (shape, chunk, element_bytes): ChunkGeometry<'_>,
    (count, listed): (usize, impl Fn(usize) -> (usize, PlacedChunk)),
    address: u64,
) -> Result<u64> {
    let counts: Vec<_> = shape.iter().zip(chunk).map(|(len, chunk)| len.div_ceil(*chunk)).collect();
    let keys = ChunkKeys { count, listed: &listed, counts, chunk, element_bytes };
    let node_bytes = 24 + 8 * CHILDREN + (CHILDREN + 1) * (16 + 8 * shape.len());
    let node_address = |first: u64, node: usize| first + (node * node_bytes) as u64;

    let (mut below, mut first, mut written, mut buffer) = (0, address, address, Vec::new());
    for level in 0_u8.. {
        let chunks_per_child = CHILDREN.pow(level.into());
        let children = count.div_ceil(chunks_per_child);
        let nodes = children.div_ceil(CHILDREN);
        for node in 0..nodes {
            let own = node * CHILDREN..children.min((node + 1) * CHILDREN);
            let end = buffer.len() + node_bytes;
            buffer.extend([b'T', b'R', b'E', b'E', 1, level]);
            buffer.extend((own.len() as u16).to_le_bytes());
            for sibling in [node.wrapping_sub(1), node + 1] {
                let at = if sibling < nodes { node_address(first, sibling) } else { NO_SIBLING };
                buffer.extend(at.to_le_bytes());
            }
            for child in own.clone() {
                keys.write(child * chunks_per_child, &mut buffer);
                let at =
                    if level == 0 { listed(child).1.address } else { node_address(below, child) };
                buffer.extend(at.to_le_bytes());
            }
            keys.write(own.end * chunks_per_child, &mut buffer);
            buffer.resize(end, 0);
            if buffer.len() >= WRITE_BYTES || nodes == 1 {
                file.write_all_at(&buffer, written)?;
                written += buffer.len() as u64;
                buffer.clear();
            }
        }
        if nodes == 1 {
            break;
        }
        (below, first) = (first, node_address(first, nodes));
    }
    let raw = RawFile::of_new_file(file)?;
    raw.change_layout(header, &[3, 2, shape.len() as u8 + 1], &first.to_le_bytes())?;
    raw.set_length(written).map(|()| written)
}

struct ChunkKeys<'a> {
    count: usize,
    listed: &'a dyn Fn(usize) -> (usize, PlacedChunk),
    counts: Vec<usize>,
    chunk: &'a [usize],
    element_bytes: usize,
}

impl ChunkKeys<'_> {
    /// The key of the chunk at `index` in the list. Past the last chunk it is that one's far corner.
    fn write(&self, index: usize, to: &mut Vec<u8>) {
        let placed = (index < self.count).then(|| (self.listed)(index));
        to.extend(placed.map_or(0, |(_, placed)| placed.bytes).to_le_bytes());
        to.extend(placed.map_or(0, |(_, placed)| placed.filter_mask).to_le_bytes());
        let (cell, in_element) = match placed {
            Some((number, _)) => (unravel(number, &self.counts), 0),
            None => (self.counts.clone(), self.element_bytes),
        };
        let start = cell.iter().zip(self.chunk).map(|(index, len)| index * len);
        to.extend(start.chain([in_element]).flat_map(|index| (index as u64).to_le_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::{DType, Region};
    use crate::h5::{self, Layout, NewFile};

    #[test]
    fn the_library_reads_and_extends_indexes_of_every_depth() {
        for shape in [vec![1], vec![64], vec![65], vec![3, 43], vec![4096], vec![17, 1, 241]] {
            let temporary = tempfile::NamedTempFile::new().unwrap();
            let (file, chunk) = (temporary.as_file(), vec![1; shape.len()]);
            let mut new = NewFile::create(file).unwrap();
            let layout = Layout::Chunked { chunk: &chunk, filters: &[] };
            let header = new.dataset("d", DType::U16, &shape, layout).unwrap().address();
            new.close().unwrap();

            // The chunks lie in the file in reverse.
            let (start, count) = (file.metadata().unwrap().len(), shape.iter().product::<usize>());
            let stored: Vec<_> = (0..count as u16).rev().flat_map(u16::to_le_bytes).collect();
            file.write_all_at(&stored, start).unwrap();
            let place = |at| PlacedChunk { address: start + 2 * at, bytes: 2, filter_mask: 0 };
            let chunks: Vec<_> = (0..count as u64).rev().map(place).collect();
            let end = start + stored.len() as u64;
            write_chunk_index(file, header, (&shape, &chunk, 2), &chunks, end).unwrap();

            let opened = h5::file_options().open_rw(temporary.path()).unwrap();
            let dataset = opened.dataset("d").unwrap();
            assert!(dataset.read_raw::<u16>().unwrap().into_iter().eq(0..count as u16));
            assert_eq!(dataset.storage_size(), 2 * count as u64);
            h5::overwrite_region(&dataset, DType::U16, &Region::whole(&shape), &stored).unwrap();
            opened.new_dataset::<u8>().shape([9]).create("more").unwrap().write(&[7; 9]).unwrap();
            drop((dataset, opened));
            let again = h5::open(temporary.path()).unwrap().dataset("d").unwrap();
            assert!(again.read_raw::<u16>().unwrap().into_iter().eq((0..count as u16).rev()));
        }
    }
}
