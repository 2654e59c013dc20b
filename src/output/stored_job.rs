//! Finding the description of a job among its files.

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

    pub(crate) fn open(paths: &OutputPaths) -> Result<Self> {
        let has_monolithic = metadata_if_present(&paths.monolithic)?.is_some();
        match Manifest::load(paths)? {
            Some(manifest) if !(manifest.deleting && has_monolithic) => {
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
