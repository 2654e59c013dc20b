//! Bins of one width, as `numpy.histogram` has them: the last also holds its upper edge.

use std::ops::Range;

use num_traits::{AsPrimitive, Float};

use crate::Element;
use crate::builtin::names::BINS;
use crate::prelude::*;
use crate::simd::widely_vectorised;

const MAX_BINS: usize = 1 << 24;

pub(super) struct EvenBins {
    /// A process may round them.
    pub edges: Vec<f64>,
    start: f64,
    step: f64,
    /// Each operation that made the edges was rounded to the values' type.
    is_narrow: bool,
}

impl EvenBins {
    pub(super) fn new(plan: &mut Plan<'_>, count: usize, range: Range<f64>) -> Result<Self> {
        if !(1..=MAX_BINS).contains(&count) {
            return Err(Error::usage(format!(
                "{count} bins are not from 1 to {MAX_BINS}; see {BINS}"
            )));
        }
        // Enough for the edges, the axis and what a process keeps for each bin.
        plan.reserve_memory(count * 8 * size_of::<f64>());
        Ok(Self::of_range(count, range))
    }

    fn of_range(count: usize, Range { start, end }: Range<f64>) -> Self {
        let step = (end - start) / count as f64;
        let edges = (0..count).map(|bin| bin as f64 * step + start).chain([end]);
        Self { edges: edges.collect(), start, step, is_narrow: false }
    }

    /// Makes the edges again, with each operation rounded, unless that leaves a bin empty.
    pub(super) fn narrow(&mut self, round: fn(f64) -> f64) {
        let (count, start) = (self.count(), self.start);
        let step = round(round(self.edges[count] - start) / round(count as f64));
        let lower = (0..count).map(|bin| round(round(round(bin as f64) * step) + start));
        let edges = Vec::from_iter(lower.chain([self.edges[count]]));
        if edges.is_sorted_by(|low, high| low < high) {
            *self = Self { edges, start, step, is_narrow: true };
        }
    }

    pub(super) fn count(&self) -> usize {
        self.edges.len() - 1
    }

    pub(super) fn centres(&self) -> impl Iterator<Item = f64> {
        self.edges.windows(2).map(|edges| (edges[0] + edges[1]) / 2.0)
    }

    /// The number of bins stands for a value outside them, or NaN.
    fn bin_of(&self, value: f64) -> usize {
        let (edges, last) = (&self.edges, self.count() - 1);
        if !(edges[0]..=edges[last + 1]).contains(&value) {
            return last + 1;
        }
        // The guess may be off by its rounding, and the edges decide.
        let mut bin = (((value - edges[0]) / self.step) as usize).min(last);
        while value < edges[bin] {
            bin -= 1;
        }
        while bin < last && value >= edges[bin + 1] {
            bin += 1;
        }
        bin
    }

    /// `None` unless it gives every value of `F` its true bin. The nearest edge never falls as a
    /// value rises, so it is enough that the formula is right at every edge.
    pub(super) fn formula<F: Binnable>(&self) -> Option<BinFormula<F>> {
        let (count, edges) = (self.count(), &self.edges);
        let formula = BinFormula {
            ends: [edges[0], edges[count]].map(F::rounded),
            per_unit: F::rounded(1.0 / self.step),
            count: count as u32,
            start: self.start,
            step: self.step,
            is_narrow: self.is_narrow,
        };
        let is_right = |bin: u32| {
            let edge = formula.edge(bin);
            edge.as_() == edges[bin as usize] && formula.nearest_edge(edge) == bin
        };
        let has_true_end = formula.ends[1].as_() == edges[count];
        let is_finite = formula.per_unit.is_finite();
        (has_true_end && is_finite && (0..count as u32).all(is_right)).then_some(formula)
    }

    /// Sets each value's bin, or the number of bins for one outside them or NaN.
    #[inline(always)]
    pub(super) fn find<F: Binnable>(
        &self,
        formula: Option<BinFormula<F>>,
        values: &[F],
        bins: &mut [u32],
    ) {
        let all = bins.iter_mut().zip(values);
        match formula {
            Some(formula) => widely_vectorised(
                #[inline(always)]
                move || {
                    for (bin, &value) in all {
                        *bin = formula.bin_of(value);
                    }
                },
            ),
            None => all.for_each(|(bin, value)| *bin = self.bin_of(value.as_()) as u32),
        }
    }
}

/// Finds bins with no table and no branch, so that vector instructions can.
#[derive(Clone, Copy)]
pub(super) struct BinFormula<F> {
    ends: [F; 2],
    per_unit: F,
    count: u32,
    start: f64,
    step: f64,
    is_narrow: bool,
}

impl<F: Binnable> BinFormula<F> {
    #[inline(always)]
    fn edge(&self, bin: u32) -> F {
        let bin = f64::from(bin as i32);
        match self.is_narrow {
            true => F::rounded(bin) * F::rounded(self.step) + self.ends[0],
            false => F::rounded(bin * self.step + self.start),
        }
    }

    /// Of the bins' lower edges.
    #[inline(always)]
    fn nearest_edge(&self, value: F) -> u32 {
        let (place, last) = ((value - self.ends[0]) * self.per_unit, self.count - 1);
        let last = F::rounded(last.into());
        (if place < last { place } else { last }).nearest_whole()
    }

    #[inline(always)]
    fn bin_of(&self, value: F) -> u32 {
        let nearest = self.nearest_edge(value);
        let bin = nearest.wrapping_sub(u32::from(value < self.edge(nearest)));
        if (value >= self.ends[0]) & (value <= self.ends[1]) { bin } else { self.count }
    }
}

pub(super) trait Binnable: Element + Float + AsPrimitive<f64> {
    fn rounded(value: f64) -> Self;
    /// Of a small number that is not negative.
    fn nearest_whole(self) -> u32;
}

macro_rules! binnable {
    ($($float:ty),*) => {$(
        impl Binnable for $float {
            #[inline(always)]
            fn rounded(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn nearest_whole(self) -> u32 {
                // From here on, a float's last bit counts 1.
                const WHOLE: $float = 1.0 / <$float>::EPSILON;
                (self + WHOLE).to_bits().wrapping_sub(WHOLE.to_bits()) as u32
            }
        }
    )*};
}
binnable!(f32, f64);

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether there was a formula to check.
    fn check<F: Binnable>(bins: &EvenBins, beside: fn(F) -> [F; 3]) -> bool {
        let Some(formula) = bins.formula::<F>() else { return false };
        let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];
        let values = bins.edges.iter().copied().chain(bins.centres()).chain(special);
        let values = Vec::from_iter(values.map(F::rounded).flat_map(beside));
        let (mut found, mut expected) = (vec![0; values.len()], vec![0; values.len()]);
        bins.find(Some(formula), &values, &mut found);
        bins.find(None, &values, &mut expected);
        assert_eq!(found, expected, "{:?}", bins.edges);
        true
    }

    #[test]
    fn the_formula_gives_the_bins_that_the_edges_do() {
        let (mut rng, mut checked) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let start = (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-3..6));
            let end = start + rng.f64() * 10_f64.powi(rng.i32(-3..6));
            let mut bins = EvenBins::of_range(rng.usize(1..300), start..end);
            checked += usize::from(check::<f64>(&bins, |it| [it.next_down(), it, it.next_up()]));
            bins.edges.iter_mut().for_each(|edge| *edge = f64::from(*edge as f32));
            checked += usize::from(check::<f32>(&bins, |it| [it.next_down(), it, it.next_up()]));
        }
        assert!((450..600).contains(&checked), "{checked}");
    }
}
