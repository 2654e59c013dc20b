//! Finding the description of a job among its files.

use super::claim::Claim;
use super::paths::metadata_if_present;
use super::{Manifest, OutputPaths, Record};
use crate::error::{Context, Error, Result};

/// A job as its files describe it.
pub(crate) enum StoredJob {
    Sharded(Box<Manifest>),
    Monolithic(Box<Record>),
}

impl StoredJob {
    pub(crate) fn manifest(&self) -> &Manifest {
        match self {
            Self::Sharded(manifest) => manifest,
            Self::Monolithic(record) => &record.manifest,
        }
    }

    /// For a use of its results, which must not be outdated.
    pub(crate) fn open_if_current(paths: &OutputPaths) -> Result<Self> {
        paths.check_results_are_current()?;
        Self::open(paths)
    }

    /// Refuses a monolithic file and shards that hold different jobs, since either may be meant.
    pub(crate) fn open(paths: &OutputPaths) -> Result<Self> {
        let has_monolithic = metadata_if_present(&paths.monolithic)?.is_some();
        match Manifest::load(paths)? {
            Some(manifest) if !(manifest.deleting && has_monolithic) => {
                // A file that cannot be read is damage, which the shards can mend.
                if has_monolithic
                    && !manifest.discards_monolithic(paths)?
                    && let Ok(record) = Record::read(&paths.monolithic)
                {
                    manifest.check_owns(paths, &record)?;
                }
                Ok(Self::Sharded(Box::new(manifest)))
            }
            _ if has_monolithic => Record::read(&paths.monolithic)
                .map(Box::new)
                .map(Self::Monolithic)
                .with_context(|| paths.monolithic.display()),
            _ if paths.latest_stage().is_some() => Err(Error::input(format!(
                "{} has no results yet, since its chain has not reached the last stage",
                paths.monolithic.display()
            ))),
            _ if let Some(folder) = paths.noted_stages() => Err(Error::input(format!(
                "{} has no results, and its chain has none in {}, which may have been purged. Run \
                 the job again",
                paths.monolithic.display(),
                folder.display()
            ))),
            _ if Claim::is_held(paths) => Err(Error::input(format!(
                "{} has no results yet: its run has only just begun, or waits for a scan",
                paths.monolithic.display()
            ))),
            _ => {
                let (output, manifest) = (paths.monolithic.display(), paths.manifest());
                Err(Error::input(format!(
                    "there is no job at {output}: neither it nor {} exists",
                    manifest.display()
                )))
            }
        }
    }
}

impl Manifest {
    /// Refuses the monolithic file that has this record, if it is another job's.
    pub(super) fn check_owns(&self, paths: &OutputPaths, record: &Record) -> Result<()> {
        if self.is_same_job_as(&record.manifest) {
            return Ok(());
        }
        let (output, folder) = (paths.monolithic.display(), paths.folder.display());
        Err(Error::refused(format!(
            "{output} holds another job than {folder}, as when a backup is copied back. Move the \
             folder away to use the file, or the file to use the shards"
        )))
    }
}
