//! The stages of a chain before its last. Each is a job of its own, in a folder among the shards.

use std::path::PathBuf;

use super::claim::Claim;
use super::delete::remove_folder;
use super::earlier_stages::EarlierStage;
use super::publish::{cannot_write, folder_of, remove_if_present, sync_folder};
use super::wanted::{WAYS_OUT, another_job};
use super::{JobState, Manifest, OutputPaths, Status, StoredJob, zarr};
use crate::error::{Context, Error, Result};
use crate::identity::Identity;

impl OutputPaths {
    fn stages(&self) -> PathBuf {
        self.folder.join("stages")
    }

    /// The output of the stage of this number, from 1.
    pub(crate) fn stage(&self, number: usize) -> PathBuf {
        self.stages().join(format!("{number}.h5"))
    }

    pub(super) fn begun_stages(&self) -> impl Iterator<Item = (usize, Self)> {
        let stages = (1..).map_while(|number| Some((number, Self::new(&self.stage(number)).ok()?)));
        stages.take_while(|(_, stage)| stage.manifest().exists())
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
        self.earlier_stages.clone_from(&earlier.earlier_stages);
        // A stage that began in shardwise 0.2.0 has no such list, and followed no failures.
        self.earlier_stages.resize_with(number - 1, EarlierStage::default);
        self.earlier_stages.push(EarlierStage::of(number, stage, &earlier)?);
        let own = std::mem::take(&mut self.identity);
        self.identity = own.after(&earlier.identity_of(earlier.retries.len()));
        self.provenance.input = earlier.provenance.input;
        self.provenance.stopped_early.extend(earlier.provenance.stopped_early);
        self.provenance.other_inputs.extend(earlier.provenance.other_inputs);
        Ok(())
    }
}

/// Whether the output holds this chain, complete. It refuses another job, before the earlier stages
/// are computed for nothing. `stages` are identities that were taken with no stage stored, each
/// with all steps in it.
pub(crate) fn is_complete(
    paths: &OutputPaths,
    process: &str,
    stages: &[Identity],
    retries: bool,
) -> Result<bool> {
    if !paths.manifest().exists() && !paths.monolithic.exists() {
        return Ok(false);
    }
    let output = paths.monolithic.display();
    let job =
        StoredJob::open(paths).map_err(|error| Error::refused(format!("{error}. {WAYS_OUT}")))?;
    let all = stages.iter().cloned().reduce(|earlier, own| own.after(&earlier));
    let (wanted, manifest) = (all.unwrap_or_default(), job.manifest());
    let status = Status::of_job(paths, &job)?;
    let is_retry =
        retries && status.failed + status.failed_earlier > 0 || paths.stage_at_work().is_some();
    // Each stored stage knows itself what a retry may change.
    let is_checked_later = is_retry && status.process == process && paths.latest_stage().is_some();
    let has_lost_shards = matches!(job, StoredJob::Monolithic(_));
    let is_final = status.state == JobState::Complete || has_lost_shards && !is_retry;
    let changes = |set| manifest.identity_of(set).changes_beforehand(&wanted, is_final);
    let is_known = || (0..=manifest.retries.len()).any(|set| changes(set).is_empty());
    let refusal = if !is_checked_later && !is_known() {
        another_job(paths, &changes(0), "")
    } else if is_final && let Some(change) = manifest.changed_input() {
        Error::refused(format!("{output} holds another job: {change}. {WAYS_OUT}"))
    } else {
        if is_final {
            manifest.warn_of_mixed_results();
        }
        return Ok(is_final);
    };
    // Each stage then judges what is stored of its own.
    if paths.is_vacant() { Ok(false) } else { Err(refusal) }
}

/// With `overwrite`, all earlier results go at once. A rerun without it would otherwise take the
/// old last stage for the new chain's.
pub(crate) fn make_folder(paths: &OutputPaths, overwrite: bool) -> Result<()> {
    let _claim = Claim::take(paths)?;
    if overwrite {
        discard(paths)?;
        match zarr::is_output(&paths.monolithic) {
            true => zarr::remove_group(paths, &paths.monolithic)?,
            false => remove_if_present(&paths.monolithic)?,
        }
        super::delete::remove_job_files(paths)?;
    } else if paths.latest_stage().is_none() && paths.is_vacant() {
        super::delete::remove_job_files(paths)?;
    }
    std::fs::create_dir_all(paths.stages()).with_context(|| cannot_write(&paths.stages()))?;
    sync_folder(&paths.folder)?;
    sync_folder(folder_of(&paths.monolithic))
}

/// Removes the stages, unless a run is writing one.
pub(super) fn discard(paths: &OutputPaths) -> Result<()> {
    let (folder, stages) = (paths.stages(), Vec::from_iter(paths.begun_stages().map(|it| it.1)));
    if !folder.is_dir() {
        return Ok(());
    }
    let claims = stages.iter().map(Claim::take).collect::<Result<Vec<_>>>()?;
    // What a kill leaves of them must still be sound.
    stages.iter().rev().try_for_each(super::delete::remove_job_files)?;
    drop(claims);
    match std::fs::remove_dir_all(&folder) {
        // NFS keeps a deleted file under another name for as long as a rank has it open.
        Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => {}
        removed => removed.with_context(|| format!("cannot delete {}", folder.display()))?,
    }
    sync_folder(&paths.folder)
}

/// For a complete job. Its folder goes too if its own shards have been deleted.
pub(crate) fn remove(paths: &OutputPaths) -> Result<()> {
    let had_stages = paths.stages().is_dir();
    discard(paths)?;
    if had_stages && !paths.manifest().exists() { remove_folder(paths) } else { Ok(()) }
}
