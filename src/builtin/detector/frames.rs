//! The input of a process that multiplies frames by a matrix.

use super::matrix::{BUILDING_BYTES, Matrix, moments};
use crate::DType;
use crate::builtin::names::SIGNAL_AXES;
use crate::builtin::values::shape_text;
use crate::prelude::*;

/// The size of a usual unit, and the most that one may grow to for a matrix that prefers groups.
const UNIT_BYTES: usize = 1 << 20;
const GROUP_BYTES: usize = 160 << 20;

macro_rules! frames {
    ($($variant:ident($pixel:ty) for $stored:pat,)*) => {
        /// Missing values are 0.
        enum Pixels {
            $($variant(Input<$pixel, Ix2>),)*
        }

        impl Frames {
            /// `wants_gaps` also asks which pixels are missing.
            pub(super) fn declare(plan: &mut Plan<'_>, wants_gaps: bool) -> Result<Self> {
                plan.physical_values()?;
                plan.missing_as_zero();
                match plan.stored_type()? {
                    $($stored => Self::new::<$pixel>(plan, wants_gaps, Pixels::$variant),)*
                }
            }

            /// Fills `products` with those of all the unit's frames.
            pub(super) fn multiply(&self, unit: &Unit<'_>, by: &Matrix, products: &mut [f64]) {
                match &self.pixels {
                    $(Pixels::$variant(input) => by.multiply(unit.get_slice(input), products),)*
                }
            }

            /// Of one frame, which has two axes.
            pub(super) fn moments(&self, unit: &Unit<'_>, row: usize) -> [f64; 3] {
                let (ys, xs) = (&self.indices[0], &self.indices[1]);
                match &self.pixels {
                    $(Pixels::$variant(input) => {
                        moments(&unit.get_slice(input)[row * self.len..][..self.len], ys, xs)
                    })*
                }
            }
        }
    };
}

frames! {
    U8(u8) for DType::U8 | DType::Bool,
    U16(u16) for DType::U16,
    U32(u32) for DType::U32,
    I16(i16) for DType::I8 | DType::I16,
    I32(i32) for DType::I32,
    F32(f32) for DType::F16 | DType::F32,
    F64(f64) for _,
}

pub(super) struct Frames {
    pixels: Pixels,
    pub gaps: Option<Input<bool, Ix2>>,
    pub shape: Vec<usize>,
    pub len: usize,
    /// For each signal axis, the index on the detector of each selected pixel.
    indices: Vec<Vec<f64>>,
}

impl Frames {
    fn new<P: crate::Element>(
        plan: &mut Plan<'_>,
        wants_gaps: bool,
        wrap: fn(Input<P, Ix2>) -> Pixels,
    ) -> Result<Self> {
        let input = plan.positions()?;
        let (shape, len) = (input.signal_shape().to_vec(), input.signal_len());
        if u32::try_from(len).is_err() {
            return Err(Error::input(format!("a frame has {len} pixels, past the limit of 2^32")));
        }
        let indices = input.signal_axes().iter();
        let indices = indices.map(|&axis| input.stored_indices(axis).map(|at| at as f64).collect());
        let gaps = if wants_gaps { plan.missing(&input) } else { None };
        Ok(Self { indices: indices.collect(), pixels: wrap(input), gaps, shape, len })
    }

    /// The detector's rows and columns that are selected. `who` needs them.
    pub(super) fn rows_and_columns(&self, who: &str) -> Result<[&[f64]; 2]> {
        match &self.indices[..] {
            [ys, xs] => Ok([ys, xs]),
            _ => Err(Error::input(format!(
                "{who} needs frames of two axes, and these have shape {}; see {SIGNAL_AXES}",
                shape_text(&self.shape)
            ))),
        }
    }

    /// Each pixel's number, and its distance from `centre`.
    pub(super) fn distances(
        &self,
        who: &str,
        [y, x]: [f64; 2],
    ) -> Result<impl Iterator<Item = (u32, f64)> + Clone> {
        let [ys, xs] = self.rows_and_columns(who)?;
        let line = move |row: &f64| {
            let down = (row - y) * (row - y);
            xs.iter().map(move |column| (down + (column - x) * (column - x)).sqrt())
        };
        Ok((0..).zip(ys.iter().flat_map(line)))
    }

    /// Declares what multiplying by `matrix` needs.
    pub(super) fn prepare_for(&self, plan: &mut Plan<'_>, matrix: &Matrix) -> Result<()> {
        plan.reserve_memory(matrix.working_bytes());
        let bytes = self.len * plan.stored_type()?.size();
        let fits = |group: &&usize| (UNIT_BYTES..=GROUP_BYTES).contains(&(*group * bytes));
        if let Some(&group) = matrix.best_groups().iter().find(fits) {
            plan.unit_size(group);
        }
        Ok(())
    }

    /// Counts the memory for the entries of one row, or of several that share no pixel.
    pub(super) fn reserve_for_building(&self, plan: &mut Plan<'_>) {
        plan.reserve_memory(self.len * BUILDING_BYTES);
    }
}
