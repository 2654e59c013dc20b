//! Writing the mappings of a virtual dataset, which are one object in a global heap.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::RawFile;
use super::checksum::checksum;
use crate::array::Region;
use crate::error::Result;
use crate::h5::Repeat;

const SMALLEST_HEAP_BYTES: usize = 4096;
/// The heap and each of its objects start with this many bytes.
const HEADER_BYTES: usize = 16;
/// The list's place in the heap, after the heap's header and its own.
const LIST_START: usize = 2 * HEADER_BYTES;

pub(in crate::h5) struct MappingList {
    /// The heap so far, with room for the headers, the list's version and its count.
    heap: Vec<u8>,
    count: u64,
}

impl MappingList {
    pub(in crate::h5) fn new() -> Self {
        Self { heap: vec![0; LIST_START + 9], count: 0 }
    }

    pub(in crate::h5) fn len(&self) -> u64 {
        self.count
    }

    /// `names` are the file's and the dataset's, each with its NUL.
    pub(in crate::h5) fn push(
        &mut self,
        names: [&[u8]; 2],
        source: &Region,
        repeat: Option<Repeat>,
        target: &Region,
    ) {
        self.heap.extend(names.into_iter().flatten());
        self.push_selection(source, repeat);
        self.push_selection(target, None);
        self.count += 1;
    }

    fn push_selection(&mut self, region: &Region, repeat: Option<Repeat>) {
        let words = |words: [u32; 2]| words.into_iter().flat_map(u32::to_le_bytes);
        let axes = region.shape.len() as u32;
        if axes == 0 {
            // "All", version 1, a reserved word, and no further bytes.
            return self.heap.extend(words([3, 1]).chain(words([0, 0])));
        }
        // A hyperslab, version 2, the flag "regular", the further bytes, and the number of axes.
        self.heap.extend(words([2, 2]).chain([1]).chain(words([4 + 32 * axes, axes])));
        for (axis, range) in region.ranges().enumerate() {
            let (stride, count) = match repeat {
                Some(Repeat { stride, count }) if axis == 0 => (stride, count),
                _ => (1, 1),
            };
            let numbers = [range.start, stride, count, range.len()];
            self.heap.extend(numbers.into_iter().flat_map(|number| (number as u64).to_le_bytes()));
        }
    }

    /// Adds the list to the end of a closed file, for the virtual dataset whose header is at `header`.
    pub(in crate::h5) fn write(self, file: &File, header: u64) -> Result<()> {
        let Self { mut heap, count } = self;
        heap[LIST_START + 1..][..8].copy_from_slice(&count.to_le_bytes());
        heap.extend(checksum(&heap[LIST_START..]).to_le_bytes());
        let (list_bytes, used) = (heap.len() - LIST_START, heap.len().next_multiple_of(8));
        let size = SMALLEST_HEAP_BYTES.max(used + HEADER_BYTES);
        heap.resize(size, 0);
        // The list is object 1, and object 0 stands for the free space.
        for (at, start, length) in [
            (0, &b"GCOL\x01"[..], size),
            (HEADER_BYTES, &[1], list_bytes),
            (used, &[0], size - used),
        ] {
            heap[at..][..start.len()].copy_from_slice(start);
            heap[at + 8..][..8].copy_from_slice(&(length as u64).to_le_bytes());
        }
        let address = file.metadata()?.len().next_multiple_of(8);
        file.write_all_at(&heap, address)?;
        let raw = RawFile::of_new_file(file)?;
        let object = [&address.to_le_bytes()[..], &1_u32.to_le_bytes()].concat();
        raw.change_layout(header, &[4, 3], &object)?;
        raw.set_length(address + size as u64)
    }
}
