//! What the `finish` hook reads and writes.

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::handles::check_shape;
use super::values::copy_values;
use super::{NextPass, Reduction, Summary, Values};
use crate::array::{Buffer, Element, elements, elements_mut};
use crate::error::Result;
use crate::source::LargeBytes;

/// A summary as `finish` has left it.
pub(crate) struct Summarised {
    /// If it is `large`, only a sample.
    pub values: Buffer,
    pub large: Option<LargeBytes>,
    pub missing: Option<Vec<bool>>,
}

/// What the `finish` hooks of a job's steps have left.
#[derive(Default)]
pub(crate) struct Finishing {
    /// They are all there unless another pass follows.
    pub summaries: Vec<Summarised>,
    pub next_passes: Vec<NextPass>,
}

/// The finished reductions, for [`Process::finish`](super::Process::finish).
pub struct Totals<'t> {
    pub(super) reductions: &'t [Buffer],
    pub(super) summaries: Vec<Option<Buffer>>,
    /// By summary, the values if they are on disk.
    pub(super) large: Vec<Option<LargeBytes>>,
    /// By summary, the elements that have no value.
    pub(super) missing: Vec<Option<Vec<bool>>>,
    pub(super) done: usize,
    pub(super) step_with_passes: Option<usize>,
    pub(super) next_pass: Option<NextPass>,
}

impl<'t> Totals<'t> {
    /// The number of positions, or blocks, that were computed: not masked and not failed.
    pub fn done(&self) -> usize {
        self.done
    }

    /// A reduction over the whole job.
    pub fn get<T: Element, D: Dimension>(
        &self,
        reduction: &Reduction<T, D>,
    ) -> ArrayView<'t, T, D> {
        let values = elements(&self.reductions[reduction.index]);
        ArrayView::from_shape(reduction.dim.clone(), values).expect("a handle from this plan")
    }

    /// Sets a summary. The hook must set every one.
    pub fn put<T: Element, D: Dimension>(
        &mut self,
        summary: &Summary<T, D>,
        values: impl Values<T, D>,
    ) -> Result<()> {
        let values = values.viewed();
        check_shape(&summary.name, values.shape(), summary.dim.slice())?;
        copy_values(&values, self.summary(summary)?.into_slice().expect("it is in C order"));
        Ok(())
    }

    /// Says which elements of a summary have no value. Whatever they hold, the merged files get a
    /// mark in their place, which readers take as missing.
    pub fn mark_missing<T, D: Dimension>(
        &mut self,
        summary: &Summary<T, D>,
        missing: impl Values<bool, D>,
    ) -> Result<()> {
        let missing = missing.viewed();
        check_shape(&summary.name, missing.shape(), summary.dim.slice())?;
        let missing =
            missing.as_slice().map_or_else(|| missing.iter().copied().collect(), Vec::from);
        self.missing[summary.index] = missing.contains(&true).then_some(missing);
        Ok(())
    }

    /// Lends a summary to write in place, which spares a large one a copy. It starts as zeros, or
    /// as it was last set.
    pub fn summary<T: Element, D: Dimension>(
        &mut self,
        summary: &Summary<T, D>,
    ) -> Result<ArrayViewMut<'_, T, D>> {
        let zeros = || Buffer::zeroed(summary.dim.size() * size_of::<T>());
        if let Some(large) = self.large[summary.index].take() {
            self.summaries[summary.index] = Some(large.to_buffer()?);
        }
        let bytes = self.summaries[summary.index].get_or_insert_with(zeros);
        Ok(ArrayViewMut::from_shape(summary.dim.clone(), elements_mut(bytes))?)
    }
}
