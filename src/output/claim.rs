//! Taking an output over: its lock, a new generation, and what earlier runs left behind.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind as IoKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Wanted;
use super::file_systems::locks_hold_for_all;
use super::manifest::FileStamp;
use super::merge::discard_unfinished;
use super::publish::{
    cannot_write, file_names, folder_of, remove_drafts_in, remove_drafts_of, remove_idle_drafts,
    remove_if_present, sync_folder,
};
use super::{Manifest, OutputPaths, Record, ShardName, slabs, zarr};
use crate::error::{Context, Error, Result};

/// The right to write a job's files, for as long as it lives. Nothing depends on it but a quick
/// refusal: some file systems have no locks.
pub(crate) struct Claim {
    lock: Option<Arc<File>>,
}

/// A claim that lasts through all rounds of a follower. Those that its thread takes meanwhile share it.
pub(crate) struct KeptClaim {
    paths: OutputPaths,
    _claim: Claim,
}

thread_local! {
    /// The lock of each [`KeptClaim`] of this thread, by its path.
    static KEPT: RefCell<HashMap<PathBuf, Arc<File>>> = RefCell::default();
}

impl KeptClaim {
    pub(crate) fn take(paths: &OutputPaths) -> Result<Self> {
        let claim = Claim::take(paths)?;
        KEPT.with_borrow_mut(|kept| kept.extend(claim.lock.clone().map(|it| (paths.lock(), it))));
        Ok(Self { paths: paths.clone(), _claim: claim })
    }
}

// A follower that has stored nothing leaves nothing.
impl Drop for KeptClaim {
    fn drop(&mut self) {
        KEPT.with_borrow_mut(|kept| kept.remove(&self.paths.lock()));
        let (folder, lock) = (&self.paths.folder, self.paths.lock());
        if file_names(folder).is_ok_and(|names| names.iter().all(|it| folder.join(it) == lock)) {
            _ = super::delete::remove_folder(&self.paths);
        }
    }
}

