//! Bytes aligned for any element type.

use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapMut};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A reusable byte buffer that can be viewed as any [`Element`](super::Element).
#[derive(Debug, Default)]
pub(crate) struct Buffer {
    memory: BufferMemory,
    len: usize,
}

#[derive(Debug)]
enum BufferMemory {
    Heap(Vec<u64>),
    /// With where its first huge page starts. Faulting in small pages costs more than filling them.
    Mapped(MmapMut, usize),
}

impl Default for BufferMemory {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl BufferMemory {
    fn zeroed(len: usize) -> Self {
        if len >= HUGE_PAGE_BYTES
            && let Ok(map) = MmapMut::map_anon(len.saturating_add(HUGE_PAGE_BYTES))
        {
            let start = map.as_ptr().align_offset(HUGE_PAGE_BYTES);
            // It is only a hint, which a system without huge pages refuses.
            _ = map.advise_range(Advice::HugePage, start, len - len % HUGE_PAGE_BYTES);
            return Self::Mapped(map, start);
        }
        Self::Heap(vec![0; len.div_ceil(8)])
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Heap(words) => bytemuck::cast_slice(words),
            Self::Mapped(map, start) => &map[*start..],
        }
    }
}

impl Buffer {
    pub(crate) fn zeroed(len: usize) -> Self {
        Self { memory: BufferMemory::zeroed(len), len }
    }

    /// Sets the length, for a caller that will overwrite every byte: the contents are unspecified.
    pub(crate) fn reuse(&mut self, len: usize) -> &mut [u8] {
        if len > self.memory.bytes().len() {
            // Free first, so that the old and the new block never count against the budget together.
            self.memory = BufferMemory::default();
            self.memory = BufferMemory::zeroed(len);
        }
        self.len = len;
        self
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        let mut copy = Self::zeroed(self.len);
        copy.copy_from_slice(self);
        copy
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory.bytes()[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            BufferMemory::Heap(words) => &mut bytemuck::cast_slice_mut(words)[..self.len],
            BufferMemory::Mapped(map, start) => &mut map[*start..][..self.len],
        }
    }
}

/// For zeros that will be added to. A new page that is read first faults twice, and the second
/// fault interrupts every other core.
pub(crate) fn touch_pages(zeros: &mut [u8]) {
    const PAGE_BYTES: usize = 4 << 10;
    for byte in zeros.iter_mut().step_by(PAGE_BYTES) {
        *std::hint::black_box(byte) = 0;
    }
}

/// Repeats one element's bytes all over `target`.
pub(crate) fn fill_with(target: &mut [u8], element: &[u8]) {
    let mut filled = element.len().min(target.len());
    target[..filled].copy_from_slice(&element[..filled]);
    while filled < target.len() {
        let more = filled.min(target.len() - filled);
        target.copy_within(..more, filled);
        filled += more;
    }
}
