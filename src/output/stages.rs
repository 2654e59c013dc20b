//! The stages of a chain before its last, as an intermediate: each is a job of its own.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::delete::{remove_folder, remove_job_files};
use super::earlier_stages::EarlierStage;
use super::publish::{files_below, folder_of, remove_if_present, sync_folder};
use super::scratch::{Intermediate, Scratch, parent_for};
use super::wanted::{WAYS_OUT, another_job};
use super::{
    JobState, Manifest, OutputPaths, Status, StoredJob, free_bytes_in, share_a_disk, vacancy, zarr,
};
use crate::error::{Error, Result};
use crate::identity::Identity;
use crate::option::names::SCRATCH;

/// The note has nothing to add, since each stage has a manifest.
#[derive(Serialize, Deserialize)]
struct Stages {}

impl Intermediate for Stages {
    const NOTE: &str = "stages.json";
    const FIXED_NAME: Option<&str> = Some("stages");
    const PURPOSE: &str = "store the chain's earlier stages";
}

impl OutputPaths {
    fn stages(&self) -> PathBuf {
        Scratch::<Stages>::folder_of_job(self).expect("it has a fixed name")
    }

    /// The output of the stage of this number, from 1.
    pub(crate) fn stage(&self, number: usize) -> PathBuf {
        self.stages().join(format!("{number}.h5"))
    }

    pub(super) fn begun_stages(&self) -> impl Iterator<Item = (usize, Self)> {
        let stages = (1..).map_while(|number| Some((number, Self::new(&self.stage(number)).ok()?)));
        stages.take_while(|(_, stage)| stage.manifest().exists())
    }

    /// The folder in the user's scratch space that the chain's note names.
    pub(super) fn noted_stages(&self) -> Option<PathBuf> {
        Scratch::<Stages>::load(self).map(|noted| noted.folder(&self.folder))
    }

    pub(crate) fn latest_stage(&self) -> Option<(usize, Self)> {
        self.begun_stages().last()
    }
}

impl Status {
    /// What a chain has to say while it is in this stage.
    pub(crate) fn of_stage(mut self, number: usize) -> Self {
        self.failures.iter_mut().for_each(|failure| _ = failure.stage.get_or_insert(number));
        let process = format!("{} (stage {number})", self.process);
        Self {
            state: JobState::Partial,
            process,
            monolithic_file: None,
            virtual_file: None,
            ..self
        }
    }
}

impl Manifest {
    /// Makes this job depend on what the stage before it read, and not on that stage's files, which
    /// are deleted in the end.
    pub(crate) fn follow(&mut self, stage: &OutputPaths, number: usize) -> Result<()> {
        let StoredJob::Sharded(earlier) = StoredJob::open(stage)? else {
            return Err(Error::io(format!("{} has lost its shards", stage.monolithic.display())));
        };
        self.inherit_samples(&earlier, stage);
        self.boxes_read = earlier.boxes_with_those_in(&stage.folder)?;
        self.earlier_stages.clone_from(&earlier.earlier_stages);
        // A stage that began in shardwise 0.2.0 has no such list, and followed no failures.
        self.earlier_stages.resize_with(number - 1, EarlierStage::default);
        self.earlier_stages.push(EarlierStage::of(number, stage, &earlier)?);
        let own = std::mem::take(&mut self.identity);
        let last_set = earlier.identity_of(earlier.retries.len());
        self.identity = own.after(&last_set);
        // Any set's call may have brought the chain here.
        if self.earlier_mixtures().next().is_some() {
            self.identity.begin_with(&last_set);
        }
        self.provenance.input = earlier.provenance.input;
        self.provenance.stopped_early.extend(earlier.provenance.stopped_early);
        self.provenance.other_inputs.extend(earlier.provenance.other_inputs);
        self.provenance.listed.extend(earlier.provenance.listed);
        Ok(())
    }
}

/// What an output holds, to a chain that asks for it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StoredChain {
    /// This chain, with nothing left to do that needs its earlier stages.
    Finished,
    /// Nothing, or what each stage must judge for itself.
    Unfinished,
    /// What is to be discarded, with all its stages.
    GivesWay,
}

/// Refuses another job, before the earlier stages are computed for nothing. `stages` are identities
/// that were taken with no stage stored, each with all steps in it.
pub(crate) fn find(
    paths: &OutputPaths,
    process: &str,
    stages: &[Identity],
    (retries, updates): (bool, bool),
) -> Result<StoredChain> {
    if !paths.manifest().exists() && !paths.monolithic.exists() {
        return Ok(StoredChain::Unfinished);
    }
    let job =
        StoredJob::open(paths).map_err(|error| Error::refused(format!("{error}. {WAYS_OUT}")))?;
    let (manifest, status) = (job.manifest(), Status::of_job(paths, &job)?);
    // Its stages are kept, and each knows best what has changed.
    if updates && manifest.updates.is_some() && paths.latest_stage().is_some() {
        return Ok(StoredChain::Unfinished);
    }
    let all = stages.iter().cloned().reduce(|earlier, own| own.after(&earlier));
    let wanted = manifest.with_last_sets_of_stages(all.unwrap_or_default());
    let is_retry =
        retries && status.failed + status.failed_earlier > 0 || paths.stage_at_work().is_some();
    // Each stored stage knows itself what a retry may change.
    let is_checked_later = is_retry && status.process == process && paths.latest_stage().is_some();
    let is_final = match status.state {
        JobState::Complete => true,
        // Only the stages and the monolithic file say which positions have failed earlier.
        JobState::CompleteWithFailures => {
            !is_retry && (status.monolithic_file.is_some() || status.failed_earlier == 0)
        }
        JobState::Partial => false,
    };
    let is_deleted = paths.is_deleted();
    let changes =
        |set| manifest.identity_of(set).changes_beforehand(&wanted, is_final || is_deleted);
    let is_known = || (0..=manifest.retries.len()).any(|set| changes(set).is_empty());
    // Stages that have been purged are computed again whole, with the retry's parameters.
    let redoes_lost_stages = || {
        retries
            && status.failed_earlier > 0
            && paths.latest_stage().is_none()
            && changes(0).allow_a_retry()
    };
    let refusal = if !is_checked_later && !is_known() && !redoes_lost_stages() {
        another_job(paths, &changes(0), "")
    } else if is_final && let Some(change) = manifest.changed_input() {
        another_job(paths, &change, "")
    } else if is_final {
        manifest.warn_of_mixed_results();
        return Ok(StoredChain::Finished);
    } else {
        return Ok(StoredChain::Unfinished);
    };
    if updates {
        Ok(StoredChain::Unfinished)
    } else if is_deleted {
        Ok(StoredChain::GivesWay)
    } else if paths.is_vacant() {
        Ok(StoredChain::Unfinished)
    } else {
        Err(refusal)
    }
}

