//! Going through the whole mask.

use super::budget::SetupBudget;
use super::converting::whole_chunks;
use crate::array::{Buffer, Region, leading_box, nonzero};
use crate::error::{Error, Result};
use crate::option::names::SELECT;
use crate::source::Selection;

/// Rank 0 reads all of a mask before the work and again after it.
const MAX_POSITIONS: usize = 1_000_000_000_000;
const PIECE_BYTES: usize = 2 << 20;
/// A read keeps a little for each chunk that it crosses along an axis.
const MAX_CROSSED_CHUNKS: usize = 16 << 10;

impl SetupBudget {
    /// Gives `visit` the mask in C order, a piece at a time, for as long as it returns `true`.
    pub(crate) fn scan_mask(
        &self,
        mask: &Selection,
        mut visit: impl FnMut(&[bool]) -> bool,
    ) -> Result<()> {
        let (path, decoder) = (&mask.source.info().path, mask.scratch_bytes());
        self.check(format_args!("decoding the mask {path}"), 0, decoder)?;
        let (mut stored, mut flags, mut bits) = (Buffer::default(), Vec::new(), Vec::new());
        let mut read = |piece: &Region, flags: &mut Vec<bool>| {
            mask.read(piece, stored.reuse(piece.len() * mask.dtype().size()), 1)?;
            nonzero(mask.dtype(), &stored, flags);
            Ok::<_, Error>(())
        };
        for band in Region::whole(&mask.shape).tiles(band_shape(mask, self.scan_bytes())) {
            if band.len() <= piece_len(mask) {
                read(&band, &mut flags)?;
                if !visit(&flags) {
                    break;
                }
                continue;
            }
            bits.clear();
            bits.resize(band.len().div_ceil(8), 0_u8);
            let chunks = band.tiles(whole_chunks(mask, &band, piece_len(mask)));
            for piece in chunks.flat_map(|chunks| chunks.pieces(piece_len(mask))) {
                read(&piece, &mut flags)?;
                let mut rest = &flags[..];
                piece.try_for_each_run(&band, |run| {
                    set_bits(
                        &mut bits,
                        run.start,
                        rest.split_off(..run.len()).expect("runs fill it"),
                    );
                    Ok::<_, Error>(())
                })?;
            }
            for (start, bytes) in (0..).step_by(PIECE_BYTES).zip(bits.chunks(PIECE_BYTES / 8)) {
                flags.clear();
                flags.extend(
                    bytes
                        .iter()
                        .flat_map(|byte| [0, 1, 2, 3, 4, 5, 6, 7].map(|bit| byte >> bit & 1 == 1)),
                );
                flags.truncate(band.len() - start);
                if !visit(&flags) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

fn set_bits(bits: &mut [u8], start: usize, flags: &[bool]) {
    let byte_of = |flags: &[bool]| flags.iter().rfold(0, |byte, &flag| byte << 1 | u8::from(flag));
    let (head, rest) = flags.split_at(flags.len().min(start.next_multiple_of(8) - start));
    if !head.is_empty() {
        bits[start / 8] |= byte_of(head) << (start % 8);
    }
    for (byte, flags) in bits[start.div_ceil(8)..].iter_mut().zip(rest.chunks(8)) {
        *byte |= byte_of(flags);
    }
}

/// A run of the C order that holds whole chunks, if a bit for each position of it fits in `bytes`.
/// With a shorter one, every chunk is decoded once for each run that crosses it.
fn band_shape(mask: &Selection, bytes: usize) -> Vec<usize> {
    let extent = |axis| mask.chunk_extent(axis).unwrap_or(1);
    let layer = (0..mask.shape.len()).find(|&axis| extent(axis) > 1);
    let layer =
        layer.map_or(1, |axis| extent(axis) * mask.shape[axis + 1..].iter().product::<usize>());
    let len = match piece_len(mask) {
        len if len >= layer => len - len % layer,
        len => layer.min(len.max(bytes.saturating_mul(8))),
    };
    leading_box(mask.shape.iter().copied(), len)
}

pub(super) fn check_size(mask: &Selection) -> Result<()> {
    let (path, positions) = (&mask.source.info().path, Region::whole(&mask.shape).len());
    if positions > MAX_POSITIONS {
        return Err(Error::input(format!(
            "the mask {path} has {positions} positions, and the limit is {MAX_POSITIONS}; use {SELECT}"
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
