//! Computing what a step hands on at one position, for the `setup` of the next.

use super::stage::Stage;
use crate::array::{Buffer, Region, fill_with};
use crate::engine::Batch;
use crate::error::Result;
use crate::process::{Appended, Declaration, Kernel, Place, Unit, fuse};
use crate::source::{Inputs, Narrowing};

pub(super) struct Sampler<'s, 'c> {
    stage: &'s Stage<'c>,
    inputs: &'s Inputs,
    narrowing: &'s Narrowing,
    step: usize,
    /// The steps that lead to that one, set up when they are first needed, and the output's number.
    line: Option<(Declaration, Box<dyn Kernel + 'c>, usize)>,
}

impl<'s, 'c> Sampler<'s, 'c> {
    pub(super) fn new(
        stage: &'s Stage<'c>,
        (inputs, narrowing): (&'s Inputs, &'s Narrowing),
        step: usize,
    ) -> Self {
        Self { stage, inputs, narrowing, step, line: None }
    }

    fn set_up(&self) -> Result<(Declaration, Box<dyn Kernel + 'c>, usize)> {
        let steps =
            self.stage.set_up_steps(self.inputs, &self.stage.line_to(self.step), self.narrowing)?;
        let last = &steps[steps.len() - 1].declared;
        let from_end = last.outputs.len() - last.first_output().expect("it is taken");
        let (declared, kernel) = fuse(steps)?;
        let output = declared.outputs.len() - from_end;
        Ok((declared, kernel, output))
    }

    /// A position that a step fails has NaN, or 0.
    pub(super) fn measure(&mut self, position: &[usize]) -> Result<Buffer> {
        // An error may leave a state half changed, so it is kept only on success.
        let (declared, mut kernel, output) = self.line.take().map_or_else(|| self.set_up(), Ok)?;
        let region = &Region { start: position.to_vec(), shape: vec![1; position.len()] };
        let (shape, is_signal) = declared.shape_of(&declared.outputs[output]);
        let shape =
            Vec::from_iter(shape.into_iter().zip(is_signal).filter(|it| !it.1).map(|it| it.0));
        let outputs = (0..declared.outputs.len()).map(|it| Buffer::zeroed(declared.item_bytes(it)));
        let mut outputs = Vec::from_iter(outputs);
        let mut unused =
            Vec::from_iter(declared.reductions.iter().map(|it| Buffer::zeroed(it.bytes())));
        let mut batch = Batch::default();
        let mut unit = Unit::new(
            (Place::Positions { region, shape: &shape, unmasked: None }, &self.inputs.seen),
            batch.read_position(&declared, region)?,
            outputs.iter_mut().map(|bytes| &mut **bytes),
            unused.iter_mut().map(|bytes| Some((&mut **bytes, false))),
        );
        unit.appended = Appended::new(declared.ragged.len(), 1, declared.ragged_limit, 0);
        kernel.compute(&mut unit)?;
        let has_failed = !unit.into_touched().failures.is_empty();
        let mut values = outputs.swap_remove(output);
        if has_failed {
            fill_with(&mut values, &declared.outputs[output].dtype.fill_bytes());
        }
        self.line = Some((declared, kernel, output));
        Ok(values)
    }
}
