//! Making a file appear whole or not at all, and stay after a power cut.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempPath;

use super::draft_names::{drafts_of, note_draft};
use super::syncing::sync_all;
use crate::array::in_parallel;
use crate::error::{Context, Result};
use crate::h5::NewFile;

pub(super) const DRAFT_PREFIX: &str = ".shardwise-";
pub(super) const DRAFT_SUFFIX: &str = ".tmp";
/// A draft that nothing has written to for this long is taken to be a dead run's.
const IDLE_DRAFT_AGE: Duration = Duration::from_secs(10 * 60);
/// Syncs that wait together share the disk's flushes.
const MOST_SYNCS_AT_ONCE: usize = 8;

/// A file being written under a temporary name, beside its target. Dropping it removes it.
pub(crate) struct Draft {
    file: File,
    temporary: TempPath,
    target: PathBuf,
}

impl Draft {
    /// A `target` that is a symbolic link is written where it points.
    pub(crate) fn new(target: &Path) -> Result<Self> {
        // As any new file, under the umask, and with errors that keep the system's words.
        let made = Self::made_by(target, |path| File::create_new(path));
        made.with_context(|| cannot_write(&behind_links(target)))
    }

    /// A draft that is a second name for `existing`, or `None` if the file system cannot give one.
    pub(crate) fn linked(existing: &Path, target: &Path) -> Result<Option<Self>> {
        use ErrorKind::{CrossesDevices, PermissionDenied, TooManyLinks, Unsupported};
        let link = |path: &Path| {
            let file = File::options().read(true).write(true).open(existing)?;
            fs::hard_link(existing, path).map(|()| file)
        };
        match Self::made_by(target, link) {
            Err(error)
                if matches!(
                    error.kind(),
                    CrossesDevices | PermissionDenied | TooManyLinks | Unsupported
                ) =>
            {
                Ok(None)
            }
            made => made.map(Some).with_context(|| cannot_write(target)),
        }
    }

    fn made_by(target: &Path, make: impl FnMut(&Path) -> io::Result<File>) -> io::Result<Self> {
        let target = behind_links(target);
        let temporary = tempfile::Builder::new()
            .prefix(&draft_prefix(&target))
            .suffix(DRAFT_SUFFIX)
            .rand_bytes(12)
            .make_in(folder_of(&target), make);
        let (file, temporary) = temporary?.into_parts();
        Ok(Self { file, temporary, target })
    }

    /// Goes on with the draft that an earlier run has kept at `path`.
    pub(crate) fn reopen(path: &Path, target: &Path) -> Result<Self> {
        let open = || {
            let file = File::options().read(true).write(true).open(path)?;
            io::Result::Ok((file, TempPath::try_from_path(path)?))
        };
        let (file, temporary) = open().with_context(|| cannot_write(target))?;
        Ok(Self { file, temporary, target: target.to_owned() })
    }

    /// Its name in its folder.
    pub(crate) fn name(&self) -> String {
        self.path().file_name().unwrap_or_default().display().to_string()
    }

    pub(crate) fn rename(&mut self, name: &str) -> Result<()> {
        let path = self.path().with_file_name(name);
        let renamed = fs::rename(self.path(), &path).and_then(|()| TempPath::try_from_path(path));
        let renamed = renamed.with_context(|| cannot_write(&self.target))?;
        note_draft(&renamed);
        std::mem::replace(&mut self.temporary, renamed).disable_cleanup(true);
        Ok(())
    }

    /// For a file whose name depends on what was written. `target` is in the same folder.
    pub(super) fn with_target(self, target: PathBuf) -> Self {
        Self { target, ..self }
    }

    /// Leaves the file where it is.
    pub(crate) fn keep(mut self) {
        note_draft(self.path());
        self.temporary.disable_cleanup(true);
    }

    /// Removes the file, and reports a failure, as dropping it does not.
    pub(crate) fn discard(self) -> Result<()> {
        drop(self.file);
        self.temporary.close().with_context(|| cannot_write(&self.target))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.temporary
    }

    pub(crate) fn target(&self) -> &Path {
        &self.target
    }

    /// Open since before the first write, so that a sync reports the failure of any of them.
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Fills the draft as an HDF5 file. `write` must drop the handles that it opens.
    pub(crate) fn write_hdf5<T>(&self, write: impl FnOnce(&mut NewFile) -> Result<T>) -> Result<T> {
        let written = NewFile::create(&self.file).and_then(|mut file| {
            let value = write(&mut file)?;
            file.close().map(|()| value)
        });
        written.with_context(|| cannot_write(&self.target))
    }

    /// Syncs the file, renames it over the target and syncs the folder. Returns it, still open.
    pub(crate) fn publish(self) -> Result<File> {
        let target = self.target.clone();
        let file = self.put_in_place().with_context(|| cannot_write(&target))?;
        sync_folder(folder_of(&target)).map(|()| file)
    }

    /// As [`Draft::publish`], for a caller that syncs the folder once for many files.
    pub(crate) fn put_in_place(self) -> io::Result<File> {
        sync_all(&self.file)?;
        self.temporary.persist(&self.target)?;
        Ok(self.file)
    }

