//! What one call of the hook reads and writes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndarray::{ArrayView, ArrayViewD, ArrayViewMut, Dimension};

use super::handles::{check_shape, rows_dim, whole_dim};
use super::values::copy_values;
use super::{Appended, Block, Input, Output, Place, Reduction, Values};
use crate::array::{Element, bytes_of, elements, elements_mut, fill_with, ravel};
use crate::error::{Error, Result};
use crate::reduce::Operation;
use crate::source::{Seen, Sight};

/// A buffer for the hook to fill. It holds stale bytes until it is `touched`.
pub(super) struct Slot<'u> {
    pub bytes: Option<&'u mut [u8]>,
    pub touched: bool,
    /// A contribution that holds only the identity already.
    pub is_blank: bool,
}

/// The groups of a unit, for a hook that serves them all at once.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'u> {
    pub count: usize,
    /// Each is below `count`.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub of_rows: &'u [u32],
}

/// What the hook did with a unit.
pub(crate) struct HookEffects {
    pub outputs: Vec<bool>,
    pub contributions: Vec<bool>,
    /// By ragged result, and then by row.
    pub appended: Vec<Vec<Vec<u8>>>,
    /// Reasons, by row.
    pub failures: BTreeMap<usize, String>,
    pub mask: bool,
    /// It must be called again, without the rows that failed.
    pub is_cut_short: bool,
}

/// One unit of work: some positions, or one block.
///
/// Views carry the unit's own lifetime, so a hook can hold several at once. All are in C order,
/// and each has a twin that gives the same elements as a slice.
pub struct Unit<'u> {
    pub(super) place: Place<'u>,
    pub(super) seen: &'u Seen,
    pub(super) inputs: Vec<&'u [u8]>,
    pub(super) outputs: Vec<Slot<'u>>,
    /// By reduction, and then by part.
    pub(super) contributions: Vec<Slot<'u>>,
    pub(crate) parts: Option<Parts<'u>>,
    pub(crate) appended: Appended,
    /// Whether an error of the hook fails the unit, and does not end the job.
    pub(crate) keeps_going: bool,
    pub(crate) is_repeat: bool,
    /// The row that the hook's error is about, if it has said.
    pub(crate) row_at_fault: Option<usize>,
    /// A chain has stopped at the rows that failed, and must be called again without them.
    pub(super) is_cut_short: bool,
    /// The hook has seen to it that the rows which it failed are in no contribution.
    pub(super) has_left_out_failures: bool,
    /// A NaN stands for a missing value, and so does not compete for an extreme.
    pub(super) skips_nan: bool,
    failures: BTreeMap<usize, String>,
    mask_was_read: AtomicBool,
}

impl<'u> Unit<'u> {
    /// The number of rows: positions that are not masked, or 1 for a block. Never 0.
    #[expect(clippy::len_without_is_empty, reason = "a hook never gets an empty unit")]
    pub fn len(&self) -> usize {
        match self.place {
            Place::Positions { region, unmasked, .. } => unmasked.map_or(region.len(), <[_]>::len),
            Place::Block { .. } => 1,
        }
    }

