//! An array in memory, as a source.

use std::path::Path;

use ndarray::{ArrayD, Slice};

use crate::array::{Element, elements_mut};
use crate::error::Result;
use crate::source::input::SourceMetadata;
use crate::source::{ArrayInfo, ArrayPath, Source, Span};

pub(crate) struct MemorySource<T> {
    info: ArrayInfo,
    values: ArrayD<T>,
    about: SourceMetadata,
}

impl<T: Element> MemorySource<T> {
    pub(crate) fn new(path: ArrayPath, values: ArrayD<T>, chunk: Option<Vec<usize>>) -> Self {
        Self {
            info: ArrayInfo { path, shape: values.shape().to_vec(), dtype: T::DTYPE, chunk },
            values,
            about: SourceMetadata::default(),
        }
    }
}

impl<T: Element> Source for MemorySource<T> {
    fn info(&self) -> &ArrayInfo {
        &self.info
    }

    fn read(&self, spans: &[Span], target: &mut [u8], _threads: usize) -> Result<()> {
        let picked = self.values.slice_each_axis(|axis| {
            let Span { start, step, len } = spans[axis.axis.index()];
            Slice::from(start..(start + len * step).min(axis.len)).step_by(step as isize)
        });
        elements_mut::<T>(target).iter_mut().zip(picked).for_each(|(slot, &value)| *slot = value);
        Ok(())
    }

    fn about(&self) -> &SourceMetadata {
        &self.about
    }

    fn for_each_file(&self, _visit: &mut dyn FnMut(&str, &Path) -> Result<()>) -> Result<()> {
        Ok(())
    }
}
