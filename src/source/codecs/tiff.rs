//! The two compressions that only TIFF has. Both stop once the target is full.

use weezl::decode::Configuration;
use weezl::{BitOrder, LzwStatus};

use super::cursor::Cursor;
use super::damaged;
use crate::error::Result;

pub(super) fn lzw(mut source: &[u8], target: &mut [u8]) -> Result<usize> {
    let configuration = Configuration::with_tiff_size_switch(BitOrder::Msb, 8);
    let (mut decoder, mut filled) = (configuration.with_yield_on_full_buffer(true).build(), 0);
    while filled < target.len() {
        let step = decoder.decode_bytes(source, &mut target[filled..]);
        (source, filled) = (&source[step.consumed_in..], filled + step.consumed_out);
        if !matches!(step.status.map_err(damaged)?, LzwStatus::Ok) {
            break;
        }
    }
    Ok(filled)
}

/// What TIFF calls PackBits.
pub(super) fn run_lengths(source: &[u8], target: &mut [u8]) -> Result<usize> {
    let (mut source, mut filled) = (Cursor(source), 0);
    while filled < target.len() && !source.0.is_empty() {
        let (code, room) = (source.byte()? as i8, &mut target[filled..]);
        let len = (usize::from(code.unsigned_abs()) + 1).min(room.len());
        match code {
            i8::MIN => continue,
            0.. => room[..len].copy_from_slice(source.take(len)?),
            _ => room[..len].fill(source.byte()?),
        }
        filled += len;
    }
    Ok(filled)
}
