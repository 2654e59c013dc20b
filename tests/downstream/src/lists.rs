//! Ragged results and locations, which the second release added.

use shardwise::prelude::*;
use shardwise::{Location, RaggedOutput};

#[derive(serde::Serialize)]
pub struct Positive;

impl Process for Positive {
    const NAME: &'static str = "positive";
    type State =
        (Input<f32, Ix2>, RaggedOutput<f32, Ix1>, [Location<f32, Ix1>; 2], Summary<i64, Ix0>);

    fn setup(&self, plan: &mut Plan<'_>) -> Result<Self::State> {
        let spectra: Input<f32, Ix2> = plan.positions()?;
        let (positive, shape) = (plan.ragged("positive", [])?, spectra.signal_shape());
        plan.ragged_limit(1 << 20);
        plan.describe(&positive).units("counts");
        let locations = [plan.argmin("low_at", shape)?, plan.argmax("high_at", shape)?];
        plan.describe(&locations[0]).axes_like_signal()?;
        Ok((spectra, positive, locations, plan.summary("unlocated", [])?))
    }

    fn unit_computation(&self, state: &mut Self::State, unit: &mut Unit<'_>) -> Result<()> {
        for (row, spectrum) in unit.get(&state.0).outer_iter().enumerate() {
            let positive: Vec<_> = spectrum.iter().copied().filter(|&it| it > 0.0).collect();
            unit.append(&state.1, row, positive)?;
            state.2.iter().try_for_each(|location| unit.offer(location, row, spectrum))?;
        }
        Ok(())
    }

    fn finish(&self, state: &mut Self::State, totals: &mut Totals<'_>) -> Result<()> {
        let low_at: ArrayViewD<'_, i64> = totals.location(&state.2[0]);
        totals.put(&state.3, low_at.iter().filter(|&&it| it < 0).count() as i64)
    }
}
