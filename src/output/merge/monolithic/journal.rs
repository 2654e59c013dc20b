//! The draft of the monolithic file, and the journal from which a later run can go on with it.
//!
//! The journal has the draft's layout, and then a record for each round that is durable. The draft's
//! name says how far it has got and how much of it is given out, and is changed before anything new
//! is given out. So a run that still lives where locks do not work loses the name, and writes
//! nowhere that its successor does; and a copy of the draft is not taken for more than it is.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::target::Target;
use crate::error::{Context, Result};
use crate::h5::PlacedChunk;
use crate::output::draft_names::drafts_of;
use crate::output::publish::{
    Draft, cannot_write, draft_prefix, folder_of, remove_if_present, sync_folder,
};
use crate::output::syncing::{sync_all, sync_data};
use crate::output::{OutputPaths, random_id};

/// Not that of other drafts, which the next run removes.
const SUFFIX: &str = ".part";

#[derive(Serialize, Deserialize)]
pub(super) struct DraftLayout {
    pub generation: String,
    /// Stands for the results.
    pub content: String,
    /// Stands for all that the file will say.
    pub digest: String,
    /// In the draft's name.
    pub id: String,
    pub targets: Vec<Target>,
}

/// How far the draft is filled. In the journal, a record has only the chunks of its own round.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Filled {
    /// Of all the columns' bytes before compression. The same share of each column's steps is done.
    pub bytes: u64,
    /// How long the file is at least.
    pub length: u64,
    /// By target.
    pub chunks: Vec<Vec<PlacedChunk>>,
}

impl Filled {
    fn add(&mut self, round: Self) {
        (self.bytes, self.length) = (round.bytes, round.length);
        self.chunks.resize_with(round.chunks.len(), Vec::new);
        self.chunks.iter_mut().zip(round.chunks).for_each(|(all, more)| all.extend(more));
    }
}

pub(super) struct UnfinishedFile<'a> {
    paths: &'a OutputPaths,
    pub draft: Draft,
    pub layout: DraftLayout,
    pub filled: Filled,
    /// Where the part of the file starts that no writer has ever been given.
    pub unused_from: u64,
    /// Absent for a file so small that a rerun may as well start again.
    journal: Option<File>,
}

impl<'a> UnfinishedFile<'a> {
    /// For a draft that has just been laid out.
    pub(super) fn begin(
        paths: &'a OutputPaths,
        draft: Draft,
        layout: DraftLayout,
        is_resumable: bool,
    ) -> Result<Self> {
        let length = draft.file().metadata()?.len();
        let chunks = vec![Vec::new(); layout.targets.len()];
        let filled = Filled { bytes: 0, length, chunks };
        let mut file = Self { paths, draft, layout, filled, unused_from: length, journal: None };
        if is_resumable {
            sync_all(file.draft.file()).with_context(|| cannot_write(&paths.monolithic))?;
            file.take_over()?;
        }
        Ok(file)
    }

    /// The draft that an earlier run has left of the file that `digest` stands for.
    pub(super) fn resume(paths: &'a OutputPaths, digest: &str) -> Result<Option<Self>> {
        let Some((layout, rounds)) = read_journal(paths) else { return Ok(None) };
        let Some(name) = DraftName::find(paths, &layout.id)? else { return Ok(None) };
        let mut filled = Filled::default();
        rounds.take_while(|round| round.bytes <= name.bytes).for_each(|round| filled.add(round));
        let path = folder_of(&paths.monolithic).join(&name.text);
        let is_whole = path.metadata().is_ok_and(|found| found.len() >= filled.length);
        if layout.digest != digest || filled.bytes == 0 || !is_whole {
            return Ok(None);
        }
        let draft = Draft::reopen(&path, &paths.monolithic)?;
        let unused_from = name.unused_from.max(filled.length);
        let mut file = Self { paths, draft, layout, filled, unused_from, journal: None };
        file.take_over().map(|()| Some(file))
    }

    /// A new journal leaves out a torn record, and is out of the reach of an earlier run.
    fn take_over(&mut self) -> Result<()> {
        self.rename()?;
        sync_folder(folder_of(&self.paths.monolithic))?;
        let records = [encode(&self.layout), encode(&self.filled)].concat();
        self.journal = Some(Draft::with_bytes(&self.paths.merge_journal(), &records)?.publish()?);
        Ok(())
    }

