//! Reading what a survey needs of one shard, or of one file of sums.

use std::fs::File;
use std::io::ErrorKind as IoKind;

use serde::{Deserialize, Serialize};

use super::context::TaskContext;
use crate::array::Ranges;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::output::placed::PlacedDraft;
use crate::output::publish::cannot_write;
use crate::output::shard::{OpenCall, ShardReader, UnitList};
use crate::output::sums::{StoredSums, SumsFile, SumsLabel, SumsPlace};
use crate::output::syncing::sync_all;
use crate::output::{Compression, Manifest, OutputPaths, ShardName};

/// A list of units in more runs than this is read again when it is needed.
const MOST_RUNS_KEPT: usize = 16;

/// What is kept of a shard besides the units that it supplies.
#[derive(Serialize, Deserialize)]
pub(crate) struct Shard {
    pub name: String,
    pub attempt: usize,
    pub parameter_set: usize,
    pub build: Option<String>,
    /// How it is compressed, if it is sealed.
    pub sealed: Option<Compression>,
    /// Where its results lie, if some are not in it.
    pub draft: Option<PlacedDraft>,
    pub slot_count: usize,
    /// Whether it has committed units or sums, needed or not.
    pub has_results: bool,
    /// The length of each column's dataset, unless it is sealed.
    pub flat_lengths: Vec<usize>,
    pub open_calls: Vec<OpenCall>,
    pub(in crate::output) units: Option<Ranges>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ScannedShard {
    pub shard: Shard,
    pub committed: UnitList,
    /// Only an earlier release stores any in a shard.
    pub sums: Vec<StoredSums>,
}

impl ScannedShard {
    fn is_lost(&self, paths: &OutputPaths) -> bool {
        self.shard.has_results && self.shard.draft.as_ref().is_some_and(|it| it.is_lost(paths))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Scan {
    Sums(StoredSums),
    Read(Box<ScannedShard>),
    OfOtherParameters(String),
    Damaged(String, Error),
    /// Its results were placed in a draft or an output that is gone.
    Lost(String),
    Gone,
}

pub(super) fn scan(
    context: &TaskContext<'_>,
    name: String,
    parameter_set: usize,
    sync: bool,
) -> Result<Scan> {
    let path = context.paths.folder.join(&name);
    let file = match File::open(&path) {
        Err(error) if error.kind() == IoKind::NotFound => return Ok(Scan::Gone),
        opened => opened.map_err(|error| context.paths.cannot_read(&name, &error.into()))?,
    };
    match if sync { sync_all(&file) } else { Ok(()) } {
        // Read-only file systems have nothing to sync, and some say so.
        Err(error) if matches!(error.kind(), IoKind::InvalidInput | IoKind::ReadOnlyFilesystem) => {
        }
        synced => synced.with_context(|| cannot_write(&path))?,
    }
    drop(file);
    let of_shard = |reader: ShardReader<'_>| match reader.parameter_set == parameter_set {
        true => read(&reader, &name, context.manifest).map(Box::new).map(Scan::Read),
        false => Ok(Scan::OfOtherParameters(name.clone())),
    };
    let of_sums = |file: SumsFile| {
        let (place, label) = (SumsPlace { name: name.clone(), record: None }, file.label().clone());
        let parameter_set = label.parameter_set(context.manifest)?;
        context.manifest.check_has_unit(label.units.iter().next_back())?;
        Ok(Scan::Sums(StoredSums { place, label, parameter_set, counts: false }))
    };
    let read = match ShardName::is_sums(&name) {
        true => SumsFile::open(&path).and_then(of_sums),
        false => ShardReader::open(&path, context.manifest).and_then(of_shard),
    };
    // A shard that is of a newer format, or that the system cannot read now, is not thereby damaged.
    match read {
        Err(_) if !path.exists() => Ok(Scan::Gone),
        Err(error) if error.is_of_the_system() => Err(context.paths.cannot_read(&name, &error)),
        Err(newer) if newer.kind() == ErrorKind::Refused => Err(newer.within(path.display())),
        Err(error) => Ok(Scan::Damaged(name, error)),
        Ok(Scan::Read(read)) if read.is_lost(context.paths) => Ok(Scan::Lost(name)),
        scan => scan,
    }
}

fn read(reader: &ShardReader<'_>, name: &str, manifest: &Manifest) -> Result<ScannedShard> {
    let contents = reader.contents()?;
    let units = contents.unit_runs();
    let (parameter_set, mut sums) = (reader.parameter_set, Vec::new());
    for (record, covered) in reader.old_sums(&contents)? {
        let mut label = SumsLabel::new(manifest, parameter_set, record.class);
        label.units = covered;
        let place = SumsPlace { name: name.to_owned(), record: Some(record) };
        sums.push(StoredSums { place, label, parameter_set, counts: false });
    }
    let shard = Shard {
        name: name.to_owned(),
        attempt: ShardName::attempt_of(name),
        parameter_set,
        build: reader.build.clone(),
        sealed: reader.compression(),
        draft: reader.draft().cloned(),
        slot_count: contents.units.len(),
        has_results: !contents.committed.is_empty(),
        flat_lengths: reader.flat_lengths(),
        open_calls: contents.open_calls,
        units: (units.runs().len() <= MOST_RUNS_KEPT).then_some(units),
    };
    Ok(ScannedShard { shard, committed: contents.committed, sums })
}
