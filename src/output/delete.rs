//! Deleting shards, once what they hold is safe elsewhere.

use std::io::ErrorKind;

use super::claim::remove_drafts;
use super::merge::check_monolithic;
use super::publish::{folder_of, remove_if_present, sync_folder};
use super::shard::UnitClass;
use super::sums::StoredSums;
use super::tasks::Workers;
use super::{Damage, Manifest, MergedFile, OutputPaths, Record, Survey};
use crate::error::{Context, Error, Result};

/// Removes the damaged shards of a complete job that it no longer needs.
pub(crate) fn retire_damaged(survey: &Survey<'_>) -> Result<()> {
    let in_use = survey.shards_in_use();
    let unused = survey.damage.units.keys().filter(|name| !in_use.contains(name));
    let retired: Vec<_> = unused.chain(survey.unreadable.iter().map(|(name, _)| name)).collect();
    // The note is a file like any other, so only names of shards are believed.
    let shards = if retired.is_empty() { Vec::new() } else { survey.paths.result_file_names()? };
    let mut present = retired.iter().filter(|name| shards.contains(name));
    present.try_for_each(|name| remove_if_present(&survey.paths.folder.join(name)))?;
    Damage::update(survey.paths, |damage| damage.units.retain(|name, _| !retired.contains(&name)))
}

/// Removes the files of clean sums that do not count, which a kill may leave beside those that
/// replace them. Those of failed units may count again after a retry is dropped, until the job is complete.
/// As long, a hollow file tells `verify` why units have no sums.
pub(crate) fn remove_replaced_sums(survey: &Survey<'_>) -> Result<()> {
    let is_needed = |it: &&StoredSums| {
        it.counts
            || (it.label.class == UnitClass::WithFailures || it.label.is_hollow)
                && !survey.is_complete()
    };
    let mut replaced =
        survey.sums.iter().filter(|it| !is_needed(it)).filter_map(StoredSums::own_file);
    replaced.try_for_each(|name| remove_if_present(&survey.paths.folder.join(name)))
}

/// Reads the monolithic file back, but for the columns that were `read_back` as it was published,
/// and then deletes the folder. A rerun finishes what a kill interrupts. Returns `false` if the
/// workers were stopped before anything was deleted.
pub(crate) fn delete_shards(
    paths: &OutputPaths,
    read_back: &[usize],
    workers: &mut dyn Workers,
) -> Result<bool> {
    let monolithic = &paths.monolithic;
    if !paths.result_file_names()?.is_empty() {
        let checked = match Record::read(monolithic) {
            Ok(record) => {
                check_monolithic(paths, &record, read_back, workers)?.map(|it| (it, record))
            }
            Err(error) => Err(error),
        };
        let manifest = match checked {
            Ok((true, record)) => Manifest { deleting: true, ..record.manifest },
            Ok((false, _)) => return Ok(false),
            Err(error) if error.is_of_the_system() => {
                return Err(error.within(monolithic.display()));
            }
            Err(error) => {
                Damage { files: [MergedFile::Monolithic].into(), ..Damage::default() }
                    .note(paths)?;
                let path = monolithic.display();
                return Err(Error::io(format!(
                    "{path} is damaged ({error}), so the shards are kept. Run the job again"
                )));
            }
        };
        // An earlier run may have been killed between renaming it and syncing its folder.
        sync_folder(folder_of(monolithic))?;
        manifest.draft(paths)?.publish()?;
    }
    remove_job_files(paths)?;
    remove_folder(paths).map(|()| true)
}

/// Removes what a job has in its folder, the manifest last.
pub(super) fn remove_job_files(paths: &OutputPaths) -> Result<()> {
    let shards = paths.result_file_names()?;
    // The virtual file goes first, since without its shards it would read as fill values.
    remove_if_present(&paths.virtual_file())?;
    sync_folder(&paths.folder)?;
    let rest =
        shards.iter().map(|name| paths.folder.join(name)).chain([paths.reduced(), paths.damage()]);
    rest.into_iter().try_for_each(|path| remove_if_present(&path))?;
    remove_drafts(paths)?;
    super::placed::discard_drafts(paths, None)?;
    paths.remove_samples()?;
    paths.remove_box_journals(None)?;
    super::passes::remove_unused(paths, None)?;
    super::vacancy::remove_notes(paths)?;
    sync_folder(&paths.folder)?;
    remove_if_present(&paths.manifest())
}

/// Removes the lock and the folder, unless someone has put files of their own there.
pub(crate) fn remove_folder(paths: &OutputPaths) -> Result<()> {
    remove_if_present(&paths.lock())?;
    match std::fs::remove_dir(&paths.folder) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::DirectoryNotEmpty | ErrorKind::NotADirectory | ErrorKind::NotFound
            ) =>
        {
            Ok(())
        }
        removed => removed.with_context(|| format!("cannot delete {}", paths.folder.display())),
    }?;
    sync_folder(folder_of(&paths.monolithic))
}
