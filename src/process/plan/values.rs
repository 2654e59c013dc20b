//! Declaring which values the process computes on.

use ndarray::Dimension;

use super::Plan;
use crate::array::Element;
use crate::error::{Error, Result};
use crate::process::declaration::{Blank, InputRole, InputSpec};
use crate::process::{Input, Output};
use crate::source::{Declared, Preference, mark_as};

/// Packed and missing values.
impl Plan<'_> {
    /// Says that the process takes a missing value for 0 where it reads integers. Call it before
    /// anything else.
    ///
    /// Every process gets what the values mean, as their files declare it: unpacked, and with fill
    /// values, a detector's gaps and its bad pixels missing. A missing value reads as NaN through a
    /// handle of floats. Integers have no NaN, so a handle of those is refused on an input that can
    /// have missing values, unless the process calls this or [`Plan::missing`], or the user passes
    /// `--values`. [`Plan::stored_type`] is `F64` for an input that is packed.
    pub fn physical_values(&mut self) -> Result<()> {
        self.reading.prefer(Preference::Physical)
    }

    /// Asks for the numbers in the file, as a process that unpacks them itself does. Call it before
    /// anything else. It holds for aligned and side inputs too, and `--values` overrides it.
    pub fn stored_values(&mut self) -> Result<()> {
        self.reading.prefer(Preference::Stored)
    }

    /// A handle that gives `true` for each missing element of `input`, in a view of the same shape.
    /// `None` if none can be missing in this job.
    ///
    /// ```
    /// # use shardwise::prelude::*;
    /// # fn setup(plan: &mut Plan<'_>) -> Result<()> {
    /// let frames: Input<u32, Ix3> = plan.positions()?;
    /// let gaps: Option<Input<bool, Ix3>> = plan.missing(&frames);
    /// # Ok(())
    /// # }
    /// ```
    pub fn missing<T: Element, D: Dimension>(
        &mut self,
        input: &Input<T, D>,
    ) -> Option<Input<bool, D>> {
        self.reading.note_missing_are_known(&self.declared.inputs[input.index].selection);
        self.flags_of(input.index).map(|at| self.handle(at))
    }

    /// Makes a missing value 0 in handles of floats too, in place of NaN. It suits a process that
    /// only adds values up, or that asks [which are missing](Plan::missing). It holds for the inputs
    /// that are declared after it. A NaN is then a value like any other, and wins an extreme.
    pub fn missing_as_zero(&mut self) {
        self.blank = Blank::Zero;
    }

    /// Asks for the values that suit a copy: the stored ones if attributes can say what they mean,
    /// and otherwise the physical ones. Call it before anything else, and declare the copy with
    /// [`Plan::output_copy`].
    pub fn values_to_copy(&mut self) -> Result<()> {
        self.reading.copy_holes();
        let stored = self.reading.inputs.stored.as_ref().map(|it| &it.source.description().values);
        let has_attributes = |it: &&Declared| it.is_unsigned || !it.attributes.is_empty();
        self.reading.prefer(match stored.filter(has_attributes) {
            Some(declared) if declared.odd_part.is_none() => Preference::BeyondAttributes,
            _ => Preference::Physical,
        })
    }

    /// As [`Plan::output_like_input`], for a result that holds the input's own values in their
    /// [stored type](Plan::stored_type). It gets the attributes that say what those mean.
    ///
    /// If values can be [missing](Plan::missing), it also gives the mark that the hook must put in
    /// their place.
    pub fn output_copy<T: Element, D: Dimension>(
        &mut self,
        name: &str,
    ) -> Result<(Output<T, D>, Option<T>)> {
        let (main, dtype) = (self.reading.main()?.clone(), T::DTYPE);
        if dtype != main.dtype() {
            let stored = main.dtype();
            return Err(Error::new(format!(
                "the copy '{name}' is of {dtype}, and the input of {stored}"
            )));
        }
        let copy = self.output_like_input(name)?;
        let own = &main.source.description().values;
        let mut values = match self.reading.values() {
            Preference::Physical => Declared::default(),
            // No one set of attributes is true of all its parts.
            _ if own.odd_part.is_some() => Declared::default(),
            _ => own.in_attributes(dtype),
        };
        let mark = main.missing.map(|missing| {
            let mark =
                values.fill(dtype).unwrap_or_else(|| match missing.rules.free_value(dtype) {
                    Some(free) => {
                        values = std::mem::take(&mut values).with_fill(dtype, free);
                        free
                    }
                    None => {
                        values = std::mem::take(&mut values).with_stand_in(missing.by_place());
                        Declared::stand_in(dtype)
                    }
                });
            if !mark.float().is_nan() {
                self.reading.note_applied(format!("{mark} in place of what is missing"));
            }
            mark
        });
        values.masks.extend(self.reading.copied_holes()?);
        self.said.entry(copy.name.clone()).or_default().values = Some(values);
        Ok((copy, mark.map(mark_as)))
    }

    /// Declares what the engine itself needs to blank the input of this number.
    pub(super) fn prepare_blanking(&mut self, index: usize) -> Result<()> {
        let InputSpec { selection, dtype, .. } = &self.declared.inputs[index];
        let becomes_float = dtype.part().is_float() && !selection.dtype().part().is_float();
        let user_flags = if index == 0 { self.reading.flags()? } else { None };
        if user_flags.is_some() || becomes_float && self.blank == Blank::Nan {
            self.flags_of(index);
        }
        if let Some(selection) = user_flags {
            let dtype = selection.dtype();
            self.declared.inputs.push(InputSpec { selection, dtype, role: InputRole::UserFlags });
        }
        Ok(())
    }

    pub(super) fn flags_of(&mut self, index: usize) -> Option<usize> {
        let input = &self.declared.inputs[index];
        (input.flags_of().is_none() && input.selection.missing.is_some())
            .then(|| self.declared.add_flags_of(index))
    }
}
