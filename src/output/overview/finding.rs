//! Finding the jobs that names and patterns stand for.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result};
use crate::h5;
use crate::output::foreign_names::foreign_extension;
use crate::output::launch_notes::{JobNote, StoredNotes};
use crate::output::{OutputPaths, Record};
use crate::source::{FORMAT_ATTRIBUTE, STEM, files_if_any, has_wildcards, is_match, natural_order};

/// What follows an output's name in those of the files that lie beside it.
const COMPANIONS: [&str; 3] = [".overwrite", ".slurm.", ".arrays-"];

pub(super) struct Found {
    pub output: PathBuf,
    /// The latest.
    pub note: Option<JobNote>,
    pub is_in_live_launch: bool,
}

/// As in `run -o`, `{}` is any stem. A job that really has such a name wins.
pub(super) fn as_pattern(name: &Path) -> Option<PathBuf> {
    let pattern = name.to_str()?.replace(STEM, "*");
    let exists = || name.exists() || name.with_added_extension("shards").exists();
    (has_wildcards(&pattern) && !exists()).then(|| pattern.into())
}

pub(super) fn jobs(names: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Found>> {
    let (mut launches, mut outputs) = (Launches::default(), BTreeSet::new());
    for name in names {
        let name = &tidied(name.as_ref());
        let Some(pattern) = as_pattern(name) else {
            launches.read_above(name)?;
            outputs.insert(output_of(name));
            continue;
        };
        let is_awaited = launches.read_above(&pattern)?;
        let noted = launches.jobs.keys().filter(|output| is_match(&pattern, output)).cloned();
        let begun = files_if_any(&pattern.with_added_extension("shards"))?;
        let files = files_if_any(&pattern)?.into_iter().chain(begun);
        let found = Vec::from_iter(files.map(|file| output_of(&file)).chain(noted));
        if found.is_empty() && !is_awaited {
            return Err(Error::input(format!("no job matches {}", name.display())));
        }
        outputs.extend(found);
    }
    let (mut outputs, others): (Vec<_>, Vec<_>) =
        outputs.into_iter().partition(|it| launches.jobs.contains_key(it) || !is_other_file(it));
    match others.iter().find(|it| !is_companion(it)).map(|it| it.display()) {
        Some(other) if outputs.is_empty() => {
            return Err(Error::input(format!(
                "{other} is no output of shardwise's. Name the outputs, as given to `run -o`"
            )));
        }
        Some(other) => log::info!("files that are no outputs are left out, such as {other:?}"),
        None => {}
    }
    outputs.sort_by(|a, b| natural_order(a.as_os_str().as_bytes(), b.as_os_str().as_bytes()));
    let found = |output| {
        let (note, is_live) = launches.jobs.remove(&output).unzip();
        Found { output, note, is_in_live_launch: is_live == Some(true) }
    };
    Ok(outputs.into_iter().map(found).collect())
}

/// So that one output has one name.
fn tidied(name: &Path) -> PathBuf {
    name.components().filter(|it| *it != Component::CurDir).collect()
}

fn output_of(file: &Path) -> PathBuf {
    let is_of_shards = file.extension().is_some_and(|it| it == "shards") && file.is_dir();
    if is_of_shards { file.with_extension("") } else { file.to_owned() }
}

fn is_companion(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    COMPANIONS.iter().any(|it| name.contains(it))
}

/// A file that cannot be opened may be a damaged output, so it is not passed over.
fn is_other_file(file: &Path) -> bool {
    let has_shards = OutputPaths::new(file).is_ok_and(|paths| paths.folder.is_dir());
    if has_shards || !file.exists() || Record::read(file).is_ok() {
        return false;
    }
    file.is_dir()
        || is_companion(file)
        || foreign_extension(file).is_some()
        || h5::open(file).is_ok_and(|file| file.attr(FORMAT_ATTRIBUTE).is_err())
}

#[derive(Default)]
struct Launches {
    /// Each folder that has been read, and whether a launch lives there.
    folders: HashMap<PathBuf, bool>,
    /// By output, its latest note and whether that launch lives.
    jobs: HashMap<PathBuf, (JobNote, bool)>,
}

impl Launches {
    /// Reads the notes that may speak of `name`. Returns whether one of their launches lives.
    fn read_above(&mut self, name: &Path) -> Result<bool> {
        let mut is_live = false;
        for above in name.ancestors().skip(1) {
            let is_pattern = has_wildcards(above) && !above.exists();
            for folder in if is_pattern { files_if_any(above)? } else { vec![above.to_owned()] } {
                is_live |= self.read(folder);
            }
        }
        Ok(is_live)
    }

    fn read(&mut self, folder: PathBuf) -> bool {
        *self.folders.entry(folder).or_insert_with_key(|folder| {
            let launches = StoredNotes::all_in(folder, None);
            for launch in &launches {
                let entry =
                    |note: &JobNote| (folder.join(&note.output), (note.clone(), launch.is_live));
                self.jobs.extend(launch.notes.iter().map(entry));
            }
            launches.iter().any(|launch| launch.is_live)
        })
    }
}