/// What a chain that starts afresh does to the disks.
pub(crate) struct ChainBytes {
    /// Those before the last, together.
    pub stages: u64,
    pub output: u64,
    /// What the output takes already, without its stages. That is either reused or replaced.
    pub occupied: u64,
}

/// Makes the stages' folder in `scratch`, unless they have begun elsewhere.
///
/// With `overwrite`, all earlier results go at once. A rerun without it would otherwise take the
/// old last stage for the new chain's.
pub(crate) fn make_folder(
    paths: &OutputPaths,
    scratch: Option<&Path>,
    bytes: ChainBytes,
    overwrite: bool,
) -> Result<()> {
    let parent = parent_for(None, scratch)?;
    let noted = Scratch::<Stages>::find(paths, parent.as_deref());
    let begun = noted.unwrap_or_else(|| Scratch::new(Stages {}, None));
    let folder = begun.folder(&paths.folder);
    let has_begun = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let (fresh, goes_on) = (Scratch::new(Stages {}, parent), has_begun && !overwrite);
    if !goes_on {
        check_space(paths, &fresh, bytes)?;
    } else if fresh.parent.is_some() && fresh.parent != begun.parent {
        let folder = folder.display();
        log::warn!("the stages stay in {folder}; delete that to compute them again in {SCRATCH}");
    }
    let _claim = Claim::take(paths)?;
    // The note must follow a folder that has moved, even if only so that it is deleted.
    if has_begun {
        begun.begin(paths)?;
    }
    if overwrite {
        discard(paths)?;
        match zarr::is_output(&paths.monolithic) {
            true => zarr::remove_group(paths, &paths.monolithic)?,
            false => remove_if_present(&paths.monolithic)?,
        }
        remove_job_files(paths)?;
    }
    vacancy::take_up_shards(paths)?;
    if !goes_on {
        fresh.begin(paths)?;
    }
    if paths.latest_stage().is_none() && paths.is_vacant() {
        remove_job_files(paths)?;
    }
    sync_folder(folder_of(&paths.monolithic))
}

fn check_space(paths: &OutputPaths, scratch: &Scratch<Stages>, bytes: ChainBytes) -> Result<()> {
    let (old, shards) = (paths.stages(), paths.folder_or_parent());
    let old_bytes: u64 = files_below(&old).iter().map(|file| file.blocks() * 512).sum();
    let freed_on = |disk: &Path| if share_a_disk(&old, disk) { old_bytes } else { 0 };
    let freed = bytes.occupied + freed_on(shards);
    if let Some(free) = free_bytes_in(shards).map(|it| it + freed).filter(|&it| it < bytes.output) {
        return Err(Error::io(format!(
            "not enough disk space for {}: its last stage needs {}, and {} is free",
            paths.monolithic.display(),
            ByteSize(bytes.output),
            ByteSize(free)
        )));
    }
    let needed = bytes.stages.saturating_sub(freed_on(scratch.parent.as_deref().unwrap_or(shards)));
    scratch.check_space(paths, needed, bytes.output as i128 - bytes.occupied as i128)
}

/// Removes the stages, unless a run is writing one. Returns whether there was anything to remove.
pub(super) fn discard(paths: &OutputPaths) -> Result<bool> {
    let stages = Vec::from_iter(paths.begun_stages().map(|it| it.1));
    let claims = stages.iter().map(Claim::take).collect::<Result<Vec<_>>>()?;
    // What a kill leaves of them must still be sound.
    stages.iter().rev().try_for_each(remove_job_files)?;
    drop(claims);
    Scratch::<Stages>::remove(paths)
}

/// For an update to a job that has only so many stages before its last.
pub(crate) fn discard_after(paths: &OutputPaths, count: usize) -> Result<()> {
    if count == 0 {
        return discard(paths).map(drop);
    }
    let further = Vec::from_iter(paths.begun_stages().skip(count));
    further.iter().rev().try_for_each(|(_, stage)| remove_job_files(stage))
}

/// For a complete job, unless it is kept up to date. Its folder goes too if its own shards have
/// been deleted.
pub(crate) fn remove(paths: &OutputPaths) -> Result<()> {
    if Manifest::load(paths)?.is_some_and(|it| it.updates.is_some()) {
        return Ok(());
    }
    if discard(paths)? && !paths.manifest().exists() { remove_folder(paths) } else { Ok(()) }
}
