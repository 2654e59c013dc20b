//! The names of a job's files.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::foreign_names::check_name_of_output;
use super::publish::{behind_links, cannot_write, file_names, folder_of};
use super::{Manifest, Record, zarr};
use crate::error::{Context, Error, Result};
use crate::option::names::{EACH, OVERWRITE};
use crate::source::STEM;

pub(crate) const REDUCED: &str = "reduced.h5";
const FOLDER_SUFFIX: &str = ".shards";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "[OsString; 2]", into = "[OsString; 2]")]
pub(crate) struct OutputPaths {
    /// `OUT.h5`, or where it points if it is a symbolic link.
    pub monolithic: PathBuf,
    /// `OUT.h5.shards`
    pub folder: PathBuf,
}

// A link may lead to a name that is not UTF-8, which serde refuses as a path.
impl From<OutputPaths> for [OsString; 2] {
    fn from(paths: OutputPaths) -> Self {
        [paths.monolithic.into(), paths.folder.into()]
    }
}

impl From<[OsString; 2]> for OutputPaths {
    fn from([monolithic, folder]: [OsString; 2]) -> Self {
        Self { monolithic: monolithic.into(), folder: folder.into() }
    }
}

impl OutputPaths {
    pub(crate) fn new(output: &Path) -> Result<Self> {
        let Some(text) = output.to_str() else {
            return Err(Error::usage(format!(
                "the output's name, {}, is not UTF-8",
                output.display()
            )));
        };
        // Tab completion ends a folder's name with a slash.
        if let Some(bare) = text.strip_suffix('/').map(|it| it.trim_end_matches('/'))
            && (bare.ends_with(zarr::EXTENSION) || zarr::is_output(output))
        {
            return Self::new(Path::new(bare));
        }
        if output.file_name().is_none() || text.ends_with('/') || text.ends_with("/.") {
            return Err(Error::usage(format!(
                "the output must name a file, and '{text}' does not"
            )));
        }
        let folder_beside = |file: &Path| {
            let mut name = file.as_os_str().to_owned();
            name.push(FOLDER_SUFFIX);
            PathBuf::from(name)
        };
        // A link may name the output of a job that has run, whose shards are then beside that.
        let monolithic = behind_links(output);
        let (own, of_target) = (folder_beside(output), folder_beside(&monolithic));
        let folder = if !own.exists() && of_target.exists() { of_target } else { own };
        Ok(Self { monolithic, folder })
    }

    /// As [`OutputPaths::new`], but also takes the name of the folder, as tab completion offers it.
    pub(crate) fn of_existing(output: &Path) -> Result<Self> {
        let folder = if output.is_dir() { output.to_str() } else { None };
        let named = folder.and_then(|text| text.trim_end_matches('/').strip_suffix(FOLDER_SUFFIX));
        Self::new(named.map_or(output, Path::new))
    }

    /// Those of the job that has this shard.
    pub(crate) fn of_shard(shard: &Path) -> Self {
        let folder = folder_of(shard).to_owned();
        Self { monolithic: behind_links(&folder.with_extension("")), folder }
    }

    /// Whether a new job writes Zarr here. What is there already keeps its format.
    pub(crate) fn is_for_zarr(&self) -> bool {
        let by_name = || {
            let name = self.folder.to_string_lossy();
            name.strip_suffix(FOLDER_SUFFIX).is_some_and(|it| it.ends_with(zarr::EXTENSION))
        };
        let of_job = || Some(Manifest::load(self).ok()??.form.is_some_and(|form| form.is_zarr));
        self.monolithic
            .metadata()
            .map_or_else(|_| of_job().unwrap_or_else(by_name), |it| it.is_dir())
    }

    pub(crate) fn manifest(&self) -> PathBuf {
        self.folder.join("manifest.json")
    }

    pub(crate) fn virtual_file(&self) -> PathBuf {
        self.folder.join("virtual.h5")
    }

    pub(crate) fn reduced(&self) -> PathBuf {
        self.folder.join(REDUCED)
    }

    /// When the job at `output` was last finished, by the file system's clock.
    pub(crate) fn finished_at(output: &Path) -> Option<std::time::SystemTime> {
        Self::new(output).ok()?.reduced().metadata().ok()?.modified().ok()
    }

    pub(crate) fn damage(&self) -> PathBuf {
        self.folder.join("damage.json")
    }

    pub(crate) fn merge_journal(&self) -> PathBuf {
        self.folder.join("merge.journal")
    }

    /// A folder that exists, on the disk of the shards.
    pub(crate) fn folder_or_parent(&self) -> &Path {
        if self.folder.is_dir() { &self.folder } else { folder_of(&self.folder) }
    }

    pub(super) fn cannot_read(&self, shard: &str, cause: &Error) -> Error {
        let of_disk = "If that lasts, delete the shard, and its units are computed again";
        let advice = cause.remedy().unwrap_or(of_disk);
        Error::io(format!("cannot read {}: {cause}. {advice}", self.folder.join(shard).display()))
    }

    pub(crate) fn lock(&self) -> PathBuf {
        self.folder.join("lock")
    }

    /// The shards of every generation, sorted, which puts earlier attempts first.
    pub(crate) fn shard_names(&self) -> Result<Vec<String>> {
        let mut names = self.result_file_names()?;
        names.retain(|name| !ShardName::is_sums(name));
        Ok(names)
    }

