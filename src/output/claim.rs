//! Deciding what a run may do with what is already at its output, and taking the output over.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind as IoKind, Read};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::manifest::FileStamp;
use super::paths::metadata_if_present;
use super::publish::{
    cannot_write, folder_of, remove_drafts_in, remove_drafts_of, remove_if_present, sync_folder,
};
use super::shard::shard_identity;
use super::{Damage, Manifest, MergedFile, OutputPaths, Record, ShardName};
use crate::error::{Context, Error, ErrorKind, Result};

const WAYS_OUT: &str = "Choose another output with -o, or pass --overwrite to discard it";

/// What a run asks for.
pub(crate) struct Wanted {
    /// The job as it would be if it started afresh.
    pub manifest: Manifest,
    pub overwrite: bool,
    pub retry_failed: bool,
    /// The user chose the unit size, so a resume may not take another from the stored manifest.
    pub fixes_geometry: bool,
}

pub(crate) enum Found {
    /// Nothing to keep.
    Nothing,
    /// A job to resume. If its manifest is not `stored` as it is here, it has to be written.
    Job { manifest: Box<Manifest>, stored: bool },
    /// A finished job whose shards are gone or going.
    Monolithic(Box<Record>),
}

/// Looks, and refuses what must not be replaced. It writes nothing.
pub(crate) fn find(paths: &OutputPaths, wanted: &Wanted) -> Result<Found> {
    paths.check_usable()?;
    if wanted.overwrite {
        return Ok(Found::Nothing);
    }
    let loaded = Manifest::load(paths);
    let stored = match &loaded {
        Err(error) if error.kind() == ErrorKind::Refused => return Err(error.clone()),
        loaded => loaded.clone().ok().flatten(),
    };
    if let Some(stored) = &stored {
        check_same_job(paths, stored, wanted)?;
    }
    let record = own_monolithic(paths, stored.as_ref())?;
    if let Some(record) = &record {
        check_same_job(paths, &record.manifest, wanted)?;
    }
    let has_shards = !paths.shard_names()?.is_empty();
    let job = |manifest: Manifest, stored| {
        let (stored, manifest) =
            (stored && !manifest.deleting, Manifest { deleting: false, ..manifest });
        Ok(Found::Job { manifest: Box::new(manifest), stored })
    };
    let is_final = |record: &Record| {
        let is_damaged = Damage::load(paths).files.contains(&MergedFile::Monolithic);
        !(is_damaged || wanted.retry_failed && record.counts.failed > 0)
    };
    match (stored, record) {
        (Some(stored), Some(record)) if stored.deleting && is_final(&record) => {
            Ok(Found::Monolithic(Box::new(record)))
        }
        (Some(stored), _) => job(stored, true),
        (None, Some(record)) if !has_shards && is_final(&record) => {
            Ok(Found::Monolithic(Box::new(record)))
        }
        (None, Some(record)) => job(record.manifest, false),
        (None, None) if has_shards => job(recover_manifest(paths, wanted)?, false),
        (None, None) => loaded
            .map(|_| Found::Nothing)
            .map_err(|error| Error::refused(format!("{error}. {WAYS_OUT}"))),
    }
}

/// The monolithic file's record; `None` if there is no such file, or only one that may be replaced.
fn own_monolithic(paths: &OutputPaths, stored: Option<&Manifest>) -> Result<Option<Record>> {
    let path = &paths.monolithic;
    if metadata_if_present(path)?.is_none()
        || stored.map_or(Ok(false), |stored| stored.discards_monolithic(paths))?
    {
        return Ok(None);
    }
    match Record::read(path) {
        Ok(record) => Ok(Some(record)),
        Err(error) if error.kind() == ErrorKind::Refused => Err(error.within(path.display())),
        Err(_) if stored.is_some_and(|stored| starts_with_generation(paths, stored)) => Ok(None),
        Err(error) => Err(Error::refused(format!(
            "{} exists, and is not a result that shardwise can read ({error}). {WAYS_OUT}",
            path.display()
        ))),
    }
}

