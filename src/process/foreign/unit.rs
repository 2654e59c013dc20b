//! A unit, as bytes.

use std::collections::BTreeMap;

use serde_json::json;

use crate::array::{Element, ElementVisitor, bytes_of, elements};
use crate::error::Result;
use crate::process::declaration::LocationSpec;
use crate::process::unit::not_there;
use crate::process::{Block, Input, Place, Unit};
use crate::reduce::{Candidate, Operation, keep_better};

/// The counterpart of [`Unit`].
pub struct ForeignUnit<'a, 'u> {
    pub(super) unit: &'a mut Unit<'u>,
    pub(super) inputs: &'a [Input<u8>],
    pub(super) locations: &'a BTreeMap<usize, LocationSpec>,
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
                let Block { index, offset, shape, halo, array_shape, .. } = block;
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
        place["is_repeat"] = self.unit.is_repeat.into();
        place["skips_nan"] = self.unit.skips_nan.into();
        place["ragged_limit"] = self.unit.appended.limit.into();
        place["ragged_room"] = self.unit.appended.room.into();
        (place.to_string(), mask)
    }

    /// Whether an error fails the unit's positions, and does not end the job.
    pub fn keeps_going(&self) -> bool {
        self.unit.keeps_going
    }

    /// This unit's part of an input, by the order of their declaration.
    pub fn input(&self, input: usize) -> &[u8] {
        self.unit.inputs[self.inputs[input].index]
    }

    /// This unit's part of an output. It holds stale bytes, so each row must be written or fail.
    pub fn output(&mut self, output: usize) -> &mut [u8] {
        let slot = &mut self.unit.outputs[output];
        slot.touched = true;
        slot.bytes.as_deref_mut().expect("nothing is lent")
    }

    /// Set if the hook is to serve several groups at once: for each row its part, as `u32`. What
    /// it contributes and offers is then one part's after another.
    pub fn parts(&self) -> Option<&[u8]> {
        self.unit.parts.map(|parts| bytes_of(parts.of_rows))
    }

    /// Sets all of this unit's contribution to the reduction of this number and name.
    pub fn contribute(&mut self, reduction: usize, name: &str, values: &[u8]) -> Result<()> {
        let count = self.unit.part_count();
        for (part, slot) in
            self.unit.contributions[reduction * count..][..count].iter_mut().enumerate()
        {
            let bytes = slot.bytes.as_deref_mut().ok_or_else(|| not_there(name, false))?;
            bytes.copy_from_slice(part_of(values, part, count));
            slot.touched = true;
        }
        Ok(())
    }

    /// As [`Unit::append`], with whole rows.
    pub fn append(&mut self, ragged: usize, row: usize, values: &[u8]) -> Result<()> {
        self.unit.reserve_rows(ragged, row, values.len())?.extend_from_slice(values);
        Ok(())
    }

    /// As [`Unit::offer`], but each of the values comes from a row of its own, given as `i64`.
    /// That is -1 where no valid value was offered.
    pub fn offer(&mut self, reduction: usize, values: &[u8], rows: &[u8]) {
        let LocationSpec { operation, dtype, .. } = self.locations[&reduction];
        let positions = (0..self.unit.len()).map(|row| self.unit.position_number(row));
        let (positions, count) = (&Vec::from_iter(positions)[..], self.unit.part_count());
        for part in 0..count {
            let best = self.unit.candidates(reduction * count + part);
            let (values, rows) =
                (part_of(values, part, count), part_of(elements(rows), part, count));
            dtype.dispatch(Offer { best, operation, values, rows, positions });
        }
    }

    /// As [`Unit::fail`].
    pub fn fail(&mut self, row: usize, reason: &str) {
        self.unit.fail(row, reason);
    }

    /// Says that no failed row has added to a reduction, so that the hook need not be called again.
    pub fn note_failures_were_left_out(&mut self) {
        self.unit.has_left_out_failures = true;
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

fn part_of<T>(all: &[T], part: usize, count: usize) -> &[T] {
    let len = all.len() / count;
    &all[part * len..][..len]
}

struct Offer<'a> {
    best: &'a mut [Candidate],
    operation: Operation,
    values: &'a [u8],
    rows: &'a [i64],
    /// By row.
    positions: &'a [usize],
}

impl ElementVisitor for Offer<'_> {
    type Output = ();

    fn visit<T: Element>(self) {
        let offered = elements::<T>(self.values).iter().zip(self.rows);
        for (best, (&value, &row)) in self.best.iter_mut().zip(offered) {
            if let Ok(row) = usize::try_from(row) {
                keep_better(best, self.operation, value, self.positions[row]);
            }
        }
    }
}
