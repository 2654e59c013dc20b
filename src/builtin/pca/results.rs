//! The results of `pca`.

use std::ops::Range;

use super::block::{Block, BlockSpace, panels};
use super::search::Search;
use super::sizes::Sizes;
use crate::prelude::*;

pub(super) struct PcaResults {
    /// To store them in a pass that has none would cost more than its sums.
    pub scores: Option<Output<f64, Ix2>>,
    space: BlockSpace,
    components: Summary<f64, Ix1>,
    singular_values: Summary<f64, Ix1>,
    mean: Summary<f64, Ix1>,
    ratios: Summary<f64, Ix1>,
}

impl PcaResults {
    pub(super) fn declare(
        plan: &mut Plan<'_>,
        (sizes, space): (Sizes, &BlockSpace),
        signal: &[usize],
        has_scores: bool,
    ) -> Result<Self> {
        let count = sizes.components;
        let shape = [&[count], signal].concat();
        let results = Self {
            space: space.clone(),
            scores: has_scores.then(|| plan.output("scores", [count])).transpose()?,
            components: match sizes.is_on_disk() {
                true => plan.large_summary("components", shape)?,
                false => plan.summary("components", shape)?,
            },
            singular_values: plan.summary("singular_values", [count])?,
            mean: plan.summary("mean", signal)?,
            ratios: plan.summary("explained_variance_ratio", [count])?,
        };
        let axis = || Coordinate::new("component").values((0..count).map(|at| at as f64));
        if let Some(scores) = &results.scores {
            plan.describe(scores).long_name("Scores").axis(0, axis())?;
        }
        let components = plan.describe(&results.components).long_name("Principal components");
        components.axis(0, axis())?.axes_like_signal()?;
        plan.describe(&results.singular_values).long_name("Singular values").axis(0, axis())?;
        plan.describe(&results.mean).long_name("Mean").units_like_input().axes_like_signal()?;
        plan.describe(&results.ratios).long_name("Share of the variance").axis(0, axis())?;
        Ok(results)
    }

    /// `squares` is the sum of those of all scaled values.
    pub(super) fn put(&self, totals: &mut Totals<'_>, search: &Search, squares: f64) -> Result<()> {
        let (Search { channels, model, progress, .. }, values) =
            (search, aview1(&search.progress.values));
        totals.put(&self.singular_values, values.mapv(|value| value.sqrt() / progress.unit))?;
        let ratio = |value| if squares > 0.0 { value / squares } else { 0.0 };
        totals.put(&self.ratios, values.mapv(ratio))?;

        let is_known = || channels.means().iter().map(|mean| !mean.is_nan());
        let mut mean = totals.summary(&self.mean)?;
        for ((to, &centre), is_known) in mean.iter_mut().zip(channels.centres()).zip(is_known()) {
            *to = if is_known { centre } else { f64::NAN };
        }
        self.put_components(totals, model.count(), |columns| {
            let mut part = model.part(columns.clone())?.into_owned();
            let own = channels.means()[columns.clone()].iter().zip(&channels.scales()[columns]);
            for mut vector in part.rows_mut() {
                for (value, (mean, &scale)) in vector.iter_mut().zip(own.clone()) {
                    *value = match (mean.is_nan(), scale > 0.0) {
                        (true, _) => f64::NAN,
                        (false, false) => 0.0,
                        (false, true) => *value * (progress.unit / scale),
                    };
                }
            }
            Ok(part)
        })
    }

    fn put_components(
        &self,
        totals: &mut Totals<'_>,
        count: usize,
        part: impl Fn(Range<usize>) -> Result<Array2<f64>>,
    ) -> Result<()> {
        let mut components = self.space.zeros(count)?;
        for columns in panels(self.space.len) {
            components.set_part(columns.clone(), part(columns)?.view())?;
        }
        match components {
            Block::Held(all) => totals.put(&self.components, all.flatten().view()),
            Block::Stored(all, _) => totals.put_large(&self.components, &all),
        }
    }

    /// For a job in which no position has a value.
    pub(super) fn put_nothing(&self, totals: &mut Totals<'_>, sizes: Sizes) -> Result<()> {
        let nothing = |columns: Range<usize>| {
            Ok(Array2::from_elem((sizes.components, columns.len()), f64::NAN))
        };
        self.put_components(totals, sizes.components, nothing)?;
        let held = (!sizes.is_on_disk()).then_some(&self.components);
        for summary in held.into_iter().chain([&self.singular_values, &self.mean, &self.ratios]) {
            let mut values = totals.summary(summary)?;
            values.fill(f64::NAN);
            let missing = vec![true; values.len()];
            totals.mark_missing(summary, aview1(&missing))?;
        }
        Ok(())
    }
}
