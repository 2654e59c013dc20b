//! The inputs of some units, in memory.

use super::slab_files::SlabFiles;
use crate::array::{Buffer, DType, Region, bytes_of, copy_region, nonzero};
use crate::engine::Prepared;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Blank, Declaration, InputRole};
use crate::schedule::{input_region, piece_len};

/// A box of every input. Its buffers are reused from one batch to the next.
#[derive(Default)]
pub(crate) struct Batch {
    pub(super) inputs: Vec<(Region, Buffer)>,
    /// Which positions of a box are wanted, in a job with a mask.
    pub(super) mask: Option<(Region, Vec<bool>)>,
    /// Why the inputs could not be read. It is each unit's own failure.
    pub(super) error: Option<Error>,
    /// Its values are neither unpacked nor blanked, so each unit needs a batch that is cut from it.
    pub(super) is_raw: bool,
    stored_mask: Buffer,
    piece: Buffer,
}

/// Where a batch gets its values.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    /// So many threads may decode.
    Inputs(usize),
    /// These have the job's own input.
    Slabs(&'a SlabFiles<'a>),
    Raw(&'a Batch),
}

impl Batch {
    /// Reads what the units in a box of the grid need.
    pub(crate) fn read(
        &mut self,
        job: &Prepared<'_>,
        region: &Region,
        threads: usize,
    ) -> Result<()> {
        self.read_from(Origin::Inputs(threads), job, region)
    }

    /// As [`Batch::read`]. The values stay raw if [`Batch::is_raw`] is set.
    pub(super) fn read_from(
        &mut self,
        origin: Origin<'_>,
        job: &Prepared<'_>,
        region: &Region,
    ) -> Result<()> {
        self.error = None;
        if let Some(mask) = &job.declared.mask {
            let (positions, flags) = self.mask.get_or_insert_default();
            *positions = job.declared.positions_of(region);
            if let Origin::Raw(Self { mask: Some((held, all)), .. }) = origin {
                let own = self.stored_mask.reuse(positions.len());
                copy_region(positions, (bytes_of(all), held), (own, positions), 1);
                nonzero(DType::U8, own, flags);
            } else {
                let own = self.stored_mask.reuse(positions.len() * mask.dtype().size());
                mask.read(positions, own, origin.threads())?;
                nonzero(mask.dtype(), own, flags);
            }
            if !flags.contains(&true) {
                return Ok(());
            }
        }
        match self.read_inputs(origin, &job.declared, region) {
            // The input is not what the job began with, which is no failure of these units.
            Err(error) if error.kind() == ErrorKind::Refused => return Err(error),
            read => self.error = read.err(),
        }
        Ok(())
    }

    /// This batch if one of its units can be computed from it, and otherwise `own`, read anew.
    pub(super) fn for_unit<'b>(
        &'b self,
        own: &'b mut Self,
        origin: Origin<'_>,
        job: &Prepared<'_>,
        region: &Region,
    ) -> Result<&'b Self> {
        match self.is_read() {
            // Which units a damaged chunk fails must not depend on the size of the batches.
            false => own.read_from(origin, job, region)?,
            true if self.is_raw => own.read_from(Origin::Raw(self), job, region)?,
            true => return Ok(self),
        }
        Ok(own)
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
        self.read_inputs(Origin::Inputs(1), declared, at)?;
        Ok(self.inputs.iter().map(|(_, bytes)| &**bytes).collect())
    }

    fn read_inputs(
        &mut self,
        origin: Origin<'_>,
        declared: &Declaration,
        region: &Region,
    ) -> Result<()> {
        self.inputs.resize_with(declared.inputs.len(), Default::default);
        for (input, (held, bytes)) in declared.inputs.iter().zip(&mut self.inputs) {
            *held = input_region(declared, &input.selection, region);
            let size = if self.is_raw { input.raw_size() } else { input.held_type().size() };
            bytes.reuse(held.len() * size);
        }
        // The user's flags are needed while the job's own input is read.
        let first = declared.user_flags();
        let others = (0..declared.inputs.len()).filter(|&index| Some(index) != first);
        for index in first.into_iter().chain(others) {
            let mut values = std::mem::take(&mut self.inputs[index].1);
            let read = self.read_input(origin, (declared, index), region, &mut values);
            self.inputs[index].1 = values;
            read?;
        }
        Ok(())
    }

    /// Each piece is unpacked and blanked while it is still in the cache.
    fn read_input(
        &mut self,
        origin: Origin<'_>,
        (declared, index): (&Declaration, usize),
        units: &Region,
        mut values: &mut [u8],
    ) -> Result<()> {
        let (spec, held) = (&declared.inputs[index], self.inputs[index].0.clone());
        if spec.flags_of().is_some() || held.len() == 0 {
            return Ok(());
        }
        let (input, stored_size) = (&spec.selection, spec.raw_size());
        let (size, is_ready) =
            (values.len() / held.len(), self.is_raw || spec.is_ready_as_stored());
        let len = match origin {
            Origin::Inputs(threads) if !is_ready => piece_len(input, &held, threads),
            _ => held.len(),
        };
        for piece in held.pieces(len) {
            let values = values.split_off_mut(..piece.len() * size).expect("the pieces fill it");
            let stored = &mut values[piece.len() * (size - stored_size)..];
            match origin {
                Origin::Slabs(files) if index == 0 => {
                    files.read(units, (stored, &piece), &mut self.piece)?
                }
                Origin::Raw(raw) => {
                    let (all, bytes) = &raw.inputs[index];
                    copy_region(&piece, (bytes, all), (stored, &piece), stored_size);
                }
                _ => input.read_stored(&piece, stored, origin.threads())?,
            }
            if !is_ready {
                input.unpack(values);
                self.blank((declared, index), &piece, values);
            }
        }
        Ok(())
    }

    /// Blanks the missing values in a piece of an input, and fills in its flags if it has any.
    fn blank(
        &mut self,
        (declared, index): (&Declaration, usize),
        piece: &Region,
        values: &mut [u8],
    ) {
        const AT_ONCE: usize = 16 << 10;
        let input = &declared.inputs[index];
        let Some(missing) = &input.selection.missing else { return };
        let (place, start) = (declared.flags_of(index), piece.offset_in(&self.inputs[index].0));
        let mut all_flags = place.map(|at| std::mem::take(&mut self.inputs[at].1));
        let mut flags = all_flags.as_mut().map(|all| &mut all[start..][..piece.len()]);
        match (&mut flags, if index == 0 { declared.user_flags() } else { None }) {
            (Some(flags), Some(at)) => {
                let (dtype, mut some) = (declared.inputs[at].dtype, Vec::new());
                let stored =
                    &self.inputs[at].1[start * dtype.size()..][..piece.len() * dtype.size()];
                for (flags, stored) in
                    flags.chunks_mut(AT_ONCE).zip(stored.chunks(AT_ONCE * dtype.size()))
                {
                    nonzero(dtype, stored, &mut some);
                    flags.copy_from_slice(bytes_of(&some));
                }
            }
            (Some(flags), None) => flags.fill(0),
            (None, _) => {}
        }
        let as_nan = input.role == InputRole::Values(Blank::Nan);
        missing.blank(piece, (input.held_type(), values), as_nan, flags);
        if let Some((at, flags)) = place.zip(all_flags) {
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

impl Origin<'_> {
    fn threads(self) -> usize {
        if let Self::Inputs(threads) = self { threads } else { 1 }
    }
}
