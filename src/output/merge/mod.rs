//! The files made from the shards.

mod mappings;
mod monolithic;
mod options;
mod ragged;
mod read_back;
mod reduced;
mod virtual_file;

pub(crate) use monolithic::{
    discard_unfinished, merged_bytes, publish_monolithic, unfinished_bytes,
};
pub use options::Merge;
pub(crate) use options::{MergeOptions, Merged};
pub(crate) use ragged::{GATHERING_BYTES, ragged_arrays};
pub(crate) use read_back::check_monolithic;
pub(crate) use reduced::{check_totals, publish_reduced};
pub(crate) use virtual_file::{check_virtual, publish_virtual, virtual_is_current};

use super::tasks::{Shard, Workers};
use super::{Damage, MergedFile, Record, Survey, check_units};
use crate::error::Result;
use crate::h5;

/// Publishes the merged files of a complete job that are asked for and not current.
///
/// The monolithic file is checked as it is copied. Without it, the shards that `is_suspect`
/// picks are read once before the virtual file vouches for them.
pub(crate) fn merge_complete(
    survey: &Survey<'_>,
    options: MergeOptions,
    workers: &mut dyn Workers,
    is_suspect: impl Fn(&Shard) -> bool,
) -> Result<Merged> {
    let has_sound_metadata = |record: &Record| {
        h5::open(&survey.paths.reduced())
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
    let needs_virtual = (options.merge != Merge::None || survey.paths.virtual_file().exists())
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
