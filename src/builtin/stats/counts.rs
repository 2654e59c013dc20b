//! The results of `stats`, and how many values went into each element.

use crate::Element;
use crate::prelude::*;

pub(super) struct StatsResults<T, Mean> {
    pub mean: Summary<Mean, Ix1>,
    pub std: Summary<f64, Ix1>,
    /// The minimum and the maximum.
    pub extremes: [Reduction<T, Ix1>; 2],
    pub gaps: Option<MissingCounts<T>>,
}

/// For an input in which values may be missing.
pub(super) struct MissingCounts<T> {
    pub flags: Input<bool, Ix2>,
    missed: Reduction<u64, Ix1>,
    count: Summary<u64, Ix1>,
    /// In place of the reductions, which hold nonsense where nothing was counted.
    extremes: [Summary<T, Ix1>; 2],
}

impl<T: Element, Mean: Element> StatsResults<T, Mean> {
    pub(super) fn declare(plan: &mut Plan<'_>, input: &Input<T, Ix2>) -> Result<Self> {
        let shape = input.signal_shape();
        let (mean, std) = (plan.summary("mean", shape)?, plan.summary("std", shape)?);
        let describe = |description: crate::Description<'_>, title| {
            description.long_name(title).units_like_input().axes_like_signal().map(drop)
        };
        describe(plan.describe(&mean), "Mean")?;
        describe(plan.describe(&std), "Standard deviation")?;
        let Some(flags) = plan.missing(input) else {
            let (min, max) = (plan.min("min", shape)?, plan.max("max", shape)?);
            describe(plan.describe(&min), "Minimum")?;
            describe(plan.describe(&max), "Maximum")?;
            return Ok(Self { mean, std, extremes: [min, max], gaps: None });
        };
        let (least, most) = (plan.min("least", shape)?, plan.max("most", shape)?);
        let (min, max) = (plan.summary("min", shape)?, plan.summary("max", shape)?);
        let (missed, count) = (plan.sum("missed", shape)?, plan.summary("count", shape)?);
        describe(plan.describe(&min), "Minimum")?;
        describe(plan.describe(&max), "Maximum")?;
        plan.describe(&count).long_name("Values that are not missing").axes_like_signal()?;
        plan.add_rows(&missed, &flags)?;
        plan.hide(&missed);
        plan.hide(&least);
        plan.hide(&most);
        let gaps = Some(MissingCounts { flags, missed, count, extremes: [min, max] });
        Ok(Self { mean, std, extremes: [least, most], gaps })
    }

    /// Sets the results that gaps add, and gives the count for each element.
    pub(super) fn finish_counts<'t>(
        &self,
        totals: &mut Totals<'t>,
    ) -> Result<impl Fn(usize) -> u64 + Copy + use<'t, T, Mean>> {
        let missed = self.gaps.as_ref().and_then(|it| totals.get(&it.missed).to_slice());
        let done = totals.done() as u64;
        let count = move |at: usize| done - missed.map_or(0, |missed| missed[at]);
        let (Some(gaps), Some(missed)) = (&self.gaps, missed) else { return Ok(count) };
        totals
            .summary(&gaps.count)?
            .zip_mut_with(&aview1(missed), |it, missed| *it = done - missed);
        let is_empty = Vec::from_iter(missed.iter().map(|&missed| missed == done));
        for (found, extreme) in self.extremes.iter().zip(&gaps.extremes) {
            totals.put(extreme, totals.get(found))?;
            totals.mark_missing(extreme, aview1(&is_empty))?;
        }
        Ok(count)
    }
}
