//! Going over the input again, with what the pass before has found.

use std::collections::BTreeMap;

use ndarray::{ArcArray, Dimension};

use super::{Plan, Totals, Values};
use crate::array::{Buffer, DType, Element, elements_mut, shape_text};
use crate::error::{Error, Result};
use crate::source::{HandedArray, LargeBytes, StepPasses};

/// Further passes. Each reads the same inputs in the same way, and may declare other results.
/// The output has the results of the last.
impl Plan<'_> {
    /// The number of the pass at hand, from 1. Only a process that calls this, or
    /// [`handed_on`](Plan::handed_on), can ask for [another](Totals::another_pass).
    pub fn pass_number(&mut self) -> usize {
        self.declared.step_with_passes = Some(self.reading.inputs.step);
        self.reading.inputs.finished_passes() + 1
    }

    /// What an earlier pass has last [handed on](NextPass::hand_on) under this name, if any has.
    pub fn handed_on<T: Element, D: Dimension>(
        &mut self,
        name: &str,
    ) -> Result<Option<ArcArray<T, D>>> {
        self.pass_number();
        let Some(array) = self.reading.inputs.handed_on::<T>(name)? else { return Ok(None) };
        let (shape, axes) = (shape_text(array.shape()), D::NDIM.unwrap_or_default());
        array.into_dimensionality().map(Some).map_err(|_| {
            Error::new(format!("'{name}' was handed on with shape {shape}, not with {axes} axes"))
        })
    }
}

impl Totals<'_> {
    /// Asks for another pass over the input, which begins with `setup`. The results of this one
    /// are not kept, and its summaries need not be set.
    pub fn another_pass(&mut self) -> Result<&mut NextPass> {
        let Some(step) = self.step_with_passes else {
            return Err(Error::new(
                "a process can ask for another pass only if its setup calls pass_number or handed_on",
            ));
        };
        Ok(self.next_pass.get_or_insert(NextPass { step, arrays: BTreeMap::new() }))
    }
}

/// The pass that [`Totals::another_pass`] has asked for.
pub struct NextPass {
    step: usize,
    pub(super) arrays: BTreeMap<String, (HandedArray, LargeBytes)>,
}

impl NextPass {
    /// Gives these values to all later passes, until one hands on others under the same name.
    pub fn hand_on<T: Element, D: Dimension>(
        &mut self,
        name: &str,
        values: impl Values<T, D>,
    ) -> &mut Self {
        let values = values.viewed();
        let mut bytes = Buffer::zeroed(values.len() * size_of::<T>());
        elements_mut(&mut bytes).iter_mut().zip(&values).for_each(|(to, &value)| *to = value);
        self.hand_on_bytes(name, T::DTYPE, values.shape(), bytes)
    }

    pub(super) fn hand_on_bytes(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        bytes: Buffer,
    ) -> &mut Self {
        let array = HandedArray::new(dtype, shape, &bytes);
        self.arrays.insert(name.to_owned(), (array, LargeBytes::in_memory(bytes)));
        self
    }

    /// Counts the pass that has asked for it, and gives each of its arrays to `store`.
    pub(crate) fn add_to(
        self,
        steps: &mut Vec<StepPasses>,
        mut store: impl FnMut(&HandedArray, LargeBytes) -> Result<()>,
    ) -> Result<()> {
        steps.resize_with(steps.len().max(self.step + 1), StepPasses::default);
        steps[self.step].finished += 1;
        for (name, (array, values)) in self.arrays {
            store(&array, values)?;
            steps[self.step].arrays.insert(name, array);
        }
        Ok(())
    }
}
