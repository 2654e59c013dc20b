//! Giving out the space of a new file, and writing its many small structures in few calls.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::error::{Error, Result};

const ALIGNMENT: u64 = 8;
/// The most that waits to be written.
const QUEUE_BYTES: usize = 256 << 10;
/// The smallest global heap that the format allows, and the size of those after the first.
const FIRST_HEAP_BYTES: u64 = 4 << 10;
const LATER_HEAP_BYTES: u64 = 16 << 10;
/// A heap and each of its objects start with this many bytes.
const HEAP_HEADER_BYTES: u64 = 16;

/// The address of a global heap, and the number of an object in it.
pub(in crate::h5) type HeapId = [u8; 12];

pub(in crate::h5) struct Space {
    file: Arc<File>,
    end: u64,
    queue: Vec<(u64, Vec<u8>)>,
    queued_bytes: usize,
    heap: Option<Heap>,
}

struct Heap {
    address: u64,
    bytes: u64,
    used: u64,
    objects: u32,
}

impl Space {
    pub(in crate::h5) fn new(file: Arc<File>) -> Self {
        Self { file, end: 0, queue: Vec::new(), queued_bytes: 0, heap: None }
    }

    /// The length that the file needs.
    pub(in crate::h5) fn end(&self) -> u64 {
        self.end
    }

    /// Returns the address of a run that reads as zeros until it is written.
    pub(in crate::h5) fn allocate(&mut self, bytes: u64) -> Result<u64> {
        let address = self.end.next_multiple_of(ALIGNMENT);
        let end = address.checked_add(bytes).filter(|&end| i64::try_from(end).is_ok());
        self.end = end.ok_or_else(|| Error::io("the file would pass the limit of 8 EiB"))?;
        Ok(address)
    }

    /// What is given out from now on lies after `part`.
    pub(in crate::h5) fn skip(&mut self, part: std::ops::Range<u64>) {
        assert!(self.end <= part.start, "none of it is given out");
        self.end = part.end;
    }

    /// Writes `bytes` by the next [`Space::flush`].
    pub(in crate::h5) fn put(&mut self, address: u64, bytes: Vec<u8>) -> Result<()> {
        self.queued_bytes += bytes.len();
        self.queue.push((address, bytes));
        if self.queued_bytes > QUEUE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Stores a string or a list in a global heap.
    pub(in crate::h5) fn put_in_heap(&mut self, bytes: Vec<u8>) -> Result<HeapId> {
        let needed = HEAP_HEADER_BYTES + (bytes.len() as u64).next_multiple_of(ALIGNMENT);
        let mut heap = match self.heap.take() {
            Some(heap) if heap.used + needed + HEAP_HEADER_BYTES <= heap.bytes => heap,
            full => {
                let usual = if full.is_some() { LATER_HEAP_BYTES } else { FIRST_HEAP_BYTES };
                self.close_heap(full)?;
                let bytes = usual.max(needed + 2 * HEAP_HEADER_BYTES);
                let address = self.allocate(bytes)?;
                self.put(address, heap_header(b"GCOL\x01", bytes))?;
                Heap { address, bytes, used: HEAP_HEADER_BYTES, objects: 0 }
            }
        };
        let (at, mut id) = (heap.address + heap.used, HeapId::default());
        (heap.used, heap.objects) = (heap.used + needed, heap.objects + 1);
        id[..8].copy_from_slice(&heap.address.to_le_bytes());
        id[8..].copy_from_slice(&heap.objects.to_le_bytes());
        self.heap = Some(heap);
        self.put(at, heap_header(&id[8..10], bytes.len() as u64))?;
        self.put(at + HEAP_HEADER_BYTES, bytes).map(|()| id)
    }

    /// Object 0 stands for the free space.
    fn close_heap(&mut self, heap: Option<Heap>) -> Result<()> {
        let Some(Heap { address, bytes, used, .. }) = heap else { return Ok(()) };
        let mut free = heap_header(&[0], bytes - used);
        // Zeros that join it to what follows save a call.
        free.resize((bytes - used) as usize, 0);
        self.put(address + used, free)
    }

    /// Writes all that waits, and gives the file its length.
    pub(in crate::h5) fn finish(&mut self) -> Result<()> {
        let heap = self.heap.take();
        self.close_heap(heap)?;
        self.flush()?;
        if self.file.metadata()?.len() < self.end {
            self.file.set_len(self.end)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.queued_bytes = 0;
        self.queue.sort_by_key(|(address, bytes)| (*address, bytes.len()));
        let mut pieces = self.queue.drain(..).peekable();
        while let Some((address, mut run)) = pieces.next() {
            while let Some((next, bytes)) = pieces.next_if(|(next, bytes)| {
                *next == (address + run.len() as u64).next_multiple_of(ALIGNMENT)
                    && run.len().max(bytes.len()) <= QUEUE_BYTES
            }) {
                run.resize((next - address) as usize, 0);
                run.extend(bytes);
            }
            self.file.write_all_at(&run, address)?;
        }
        Ok(())
    }
}

fn heap_header(start: &[u8], length: u64) -> Vec<u8> {
    let mut header = start.to_vec();
    header.resize(8, 0);
    header.extend(length.to_le_bytes());
    header
}
