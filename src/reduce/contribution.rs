//! What one unit adds to one reduction.

use std::ops::Range;

use super::{ReductionSpec, Rows};
use crate::array::{Buffer, fill_with};

pub(crate) enum Addend<'a> {
    Nothing,
    FromHook(&'a mut Contribution),
    FromInput(Rows<'a>),
}

/// A thread's buffer for the hook to build it in. An accumulator leaves it blank while it is in the cache anyway, which
/// spares the next unit a pass over all of it.
pub(crate) struct Contribution {
    pub(super) bytes: Buffer,
    /// The element that changes nothing.
    identity: Vec<u8>,
    pub(super) is_blank: bool,
}

impl Contribution {
    pub(crate) fn new(spec: &ReductionSpec) -> Self {
        let identity = spec.operation.identity_bytes(spec.dtype);
        let is_blank = identity.iter().all(|&byte| byte == 0);
        Self { bytes: Buffer::zeroed(spec.bytes()), identity, is_blank }
    }

    /// For a hook to write, and whether it holds only the identity.
    pub(crate) fn lend(&mut self) -> (&mut [u8], bool) {
        (&mut self.bytes, std::mem::take(&mut self.is_blank))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn clear(&mut self, bytes: Range<usize>) {
        match self.identity[..] {
            [first, ref rest @ ..] if rest.iter().all(|&byte| byte == first) => {
                self.bytes[bytes].fill(first)
            }
            _ => fill_with(&mut self.bytes[bytes], &self.identity),
        }
    }
}