    /// The shards and their files of sums, of every generation.
    pub(crate) fn result_file_names(&self) -> Result<Vec<String>> {
        let mut names = file_names(&self.folder)?;
        names.retain(|name| ShardName::parse(name).is_some());
        Ok(names)
    }

    /// Why something made from the job's results must not be written to `file`.
    pub(crate) fn obstacle_to(&self, file: &Path) -> Option<&'static str> {
        let resolved =
            |path: &Path| Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
        let (Some(place), Some(target)) = (resolved(file), resolved(&behind_links(file))) else {
            return Some("it names no file in a folder that exists");
        };
        let own =
            [resolved(&self.monolithic), resolved(&self.folder), self.folder.canonicalize().ok()];
        if own.iter().flatten().any(|own| place.starts_with(own) || target.starts_with(own)) {
            return Some("that is among the job's own files");
        }
        file.metadata()
            .is_ok_and(|it| !it.is_file())
            .then_some("it exists and is not a regular file")
    }

    /// Refuses a name that would mislead, unless a job has it already.
    pub(crate) fn check_name(&self) -> Result<()> {
        self.check_new_names(|name| match name.to_string_lossy().ends_with(zarr::EXTENSION) {
            true => Ok(()),
            false => check_name_of_output(name),
        })
    }

    /// For a job that is not one of `--each`, where a stem may itself have `{}`.
    pub(crate) fn check_has_no_placeholder(&self) -> Result<()> {
        self.check_new_names(|name| {
            // A folder that exists may have any name.
            let new_parts = name.ancestors().skip(1).take_while(|it| !it.is_dir()).chain([name]);
            if new_parts.filter_map(Path::file_name).any(|it| it.to_string_lossy().contains(STEM)) {
                return Err(Error::usage(format!(
                    "{}: {STEM} in the output is filled in only with {EACH}; add that, or choose another name",
                    cannot_write(name)
                )));
            }
            Ok(())
        })
    }

    fn check_new_names(&self, check: impl Fn(&Path) -> Result<()>) -> Result<()> {
        // Through a link, the file has two names.
        match check(&self.folder.with_extension("")).and_then(|()| check(&self.monolithic)) {
            Err(_) if self.folder.is_dir() || Record::read(&self.monolithic).is_ok() => Ok(()),
            checked => checked,
        }
    }

    /// Refuses a place where the files could not be put.
    pub(crate) fn check_usable(&self) -> Result<()> {
        self.check_name()?;
        let refuse =
            |why: String| Err(Error::io(format!("{}: {why}", cannot_write(&self.monolithic))));
        let parent = folder_of(&self.monolithic);
        if !parent.is_dir() {
            return refuse(format!("there is no folder {}", parent.display()));
        }
        match metadata_if_present(&self.monolithic)? {
            Some(found) if found.is_file() || zarr::is_output(&self.monolithic) => {}
            Some(found) if found.is_dir() => {
                return refuse(format!(
                    "it exists and is not a regular file, but a folder that shardwise did not write. \
                     Not even {OVERWRITE} replaces that: remove it, or choose another output"
                ));
            }
            Some(_) => return refuse("it exists and is not a regular file".into()),
            None => {}
        }
        if metadata_if_present(&self.folder)?.is_some_and(|found| !found.is_dir()) {
            return refuse(format!("{} exists and is not a folder", self.folder.display()));
        }
        Ok(())
    }
}

pub(crate) fn metadata_if_present(path: &Path) -> Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some).with_context(|| path.display()),
    }
}

/// `shard-GENERATION-ATTEMPT-RANK-PART-RANDOM.h5`. The random part keeps apart two runs that
/// start at once where locks do not work. Its files of sums add `.RANDOM.sums` to that name.
pub(crate) struct ShardName<'a> {
    generation_tag: &'a str,
    pub attempt: usize,
}

const TAG_LEN: usize = 8;
const SUMS_SUFFIX: &str = ".sums";

impl<'a> ShardName<'a> {
    pub(crate) fn unique(generation: &str, attempt: usize, rank: usize, part: usize) -> String {
        let (tag, random) = (&generation[..TAG_LEN], &super::random_id()[..12]);
        format!("shard-{tag}-{attempt:06}-{rank:05}-{part:03}-{random}.h5")
    }

    pub(crate) fn new_sums(shard: &Path) -> PathBuf {
        shard.with_added_extension(format!("{}{SUMS_SUFFIX}", &super::random_id()[..8]))
    }

    pub(crate) fn is_sums(name: &str) -> bool {
        name.ends_with(SUMS_SUFFIX)
    }

    /// The shard's own name, from that or from the name of one of its files of sums.
    pub(crate) fn shard_of(name: &str) -> &str {
        name.strip_suffix(SUMS_SUFFIX).and_then(|it| it.rsplit_once('.')).map_or(name, |it| it.0)
    }

    pub(crate) fn parse(name: &'a str) -> Option<Self> {
        let name = Self::shard_of(name);
        let fields: Vec<_> = name.strip_prefix("shard-")?.strip_suffix(".h5")?.split('-').collect();
        let [generation_tag, attempt, _rank, _part, _random] = fields[..] else { return None };
        Some(Self { generation_tag, attempt: attempt.parse::<u32>().ok()? as usize })
    }

    pub(crate) fn attempt_of(name: &str) -> usize {
        ShardName::parse(name).map_or(0, |parsed| parsed.attempt)
    }

    pub(crate) fn is_of_generation(name: &str, generation: &str) -> bool {
        ShardName::parse(name).is_some_and(|parsed| parsed.generation_tag == &generation[..TAG_LEN])
    }
}