    fn rename(&mut self) -> Result<()> {
        let (prefix, id) = (draft_prefix(&self.paths.monolithic), &self.layout.id);
        let (bytes, unused_from, unique) = (self.filled.bytes, self.unused_from, &random_id()[..8]);
        self.draft.rename(&format!("{prefix}{id}-{bytes}-{unused_from}-{unique}{SUFFIX}"))
    }

    /// Call it before any writer is given a part of the file below `end`.
    pub(super) fn reserve(&mut self, end: u64) -> Result<()> {
        let is_more = end > self.unused_from;
        self.unused_from = end;
        if is_more && self.journal.is_some() { self.rename() } else { Ok(()) }
    }

    /// Call it once all that `round` covers is durable.
    pub(super) fn record(&mut self, round: Filled) -> Result<()> {
        let Some(journal) = &mut self.journal else {
            self.filled.add(round);
            return Ok(());
        };
        let written = journal.write_all(&encode(&round)).and_then(|()| sync_data(journal));
        written.with_context(|| cannot_write(&self.paths.merge_journal()))?;
        self.filled.add(round);
        self.rename()
    }

    /// Leaves the draft for the next run, if that can go on with it. Dropping it removes it.
    pub(super) fn keep(self) {
        if self.journal.is_some() && self.filled.bytes > 0 {
            self.draft.keep();
        }
    }
}

struct DraftName {
    text: String,
    bytes: u64,
    unused_from: u64,
}

impl DraftName {
    fn find(paths: &OutputPaths, id: &str) -> Result<Option<Self>> {
        let start = format!("{}{id}-", draft_prefix(&paths.monolithic));
        let parse = |text: String| {
            let mut numbers = text.strip_prefix(&start)?.split('-').map(str::parse);
            let (bytes, unused_from) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
            Some(Self { text, bytes, unused_from })
        };
        Ok(draft_names(paths)?.into_iter().filter_map(parse).max_by_key(|name| name.bytes))
    }
}

fn draft_names(paths: &OutputPaths) -> Result<Vec<String>> {
    drafts_of(&paths.monolithic, SUFFIX)
}

/// A record is its length and its CRC-32, as little-endian `u64`, and then CBOR.
fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut body = Vec::new();
    ciborium::into_writer(value, &mut body).expect("plain data");
    let head = [body.len() as u64, crc32fast::hash(&body).into()].map(u64::to_le_bytes);
    [head.as_flattened(), &body].concat()
}

fn decode<T: DeserializeOwned>(journal: &mut impl Read) -> Option<T> {
    let (mut head, mut body) = ([[0; 8]; 2], Vec::new());
    journal.read_exact(head.as_flattened_mut()).ok()?;
    let [len, checksum] = head.map(u64::from_le_bytes);
    journal.take(len).read_to_end(&mut body).ok()?;
    (checksum == u64::from(crc32fast::hash(&body)))
        .then(|| ciborium::from_reader(&body[..]).ok())?
}

/// What cannot be read only makes the merge start further back.
fn read_journal(
    paths: &OutputPaths,
) -> Option<(DraftLayout, impl Iterator<Item = Filled> + use<>)> {
    let mut journal = BufReader::new(File::open(paths.merge_journal()).ok()?);
    Some((decode(&mut journal)?, std::iter::from_fn(move || decode(&mut journal))))
}

pub(crate) fn merged_bytes(paths: &OutputPaths, content: &str) -> Option<u64> {
    let (layout, _) = read_journal(paths)?;
    let name = DraftName::find(paths, &layout.id).ok()??;
    (layout.content == content).then_some(name.bytes)
}

pub(crate) fn unfinished_bytes(paths: &OutputPaths) -> u64 {
    let size = |name| fs::metadata(folder_of(&paths.monolithic).join(name)).ok();
    let drafts = draft_names(paths).unwrap_or_default().into_iter().filter_map(size);
    drafts.map(|found| std::os::unix::fs::MetadataExt::blocks(&found) * 512).sum()
}

pub(crate) fn discard_unfinished(paths: &OutputPaths, kept: Option<&str>) -> Result<()> {
    if kept.is_some() && read_journal(paths).is_none_or(|(it, _)| Some(&*it.generation) == kept) {
        return Ok(());
    }
    for name in draft_names(paths)? {
        remove_if_present(&folder_of(&paths.monolithic).join(name))?;
    }
    // A finished job may lie in a folder that cannot be changed.
    if paths.merge_journal().exists() { remove_if_present(&paths.merge_journal()) } else { Ok(()) }
}
