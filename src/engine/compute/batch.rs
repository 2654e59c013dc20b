//! The inputs of some units, in memory.

use super::slab_files::SlabFiles;
use crate::array::{Buffer, Region, bytes_of, nonzero};
use crate::engine::Prepared;
use crate::error::{Error, Result};
use crate::process::{Blank, Declaration, InputRole};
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
        resliced: Option<&SlabFiles<'_>>,
        job: &Prepared<'_>,
        region: &Region,
        threads: usize,
    ) -> Result<()> {
        self.error = None;
        if let Some(mask) = &job.declared.mask {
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
        self.error = self.read_inputs(resliced, &job.declared, region, threads).err();
        Ok(())
    }

    pub(crate) fn is_read(&self) -> bool {
        self.error.is_none()
    }

    /// The job's own input, if it has one.
    pub(crate) fn main_input(&self) -> &[u8] {
        self.inputs.first().map_or(&[], |(_, bytes)| bytes)
    }

    /// Each input at one position, in the type that a batch holds it in.
    pub(crate) fn read_position(
        &mut self,
        declared: &Declaration,
        at: &Region,
    ) -> Result<Vec<&[u8]>> {
        self.read_inputs(None, declared, at, 1)?;
        Ok(self.inputs.iter().map(|(_, bytes)| &**bytes).collect())
    }

    fn read_inputs(
        &mut self,
        mut resliced: Option<&SlabFiles<'_>>,
        declared: &Declaration,
        region: &Region,
        threads: usize,
    ) -> Result<()> {
        self.inputs.resize_with(declared.inputs.len(), Default::default);
        let mut inputs = declared.inputs.iter().zip(&mut self.inputs);
        inputs.try_for_each(|(input, (held, bytes))| {
            *held = input_region(declared, &input.selection, region);
            let bytes = bytes.reuse(held.len() * input.held_type().size());
            match resliced.take() {
                _ if input.flags_of().is_some() => Ok(()),
                Some(files) => files.read(region, (bytes, held), &mut self.piece),
                None => input.selection.read(held, bytes, threads),
            }
        })?;
        (0..self.inputs.len()).for_each(|index| self.blank(declared, index));
        Ok(())
    }

    /// Blanks an input's missing values, and fills in its flags if it has any.
    fn blank(&mut self, declared: &Declaration, index: usize) {
        const AT_ONCE: usize = 16 << 10;
        let input = &declared.inputs[index];
        let (Some(missing), None) = (&input.selection.missing, input.flags_of()) else { return };
        let place = declared.flags_of(index);
        let mut flags = place.map(|at| std::mem::take(&mut self.inputs[at].1));
        match (&mut flags, if index == 0 { declared.user_flags() } else { None }) {
            (Some(flags), Some(at)) => {
                let (dtype, mut some) = (declared.inputs[at].dtype, Vec::new());
                for (flags, stored) in
                    flags.chunks_mut(AT_ONCE).zip(self.inputs[at].1.chunks(AT_ONCE * dtype.size()))
                {
                    nonzero(dtype, stored, &mut some);
                    flags.copy_from_slice(bytes_of(&some));
                }
            }
            (Some(flags), None) => flags.fill(0),
            (None, _) => {}
        }
        let (held, values) = &mut self.inputs[index];
        missing.blank(
            held,
            (input.held_type(), values),
            input.role == InputRole::Values(Blank::Nan),
            flags.as_deref_mut(),
        );
        if let Some((at, flags)) = place.zip(flags) {
            self.inputs[at].1 = flags;
        }
    }

    /// Lets the system read ahead while this batch is computed.
    pub(super) fn prefetch(job: &Prepared<'_>, region: &Region) {
        // With a mask, much of the input may never be wanted.
        if job.declared.mask.is_some() {
            return;
        }
        for input in job.declared.read_inputs() {
            input.selection.prefetch(&input_region(&job.declared, &input.selection, region));
        }
    }
}
