//! What a shard says of a unit's single positions: why they failed, and which parameters gave them.
//!
//! Each slot has a fixed room for a summary. Details of any length go after the end of the HDF5
//! file, where the library does not look, and the summary points at them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::StoredUnit;
use super::tail::Tail;
use crate::error::{Error, Result};
use crate::output::failures::{Failure, PositionDetails, shorten};

/// The room for one unit's summary.
pub(super) const SUMMARY_BYTES: usize = 1024;
/// The most that the pointer to the details adds to a summary.
const POINTER_BYTES: usize = 72;

/// The first of a summary's lines has the offset, length and CRC-32 of the details.
#[derive(Serialize, Deserialize)]
struct SummaryLine {
    #[serde(flatten)]
    failure: Failure,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    details: Option<(u64, usize, u32)>,
}

/// What is stored of one unit. Format 1 allows a unit with failures to have no details.
#[derive(Default)]
pub(crate) struct Reasons {
    pub summary: Vec<Failure>,
    pub details: Option<PositionDetails>,
}

/// Returns the checksum of the summary, for the ledger.
pub(super) fn write(
    file: &File,
    summaries: u64,
    tail: &Tail,
    slot: usize,
    reasons: Reasons,
) -> io::Result<u32> {
    let summary = shorten(reasons.summary, SUMMARY_BYTES - POINTER_BYTES);
    let mut lines: Vec<_> =
        summary.into_iter().map(|failure| SummaryLine { failure, details: None }).collect();
    if let Some(details) = reasons.details {
        let bytes = serde_json::to_vec(&details)?;
        let offset = tail.reserve(bytes.len() as u64);
        file.write_all_at(&bytes, offset)?;
        if lines.is_empty() {
            let failure = Failure::new(String::new(), 0, Vec::new());
            lines.push(SummaryLine { failure, details: None });
        }
        lines[0].details = Some((offset, bytes.len(), crc32fast::hash(&bytes)));
    }
    let mut bytes = serde_json::to_vec(&lines)?;
    assert!(bytes.len() <= SUMMARY_BYTES, "the summary was shortened to fit");
    bytes.resize(SUMMARY_BYTES, b' ');
    file.write_all_at(&bytes, summaries + (slot * SUMMARY_BYTES) as u64)?;
    Ok(crc32fast::hash(&bytes))
}

pub(super) fn read(file: &File, summaries: u64, stored: StoredUnit<'_>) -> Result<Reasons> {
    let StoredUnit { slot, entry, .. } = stored;
    if !entry.has_reasons() {
        return Ok(Reasons::default());
    }
    let place = (summaries + (slot * SUMMARY_BYTES) as u64, SUMMARY_BYTES, entry.reasons_checksum);
    let lines: Vec<SummaryLine> = read_json(file, place)?;
    let details = lines.first().and_then(|line| line.details);
    let failures = lines.into_iter().map(|line| line.failure);
    Ok(Reasons {
        summary: failures.filter(|failure| failure.positions > 0).collect(),
        details: details.map(|place| read_json(file, place)).transpose()?,
    })
}

fn read_json<T: serde::de::DeserializeOwned>(
    file: &File,
    (offset, len, checksum): (u64, usize, u32),
) -> Result<T> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, offset)?;
    super::check(&bytes, checksum)?;
    serde_json::from_slice(&bytes).map_err(Error::io)
}
