//! The files made from the shards.

mod from_memory;
mod mappings;
mod monolithic;
mod options;
mod placed;
mod ragged;
mod read_back;
mod reduced;
mod virtual_file;
mod zarr;

pub(crate) use from_memory::{ResultsInMemory, publish_from_memory};
pub(super) use monolithic::{PAGE_BYTES, is_contiguous, obstacle_to_sharing};
pub use options::Merge;
pub(crate) use options::{MergeOptions, Merged};
pub(crate) use ragged::{GATHERING_BYTES, ragged_arrays};
pub(crate) use read_back::check_monolithic;
pub(crate) use reduced::{TotalValues, check_totals, publish_reduced};
pub(crate) use virtual_file::{check_virtual, publish_virtual, virtual_is_current};

use super::placed::{Placing, trial_link};
use super::publish::remove_if_present;
use super::retries::write_parameter_sets;
use super::tasks::{Shard, Workers};
use super::zarr::{discard_drafts, draft_bytes};
use super::{
    Compression, Damage, MergedFile, OutputPaths, Record, Survey, check_units, failed_positions,
};
use crate::array::bytes_of;
use crate::error::{Error, Result};
use crate::h5::{self, NewFile};

/// Publishes the merged files of a complete job that are asked for and not current.
///
/// The monolithic file is checked as it is copied. Without it, the shards that `is_suspect`
/// picks are read once before the virtual file vouches for them.
pub(crate) fn merge_complete(
    survey: &Survey<'_>,
    options: &MergeOptions,
    workers: &mut dyn Workers,
    is_suspect: impl Fn(&Shard) -> bool,
) -> Result<Merged> {
    let has_sound_metadata = |record: &Record| {
        record.metadata.iter().all(|it| it.all_arrays().next().is_none())
            || h5::open(&survey.paths.reduced())
                .and_then(|file| reduced::check_metadata(&file, record))
                .is_ok()
    };
    let Some(reduced) = Record::if_current(survey, MergedFile::Reduced).filter(has_sound_metadata)
    else {
        return Ok(Merged::Damaged(Damage {
            files: [MergedFile::Reduced].into(),
            ..Damage::default()
        }));
    };
    // A merged file that is there already is kept true, asked for or not.
    let needs_monolithic = (options.merge == Merge::Both || survey.paths.monolithic.exists())
        && Record::if_current(survey, MergedFile::Monolithic)
            .is_none_or(|record| record.metadata.is_none() && reduced.metadata.is_some());
    // It could map only what lies in the shards.
    let can_be_virtual = survey.placement().is_none();
    if !can_be_virtual && survey.paths.virtual_file().exists() {
        remove_if_present(&survey.paths.virtual_file())?;
    }
    let needs_virtual = can_be_virtual
        && (options.merge != Merge::None || survey.paths.virtual_file().exists())
        && !virtual_is_current(survey);
    // Which parameters gave a position is read while either file is written, so it must be sound.
    let needs_check = |shard: &Shard| {
        (needs_virtual || needs_monolithic) && shard.parameter_set > 0
            || needs_virtual && !needs_monolithic && is_suspect(shard)
    };
    match check_units(survey, workers, needs_check)? {
        None => return Ok(Merged::Stopped),
        Some(damage) if !damage.is_empty() => return Ok(Merged::Damaged(damage)),
        Some(_) if needs_virtual => publish_virtual(survey)?,
        Some(_) => {}
    }
    if needs_monolithic {
        publish_monolithic(survey, &reduced, options, workers)
    } else {
        Ok(Merged::Done)
    }
}

