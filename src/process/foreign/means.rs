//! Means, which a foreign hook adds to as a sum and a count.

use ndarray::ArrayView1;
use num_complex::Complex64;
use serde::Deserialize;

use crate::array::{Buffer, DType, Element, elements, elements_mut};
use crate::process::Totals;

/// The numbers of its parts. The count is one for all elements, or one for each.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Mean {
    sum: usize,
    count: usize,
    summary: usize,
    /// That of the sum and of the summary.
    dtype: DType,
}

impl Mean {
    /// Sets its summary, which is missing where nothing was added.
    pub(super) fn finish(&self, totals: &mut Totals<'_>) {
        let (sums, counts) = (&totals.reductions[self.sum], &totals.reductions[self.count]);
        let len = sums.len() / self.dtype.size();
        let counts = ArrayView1::from(elements::<i64>(counts));
        let counts = counts.broadcast(len).expect("one, or one for each");
        let counts = || counts.iter().map(|&count| count as f64);
        totals.summaries[self.summary] = Some(match self.dtype.is_complex() {
            true => divided::<Complex64>(sums, counts()),
            false => divided::<f64>(sums, counts()),
        });
        let missing = || counts().map(|count| count == 0.0);
        totals.missing[self.summary] = missing().any(|is| is).then(|| missing().collect());
    }
}

fn divided<T>(sums: &Buffer, counts: impl Iterator<Item = f64>) -> Buffer
where
    T: Element + std::ops::Div<f64, Output = T>,
{
    let mut means = Buffer::zeroed(sums.len());
    let each = elements_mut::<T>(&mut means).iter_mut().zip(elements::<T>(sums)).zip(counts);
    each.for_each(|((mean, &sum), count)| *mean = sum / count);
    means
}
