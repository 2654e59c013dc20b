//! Making one ordinary file of a store.

mod delete;
mod gradual;
mod write;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use delete::{Originals, make_durable};

use super::index::file_name;
use super::reader::{OpenPart, StoreReader};
use super::whole::{follow_link, unfinished_path};
use super::{INITIAL_FLAG, Store};
use crate::error::{Error, Result};
use crate::option::names::{ABSENT, ABSENT_FILL, CHECK_FLAG, OVERWRITE};
use crate::output::Compression;
use crate::output::foreign_names::check_name_of_hdf5;
use crate::output::publish::remove_drafts_of;
use crate::source::Absent;

/// What a [`Merger`] does with the parts. An index that is not replaced goes with them, since it
/// would read as fill values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deletion {
    /// They stay.
    #[default]
    Never,
    /// They go once the merged file is durable and has been compared with them.
    Afterwards,
    /// They go a few at a time, each once its copy is durable and has been compared with it.
    /// This is for a disk too small for two copies, and reads the parts once more.
    AsItGoes,
}

/// Merges a store into one ordinary file with the same `data` and `flags`.
///
/// A wrong flag, or a part that is unfilled, missing, unreadable or of another shape or type, is an
/// error that names the part and changes nothing. After any interruption, run the same merge again.
#[derive(Clone, Debug)]
#[must_use = "nothing is merged before `run`"]
pub struct Merger {
    index: PathBuf,
    output: Option<PathBuf>,
    flag: Option<String>,
    absent: Absent,
    compression: Option<Compression>,
    deletion: Deletion,
    overwrite: bool,
}

impl Merger {
    /// A merge that replaces the index, and keeps the parts and their compression.
    pub fn new(index: impl Into<PathBuf>) -> Self {
        Self {
            index: index.into(),
            output: None,
            flag: None,
            absent: Absent::Error,
            compression: None,
            deletion: Deletion::Never,
            overwrite: false,
        }
    }

    /// Writes to this file instead of replacing the index.
    pub fn output(self, path: impl Into<PathBuf>) -> Self {
        Self { output: Some(path.into()), ..self }
    }

    /// Refuses to merge unless every flag is `flag`.
    pub fn check_flag(self, flag: impl Into<String>) -> Self {
        Self { flag: Some(flag.into()), ..self }
    }

    /// What to do about parts that nobody has filled. By default they are refused, unless they have
    /// the flag of [`Merger::check_flag`]. [`Absent::Fill`] merges them as zeros.
    pub fn absent(self, absent: Absent) -> Self {
        Self { absent, ..self }
    }

    /// Compresses this way. By default chunks are copied as they are, in the first part's way.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Whether and when to delete the parts.
    pub fn deletion(self, deletion: Deletion) -> Self {
        Self { deletion, ..self }
    }

    /// Whether to replace an output that holds something else, such as an earlier merge of parts
    /// that have changed since. By default that is refused.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Merges, or finishes an earlier merge, and returns the merged store.
    pub fn run(&self) -> Result<Store> {
        self.compression.map(Compression::check_for_store).transpose()?;
        if self.absent == Absent::Skip {
            return Err(Error::usage(format!(
                "a merge cannot skip a part, so {ABSENT} is fill or error"
            )));
        }
        let index = follow_link(&self.index)?;
        let target = match &self.output {
            Some(output) if !is_same_file(output, &index) => follow_link(output)?,
            _ => index.clone(),
        };
        if !unfinished_path(&target).exists() && target != index {
            check_name_of_hdf5(&target)
                .or_else(|error| Store::load(&target).map(drop).or(Err(error)))?;
        }
        let starts_afresh = self.overwrite && index != target && index.exists();
        if unfinished_path(&target).exists() && !starts_afresh {
            self.resume(&index, &target)?;
        } else {
            self.start(&index, &target)?;
        }
        remove_drafts(&target)?;
        make_durable(&target)?;
        let merged = Store::load(&target)?;
        if self.deletion != Deletion::Never {
            Originals::of(&merged, &index).delete_all(&merged)?;
        }
        Ok(merged)
    }

    fn start(&self, index: &Path, target: &Path) -> Result<()> {
        let store = load_source(index, target)?;
        let originals = Originals::of(&store, index);
        originals.refuse_as_output(target)?;
        let (reader, has_changes) = self.newest(&store, &originals)?;
        self.check_parts(&reader, &originals)?;
        let first = reader.with_part(0, |piece| Ok(piece.compression()))?;
        let compression = self.compression.unwrap_or(first);
        let holds_it_all = match store.path == target {
            true => store.is_merged && !has_changes,
            false => !self.overwrite && holds_the_same(target, &reader)?,
        };
        if holds_it_all && self.is_compressed_as_asked(target)? {
            return Ok(());
        }
        let copy = write::Transfer { reader: &reader, compression, flag: self.flag.as_deref() };
        if self.overwrite && index != target {
            gradual::discard(target)?;
        }
        remove_drafts(target)?;
        if self.deletion == Deletion::AsItGoes && !store.is_merged {
            gradual::begin(&copy, target)?;
            return gradual::finish(
                &Store::load(&unfinished_path(target))?,
                &originals,
                target,
                true,
            );
        }
        copy.publish(target)
    }