/// Publishes the file if every unit passes its checksum. `reduced` is the current record of `reduced.h5`.
pub(crate) fn publish_monolithic(
    survey: &Survey<'_>,
    reduced: &Record,
    options: &MergeOptions,
    workers: &mut dyn Workers,
) -> Result<Merged> {
    let (form, layout) = (&options.form, &survey.manifest.layout);
    let record = Record {
        compression: form.compression,
        chunks: form.chunks.clone(),
        total_checksums: reduced.total_checksums.clone(),
        metadata: reduced.metadata.clone(),
        ..Record::of(survey)
    };
    let draft = survey.only_draft().filter(|draft| draft.placement.form == *form);
    let mut placing = None;
    if let Some(draft) = draft
        && let Some(link) = trial_link(survey.paths)?
    {
        link.discard()?;
        placing = Some(Placing::take_over(survey.paths, draft.clone(), None)?);
    }
    let placed_form = survey.placement().map(|it| &it.form);
    let is_encoded = placed_form
        .is_some_and(|it| it != form && it.compression != Compression::None)
        || survey.shards.iter().any(|shard| shard.sealed.is_some());
    if form.cuts_units(layout) && is_encoded {
        log::warn!(
            "the chunks cut across compressed units, so each is decoded many times. On a large \
             result, `run copy --chunks` is faster"
        );
    }
    // What is in place is not read again, and parts of units have no checksums of their own.
    if placing.is_some() || form.cuts_units(layout) {
        match find_damage(survey, workers, None)? {
            Merged::Damaged(damage) if damage.is_empty() => {}
            hindrance => return Ok(hindrance),
        }
    }
    let placed =
        match placing.map(|it| placed::complete(survey, it, options, workers)).transpose()? {
            Some(Err(hindrance)) => return Ok(hindrance),
            complete => complete.and_then(Result::ok),
        };
    let merged = match form.is_zarr {
        true => zarr::publish_zarr(survey, (&record, options), placed.as_ref(), workers)?,
        false => monolithic::publish_hdf5(survey, (record, options), placed.as_ref(), workers)?,
    };
    if matches!(merged, Merged::Done) {
        if let Some(placed) = &placed {
            _ = survey.read_back.set(placed.columns().iter().map(|it| it.index).collect());
            placed.placing.give_up(survey.paths)?;
        }
        super::vacancy::note_merged(survey)?;
    }
    Ok(merged)
}

/// What a monolithic file has besides its record, so that it needs no shards.
fn write_bookkeeping(survey: &Survey<'_>, file: &mut NewFile) -> Result<()> {
    let checksums = survey.results.iter().flat_map(|stored| stored.entry.checksums);
    let (checksums, table): (Vec<u32>, _) =
        (checksums.copied().collect(), survey.manifest.layout.checksums());
    file.write(&table.path, table.dtype, &table.shape, bytes_of(&checksums))?;
    failed_positions::write_list(survey, file)?;
    write_parameter_sets(survey, file)
}

/// Reads every unit, so that one rerun can mend all that is damaged.
fn find_damage(
    survey: &Survey<'_>,
    workers: &mut dyn Workers,
    file: Option<MergedFile>,
) -> Result<Merged> {
    let Some(mut damage) = check_units(survey, workers, |_| true)? else {
        return Ok(Merged::Stopped);
    };
    survey.check_is_not_overwritten()?;
    damage.files.extend(file);
    if !damage.is_empty() {
        // It would hand out the damaged values with no error.
        remove_if_present(&survey.paths.virtual_file())?;
    }
    Ok(Merged::Damaged(damage))
}

/// The damage that `error` came from, or else the error itself.
fn blame_damage(survey: &Survey<'_>, workers: &mut dyn Workers, error: Error) -> Result<Merged> {
    match find_damage(survey, workers, None)? {
        Merged::Damaged(damage) if damage.is_empty() => Err(error),
        merged => Ok(merged),
    }
}

/// How many bytes of the results that `content` stands for are durable in a draft.
pub(crate) fn merged_bytes(paths: &OutputPaths, content: &str) -> Option<u64> {
    monolithic::merged_bytes(paths, content).or_else(|| draft_bytes(paths, Some(content)))
}

/// The disk space that an unfinished monolithic file has already.
pub(crate) fn unfinished_bytes(paths: &OutputPaths) -> u64 {
    monolithic::unfinished_bytes(paths) + draft_bytes(paths, None).unwrap_or(0)
}

/// Removes an unfinished monolithic file, unless it belongs to the generation `kept`.
pub(crate) fn discard_unfinished(paths: &OutputPaths, kept: Option<&str>) -> Result<()> {
    monolithic::discard_unfinished(paths, kept)?;
    discard_drafts(paths, kept)
}
