//! The checksums of what a job has read of its lazy arrays.
//!
//! Each rank appends its own to a file beside the shards, and syncs them before anything that came
//! from those boxes counts. The manifest in a merged file has them all, and that of a later pass or
//! stage has those before it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::format::NEWEST_FORMAT;
use super::publish::{cannot_write, file_names, remove_if_present, sync_folder};
use super::syncing::{is_temporary, sync_data};
use super::{Manifest, OutputPaths, Record, checked_json, random_id};
use crate::array::lock;
use crate::error::{Context, Result};
use crate::source::{BoxChecksums, BoxLog};

const PREFIX: &str = "read-";
const SUFFIX: &str = ".jsonl";

#[derive(Serialize, Deserialize)]
struct Line {
    boxes: BoxChecksums,
}

/// One rank's, for one pass.
#[derive(Default)]
pub(crate) struct BoxJournal {
    /// `None` for a job whose results are never reused.
    pub log: Option<Arc<BoxLog>>,
    /// Its file, once it has one. What a failed write has lost is gone, so that error stays.
    file: Mutex<Option<Result<PathBuf>>>,
}

impl BoxJournal {
    pub(crate) fn for_output(output: Option<&Path>) -> Self {
        let lasts = output.is_some_and(|it| !is_temporary(it));
        Self { log: lasts.then(Arc::default), file: Mutex::default() }
    }

    pub(crate) fn is_needed(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.has_begun())
    }

    /// Makes all that has been read so far durable.
    pub(crate) fn store(&self, folder: &Path, generation: &str) -> Result<()> {
        let mut file = lock(&self.file);
        let known = file.clone().transpose()?;
        let Some(boxes) = self.log.as_ref().and_then(|log| log.take()) else { return Ok(()) };
        let is_new = known.is_none();
        if boxes.is_empty() && !is_new {
            return Ok(());
        }
        let name = || format!("{PREFIX}{generation}-{}{SUFFIX}", &random_id()[..12]);
        let path = known.unwrap_or_else(|| folder.join(name()));
        let line = checked_json::encode(&Line { boxes }, NEWEST_FORMAT);
        let opened = File::options().create(is_new).append(true).open(&path);
        let stored = opened
            .and_then(|mut it| it.write_all(&line).and_then(|()| sync_data(&it)))
            .with_context(|| cannot_write(&path))
            .and_then(|()| if is_new { sync_folder(folder) } else { Ok(()) });
        *file = Some(stored.clone().map(|()| path));
        stored
    }
}

/// Those of all generations, each with whether it is of this one.
fn journals(folder: &Path, generation: Option<&str>) -> Result<Vec<(PathBuf, bool)>> {
    let journal = |name: String| {
        let (own, _) = name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.split_once('-')?;
        (own.len() == 32).then(|| (folder.join(&name), Some(own) == generation))
    };
    Ok(file_names(folder)?.into_iter().filter_map(journal).collect())
}

impl Manifest {
    /// Its own, and those that ranks have added in `folder`. `None` if there is no record of any,
    /// or a damaged one.
    pub(super) fn boxes_with_those_in(&self, folder: &Path) -> Result<Option<BoxChecksums>> {
        let mut added = Vec::new();
        for (path, _) in journals(folder, Some(&self.generation))?.iter().filter(|it| it.1) {
            let bytes =
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let mut lines = bytes.split_inclusive(|&byte| byte == b'\n').peekable();
            while let Some(line) = lines.next() {
                // Nothing has counted on a last line that a kill or a loss of power has torn.
                let is_torn =
                    lines.peek().is_none() && (!line.ends_with(b"\n") || line.contains(&0));
                match checked_json::decode(line) {
                    Ok(Line { boxes }) => added.push(boxes),
                    Err(_) if is_torn => {}
                    Err(_) => return Ok(None),
                }
            }
        }
        let all = || self.boxes_read.iter().chain(&added);
        Ok(all().next().map(|_| all().flat_map(BoxChecksums::iter).collect()))
    }

    /// All that are left of the stored job's.
    pub(crate) fn stored_boxes(&self, paths: &OutputPaths) -> Result<Option<BoxChecksums>> {
        let boxes = self.boxes_with_those_in(&paths.folder)?;
        Ok(boxes.or_else(|| {
            let files = [paths.monolithic.clone(), paths.reduced()];
            let mut records = files.iter().filter(|it| it.exists()).flat_map(|it| Record::read(it));
            records.find(|it| it.manifest.generation == self.generation)?.manifest.boxes_read
        }))
    }
}

impl OutputPaths {
    /// Removes the journals, but for those of this generation.
    pub(super) fn remove_box_journals(&self, generation: Option<&str>) -> Result<()> {
        let all = journals(&self.folder, generation)?;
        all.iter().filter(|it| !it.1).try_for_each(|it| remove_if_present(&it.0))
    }
}
