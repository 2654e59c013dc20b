//! A pass that finds the least and the greatest finite value, and hands them on.

use super::even_bins::Binnable;
use super::typed::{Hooks, State};
use crate::prelude::*;
use crate::simd::widely_vectorised;

/// The name of what is handed on. With no finite value, the ends are not finite either.
pub(super) const ENDS: &str = "ends";
const LANES: usize = 32;

struct FiniteRange<F> {
    values: Input<F, Ix2>,
    least: Reduction<f64, Ix0>,
    greatest: Reduction<f64, Ix0>,
}

pub(super) fn declare<F: Binnable>(plan: &mut Plan<'_>) -> Result<State> {
    let values: Input<F, Ix2> = plan.positions()?;
    let (least, greatest) = (plan.min("least", [])?, plan.max("greatest", [])?);
    plan.hide(&least);
    plan.hide(&greatest);
    Ok(State::new(FiniteRange { values, least, greatest }))
}

impl<F: Binnable> Hooks for FiniteRange<F> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        let values = unit.get_slice(&self.values);
        let (least, greatest) = widely_vectorised(
            #[inline(always)]
            || {
                let (mut least, mut greatest) =
                    ([F::infinity(); LANES], [F::neg_infinity(); LANES]);
                let (whole, rest) = values.as_chunks::<LANES>();
                let mut last = [F::nan(); LANES];
                last[..rest.len()].copy_from_slice(rest);
                for part in [whole, &[last]] {
                    for values in part {
                        for at in 0..LANES {
                            let value = if values[at].is_finite() { values[at] } else { F::nan() };
                            least[at] = if value < least[at] { value } else { least[at] };
                            greatest[at] = if value > greatest[at] { value } else { greatest[at] };
                        }
                    }
                }
                (least, greatest)
            },
        );
        unit.add(&self.least, arr0(least.into_iter().fold(F::infinity(), F::min).as_()))?;
        unit.add(&self.greatest, arr0(greatest.into_iter().fold(F::neg_infinity(), F::max).as_()))
    }

    fn finish(&mut self, totals: &mut Totals<'_>) -> Result<()> {
        let ends = [totals.get(&self.least)[()], totals.get(&self.greatest)[()]];
        totals.another_pass()?.hand_on(ENDS, aview1(&ends));
        Ok(())
    }
}
