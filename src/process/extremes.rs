//! Keeping missing values out of minima and maxima.

use super::{Declaration, Finishing, Kernel, Unit};
use crate::array::{Buffer, Element, ElementVisitor, bytes_of, elements};
use crate::error::Result;
use crate::reduce::{Operation, ReductionSpec};
use crate::simd::widely_vectorised;

/// Columns taken at a time, so that their extremes stay in the second-level cache.
const TILE: usize = 8192;

/// A minimum or maximum of an input's rows, in which some values may be missing.
#[derive(Clone)]
pub(super) struct ExtremeOfRows {
    pub reduction: usize,
    pub spec: ReductionSpec,
    /// The reduction that is true where any value has competed.
    pub seen: usize,
    pub input: usize,
    /// The input that tells which of its values are missing.
    pub flags: usize,
}

/// The hooks of a process in whose inputs values may be missing.
pub(super) struct SkippingMissing<'p> {
    pub kernel: Box<dyn Kernel + 'p>,
    /// They reach the hook as NaN.
    pub skips_nan: bool,
    pub of_rows: Vec<ExtremeOfRows>,
}

impl Kernel for SkippingMissing<'_> {
    fn compute(&mut self, unit: &mut Unit<'_>) -> Result<()> {
        unit.skips_nan = self.skips_nan;
        self.kernel.compute(unit)?;
        self.of_rows.iter().try_for_each(|it| it.spec.dtype.dispatch(AddRows(it, unit)))
    }

    fn finish(
        &mut self,
        declared: &Declaration,
        reductions: &[Buffer],
        done: usize,
    ) -> Result<Finishing> {
        self.kernel.finish(declared, reductions, done)
    }
}

struct AddRows<'a, 'u>(&'a ExtremeOfRows, &'a mut Unit<'u>);

impl ElementVisitor for AddRows<'_, '_> {
    type Output = Result<()>;

    fn visit<T: Element>(self) -> Result<()> {
        let Self(ExtremeOfRows { reduction, spec, seen, input, flags }, unit) = self;
        let (values, flags) = (elements::<T>(unit.inputs[*input]), unit.inputs[*flags]);
        let (len, loser) = (spec.len().max(1), spec.operation.identity::<T>());
        let best = unit.lend_contribution(*reduction, &spec.name, loser)?;
        let seen = unit.lend_contribution(*seen, &spec.name, false)?;
        let tiles = best.chunks_mut(TILE * size_of::<T>()).zip(seen.chunks_mut(TILE));
        let mut present = vec![loser; TILE.min(len)];
        for (start, (best, seen)) in (0..).step_by(TILE).zip(tiles) {
            for row in (start..values.len()).step_by(len) {
                let (values, flags) = (&values[row..], &flags[row..]);
                keep_present((values, flags), loser, &mut present, seen);
                spec.operation.combine_all(T::DTYPE, best, bytes_of(&present[..seen.len()]));
            }
        }
        Ok(())
    }
}

/// Copies as many values as `seen` has, with `loser` for those that are missing.
fn keep_present<T: Copy>(
    (values, flags): (&[T], &[u8]),
    loser: T,
    present: &mut [T],
    seen: &mut [u8],
) {
    widely_vectorised(
        #[inline(always)]
        move || {
            for (((own, seen), &value), &flag) in
                present.iter_mut().zip(seen).zip(values).zip(flags)
            {
                *own = if flag == 0 { value } else { loser };
                *seen |= u8::from(flag == 0);
            }
        },
    );
}

/// The elements of a finished extreme of floats for which only missing values have competed.
pub(crate) fn never_beaten(spec: &ReductionSpec, values: &[u8]) -> Vec<bool> {
    struct NeverBeaten<'a>(Operation, &'a [u8]);
    impl ElementVisitor for NeverBeaten<'_> {
        type Output = Vec<bool>;
        fn visit<T: Element>(self) -> Vec<bool> {
            let loser = self.0.identity::<T>();
            elements::<T>(self.1).iter().map(|&value| value == loser).collect()
        }
    }
    spec.dtype.dispatch(NeverBeaten(spec.operation, values))
}
