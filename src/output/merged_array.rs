//! Reading an array of a merged file, whatever its format and its compression.

use std::path::Path;
use std::sync::Arc;

use super::Total;
use crate::array::{Buffer, Chunking, DType, Region, convert, shape_text};
use crate::error::{Error, Result};
use crate::source::{self, ArrayPath, Source, Span};

const PIECE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct MergedArray(pub Arc<dyn Source>);

impl MergedArray {
    pub(crate) fn open(file: &Path, path: &str) -> Result<Self> {
        source::open(&ArrayPath::new(file, path)).map(Self)
    }

    /// Refuses an array of another type or shape than the file's record says.
    pub(crate) fn open_as(file: &Path, expected: &Total) -> Result<Self> {
        let array = Self::open(file, &expected.path)?;
        let found = array.0.info();
        if (found.dtype, &found.shape) == (expected.dtype, &expected.shape) {
            return Ok(array);
        }
        let (path, shape) = (&expected.path, shape_text(&found.shape));
        Err(Error::io(format!("/{path} has been changed to {} of shape {shape}", found.dtype)))
    }

    /// Its chunks; single elements if it has none.
    pub(crate) fn chunking(&self) -> Chunking {
        let info = self.0.info();
        Chunking::new(&info.shape, info.chunk.clone().unwrap_or(vec![1; info.shape.len()]))
    }

    pub(crate) fn read<'b>(&self, region: &Region, buffer: &'b mut Buffer) -> Result<&'b [u8]> {
        let target = buffer.reuse(region.len() * self.0.info().dtype.size());
        if !target.is_empty() {
            self.read_spans(&Span::all_of(region), target)?;
        }
        Ok(target)
    }

    pub(crate) fn read_spans(&self, spans: &[Span], target: &mut [u8]) -> Result<()> {
        self.0.read(spans, target, 1)
    }

    /// All of its values, unless they are complex.
    pub(crate) fn real_values(&self) -> Result<Option<Vec<f64>>> {
        let (info, mut buffer) = (self.0.info(), Buffer::default());
        let whole = Region::whole(&info.shape);
        let (stored, mut values) = (self.read(&whole, &mut buffer)?, vec![0.0; whole.len()]);
        let converted =
            convert(info.dtype, stored, DType::F64, bytemuck::cast_slice_mut(&mut values));
        Ok(converted.ok().map(|()| values))
    }

    /// Gives `visit` all of its bytes, in C order.
    pub(crate) fn for_each_piece(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (info, mut buffer) = (self.0.info(), Buffer::default());
        let mut pieces = Region::whole(&info.shape).pieces(PIECE_BYTES / info.dtype.size());
        pieces.try_for_each(|piece| visit(self.read(&piece, &mut buffer)?))
    }
}
