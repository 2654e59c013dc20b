//! The files made from the shards.

mod mappings;
mod monolithic;
mod record;
mod reduced;
mod virtual_file;

use std::fmt;
use std::str::FromStr;

pub(crate) use monolithic::{check_monolithic, publish_monolithic};
pub(crate) use record::Record;
pub(crate) use reduced::{check_totals, join_accumulators, publish_reduced};
pub(crate) use virtual_file::{check_virtual, publish_virtual, virtual_is_current};

use super::survey::Shard;
use super::unit_reader::check_units;
use super::{Compression, Crew, Damage, MergedFile, Survey};
use crate::error::{Error, Result};
use crate::h5;

/// Which merged files a job makes. It prints and parses as `both`, `virtual` or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Merge {
    /// The virtual file and the monolithic file.
    #[default]
    Both,
    /// Only the virtual file, which copies no data.
    Virtual,
    /// Neither. The shards can be merged later.
    None,
}

impl fmt::Display for Merge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Both => "both",
            Self::Virtual => "virtual",
            Self::None => "none",
        })
    }
}

impl FromStr for Merge {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Both, Self::Virtual, Self::None]
            .into_iter()
            .find(|merge| merge.to_string() == text);
        known.ok_or_else(|| Error::usage("expected both, virtual or none"))
    }
}

pub(crate) enum Merged {
    Done,
    Stopped,
    /// Nothing damaged was published. The caller notes it, and recomputes if it can.
    Damaged(Damage),
}

/// Publishes the merged files of a complete job that are asked for and not current.
///
/// The monolithic file is checked as it is copied. Without it, the shards that `is_suspect`
/// picks are read once before the virtual file vouches for them.
pub(crate) fn merge_complete(
    survey: &Survey<'_>,
    merge: Merge,
    compression: Compression,
    crew: Crew<'_>,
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
    let needs_monolithic = (merge == Merge::Both || survey.paths.monolithic.exists())
        && Record::if_current(survey, MergedFile::Monolithic)
            .is_none_or(|record| record.metadata.is_none() && reduced.metadata.is_some());
    let needs_virtual = (merge != Merge::None || survey.paths.virtual_file().exists())
        && !virtual_is_current(survey);
    // Which parameters gave a position is read while either file is written, so it must be sound.
    let needs_check = |shard: &Shard| {
        (needs_virtual || needs_monolithic) && shard.parameter_set > 0
            || needs_virtual && !needs_monolithic && is_suspect(shard)
    };
    match check_units(survey, crew, needs_check)? {
        None => return Ok(Merged::Stopped),
        Some(damage) if !damage.is_empty() => return Ok(Merged::Damaged(damage)),
        Some(_) if needs_virtual => publish_virtual(survey)?,
        Some(_) => {}
    }
    if needs_monolithic {
        publish_monolithic(survey, &reduced, compression, crew)
    } else {
        Ok(Merged::Done)
    }
}
