//! Values of four bits, read as bytes. The low half of a byte comes first, and a row starts a new byte.

use crate::error::Result;
use crate::source::storage::strided::{InFile, StoredBytes};

const PIECE_BYTES: usize = 32 << 10;

pub(super) struct Nibbles {
    pub packed: InFile,
    pub columns: usize,
}

impl Nibbles {
    /// How many halves of bytes lie before an element.
    fn place(&self, element: usize) -> usize {
        element + element / self.columns * (self.columns % 2)
    }
}

impl StoredBytes for Nibbles {
    fn read(&self, mut start: usize, mut target: &mut [u8]) -> Result<()> {
        let mut piece = [0; PIECE_BYTES];
        while !target.is_empty() {
            let mut len = target.len().min(2 * PIECE_BYTES - 1);
            if self.columns % 2 == 1 {
                len = len.min(self.columns - start % self.columns);
            }
            let (first, skipped) = (self.place(start) / 2, self.place(start) % 2);
            let packed = &mut piece[..(skipped + len).div_ceil(2)];
            self.packed.read(first, packed)?;
            let values = target.split_off_mut(..len).expect("it is no longer than the target");
            let (odd, values) = values.split_at_mut(skipped);
            odd.fill(packed[0] >> 4);
            let (pairs, last) = values.as_chunks_mut::<2>();
            for (pair, byte) in pairs.iter_mut().zip(&packed[skipped..]) {
                *pair = [byte & 15, byte >> 4];
            }
            last.fill(packed[packed.len() - 1] & 15);
            start += len;
        }
        Ok(())
    }

    fn will_need(&self, start: usize, len: usize) {
        let first = self.place(start) / 2;
        self.packed.will_need(first, self.place(start + len).div_ceil(2) - first);
    }
}
