//! An array that is read or computed a box at a time, so that its size costs no memory.

use std::sync::Arc;

use ndarray::ArrayD;

use super::{Buffer, DType, Element, Region, convert, elements, elements_mut};
use crate::error::Result;

const PIECE_BYTES: usize = 1 << 20;

type Read = dyn Fn(&Region, &mut [u8]) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct LazyArray {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The most that a read allocates for decoding.
    pub scratch_bytes: usize,
    read: Arc<Read>,
}

impl LazyArray {
    /// `read` fills a buffer with a box, in C order.
    pub(crate) fn new(
        dtype: DType,
        shape: Vec<usize>,
        read: impl Fn(&Region, &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { dtype, shape, scratch_bytes: 0, read: Arc::new(read) }
    }

    /// An array whose `read` takes from this one. It has the same type, unless it is given one.
    pub(crate) fn derive(
        self,
        dtype: Option<DType>,
        shape: Vec<usize>,
        read: impl Fn(&Self, &Region, &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (dtype, scratch_bytes) = (dtype.unwrap_or(self.dtype), self.scratch_bytes);
        let read = move |region: &Region, target: &mut [u8]| read(&self, region, target);
        Self { scratch_bytes, ..Self::new(dtype, shape, read) }
    }

    pub(crate) fn of_values<T: Element>(values: ArrayD<T>) -> Self {
        Self::new(T::DTYPE, values.shape().to_vec(), move |region, target| {
            let part = values.slice_each_axis(|it| region.range(it.axis.index()).into());
            elements_mut(target).iter_mut().zip(part).for_each(|(slot, &value)| *slot = value);
            Ok(())
        })
    }

    pub(crate) fn read(&self, region: &Region, target: &mut [u8]) -> Result<()> {
        if region.len() == 0 { Ok(()) } else { (self.read)(region, target) }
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
        self.read(region, &mut stored)?;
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
            self.read(&piece, bytes)?;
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
