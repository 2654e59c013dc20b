//! BloscLZ, the default compressor of Blosc2.

use super::cursor::Cursor;
use super::{damaged, room};
use crate::error::Result;

/// Distances beyond this take two more bytes.
const NEAR: usize = 8191;

pub(super) fn decode(source: &[u8], target: &mut [u8]) -> Result<usize> {
    let mut source = Cursor(source);
    // The first token is always a literal run; its top bits carry a version.
    let (mut token, mut written) = (usize::from(source.byte()? & 31), 0);
    loop {
        let (kind, low) = (token >> 5, token & 31);
        if kind == 0 {
            room(target, written + low + 1)?[written..].copy_from_slice(source.take(low + 1)?);
            written += low + 1;
        } else {
            let (mut len, mut more) = (kind + 2, kind == 7);
            while more {
                let extra = source.byte()?;
                len += usize::from(extra);
                more = extra == 255;
            }
            let mut distance = low << 8 | usize::from(source.byte()?);
            if distance == NEAR {
                distance += source.big_endian(2)?;
            }
            let from = written.checked_sub(distance + 1);
            let from = from.ok_or_else(|| damaged("it is not valid BloscLZ"))?;
            let target = room(target, written + len)?;
            // A match may overlap itself, so it is copied in pieces that double.
            while written < target.len() {
                let piece = (written - from).min(target.len() - written);
                target.copy_within(from..from + piece, written);
                written += piece;
            }
        }
        if source.0.is_empty() {
            return Ok(written);
        }
        token = source.byte()?.into();
    }
}
