//! An array that is read or computed a box at a time, so that its size costs no memory.

use std::sync::Arc;

use super::{Buffer, DType, Region, convert, elements, elements_mut};
use crate::error::Result;

const PIECE_BYTES: usize = 1 << 20;

type Read = dyn Fn(&Region, &mut [u8]) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct LazyArray {
    pub dtype: DType,
    pub shape: Vec<usize>,
    read: Arc<Read>,
}

impl LazyArray {
    /// `read` fills a buffer with a box, in C order.
    pub(crate) fn new(
        dtype: DType,
        shape: Vec<usize>,
        read: impl Fn(&Region, &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { dtype, shape, read: Arc::new(read) }
    }

    /// A list whose element `index` is `value(index)`.
    pub(crate) fn from_fn(
        len: usize,
        value: impl Fn(usize) -> f64 + Send + Sync + 'static,
    ) -> Self {
        Self::new(DType::F64, vec![len], move |region, target| {
            let slots = elements_mut(target).iter_mut().zip(region.range(0));
            slots.for_each(|(slot, index)| *slot = value(index));
            Ok(())
        })
    }

    pub(crate) fn read_floats(&self, region: &Region) -> Result<Vec<f64>> {
        let mut stored = Buffer::zeroed(region.len() * self.dtype.size());
        (self.read)(region, &mut stored)?;
        let mut floats = Buffer::zeroed(region.len() * size_of::<f64>());
        convert(self.dtype, &stored, DType::F64, &mut floats)?;
        Ok(elements(&floats).to_vec())
    }

    /// Gives `visit` the whole array in C order.
    pub(crate) fn for_each_piece(
        &self,
        mut visit: impl FnMut(&Region, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Buffer::default();
        Region::whole(&self.shape).pieces(PIECE_BYTES / self.dtype.size()).try_for_each(|piece| {
            let bytes = buffer.reuse(piece.len() * self.dtype.size());
            (self.read)(&piece, bytes)?;
            visit(&piece, bytes)
        })
    }

    pub(crate) fn checksum(&self) -> Result<u32> {
        let mut hasher = crc32fast::Hasher::new();
        self.for_each_piece(|_, bytes| {
            hasher.update(bytes);
            Ok(())
        })?;
        Ok(hasher.finalize())
    }
}
