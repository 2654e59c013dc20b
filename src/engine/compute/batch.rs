//! The inputs of some units, in memory.

use super::slab_files::SlabFiles;
use crate::array::{Buffer, Region, nonzero};
use crate::engine::Prepared;
use crate::error::{Error, Result};
use crate::schedule::input_region;

/// A box of every input, as stored. Its buffers are reused from one batch to the next.
#[derive(Default)]
pub(crate) struct Batch {
    pub(super) inputs: Vec<(Region, Buffer)>,
    /// Which positions of a box are wanted, in a job with a mask.
    pub(super) mask: Option<(Region, Vec<bool>)>,
    /// Why the inputs could not be read. It is each unit's own failure.
    pub(super) error: Option<Error>,
    stored_mask: Buffer,
    piece: Buffer,
}

impl Batch {
    /// Reads what the units in a box of the grid need.
    pub(crate) fn read(
        &mut self,
        job: &Prepared<'_>,
        region: &Region,
        threads: usize,
    ) -> Result<()> {
        self.read_through(None, job, region, threads)
    }

    /// As [`Batch::read`], with the job's own input taken from `resliced` if there is that.
    pub(super) fn read_through(
        &mut self,
        mut resliced: Option<&SlabFiles<'_>>,
        job: &Prepared<'_>,
        region: &Region,
        threads: usize,
    ) -> Result<()> {
        self.error = None;
        if let Some(mask) = &job.inputs.mask {
            let (positions, flags) = self.mask.get_or_insert_default();
            *positions = job.positions_of(region);
            mask.read(
                positions,
                self.stored_mask.reuse(positions.len() * mask.dtype().size()),
                threads,
            )?;
            nonzero(mask.dtype(), &self.stored_mask, flags);
            if !flags.contains(&true) {
                return Ok(());
            }
        }
        self.inputs.resize_with(job.declared.inputs.len(), Default::default);
        let mut inputs = job.declared.inputs.iter().zip(&mut self.inputs);
        let read = inputs.try_for_each(|(input, (held, bytes))| {
            let input = &input.selection;
            *held = input_region(&job.declared, input, region);
            let bytes = bytes.reuse(held.len() * input.dtype().size());
            match resliced.take() {
                Some(files) => files.read(region, (bytes, held), &mut self.piece),
                None => input.read(held, bytes, threads),
            }
        });
        self.error = read.err();
        Ok(())
    }

    /// Lets the system read ahead while this batch is computed.
    pub(super) fn prefetch(job: &Prepared<'_>, region: &Region) {
        // With a mask, much of the input may never be wanted.
        if job.inputs.mask.is_some() {
            return;
        }
        for input in &job.declared.inputs {
            input.selection.prefetch(&input_region(&job.declared, &input.selection, region));
        }
    }
}
