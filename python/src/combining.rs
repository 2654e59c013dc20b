//! Adding an array to a unit's contribution in one pass, where NumPy takes one for each step.

use std::ops::Add;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shardwise::simd::vectorised;

use crate::crossing::{elements_of, elements_of_own};
use crate::numbers::Number;

/// So many values stay in the nearest cache from one loop to the next.
const BLOCK: usize = 2048;

/// Its arrays are flat and aligned, have one length, do not overlap, and have bools as `uint8`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Addition<'py> {
    operation: String,
    so_far: Bound<'py, PyAny>,
    values: Bound<'py, PyAny>,
    /// `so_far` holds nothing yet.
    is_first: bool,
    /// With this, a NaN is left out, and is noted here.
    gaps: Option<PyBuffer<u8>>,
    /// Where any value has competed.
    seen: Option<PyBuffer<u8>>,
}

/// `types` are NumPy's, of the contribution and of the values.
#[pyfunction]
pub(crate) fn combine(types: &str, addition: Addition<'_>) -> PyResult<()> {
    match types {
        "f8f8" => addition.of::<f64, f64>(),
        "f8f4" => addition.of::<f64, f32>(),
        "f4f4" => addition.of::<f32, f32>(),
        "u8u1" => addition.of::<u64, u8>(),
        "u8u2" => addition.of::<u64, u16>(),
        "u8u4" => addition.of::<u64, u32>(),
        "i8i2" => addition.of::<i64, i16>(),
        "i8i4" => addition.of::<i64, i32>(),
        _ => Err(PyValueError::new_err(format!("{types} cannot be combined"))),
    }
}

impl Addition<'_> {
    fn of<T: Number + From<V> + Add<Output = T>, V: Number>(self) -> PyResult<()> {
        // Only a float is ever left out.
        let blank = |value| T::from_float(value, false).unwrap_or_default();
        let better = |wins: bool, best, it: T| if wins | it.is_nan() { it } else { best };
        match self.operation.as_str() {
            "sum" => self.apply::<T, V>(blank(0.0), |sum, it| sum + it),
            "min" => {
                self.apply::<T, V>(blank(f64::INFINITY), |best, it| better(it < best, best, it))
            }
            _ => {
                self.apply::<T, V>(blank(f64::NEG_INFINITY), |best, it| better(it > best, best, it))
            }
        }
    }

    /// `blank` takes the place of what is left out.
    fn apply<T: Number + From<V>, V: Number>(
        mut self,
        blank: T,
        operation: impl Fn(T, T) -> T + Copy,
    ) -> PyResult<()> {
        let (mut so_far, values) = (self.so_far.extract()?, self.values.extract()?);
        let (so_far, values) = (elements_of_own::<T>(&mut so_far)?, elements_of::<V>(&values)?);
        let mut gaps = self.gaps.as_mut().map(elements_of_own).transpose()?;
        let mut seen = self.seen.as_mut().map(elements_of_own).transpose()?;
        let (skips_nan, is_first) = (gaps.is_some(), self.is_first);
        let is_gap = move |it: V| skips_nan & it.is_nan();
        let term = move |it: V| if is_gap(it) { blank } else { it.into() };
        vectorised(
            #[inline(always)]
            move || {
                for (start, values) in (0..).step_by(BLOCK).zip(values.chunks(BLOCK)) {
                    match is_first {
                        true => update(&mut so_far[start..], values, move |_, it| term(it)),
                        false => update(&mut so_far[start..], values, move |old, it| {
                            operation(old, term(it))
                        }),
                    }
                    if let Some(gaps) = &mut gaps {
                        update(&mut gaps[start..], values, |old, it| old | u8::from(it.is_nan()));
                    }
                    if let Some(seen) = &mut seen {
                        update(&mut seen[start..], values, move |old, it| {
                            old | u8::from(!is_gap(it))
                        });
                    }
                }
            },
        );
        Ok(())
    }
}

#[inline(always)]
fn update<T: Copy, V: Copy>(targets: &mut [T], values: &[V], new: impl Fn(T, V) -> T) {
    for (target, &value) in targets.iter_mut().zip(values) {
        *target = new(*target, value);
    }
}