/// Refuses a monolithic file that is neither this job's nor discarded.
pub(crate) fn check_monolithic_is_replaceable(
    paths: &OutputPaths,
    manifest: &Manifest,
) -> Result<()> {
    match own_monolithic(paths, Some(manifest))? {
        Some(record) if record.manifest.fingerprint != manifest.fingerprint => {
            let (output, folder) = (paths.monolithic.display(), paths.folder.display());
            Err(Error::refused(format!(
                "{output} holds another job than {folder}. Move it away first"
            )))
        }
        _ => Ok(()),
    }
}

fn starts_with_generation(paths: &OutputPaths, manifest: &Manifest) -> bool {
    let (mut start, generation) = (Vec::new(), manifest.generation.as_bytes());
    let read =
        File::open(&paths.monolithic).and_then(|file| file.take(64 << 10).read_to_end(&mut start));
    read.is_ok() && start.windows(generation.len()).any(|window| window == generation)
}

fn check_same_job(paths: &OutputPaths, stored: &Manifest, wanted: &Wanted) -> Result<()> {
    let mut differences = stored.fingerprint.differences(&wanted.manifest.fingerprint);
    let grids = [&stored.layout.grid, &wanted.manifest.layout.grid];
    if differences.is_empty() && wanted.fixes_geometry && grids[0] != grids[1] {
        let [was, is] = grids.map(|grid| grid.unit_shape().iter().product::<usize>());
        differences.push(format!("the unit size (--unit-size) was {was} and is now {is}"));
    }
    // Another process differs in everything else too.
    if let Some(process) =
        differences.iter().find(|difference| difference.starts_with("the process was"))
    {
        differences = vec![process.clone()];
    }
    // What follows from other parameters would only hide them.
    if differences.iter().any(|difference| difference.starts_with("parameter '")) {
        differences.retain(|difference| !difference.starts_with("the list of results"));
    }
    if differences.is_empty() {
        return Ok(());
    }
    let (output, differences) = (paths.monolithic.display(), differences.join("; "));
    Err(Error::refused(format!("{output} holds another job: {differences}. {WAYS_OUT}")))
}

/// The manifest is lost, but a shard of this very job gives its generation.
fn recover_manifest(paths: &OutputPaths, wanted: &Wanted) -> Result<Manifest> {
    let digest = wanted.manifest.digest();
    let identities = paths
        .shard_names()?
        .into_iter()
        .filter_map(|name| shard_identity(&paths.folder.join(name)).ok());
    let Some((generation, _)) = identities.into_iter().find(|(_, found)| *found == digest) else {
        let folder = paths.folder.display();
        return Err(Error::refused(format!(
            "{folder} holds shards of another job, and no manifest. {WAYS_OUT}"
        )));
    };
    Ok(Manifest { generation, ..wanted.manifest.clone() })
}

impl Manifest {
    /// Whether the monolithic file is still the one that `--overwrite` discarded.
    pub(crate) fn discards_monolithic(&self, paths: &OutputPaths) -> Result<bool> {
        let found = metadata_if_present(&paths.monolithic)?;
        Ok(found.is_some_and(|found| self.replaces == Some(FileStamp::from(&found))))
    }
}

/// The right to write a job's files, for as long as it lives. Nothing depends on it but a quick
/// refusal: some file systems have no locks.
pub(crate) struct Claim {
    lock: Option<File>,
}

