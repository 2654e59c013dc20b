//! Going through the whole mask.

use super::Inputs;
use crate::array::{Buffer, Region, nonzero};
use crate::error::{Error, Result};
use crate::source::Selection;

/// Rank 0 reads all of a mask before the work and again after it.
const MAX_POSITIONS: usize = 1_000_000_000_000;
const PIECE_BYTES: usize = 2 << 20;
/// A read keeps a little for each chunk that it crosses along an axis.
const MAX_CROSSED_CHUNKS: usize = 16 << 10;

impl Inputs {
    /// Gives `visit` the mask in C order, a piece at a time, for as long as it returns `true`.
    pub(crate) fn scan_mask(&self, mut visit: impl FnMut(&[bool]) -> bool) -> Result<()> {
        let Some(mask) = &self.mask else { return Ok(()) };
        let (path, decoder) = (&mask.source.info().path, mask.source.scratch_bytes());
        self.budget.check(format_args!("decoding the mask {path}"), 0, decoder)?;
        let (mut stored, mut flags) = (Buffer::default(), Vec::new());
        for piece in Region::whole(&mask.shape).pieces(piece_len(mask)) {
            mask.read(&piece, stored.reuse(piece.len() * mask.dtype().size()), 1)?;
            nonzero(mask.dtype(), &stored, &mut flags);
            if !visit(&flags) {
                break;
            }
        }
        Ok(())
    }
}

pub(super) fn check_size(mask: &Selection) -> Result<()> {
    let (path, positions) = (&mask.source.info().path, Region::whole(&mask.shape).len());
    if positions > MAX_POSITIONS {
        return Err(Error::input(format!(
            "the mask {path} has {positions} positions, and the limit is {MAX_POSITIONS}; use --select"
        )));
    }
    Ok(())
}

fn piece_len(mask: &Selection) -> usize {
    let mut len = PIECE_BYTES / mask.dtype().size();
    for (axis, &axis_len) in mask.shape.iter().enumerate() {
        if let Some(extent) = mask.chunk_extent(axis)
            && axis_len / extent > MAX_CROSSED_CHUNKS
        {
            len = len.min(extent * MAX_CROSSED_CHUNKS);
        }
    }
    len
}
