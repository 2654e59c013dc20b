//! Bytes aligned for any element type.

use std::ops::{Deref, DerefMut};

/// A reusable byte buffer that can be viewed as any [`Element`](super::Element).
#[derive(Clone, Debug, Default)]
pub(crate) struct Buffer {
    words: Vec<u64>,
    len: usize,
}

impl Buffer {
    pub(crate) fn zeroed(len: usize) -> Self {
        Self { words: vec![0; len.div_ceil(8)], len }
    }

    /// Sets the length, for a caller that will overwrite every byte: the contents are unspecified.
    pub(crate) fn reuse(&mut self, len: usize) -> &mut [u8] {
        if len > self.words.len() * 8 {
            // Free first, so that the old and the new block never count against the budget together.
            self.words = Vec::new();
            self.words = vec![0; len.div_ceil(8)];
        }
        self.len = len;
        self
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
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