    /// As [`Draft::put_in_place`], for drafts that may get their names in any order.
    pub(crate) fn put_all_in_place(drafts: Vec<Self>) -> io::Result<()> {
        in_parallel(MOST_SYNCS_AT_ONCE, drafts.iter(), |(): &mut (), it| sync_all(&it.file))?;
        drafts.into_iter().try_for_each(|it| Ok(it.temporary.persist(&it.target)?))
    }

    /// As [`Draft::put_in_place`], but leaves an existing target alone and returns `false`.
    pub(crate) fn put_in_place_if_absent(self) -> Result<bool> {
        let Self { file, temporary, target } = self;
        sync_all(&file).with_context(|| cannot_write(&target))?;
        match temporary.persist_noclobber(&target).map_err(io::Error::from) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(error).with_context(|| cannot_write(&target)),
        }
    }

    /// A draft that holds `bytes`.
    pub(crate) fn with_bytes(target: &Path, bytes: &[u8]) -> Result<Self> {
        let draft = Self::new(target)?;
        draft.file().write_all(bytes).with_context(|| cannot_write(target))?;
        Ok(draft)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Writes an HDF5 file and publishes it.
pub(crate) fn publish_hdf5<T>(
    target: &Path,
    write: impl FnOnce(&mut NewFile) -> Result<T>,
) -> Result<T> {
    let draft = Draft::new(target)?;
    let value = draft.write_hdf5(write)?;
    draft.publish().map(|_| value)
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The name at which a chain of symbolic links ends, whether or not a file has it.
pub(crate) fn behind_links(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let follow = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), follow);
    chain.take(MOST_LINKS).last().expect("it starts with `path`")
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the folder's new, renamed and removed names durable.
pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    match File::open(folder).and_then(|folder| sync_all(&folder)) {
        // Some network file systems have no such call, and need none.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
            Ok(())
        }
        result => result.with_context(|| format!("cannot sync the folder {}", folder.display())),
    }
}

/// As [`sync_folder`], for folders that may become durable in any order.
pub(crate) fn sync_folders(folders: &[PathBuf]) -> Result<()> {
    in_parallel(MOST_SYNCS_AT_ONCE, folders.iter(), |(): &mut (), it| sync_folder(it))
}

pub(crate) fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot delete {}", path.display())),
    }
}

// A checksum stands for the target's name, which may already be as long as a name can be.
pub(crate) fn draft_prefix(target: &Path) -> String {
    let name = target.file_name().unwrap_or_default();
    format!("{DRAFT_PREFIX}{:08x}-", crc32fast::hash(name.as_bytes()))
}

/// Removes the drafts of `target` that killed writers left behind.
pub(crate) fn remove_drafts_of(target: &Path) -> Result<()> {
    let target = behind_links(target);
    remove_drafts(folder_of(&target), drafts_of(&target, DRAFT_SUFFIX)?, |_| true)
}

/// Removes the drafts of every file in `folder`.
pub(crate) fn remove_drafts_in(folder: &Path) -> Result<()> {
    remove_drafts(folder, file_names(folder)?, |_| true)
}

/// Removes the drafts in `folder`, and those of `target`, that no live run can be writing.
pub(crate) fn remove_idle_drafts(folder: &Path, target: &Path) -> Result<()> {
    let is_idle = |path: &Path| {
        let modified = path.metadata().and_then(|found| found.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > IDLE_DRAFT_AGE))
    };
    remove_drafts(folder, file_names(folder)?, is_idle)?;
    remove_drafts(folder_of(target), drafts_of(target, DRAFT_SUFFIX)?, is_idle)
}

fn remove_drafts(folder: &Path, names: Vec<String>, may_go: impl Fn(&Path) -> bool) -> Result<()> {
    for name in names {
        let path = folder.join(&name);
        if name.starts_with(DRAFT_PREFIX) && name.ends_with(DRAFT_SUFFIX) && may_go(&path) {
            remove_if_present(&path)?;
        }
    }
    Ok(())
}

/// The regular files in a folder and all below it. Links to folders are not followed.
pub(crate) fn files_below(folder: &Path) -> Vec<fs::Metadata> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let of_entry = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => files_below(&entry.path()),
        found => Vec::from_iter(found.ok().filter(fs::Metadata::is_file)),
    };
    entries.flat_map(of_entry).collect()
}

/// The folder's UTF-8 names, sorted. A folder that does not exist has none.
pub(crate) fn file_names(folder: &Path) -> Result<Vec<String>> {
    names_starting_with(folder, "")
}

/// As [`file_names`], for the drafts of all files.
pub(crate) fn draft_names_in(folder: &Path) -> Result<Vec<String>> {
    names_starting_with(folder, DRAFT_PREFIX)
}

fn names_starting_with(folder: &Path, start: &str) -> Result<Vec<String>> {
    let list = || {
        let mut names = Vec::new();
        for entry in fs::read_dir(folder)? {
            names.extend(entry?.file_name().into_string().ok().filter(|it| it.starts_with(start)));
        }
        names.sort_unstable();
        io::Result::Ok(names)
    };
    match list() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => result.with_context(|| format!("cannot list {}", folder.display())),
    }
}
