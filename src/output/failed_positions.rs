//! The list of every failed position, from the shards or from the monolithic file.

use std::path::Path;

use serde::{Deserialize, Serialize};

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
/// A line of JSON for each position that failed in an earlier stage of a chain.
const EARLIER_DATASET: &str = "shardwise/earlier_failures";
const PIECE_BYTES: usize = 1 << 20;

/// A position that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FailedPosition {
    /// Its coordinates on the input's position axes, whatever was selected. Those of a block are
    /// the coordinates of its first element, on all axes.
    pub position: Vec<usize>,
    /// Its index in the results and in `/status`.
    pub index: Vec<usize>,
    /// The process's words.
    pub reason: String,
    /// The stage of a chain whose position it is, from 1, unless that is the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<usize>,
}

type Visitor<'v> = &'v mut dyn FnMut(usize, PositionDetails) -> Result<()>;
type PositionVisitor<'v> = &'v mut dyn FnMut(FailedPosition) -> Result<()>;
type LineVisitor<'v> = &'v mut dyn FnMut(String) -> Result<()>;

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
        let at_work = paths.stage_at_work();
        let (stage, own) = at_work.as_ref().map_or((None, &paths), |(it, own)| (Some(*it), own));
        let job = StoredJob::open(own)?;
        match &job {
            StoredJob::Sharded(manifest) => in_earlier_stages(&paths, manifest, &mut visit)?,
            StoredJob::Monolithic(record) => {
                earlier_in_monolithic(&own.monolithic, &record.manifest, &mut visit)?
            }
        }
        of_job(own, &job, stage, &mut visit)
    }
}

/// Without those of earlier stages.
fn of_job(
    paths: &OutputPaths,
    job: &StoredJob,
    stage: Option<usize>,
    visit: PositionVisitor<'_>,
) -> Result<()> {
    let positions = job.manifest().input_positions();
    if let Some(passes) = &job.manifest().passes {
        let own = match job {
            StoredJob::Sharded(manifest) => {
                Survey::take(paths, manifest, false)?.failures().to_vec()
            }
            StoredJob::Monolithic(record) => record.failures.clone(),
        };
        // Only the first position of each reason is kept of an earlier pass.
        for Failure { first: index, mut reason, positions: count, .. } in
            passes.failures_besides(&own)
        {
            if count > 1 {
                reason += &format!(" (the first of {count})");
            }
            visit(FailedPosition { position: positions.of(&index), index, reason, stage })?;
        }
    }
    let visit_unit = &mut |unit, details: PositionDetails| {
        details.failures().try_for_each(|(place, reason)| {
            let index = job.manifest().layout.index_of(unit, place);
            let (position, reason) = (positions.of(&index), reason.to_owned());
            visit(FailedPosition { position, index, reason, stage })
        })
    };
    match job {
        StoredJob::Sharded(manifest) => {
            in_shards(&Survey::take(paths, manifest, false)?, visit_unit)
        }
        StoredJob::Monolithic(record) => in_monolithic(&paths.monolithic, record, visit_unit),
    }
}

/// A chain keeps its stages for as long as any has failures, but a scratch folder may be purged.
fn in_earlier_stages(
    chain: &OutputPaths,
    manifest: &Manifest,
    visit: PositionVisitor<'_>,
) -> Result<()> {
    if chain.begun_stages().count() < manifest.earlier_stages.len()
        && Record::read(&chain.monolithic)
            .is_ok_and(|it| it.manifest.generation == manifest.generation)
    {
        return earlier_in_monolithic(&chain.monolithic, manifest, visit);
    }
    for (number, _) in (1..).zip(&manifest.earlier_stages).filter(|(_, stage)| stage.failed > 0) {
        let paths = OutputPaths::new(&chain.stage(number))?;
        let job = StoredJob::open(&paths)
            .with_context(|| format!("stage {number} is lost; run the job again"))?;
        of_job(&paths, &job, Some(number), visit)?;
    }
    Ok(())
}

fn earlier_in_monolithic(
    path: &Path,
    manifest: &Manifest,
    visit: PositionVisitor<'_>,
) -> Result<()> {
    if manifest.failed_earlier() == 0 {
        return Ok(());
    }
    for_each_line(path, EARLIER_DATASET, |line| {
        match serde_json::from_slice::<(FailedPosition, u32)>(line) {
            Ok((position, checksum)) if checksum == checksum_of(&position) => visit(position),
            _ => Err(damaged(path, EARLIER_DATASET)),
        }
    })
}

fn damaged(path: &Path, dataset: &str) -> Error {
    Error::io(format!("{}: /{dataset} is damaged", path.display()))
}

fn for_each_line(
    path: &Path,
    dataset: &str,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut line = Vec::new();
    MergedArray::open(path, dataset)?.for_each_piece(|piece| {
        for part in piece.split_inclusive(|&byte| byte == b'\n') {
            line.extend(part);
            if line.ends_with(b"\n") {
                visit(&std::mem::take(&mut line))?;
            }
        }
        Ok(())
    })?;
    if line.is_empty() { Ok(()) } else { Err(damaged(path, dataset)) }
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
    let mut listed = 0;
    for_each_line(path, DATASET, |line| {
        match serde_json::from_slice::<(usize, PositionDetails, u32)>(line) {
            Ok((unit, details, checksum)) if checksum == checksum_of(&(unit, &details)) => {
                listed += details.failures().count();
                visit(unit, details)
            }
            _ => Err(damaged(path, DATASET)),
        }
    })?;
    if listed == record.counts.failed { Ok(()) } else { Err(damaged(path, DATASET)) }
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

fn checksum_of(value: &impl Serialize) -> u32 {
    crc32fast::hash(&serde_json::to_vec(value).expect("plain data"))
}

fn line_of(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data") + "\n"
}

/// Stores the lists in a monolithic file, which then needs no shards to give them.
pub(super) fn write_list(survey: &Survey<'_>, file: &mut NewFile) -> Result<()> {
    write_lines(file, DATASET, |visit| {
        in_shards(survey, &mut |unit, details| {
            visit(line_of(&(unit, &details, checksum_of(&(unit, &details)))))
        })
    })?;
    write_lines(file, EARLIER_DATASET, |visit| {
        in_earlier_stages(survey.paths, survey.manifest, &mut |position| {
            visit(line_of(&(&position, checksum_of(&position))))
        })
    })
}

/// The lines may not fit in memory, so they are gone through twice.
fn write_lines(
    file: &mut NewFile,
    path: &str,
    lines: impl Fn(LineVisitor<'_>) -> Result<()>,
) -> Result<()> {
    let mut len = 0;
    lines(&mut |line| {
        len += line.len();
        Ok(())
    })?;
    if len == 0 {
        return Ok(());
    }
    let dataset = file.dataset(path, DType::U8, &[len], Layout::Preallocated)?;
    let (mut written, mut piece) = (0, String::new());
    lines(&mut |line| {
        piece += &line;
        if piece.len() >= PIECE_BYTES || written + piece.len() == len {
            let region = Region { start: vec![written], shape: vec![piece.len()] };
            h5::write_region(&dataset, DType::U8, &region, piece.as_bytes())?;
            written += std::mem::take(&mut piece).len();
        }
        Ok(())
    })
}
