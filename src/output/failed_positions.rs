//! The list of every failed position, from the shards or from the monolithic file.

use std::path::Path;

use serde::Serialize;

use super::failures::PositionDetails;
use super::shard::Reasons;
use super::{
    Failure, Manifest, MergedArray, OutputPaths, Record, ResultLayout, StoredJob, Survey,
    position_status,
};
use crate::array::{Buffer, DType, Region};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Layout, NewFile, Plain};

/// A line of JSON for each unit with failures: its number and its details.
const DATASET: &str = "shardwise/failures";
const PIECE_BYTES: usize = 1 << 20;

/// A position that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FailedPosition {
    /// Its coordinates on the input's position axes, whatever was selected. Those of a block are
    /// the coordinates of its first element, on all axes.
    pub position: Vec<usize>,
    /// Its index in the results and in `/status`.
    pub index: Vec<usize>,
    /// The process's words.
    pub reason: String,
}

type Visitor<'v> = &'v mut dyn FnMut(usize, PositionDetails) -> Result<()>;

impl FailedPosition {
    /// Every failed position of the job whose output is `output`, also while it runs.
    pub fn list(output: impl AsRef<Path>) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        Self::for_each(output.as_ref(), |position| {
            all.push(position);
            Ok(())
        })?;
        Ok(all)
    }

    /// Holds one unit's failures at a time.
    pub(crate) fn for_each(output: &Path, mut visit: impl FnMut(Self) -> Result<()>) -> Result<()> {
        let paths = OutputPaths::of_existing(output)?;
        let paths = paths.stage_at_work().map_or(paths, |(_, stage)| stage);
        let job = StoredJob::open(&paths)?;
        let positions = job.manifest().input_positions();
        let visit_unit = &mut |unit, details: PositionDetails| {
            details.failures().try_for_each(|(place, reason)| {
                let index = job.manifest().layout.index_of(unit, place);
                visit(Self { position: positions.of(&index), index, reason: reason.to_owned() })
            })
        };
        match &job {
            StoredJob::Sharded(manifest) => {
                in_shards(&Survey::take(&paths, manifest, false)?, visit_unit)
            }
            StoredJob::Monolithic(record) => in_monolithic(&paths.monolithic, record, visit_unit),
        }
    }
}

fn in_shards(survey: &Survey<'_>, visit: Visitor<'_>) -> Result<()> {
    let (mut reader, layout) = (survey.reader(), &survey.manifest.layout);
    let status_column = layout.columns.len() - 1;
    for stored in survey.with_failures() {
        let details = match reader.reasons(stored).unwrap_or_default() {
            Reasons { details: Some(details), .. } => details,
            Reasons { summary, .. } => {
                let cannot_read = || format!("cannot read {}", survey.shards[stored.shard].name);
                let status = reader.read(stored, status_column).with_context(cannot_read)?;
                from_summary(layout, stored.unit, status, &summary)
            }
        };
        visit(stored.unit, details)?;
    }
    Ok(())
}

fn in_monolithic(path: &Path, record: &Record, visit: Visitor<'_>) -> Result<()> {
    if record.counts.failed == 0 {
        return Ok(());
    }
    if !path.is_dir()
        && let file = h5::open(path)?
        && !file.link_exists(DATASET)
    {
        return in_status(&file, &record.manifest, &record.failures, visit);
    }
    let (mut listed, mut line) = (0, Vec::new());
    let damaged = || Error::io(format!("{}: /{DATASET} is damaged", path.display()));
    MergedArray::open(path, DATASET)?.for_each_piece(|piece| {
        for part in piece.split_inclusive(|&byte| byte == b'\n') {
            line.extend(part);
            if line.ends_with(b"\n") {
                let (unit, details, checksum): (usize, PositionDetails, u32) =
                    serde_json::from_slice(&std::mem::take(&mut line)).map_err(|_| damaged())?;
                if checksum != line_checksum(unit, &details) {
                    return Err(damaged());
                }
                listed += details.failures().count();
                visit(unit, details)?;
            }
        }
        Ok(())
    })?;
    if listed == record.counts.failed { Ok(()) } else { Err(damaged()) }
}

/// For a file that has only a summary of the reasons.
fn in_status(
    file: &hdf5::File,
    manifest: &Manifest,
    summary: &[Failure],
    visit: Visitor<'_>,
) -> Result<()> {
    let layout = &manifest.layout;
    let (dataset, mut status) = (file.dataset(&layout.status().path).plain()?, Buffer::default());
    for unit in 0..layout.grid.unit_count() {
        let region = layout.positions_of(unit);
        h5::read_region(&dataset, DType::U8, &region, status.reuse(region.len()))?;
        visit(unit, from_summary(layout, unit, &status, summary))?;
    }
    Ok(())
}

/// A summary of several reasons says only which was each one's first position.
fn from_summary(
    layout: &ResultLayout,
    unit: usize,
    status: &[u8],
    summary: &[Failure],
) -> PositionDetails {
    let others: Vec<_> =
        summary.iter().filter(|it| it.positions > 1).map(|it| it.reason.as_str()).collect();
    let of_others = match others[..] {
        [] => "the reason cannot be read".to_owned(),
        [only] => only.to_owned(),
        _ => format!("one of: {}", others.join("; ")),
    };
    let mut details = PositionDetails::default();
    for place in (0..status.len()).filter(|&place| status[place] == position_status::FAILED) {
        let index = layout.index_of(unit, place);
        let own = summary.iter().find(|failure| failure.first == index);
        details.add_failure(place, own.map_or(&of_others, |failure| &failure.reason));
    }
    details
}

fn line_checksum(unit: usize, details: &PositionDetails) -> u32 {
    crc32fast::hash(&serde_json::to_vec(&(unit, details)).expect("plain data"))
}

/// Stores the list in a monolithic file, which then needs no shards to give it.
pub(super) fn write_list(survey: &Survey<'_>, file: &mut NewFile) -> Result<()> {
    let line = |unit, details: &PositionDetails| {
        let fields = (unit, details, line_checksum(unit, details));
        serde_json::to_string(&fields).expect("plain data") + "\n"
    };
    // The list may not fit in memory, so it is gone through twice.
    let mut len = 0;
    in_shards(survey, &mut |unit, details| {
        len += line(unit, &details).len();
        Ok(())
    })?;
    if len == 0 {
        return Ok(());
    }
    let dataset = file.dataset(DATASET, DType::U8, &[len], Layout::Preallocated)?;
    let (mut written, mut piece) = (0, String::new());
    in_shards(survey, &mut |unit, details| {
        piece += &line(unit, &details);
        if piece.len() >= PIECE_BYTES || written + piece.len() == len {
            let region = Region { start: vec![written], shape: vec![piece.len()] };
            h5::write_region(&dataset, DType::U8, &region, piece.as_bytes())?;
            written += std::mem::take(&mut piece).len();
        }
        Ok(())
    })
}
