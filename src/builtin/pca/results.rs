//! The results of `pca`.

use super::search::Search;
use crate::prelude::*;

pub(super) struct PcaResults {
    /// To store them in a pass that has none would cost more than its sums.
    pub scores: Option<Output<f64, Ix2>>,
    components: Summary<f64, Ix1>,
    singular_values: Summary<f64, Ix1>,
    mean: Summary<f64, Ix1>,
    ratios: Summary<f64, Ix1>,
}

impl PcaResults {
    pub(super) fn declare(
        plan: &mut Plan<'_>,
        count: usize,
        signal: &[usize],
        has_scores: bool,
    ) -> Result<Self> {
        let results = Self {
            scores: has_scores.then(|| plan.output("scores", [count])).transpose()?,
            components: plan.summary("components", [&[count], signal].concat())?,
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
        let mut components =
            totals.summary(&self.components)?.into_shape_with_order(model.dim())?;
        for (mut component, vector) in components.rows_mut().into_iter().zip(model.rows()) {
            let scaled = vector.iter().zip(channels.scales()).zip(is_known());
            for (to, ((value, &scale), is_known)) in component.iter_mut().zip(scaled) {
                *to = match (is_known, scale > 0.0) {
                    (false, _) => f64::NAN,
                    (true, false) => 0.0,
                    (true, true) => value * (progress.unit / scale),
                };
            }
        }
        Ok(())
    }

    /// For a job in which no position has a value.
    pub(super) fn put_nothing(&self, totals: &mut Totals<'_>) -> Result<()> {
        for summary in [&self.components, &self.singular_values, &self.mean, &self.ratios] {
            let mut values = totals.summary(summary)?;
            values.fill(f64::NAN);
            let missing = vec![true; values.len()];
            totals.mark_missing(summary, aview1(&missing))?;
        }
        Ok(())
    }
}