impl Claim {
    /// Creates the folder if need be.
    pub(crate) fn take(paths: &OutputPaths) -> Result<Self> {
        if let Some(file) = KEPT.with_borrow(|kept| kept.get(&paths.lock()).cloned())
            && file.metadata()?.nlink() > 0
        {
            return Ok(Self { lock: Some(file) });
        }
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
                Ok(()) => return Ok(Self { lock: Some(file.into()) }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
                Err(TryLockError::Error(_)) => return Ok(Self { lock: None }),
            }
        }
        let output = paths.monolithic.display();
        Err(Error::refused(format!(
            "another run is writing {output}. Wait for it to end, or choose another output"
        )))
    }

    /// Whether a run holds the lock now, as far as locks can tell.
    pub(crate) fn is_held(paths: &OutputPaths) -> bool {
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        File::open(paths.lock()).is_ok_and(is_locked)
    }

    fn excludes_all_others(&self) -> bool {
        self.lock.as_deref().is_some_and(locks_hold_for_all)
    }

    /// Starts a new generation. Publishing its manifest is the one step that discards the old.
    /// `None` if another run, without locks, has just started one.
    pub(crate) fn start(
        &self,
        paths: &OutputPaths,
        wanted: &Wanted<'_>,
        is_vacant: bool,
    ) -> Result<Option<Manifest>> {
        // A later stage of a chain still needs those before it.
        if !wanted.manifest.identity.follows_a_stage() {
            super::stages::discard(paths)?;
        }
        let replaces = if wanted.overwrite { FileStamp::of_monolithic(paths)? } else { None };
        let mut manifest = Manifest { replaces, ..wanted.manifest.clone() };
        if is_vacant {
            manifest.note_retry(paths);
        }
        let draft = manifest.draft(paths)?;
        let published = if wanted.overwrite || is_vacant {
            draft.publish().map(|_| true)
        } else {
            // It discards nothing, so the sync of the folder in `tidy` comes soon enough.
            draft.put_in_place_if_absent()
        };
        Ok(published?.then_some(manifest))
    }

    /// Removes what earlier generations and killed runs left behind.
    pub(crate) fn tidy(&self, paths: &OutputPaths, manifest: &mut Manifest) -> Result<()> {
        zarr::undo_replacing(paths, &manifest.generation)?;
        if manifest.discards_monolithic(paths)? {
            match zarr::is_output(&paths.monolithic) {
                true => zarr::remove_group(paths, &paths.monolithic)?,
                false => remove_if_present(&paths.monolithic)?,
            }
        }
        let is_own = |name: &String| ShardName::is_of_generation(name, &manifest.generation);
        let (own, stale): (Vec<_>, Vec<_>) =
            paths.result_file_names()?.into_iter().partition(is_own);
        if own.is_empty() && manifest.replaces.take().is_some() {
            // The leave is used up, or it would also hold for a backup that is copied back.
            sync_folder(folder_of(&paths.monolithic))?;
            // Without locks, another run may have started a generation since.
            if Manifest::load(paths)?.is_some_and(|it| it.generation == manifest.generation) {
                manifest.draft(paths)?.publish()?;
            }
        }
        if own.is_empty() && !stale.is_empty() {
            paths.remove_samples()?;
        }
        super::vacancy::take_up_shards(paths)?;
        remove_earlier_generations(paths, manifest, own.is_empty(), stale)?;
        paths.remove_box_journals(Some(&manifest.generation))?;
        if self.excludes_all_others() {
            remove_drafts_in(&paths.folder)?;
            remove_drafts_of(&paths.monolithic)?;
        } else {
            remove_idle_drafts(&paths.folder, &paths.monolithic)?;
        }
        super::passes::remove_unused(paths, manifest.passes.as_ref())?;
        discard_unfinished(paths, Some(&manifest.generation))?;
        super::placed::discard_drafts(paths, Some(&manifest.generation))?;
        slabs::discard(paths, Some(&manifest.generation))?;
        // A run may have been killed between a change that this one builds on and its sync. The
        // shards are synced as they are surveyed.
        sync_folder(&paths.folder)?;
        sync_folder(folder_of(&paths.monolithic))
    }
}

// Closing is not enough while a child that was forked a moment ago shares the descriptor.
impl Drop for Claim {
    fn drop(&mut self) {
        self.lock.take().and_then(Arc::into_inner).inspect(|file| _ = file.unlock());
    }
}

/// Removes the `stale` files, and the merged files beside them. An update spares those that are
/// all the output that there is.
fn remove_earlier_generations(
    paths: &OutputPaths,
    manifest: &Manifest,
    has_no_shards: bool,
    mut stale: Vec<String>,
) -> Result<()> {
    if let Some(standing) = manifest.standing_generation(paths) {
        stale.retain(|name| !ShardName::is_of_generation(name, &standing));
    } else if has_no_shards || manifest.updates.is_some() && !stale.is_empty() {
        for path in [paths.virtual_file(), paths.reduced()] {
            let is_ours = |it: Record| it.manifest.generation == manifest.generation;
            if path.exists() && !Record::read(&path).is_ok_and(is_ours) {
                remove_if_present(&path)?;
                // The virtual file must not outlast its sources, or it would read as fill values.
                sync_folder(&paths.folder)?;
            }
        }
    }
    stale.iter().try_for_each(|name| remove_if_present(&paths.folder.join(name)))
}

/// For an update whose merged files are made.
pub(crate) fn remove_replaced_generation(paths: &OutputPaths, manifest: &Manifest) -> Result<()> {
    let mut stale = paths.result_file_names()?;
    stale.retain(|name| !ShardName::is_of_generation(name, &manifest.generation));
    remove_earlier_generations(paths, manifest, false, stale)
}

/// Only once the job is finished: until then a draft may be a live run's.
pub(crate) fn remove_drafts(paths: &OutputPaths) -> Result<()> {
    discard_unfinished(paths, None)?;
    slabs::discard(paths, None)?;
    remove_drafts_in(&paths.folder)?;
    remove_drafts_of(&paths.monolithic)
}