    /// Goes on with a merge that was deleting as it went.
    fn resume(&self, index: &Path, target: &Path) -> Result<()> {
        let unfinished = Store::load(&unfinished_path(target))?;
        let originals = Originals::of(&unfinished, index);
        originals.refuse_other_store(index, &unfinished)?;
        gradual::check_deleted(&unfinished, &originals)?;
        let reader = StoreReader::new(&unfinished)?.preferring(&originals.parts);
        self.check_parts(&reader, &originals)?;
        let changed = gradual::check_remaining(&unfinished, &originals).err();
        if let Some(changed) = &changed
            && !self.overwrite
        {
            return Err(changed.clone());
        }
        if changed.is_none() && self.is_compressed_as_asked(&unfinished.path)? {
            drop(reader);
            return gradual::finish(
                &unfinished,
                &originals,
                target,
                self.deletion != Deletion::Never,
            );
        }
        let compression = self.compression.unwrap_or(unfinished.merged_contents()?.compression());
        remove_drafts(target)?;
        write::Transfer { reader: &reader, compression, flag: self.flag.as_deref() }
            .publish(target)?;
        gradual::discard(target)
    }

    /// Reads a merged store from those of its parts that remain, if any has changed since.
    fn newest<'a>(
        &self,
        store: &'a Store,
        originals: &'a Originals,
    ) -> Result<(StoreReader<'a>, bool)> {
        let reader = StoreReader::new(store)?;
        if !store.is_merged {
            return Ok((reader, false));
        }
        match originals.verify(store, originals.remaining()) {
            Ok(_) => Ok((reader, false)),
            Err(_) if self.overwrite => Ok((reader.preferring(&originals.parts), true)),
            Err(changed) => Err(changed),
        }
    }

    /// Finds what can be found without reading all the data, so that a refusal comes quickly.
    fn check_parts(&self, reader: &StoreReader<'_>, originals: &Originals) -> Result<()> {
        reader.store.geometry.check().map_err(Error::input)?;
        let own_files = StoreReader::new(&originals.parts)?;
        let check = |number| {
            originals.refuse_open(number)?;
            // In a merged file an unfilled part has become zeros, and only its own file tells.
            let exists = originals.exists(number);
            let reader = if exists { &own_files } else { reader };
            reader.with_part(number, |piece| {
                let flags = checked_flags(piece, self.flag.as_deref())?;
                let is_in_doubt = exists && self.flag.is_none() && self.absent != Absent::Fill;
                if is_in_doubt { check_filled(piece, &flags) } else { Ok(()) }
            })
        };
        let mut faults = (0..reader.store.part_count()).filter_map(|number| check(number).err());
        match (faults.next(), faults.count()) {
            (None, _) => Ok(()),
            (Some(first), 0) => Err(first),
            (Some(first), more) => Err(Error::of_kind(
                first.kind(),
                format!(
                    "{first}; {more} more cannot be merged either, and `store status` lists them"
                ),
            )),
        }
    }

    fn is_compressed_as_asked(&self, merged: &Path) -> Result<bool> {
        let Some(asked) = self.compression else { return Ok(true) };
        Ok(super::contents::StoreFile::open(merged)?.compression() == asked)
    }
}

/// The index or, if an earlier run has deleted it, the file that it was merged into.
fn load_source(index: &Path, target: &Path) -> Result<Store> {
    if !index.exists()
        && let Ok(merged) = Store::load(target)
        && merged.is_merged
        && merged.names.index() == file_name(index)
    {
        return Ok(merged);
    }
    Store::open(index)
}

/// Whether `target` is an earlier merge of the same values. Any other file there is refused.
fn holds_the_same(target: &Path, reader: &StoreReader<'_>) -> Result<bool> {
    if !target.exists() {
        return Ok(false);
    }
    let store = reader.store;
    if let Ok(earlier) = Store::load(target)
        && earlier.is_merged
        && (&earlier.geometry, earlier.names.listed()) == (&store.geometry, store.names.listed())
    {
        let earlier = StoreReader::new(&earlier)?;
        let equal = |n| reader.with_part(n, |new| earlier.with_part(n, |old| new.equals(old)));
        if (0..store.part_count()).all(|number| equal(number) == Ok(true)) {
            return Ok(true);
        }
    }
    Err(Error::refused(format!(
        "{} exists and does not hold what {} holds; choose another output, or replace it with \
         {OVERWRITE}",
        target.display(),
        store.path.display()
    )))
}

fn remove_drafts(target: &Path) -> Result<()> {
    remove_drafts_of(target).and_then(|()| remove_drafts_of(&unfinished_path(target)))
}

fn checked_flags(piece: &OpenPart<'_>, expected: Option<&str>) -> Result<Vec<String>> {
    let flags = piece.flags()?;
    match expected.and_then(|text| Some((text, flags.iter().find(|&flag| flag != text)?))) {
        Some((text, flag)) => Err(Error::input(format!("it has the flag {flag:?}, not {text:?}"))),
        None => Ok(flags),
    }
}

/// A worker need not set flags, so a part whose values were written counts as filled.
fn check_filled(piece: &OpenPart<'_>, flags: &[String]) -> Result<()> {
    let is_initial = |flag: &String| flag == INITIAL_FLAG;
    let what = match (piece.is_written(), flags.iter().all(is_initial)) {
        (false, true) => "nobody has filled it".to_owned(),
        (false, false) => {
            format!("its values were never written, and no {CHECK_FLAG} says that it is finished")
        }
        (true, true) => return Ok(()),
        // This worker sets the flag of each row that it fills, so it has stopped or is still at it.
        (true, false) => match piece.first_zero_row(|row| is_initial(&flags[row]))? {
            Some(row) => format!("nobody has filled its row {row}"),
            None => return Ok(()),
        },
    };
    Err(Error::refused(format!("{what}. Fill it, or pass {ABSENT_FILL} to merge zeros")))
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
    identity(a).is_some_and(|first| identity(b) == Some(first))
}
