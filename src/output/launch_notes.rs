//! What launches of many jobs know and the jobs' own files cannot say: which have not begun, and
//! why one ended in an error.
//!
//! A launch has one file of lines for all its jobs, so a job that succeeds costs no call. The file is
//! locked while the launch lives, and in the end keeps only what is unfinished. Nothing but `status`
//! depends on it, so it is not synced, and a failure to write it is no error.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::publish::file_names;
use super::{OutputPaths, digest_of, random_id};

/// It has a fixed name, so that nobody lists a folder of thousands of outputs to find it.
const FOLDER: &str = ".shardwise-launches";
const EXTENSION: &str = ".jsonl";

/// One line. A later one for the same output takes its place.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JobNote {
    /// Relative to the folder that has the notes, so that this can be moved.
    pub output: PathBuf,
    pub input: String,
    pub failure: Option<NotedFailure>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NotedFailure {
    pub cause: String,
    /// The output's files as the job left them. Once any run has changed them, the failure is past.
    files: String,
}

impl NotedFailure {
    pub(crate) fn new(output: &Path, cause: String) -> Self {
        Self { cause, files: state_of_files(output) }
    }

    pub(crate) fn stands(&self, output: &Path) -> bool {
        self.files == state_of_files(output)
    }
}

fn state_of_files(output: &Path) -> String {
    let Ok(paths) = OutputPaths::new(output) else { return String::new() };
    let stage = paths.stage_at_work().map(|(_, stage)| stage);
    let of_job = |job: &OutputPaths| {
        let modified = |file: &PathBuf| file.metadata().and_then(|it| it.modified()).ok();
        let times = [&job.monolithic, &job.manifest(), &job.reduced()].map(modified);
        let times = times.map(|time| time?.duration_since(SystemTime::UNIX_EPOCH).ok());
        (times, job.shard_names().unwrap_or_default())
    };
    digest_of(&(of_job(&paths), stage.as_ref().map(of_job)))
}

/// The file of a launch that is running.
pub(crate) struct LaunchNotes {
    /// The folder that holds all the outputs, at some depth.
    base: PathBuf,
    path: PathBuf,
    file: Option<File>,
}

impl LaunchNotes {
    /// Makes no file yet.
    pub(crate) fn new(base: &Path) -> Self {
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let path = base.join(FOLDER).join(format!("{since:020}-{}{EXTENSION}", &random_id()[..8]));
        Self { base: base.to_owned(), path, file: None }
    }

    fn relative(&self, note: JobNote) -> JobNote {
        let output = note.output.strip_prefix(&self.base).unwrap_or(&note.output).to_owned();
        JobNote { output, ..note }
    }

    pub(crate) fn add(&mut self, notes: impl IntoIterator<Item = JobNote>) {
        let text = lines(notes.into_iter().map(|note| self.relative(note)));
        if self.file.is_none() {
            // Another launch may remove the empty folder at any moment.
            self.file = self.create().or_else(|_| self.create()).ok();
        }
        self.file.iter_mut().for_each(|file| _ = file.write_all(&text));
    }

    fn create(&self) -> io::Result<File> {
        fs::create_dir_all(self.base.join(FOLDER))?;
        let file = File::options().append(true).create(true).open(&self.path)?;
        _ = file.try_lock();
        Ok(file)
    }

    /// Takes these outputs, and failures that are past, out of the notes of launches that have ended.
    pub(crate) fn take_over<'o>(&self, outputs: impl Iterator<Item = &'o Path>) {
        let mut ended = StoredNotes::all_in(&self.base, Some(&self.path));
        ended.retain(|it| !it.is_live && !it.notes.is_empty());
        if ended.is_empty() {
            return;
        }
        let own: HashSet<_> = outputs.filter_map(|it| it.strip_prefix(&self.base).ok()).collect();
        for StoredNotes { path, notes, .. } in ended {
            let is_kept = |JobNote { output, failure, .. }: &JobNote| {
                let stands = |it: &NotedFailure| it.stands(&self.base.join(output));
                !own.contains(&**output) && failure.as_ref().is_none_or(stands)
            };
            if !notes.iter().all(is_kept) {
                replace(&path, &lines(notes.into_iter().filter(is_kept)));
            }
        }
    }

    /// Leaves only these notes.
    pub(crate) fn end(self, unfinished: impl IntoIterator<Item = JobNote>) {
        if let Some(file) = &self.file {
            replace(&self.path, &lines(unfinished.into_iter().map(|note| self.relative(note))));
            _ = file.unlock();
            _ = fs::remove_dir(self.base.join(FOLDER));
        }
    }
}

/// A name that is not UTF-8 can be no output, and is left out.
fn lines(notes: impl Iterator<Item = JobNote>) -> Vec<u8> {
    let lines = notes.filter_map(|note| serde_json::to_string(&note).ok());
    lines.map(|line| line + "\n").collect::<String>().into_bytes()
}

fn replace(path: &Path, text: &[u8]) {
    let draft = path.with_extension("tmp");
    if text.is_empty() {
        _ = fs::remove_file(path);
    } else if fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)).is_err() {
        _ = fs::remove_file(draft);
    }
}

/// One launch's file, as it is read.
pub(crate) struct StoredNotes {
    path: PathBuf,
    /// As far as locks can tell.
    pub is_live: bool,
    pub notes: Vec<JobNote>,
}

impl StoredNotes {
    /// Those whose outputs lie in `base` or below, the oldest first.
    pub(crate) fn all_in(base: &Path, except: Option<&Path>) -> Vec<Self> {
        let folder = base.join(FOLDER);
        let names = file_names(&folder).unwrap_or_default();
        let paths = names.iter().filter(|it| it.ends_with(EXTENSION)).map(|it| folder.join(it));
        paths.filter(|it| Some(&**it) != except).filter_map(|it| Self::read(it).ok()).collect()
    }

    /// The last line may be torn.
    fn read(path: PathBuf) -> io::Result<Self> {
        let is_live = matches!(File::open(&path)?.try_lock_shared(), Err(TryLockError::WouldBlock));
        let text = fs::read(&path)?;
        let lines = text.split(|&byte| byte == b'\n');
        let notes = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        Ok(Self { path, is_live, notes })
    }
}
