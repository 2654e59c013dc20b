//! A unit, as bytes.

use serde_json::json;

use crate::array::bytes_of;
use crate::error::Result;
use crate::process::unit::not_there;
use crate::process::{Block, Input, Place, Unit};

/// The counterpart of [`Unit`].
pub struct ForeignUnit<'a, 'u> {
    pub(super) unit: &'a mut Unit<'u>,
    pub(super) inputs: &'a [Input<u8>],
}

impl ForeignUnit<'_, '_> {
    /// Where the unit lies, as JSON, and its mask: for positions the places of those that it has,
    /// as `usize`, and for a block which of its elements are wanted.
    pub fn place(&self) -> (String, Option<Vec<u8>>) {
        let (mut place, mask) = match &self.unit.place {
            Place::Positions { region, shape, unmasked } => (
                json!({"start": region.start, "box": region.shape, "position_shape": shape}),
                unmasked.map(|places| bytemuck::cast_slice(places).to_vec()),
            ),
            Place::Block { block, mask } => {
                let Block { index, offset, shape, halo, array_shape } = block;
                let shapes: Vec<_> = self.inputs.iter().map(|it| it.shape_in(block)).collect();
                let place = json!({
                    "block": [index, offset, shape, halo, array_shape],
                    "input_shapes": shapes,
                    "mask_shape": mask.as_ref().map(|mask| mask.shape()),
                });
                let flags = mask.as_ref().map(|mask| mask.iter().copied().collect::<Vec<_>>());
                (place, flags.map(|flags| bytes_of(&flags).to_vec()))
            }
        };
        place["rows"] = self.unit.len().into();
        place["keeps_going"] = self.unit.keeps_going.into();
        (place.to_string(), mask)
    }

    /// Whether an error fails the unit's positions, and does not end the job.
    pub fn keeps_going(&self) -> bool {
        self.unit.keeps_going
    }

    /// Each input, in the order of their declaration.
    pub fn inputs(&self) -> impl Iterator<Item = &[u8]> {
        self.inputs.iter().map(|input| self.unit.inputs[input.index])
    }

    /// Sets all of this unit's part of an output.
    pub fn put(&mut self, output: usize, values: &[u8]) {
        let slot = &mut self.unit.outputs[output];
        slot.bytes.as_deref_mut().expect("nothing is lent").copy_from_slice(values);
        slot.touched = true;
    }

    /// Sets all of this unit's contribution to the reduction of this number and name.
    pub fn contribute(&mut self, reduction: usize, name: &str, values: &[u8]) -> Result<()> {
        let slot = &mut self.unit.contributions[reduction];
        slot.bytes.as_deref_mut().ok_or_else(|| not_there(name, false))?.copy_from_slice(values);
        slot.touched = true;
        Ok(())
    }

    /// As [`Unit::fail`].
    pub fn fail(&mut self, row: usize, reason: &str) {
        self.unit.fail(row, reason);
    }

    /// Says that the hook has heeded a block's mask.
    pub fn note_mask_was_read(&mut self) {
        self.unit.mask();
    }

    /// Says which row the error that follows is about.
    pub fn blame(&mut self, row: Option<usize>) {
        self.unit.row_at_fault = row;
    }
}
