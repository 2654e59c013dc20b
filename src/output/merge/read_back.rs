//! Having the workers check a published monolithic file.

use std::path::Path;

use super::reduced::check_totals;
use super::zarr::for_each_level;
use crate::error::{Error, Result};
use crate::h5;
use crate::output::tasks::{FileTask, Outcome, Workers, even_parts, expected_sums};
use crate::output::zarr::{Pyramid, ZarrArray};
use crate::output::{MergedArray, OutputPaths, Record};

/// Reads the monolithic file whose record this is, but for the columns `skipped`. Returns `false`
/// if the workers were stopped first. The inner error is one of reading the file.
pub(crate) fn check_monolithic(
    paths: &OutputPaths,
    record: &Record,
    skipped: &[usize],
    workers: &mut dyn Workers,
) -> Result<Result<bool>> {
    let is_zarr = paths.monolithic.is_dir();
    let totals = match is_zarr {
        true => check_zarr_totals(&paths.monolithic, record),
        false => h5::open(&paths.monolithic).and_then(|file| check_totals(&file, record)),
    };
    if let Err(error) = totals {
        return Ok(Err(error));
    }
    workers.open(paths, &record.manifest);
    let (layout, parts) = (&record.manifest.layout, workers.capacities().len());
    let is_by_chunks = is_zarr || record.chunks.is_some() || record.compression.needs_plugin();
    let columns = || Vec::from_iter((0..layout.columns.len()).filter(|it| !skipped.contains(it)));
    let read_back = |units| FileTask::ReadBack { units, columns: columns() };
    let tasks: Vec<_> = match is_by_chunks {
        true => (0..parts)
            .map(|part| FileTask::SumColumns { part, parts, columns: columns() })
            .collect(),
        false => even_parts(0..layout.grid.unit_count(), parts).map(read_back).collect(),
    };
    let (mut is_finished, mut sums) = (true, vec![0; layout.columns.len()]);
    for outcome in workers.run(tasks.into_iter().enumerate().collect())? {
        match outcome {
            Outcome::Failed(error) => return Ok(Err(error)),
            Outcome::Summed(parts) => {
                sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum ^= part)
            }
            outcome => is_finished &= matches!(outcome, Outcome::Done),
        }
    }
    if !(is_by_chunks && is_finished) {
        return Ok(Ok(is_finished));
    }
    let compared = expected_sums(paths, layout).and_then(|expected| {
        let wrong = columns().into_iter().find(|&index| sums[index] != expected[index]);
        wrong.map_or(Ok(()), |index| Err(fails(&layout.columns[index].path)))
    });
    match compared {
        Ok(()) => check_pyramid(&paths.monolithic, record, workers),
        Err(error) => Ok(Err(error)),
    }
}

/// A level has no checksum, since it can be worked out again from a result that has one.
fn check_pyramid(group: &Path, record: &Record, workers: &mut dyn Workers) -> Result<Result<bool>> {
    let form = record.manifest.form_with(record.chunks.as_deref(), Some(record.compression));
    let Some(pyramid) = Pyramid::of(&form, record, group)? else { return Ok(Ok(true)) };
    let (parts, all) =
        (workers.capacities().len(), |it: &ZarrArray| Ok((0..it.files.count()).collect()));
    Ok(match for_each_level(&pyramid, None, (workers, parts), all)? {
        Outcome::Failed(error) => Err(error),
        outcome => Ok(matches!(outcome, Outcome::Done)),
    })
}

fn fails(path: &str) -> Error {
    Error::io(format!("/{path} fails its checksum"))
}

fn check_zarr_totals(group: &Path, record: &Record) -> Result<()> {
    let axes = record.metadata.iter().flat_map(|it| &it.arrays).map(|it| (&it.array, it.checksum));
    for (array, checksum) in record.totals().chain(axes) {
        let mut hasher = crc32fast::Hasher::new();
        MergedArray::open_as(group, array)?.for_each_piece(|bytes| {
            hasher.update(bytes);
            Ok(())
        })?;
        if hasher.finalize() != checksum {
            return Err(fails(&array.path));
        }
    }
    Ok(())
}
