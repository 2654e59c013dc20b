//! Results that say where a minimum or maximum lies.

use std::marker::PhantomData;

use ndarray::{ArrayViewD, Dimension, IxDyn};

use super::handles::check_shape;
use super::{Place, Totals, Unit, Values};
use crate::array::{Element, elements, elements_mut, is_nan, ravel};
use crate::error::Result;
use crate::reduce::{Candidate, Operation, keep_better};

/// The position at which each element is least or greatest; see
/// [`Plan::argmax`](super::Plan::argmax).
#[derive(Clone, Debug)]
pub struct Location<T, D = IxDyn> {
    /// Among the reductions.
    pub(super) index: usize,
    pub(super) name: String,
    pub(super) operation: Operation,
    pub(super) dim: D,
    pub(super) position_axes: usize,
    pub(super) types: PhantomData<fn() -> T>,
}

impl Unit<'_> {
    /// Lets the position of `row` compete with `values`, element by element. Any number of times.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn offer<T: Element, D: Dimension>(
        &mut self,
        location: &Location<T, D>,
        row: usize,
        values: impl Values<T, D>,
    ) -> Result<()> {
        let values = values.viewed();
        check_shape(&location.name, values.shape(), location.dim.slice())?;
        let (position, operation) = (self.position_number(row), location.operation);
        let (skips_nan, best) = (self.skips_nan, self.candidates(location.index).iter_mut());
        let compete = |(best, &value)| {
            if !(skips_nan && is_nan(value)) {
                keep_better(best, operation, value, position);
            }
        };
        match values.as_slice() {
            Some(values) => best.zip(values).for_each(compete),
            None => best.zip(&values).for_each(compete),
        }
        Ok(())
    }

    /// It rises in C order. A block's index is numbered as if it were that of an element.
    pub(super) fn position_number(&self, row: usize) -> usize {
        let shape = match self.place {
            Place::Positions { shape, .. } => shape,
            Place::Block { block, .. } => &block.array_shape,
        };
        ravel(self.coordinates(row).into_iter().zip(shape.iter().copied()))
    }

    /// This unit's best so far, for each element of a reduction.
    pub(super) fn candidates(&mut self, reduction: usize) -> &mut [Candidate] {
        let slot = &mut self.contributions[reduction];
        let best = elements_mut(slot.bytes.as_deref_mut().expect("a location is never lent"));
        if !std::mem::replace(&mut slot.touched, true) && !slot.is_blank {
            best.fill(Operation::Max.identity());
        }
        best
    }
}

impl<'t> Totals<'t> {
    /// A location over the whole job: its declared shape, and last an axis of coordinates.
    pub fn location<T, D: Dimension>(&self, location: &Location<T, D>) -> ArrayViewD<'t, i64> {
        let shape = [location.dim.slice(), &[location.position_axes]].concat();
        let coordinates = elements(&self.reductions[location.index]);
        ArrayViewD::from_shape(shape, coordinates).expect("a handle from this plan")
    }
}