impl Claim {
    /// Creates the folder if need be.
    pub(crate) fn take(paths: &OutputPaths) -> Result<Self> {
        // A run that was just killed may take a moment to let go.
        for _ in 0..10 {
            match fs::create_dir(&paths.folder) {
                Err(error) if error.kind() == IoKind::AlreadyExists => {}
                created => created.with_context(|| cannot_write(&paths.folder))?,
            }
            let file =
                match File::options().write(true).create(true).truncate(false).open(paths.lock()) {
                    // A finished job in a read-only folder still returns its results.
                    Err(error)
                        if matches!(
                            error.kind(),
                            IoKind::PermissionDenied | IoKind::ReadOnlyFilesystem
                        ) =>
                    {
                        return Ok(Self { lock: None });
                    }
                    opened => opened.with_context(|| cannot_write(&paths.lock()))?,
                };
            match file.try_lock() {
                // The holder before us may have deleted the file.
                Ok(()) if file.metadata()?.nlink() == 0 => {}
                Ok(()) => return Ok(Self { lock: Some(file) }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
                Err(TryLockError::Error(_)) => return Ok(Self { lock: None }),
            }
        }
        let output = paths.monolithic.display();
        Err(Error::refused(format!(
            "another run is writing {output}. Wait for it to end, or choose another output with -o"
        )))
    }

    /// Starts a new generation. Publishing its manifest is the one step that discards the old.
    /// `None` if another run, without locks, has just started one.
    pub(crate) fn start(&self, paths: &OutputPaths, wanted: &Wanted) -> Result<Option<Manifest>> {
        let replaces = metadata_if_present(&paths.monolithic)?.filter(|_| wanted.overwrite);
        let manifest = Manifest {
            replaces: replaces.as_ref().map(FileStamp::from),
            ..wanted.manifest.clone()
        };
        let draft = manifest.draft(paths)?;
        let published = if wanted.overwrite {
            draft.publish().map(|_| true)
        } else {
            draft.publish_if_absent()
        };
        Ok(published?.then_some(manifest))
    }

    /// Removes what earlier generations and killed runs left behind.
    pub(crate) fn tidy(&self, paths: &OutputPaths, manifest: &Manifest) -> Result<()> {
        if manifest.discards_monolithic(paths)? {
            remove_if_present(&paths.monolithic)?;
        }
        let is_own = |name: &String| ShardName::is_of_generation(name, &manifest.generation);
        let (own, stale): (Vec<_>, Vec<_>) = paths.shard_names()?.into_iter().partition(is_own);
        for path in [paths.virtual_file(), paths.reduced()] {
            let is_ours = || {
                Record::read(&path)
                    .is_ok_and(|record| record.manifest.generation == manifest.generation)
            };
            if own.is_empty() && path.exists() && !is_ours() {
                remove_if_present(&path)?;
                // The virtual file must not outlast its sources, or it would read as fill values.
                sync_folder(&paths.folder)?;
            }
        }
        stale.iter().try_for_each(|name| remove_if_present(&paths.folder.join(name)))?;
        if self.lock.is_some() {
            remove_drafts(paths)?;
        }
        // A run may have been killed between a change that this one builds on and its sync.
        own.iter().try_for_each(|name| sync_shard(&paths.folder.join(name)))?;
        sync_folder(&paths.folder)?;
        sync_folder(folder_of(&paths.monolithic))
    }
}

/// A shard that cannot be opened is left for the survey to report.
fn sync_shard(path: &std::path::Path) -> Result<()> {
    match File::open(path).map_or(Ok(()), |shard| shard.sync_all()) {
        // Read-only file systems have nothing to sync, and some say so.
        Err(error) if matches!(error.kind(), IoKind::InvalidInput | IoKind::ReadOnlyFilesystem) => {
            Ok(())
        }
        synced => synced.with_context(|| cannot_write(path)),
    }
}

// Closing is not enough while a child that was forked a moment ago shares the descriptor.
impl Drop for Claim {
    fn drop(&mut self) {
        self.lock.iter().for_each(|file| _ = file.unlock());
    }
}

/// Only for the holder of a real lock, or once the job is finished: a draft may be a live run's.
pub(crate) fn remove_drafts(paths: &OutputPaths) -> Result<()> {
    remove_drafts_in(&paths.folder)?;
    remove_drafts_of(&paths.monolithic)
}
