//! HDF5 inputs.

use std::path::Path;
use std::sync::Arc;

use super::{ArrayInfo, ArrayPath, Source, Span};
use crate::array::{Buffer, DType, Region, unravel};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Plain};

struct Library {
    info: ArrayInfo,
    dataset: hdf5::Dataset,
}

pub(super) fn open(path: &ArrayPath) -> Result<Arc<dyn Source>> {
    let file = h5::open(path.file()).context(|| path)?;
    let name = path.dataset().ok_or_else(|| Error::input(format!("{path}: name a dataset")))?;
    let dataset = file.dataset(name).plain().context(|| path)?;
    let stored = dataset.dtype().and_then(|datatype| datatype.to_descriptor()).plain()?;
    let matches = |&dtype: &DType| {
        h5::datatype(dtype).is_ok_and(|ours| ours.to_descriptor().is_ok_and(|ours| ours == stored))
    };
    let dtype = DType::ALL.iter().copied().find(matches);
    let dtype = dtype.ok_or_else(|| Error::input(format!("{path} holds {stored}, not numbers")))?;
    let info =
        ArrayInfo { path: path.clone(), shape: dataset.shape(), dtype, chunk: dataset.chunk() };
    Ok(Arc::new(Library { info, dataset }))
}

impl Source for Library {
    fn info(&self) -> &ArrayInfo {
        &self.info
    }

    fn read(&self, spans: &[Span], target: &mut [u8], _threads: usize) -> Result<()> {
        if target.is_empty() {
            return Ok(());
        }
        let dtype = self.info.dtype;
        let hull: Region =
            spans.iter().map(|s| s.start..s.start + (s.len - 1) * s.step + 1).collect();
        if hull.len() * dtype.size() == target.len() {
            return h5::read_region(&self.dataset, dtype, &hull, target);
        }
        let mut all = Buffer::zeroed(hull.len() * dtype.size());
        h5::read_region(&self.dataset, dtype, &hull, &mut all)?;
        let shape: Vec<_> = spans.iter().map(|span| span.len).collect();
        for (flat, element) in target.chunks_mut(dtype.size()).enumerate() {
            let index = unravel(flat, &shape);
            let at =
                (0..shape.len()).fold(0, |at, k| at * hull.shape[k] + index[k] * spans[k].step);
            element.copy_from_slice(&all[at * dtype.size()..][..dtype.size()]);
        }
        Ok(())
    }

    fn for_each_file(&self, visit: &mut dyn FnMut(&str, &Path) -> Result<()>) -> Result<()> {
        let file = self.info.path.file();
        visit(&file.file_name().unwrap_or_default().to_string_lossy(), file)
    }
}
