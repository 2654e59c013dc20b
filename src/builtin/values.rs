//! Parsing flags, wording messages and binning values, for several processes.

use std::ops::Range;

use crate::builtin::names::BINS;
use crate::prelude::*;

const MAX_BINS: usize = 1 << 24;

/// Parses numbers with commas between.
pub(super) fn finite_numbers<const COUNT: usize>(text: &str) -> Result<[f64; COUNT], String> {
    let number = |part: &str| part.trim().parse().ok().filter(|it: &f64| it.is_finite());
    let numbers = text.split(',').map(number).collect::<Option<Vec<_>>>();
    let numbers = numbers.and_then(|all| all.try_into().ok());
    numbers.ok_or_else(|| format!("expected {COUNT} numbers with commas between"))
}

/// A shape as NumPy prints it: `(3, 4)`, `(3,)`.
pub(super) fn shape_text(shape: &[usize]) -> String {
    match shape {
        [len] => format!("({len},)"),
        _ => format!("({})", Vec::from_iter(shape.iter().map(usize::to_string)).join(", ")),
    }
}

/// Bins of one width, as `numpy.histogram` has them: the last also holds its upper edge.
pub(super) struct EvenBins {
    pub edges: Vec<f64>,
    per_unit: f64,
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
        let step = (range.end - range.start) / count as f64;
        let edges = (0..count).map(|bin| bin as f64 * step + range.start).chain([range.end]);
        Ok(Self { edges: edges.collect(), per_unit: 1.0 / step })
    }

    pub(super) fn centres(&self) -> impl Iterator<Item = f64> {
        self.edges.windows(2).map(|edges| (edges[0] + edges[1]) / 2.0)
    }

    /// `None` for a value outside them, or NaN.
    #[inline]
    pub(super) fn of(&self, value: f64) -> Option<usize> {
        let (edges, last) = (&self.edges, self.edges.len() - 2);
        if !(edges[0]..=edges[last + 1]).contains(&value) {
            return None;
        }
        // The guess may be off by its rounding, and the edges decide.
        let mut bin = (((value - edges[0]) * self.per_unit) as usize).min(last);
        while value < edges[bin] {
            bin -= 1;
        }
        while bin < last && value >= edges[bin + 1] {
            bin += 1;
        }
        Some(bin)
    }
}