    /// The index of a row's position over the position axes, after `--select`; or a block's index.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn coordinates(&self, row: usize) -> Vec<usize> {
        self.check_row(row);
        self.seen.note(Sight::Place);
        self.place.coordinates(row)
    }

    /// The number of a row's position among all positions, in C order; for a block, that of its
    /// first element in the array. Both are counted after `--select`; see
    /// [`Input::stored_position`]. It suits seeding a random generator.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn flat_index(&self, row: usize) -> usize {
        let (at, shape) = match self.place {
            Place::Positions { shape, .. } => (self.coordinates(row), shape),
            Place::Block { block, .. } => (block.offset().to_vec(), &block.array_shape[..]),
        };
        ravel(at.into_iter().zip(shape.iter().copied()))
    }

    /// Whether the call repeats a position that is done, only to see what the hook gives there. It
    /// must give the same as ever, but may leave out side effects such as a line in a log.
    pub fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    /// Where the block lies. An error unless the plan declared [blocks](super::Plan::blocks).
    pub fn block(&self) -> Result<&'u Block> {
        match self.place {
            Place::Block { block, .. } => Ok(block),
            Place::Positions { .. } => Err(Error::new("Unit::block needs Plan::blocks")),
        }
    }

    /// For a block in a job with a mask: which of its elements are wanted, the halo aside. The
    /// signal axes have length 1, so that it broadcasts. Other hooks never see a masked position.
    ///
    /// The engine masks an [output like the input](super::Plan::output_like_input) itself. Any
    /// other result of a partly masked block is an error unless the hook has called this.
    pub fn mask(&self) -> Option<ArrayViewD<'u, bool>> {
        self.mask_was_read.store(true, Relaxed);
        match &self.place {
            Place::Block { mask, .. } => mask.clone(),
            Place::Positions { .. } => None,
        }
    }

    /// This unit's part of an input.
    pub fn get<T: Element, D: Dimension>(&self, input: &Input<T, D>) -> ArrayView<'u, T, D> {
        let dim: Result<D> = match self.place {
            Place::Positions { .. } => rows_dim(self.len(), input.signal_shape()),
            Place::Block { block, .. } => whole_dim(&input.shape_in(block)),
        };
        dim.ok()
            .and_then(|dim| ArrayView::from_shape(dim, self.get_slice(input)).ok())
            .expect("a handle from this plan")
    }

    /// The elements of [`Unit::get`], in C order.
    pub fn get_slice<T: Element, D>(&self, input: &Input<T, D>) -> &'u [T] {
        elements(self.inputs[input.index])
    }

    /// Sets this unit's part of an output. The hook must write every output, this way or in place.
    pub fn put<T: Element, D: Dimension>(
        &mut self,
        output: &Output<T, D>,
        values: impl Values<T, D>,
    ) -> Result<()> {
        let values = values.viewed();
        let dim = self.output_dim(output)?;
        check_shape(&output.name, values.shape(), dim.slice())?;
        let slot = &mut self.outputs[output.index];
        let target =
            elements_mut(slot.bytes.as_deref_mut().ok_or_else(|| already_lent(&output.name))?);
        copy_values(&values, target);
        slot.touched = true;
        Ok(())
    }

    /// Lends this unit's part of an output to write in place. It holds NaN, or what was
    /// [put](Unit::put) before, so a row that the hook skips reads as NaN. Integers have no NaN,
    /// and hold 0. Each output is lent once, and then takes no `put`.
    pub fn blank_output<T: Element, D: Dimension>(
        &mut self,
        output: &Output<T, D>,
    ) -> Result<ArrayViewMut<'u, T, D>> {
        let dim = self.output_dim(output)?;
        let blank = |bytes: &mut [u8]| fill_with(bytes, &T::DTYPE.fill_bytes());
        self.outputs[output.index].lend(&output.name, dim, blank)
    }

    /// The elements of [`Unit::blank_output`], in C order.
    pub fn blank_output_slice<T: Element, D: Dimension>(
        &mut self,
        output: &Output<T, D>,
    ) -> Result<&'u mut [T]> {
        self.blank_output(output).map(into_slice)
    }

    /// As [`Unit::blank_output`], but it starts as zeros, for a hook that adds into it or writes
    /// only what is not zero. **A row that is left alone is 0, and counts as done.**
    pub fn output<T: Element, D: Dimension>(
        &mut self,
        output: &Output<T, D>,
    ) -> Result<ArrayViewMut<'u, T, D>> {
        let dim = self.output_dim(output)?;
        self.outputs[output.index].lend(&output.name, dim, |bytes| bytes.fill(0))
    }

    /// The elements of [`Unit::output`], in C order.
    pub fn output_slice<T: Element, D: Dimension>(
        &mut self,
        output: &Output<T, D>,
    ) -> Result<&'u mut [T]> {
        self.output(output).map(into_slice)
    }

    /// Combines `values` into this unit's contribution to a reduction: adds them to a sum, or
    /// lets them compete for a minimum or maximum. Any number of times.
    pub fn add<T: Element, D: Dimension>(
        &mut self,
        reduction: &Reduction<T, D>,
        values: impl Values<T, D>,
    ) -> Result<()> {
        let values = values.viewed();
        let (name, operation) = (&reduction.name, reduction.operation);
        check_shape(name, values.shape(), reduction.dim.slice())?;
        let slot = &mut self.contributions[reduction.index];
        let bytes = slot.bytes.as_deref_mut().ok_or_else(|| not_there(name, slot.touched))?;
        let is_first = !std::mem::replace(&mut slot.touched, true);
        if self.skips_nan && operation != Operation::Sum {
            if is_first && !slot.is_blank {
                elements_mut::<T>(bytes).fill(operation.identity());
            }
            let values = values.as_standard_layout();
            let row = bytes_of(values.as_slice().expect("it is in C order"));
            operation.compete(T::DTYPE, bytes, &[row], true);
            return Ok(());
        }
        if is_first {
            copy_values(&values, elements_mut(bytes));
            return Ok(());
        }
        let overflow = || Error::new(format!("the sum '{name}' does not fit in {}", T::DTYPE));
        if let Some(values) = values.as_slice() {
            return operation.combine_all(T::DTYPE, bytes, bytes_of(values)).ok_or_else(overflow);
        }
        for (so_far, &value) in elements_mut::<T>(bytes).iter_mut().zip(&values) {
            *so_far = operation.combine(*so_far, value).ok_or_else(overflow)?;
        }
        Ok(())
    }

    /// Lends this unit's contribution to a reduction, to build in place. It starts at zero for a
    /// sum, and at the value that all others beat for a minimum or maximum. Each is lent once,
    /// with what was [added](Unit::add) before, and then takes no `add`.
    pub fn contribution<T: Element, D: Dimension>(
        &mut self,
        reduction: &Reduction<T, D>,
    ) -> Result<ArrayViewMut<'u, T, D>> {
        let start =
            |bytes: &mut [u8]| elements_mut::<T>(bytes).fill(reduction.operation.identity());
        self.contributions[reduction.index].lend(&reduction.name, reduction.dim.clone(), start)
    }

    /// The elements of [`Unit::contribution`], in C order.
    pub fn contribution_slice<T: Element, D: Dimension>(
        &mut self,
        reduction: &Reduction<T, D>,
    ) -> Result<&'u mut [T]> {
        self.contribution(reduction).map(into_slice)
    }

    /// The bytes of a contribution, which starts as `start` everywhere.
    pub(super) fn lend_contribution<T: Element>(
        &mut self,
        index: usize,
        name: &str,
        start: T,
    ) -> Result<&'u mut [u8]> {
        self.contributions[index].lend_bytes(name, |bytes| elements_mut::<T>(bytes).fill(start))
    }

    /// Marks one row as failed. Its outputs are missing, the job goes on, and it ends with exit
    /// status 3. Equal reasons are counted together, so keep numbers out of them.
    ///
    /// The row counts in no reduction: if the unit has added to any, the hook is called again with
    /// the other rows.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn fail(&mut self, row: usize, reason: impl Display) {
        self.check_row(row);
        self.failures.entry(row).or_insert_with(|| reason.to_string());
    }

    pub(crate) fn new(
        (place, seen): (Place<'u>, &'u Seen),
        inputs: Vec<&'u [u8]>,
        outputs: impl Iterator<Item = &'u mut [u8]>,
        contributions: impl Iterator<Item = Option<(&'u mut [u8], bool)>>,
    ) -> Self {
        let slot = |lent: Option<_>| {
            let (bytes, is_blank) = lent.unzip();
            Slot { bytes, touched: false, is_blank: is_blank == Some(true) }
        };
        let (outputs, contributions) = (
            outputs.map(|bytes| slot(Some((bytes, false)))).collect(),
            contributions.map(slot).collect(),
        );
        Self {
            place,
            seen,
            inputs,
            outputs,
            contributions,
            parts: None,
            appended: Appended::default(),
            keeps_going: false,
            is_repeat: false,
            row_at_fault: None,
            is_cut_short: false,
            has_left_out_failures: false,
            skips_nan: false,
            failures: BTreeMap::new(),
            mask_was_read: false.into(),
        }
    }

    pub(crate) fn into_touched(self) -> HookEffects {
        let touched = |slots: &[Slot<'_>]| slots.iter().map(|slot| slot.touched).collect();
        let (outputs, contributions) = (touched(&self.outputs), touched(&self.contributions));
        // What a row has added cannot be taken back, nor told from what the others have.
        let may_have_counted = (1..self.len()).contains(&self.failures.len())
            && !self.has_left_out_failures
            && self.contributions.iter().any(|slot| slot.touched);
        HookEffects {
            outputs,
            contributions,
            appended: self.appended.bytes,
            failures: self.failures,
            mask: self.mask_was_read.into_inner(),
            is_cut_short: self.is_cut_short || may_have_counted,
        }
    }

    pub(super) fn part_count(&self) -> usize {
        self.parts.map_or(1, |parts| parts.count)
    }

    pub(super) fn check_row(&self, row: usize) {
        assert!(row < self.len(), "there is no row {row} in a unit of {}", self.len());
    }

    fn output_dim<T, D: Dimension>(&self, output: &Output<T, D>) -> Result<D> {
        match &output.item {
            Some(item) => rows_dim(self.len(), item),
            None => whole_dim(self.block()?.shape()),
        }
    }
}

impl<'u> Slot<'u> {
    fn lend<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        dim: D,
        initialise: impl FnOnce(&mut [u8]),
    ) -> Result<ArrayViewMut<'u, T, D>> {
        Ok(ArrayViewMut::from_shape(dim, elements_mut(self.lend_bytes(name, initialise)?))?)
    }

    fn lend_bytes(
        &mut self,
        name: &str,
        initialise: impl FnOnce(&mut [u8]),
    ) -> Result<&'u mut [u8]> {
        let bytes = self.bytes.take().ok_or_else(|| not_there(name, self.touched))?;
        if !std::mem::replace(&mut self.touched, true) && !self.is_blank {
            initialise(bytes);
        }
        Ok(bytes)
    }
}

fn into_slice<T, D: Dimension>(view: ArrayViewMut<'_, T, D>) -> &mut [T] {
    view.into_slice().expect("a lent view is in C order")
}

pub(super) fn not_there(name: &str, is_lent: bool) -> Error {
    match is_lent {
        true => already_lent(name),
        false => Error::new(format!(
            "'{name}' gets an input's rows through add_rows, so the hook cannot add to it"
        )),
    }
}

fn already_lent(name: &str) -> Error {
    Error::new(format!("'{name}' is already lent out in this unit; write through that view"))
}
