//! Declaring which values the process computes on.

use ndarray::Dimension;

use super::Plan;
use crate::array::{DType, Element};
use crate::error::Result;
use crate::process::Input;
use crate::process::declaration::InputSpec;
use crate::source::ValueKind;

/// Packed and missing values.
impl Plan<'_> {
    /// Asks for what the values mean, as their files declare it: unpacked, and with fill values, a
    /// detector's gaps and its bad pixels missing. Call it before anything else. It holds for
    /// aligned and side inputs too, and `--values` overrides it.
    ///
    /// A missing value reads as NaN through a handle of floats, and as 0 through one of integers.
    /// [`Plan::stored_type`] is `F64` for an input that is packed.
    pub fn physical_values(&mut self) -> Result<()> {
        self.inputs.prefer(ValueKind::Physical)
    }

    /// Says that the process wants the numbers in the file, as one that unpacks them itself does.
    /// It gets those anyway, but is otherwise warned about on an input that declares more.
    pub fn stored_values(&mut self) -> Result<()> {
        self.inputs.prefer(ValueKind::Stored)
    }

    /// A handle that gives `true` for each missing element of `input`, in a view of the same shape.
    /// `None` if none can be missing in this job.
    ///
    /// ```
    /// # use shardwise::prelude::*;
    /// # fn setup(plan: &mut Plan<'_>) -> Result<()> {
    /// plan.physical_values()?;
    /// let frames: Input<u32, Ix3> = plan.positions()?;
    /// let gaps: Option<Input<bool, Ix3>> = plan.missing(&frames);
    /// # Ok(())
    /// # }
    /// ```
    pub fn missing<T: Element, D: Dimension>(
        &mut self,
        input: &Input<T, D>,
    ) -> Option<Input<bool, D>> {
        self.flags_of(input.index).map(|at| Input::new(at, &self.declared.inputs[at].selection))
    }

    /// For a process that only adds its input up. Call it before the input is declared.
    pub(crate) fn missing_as_zero(&mut self) {
        self.declared.missing_is_zero = true;
    }

    /// Gives an output the attributes that say what its input's values mean, unless they were applied.
    pub(crate) fn keep_packing(&mut self, output: &str) -> Result<()> {
        let main = self.inputs.main()?;
        match &main.source.about().declared.odd_part {
            _ if self.inputs.is_physical() => {}
            Some(part) => self.warn(format!(
                "{part} declares other values than the first part, so the copy declares none; --values physical applies each part's own"
            )),
            None => {
                let is_declared = !main.source.about().declared.attributes_for(main.dtype()).is_empty();
                if is_declared && self.inputs.mask.is_some() && !main.dtype().part().is_float() {
                    self.warn(
                        "masked positions are stored as 0, which the copied attributes do not mark as missing; only /status does",
                    );
                }
                self.declared.keeps_packing = Some(output.to_owned());
            }
        }
        Ok(())
    }

    /// Declares what the engine itself needs to blank the input of this number.
    pub(super) fn prepare_blanking(&mut self, index: usize) -> Result<()> {
        let InputSpec { selection, dtype, .. } = &self.declared.inputs[index];
        let becomes_float = dtype.part().is_float() && !selection.dtype().part().is_float();
        let user_flags = if index == 0 { self.inputs.flags()? } else { None };
        if user_flags.is_some() || becomes_float && !self.declared.missing_is_zero {
            self.flags_of(index);
        }
        if let Some(selection) = user_flags {
            self.declared.user_flags = Some(self.declared.inputs.len());
            self.declared.inputs.push(InputSpec {
                dtype: selection.dtype(),
                selection,
                flags_of: None,
            });
        }
        Ok(())
    }

    fn flags_of(&mut self, index: usize) -> Option<usize> {
        let InputSpec { selection, flags_of: None, .. } = self.declared.inputs[index].clone()
        else {
            return None;
        };
        selection.missing.as_ref()?;
        self.declared.flags_of(index).or_else(|| {
            self.declared.inputs.push(InputSpec {
                selection,
                dtype: DType::Bool,
                flags_of: Some(index),
            });
            Some(self.declared.inputs.len() - 1)
        })
    }
}
