//! Damage that reading the data has shown, noted so that the next run mends it without looking.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::format::FIRST_FORMAT;
use super::publish::{Draft, remove_if_present};
use super::{OutputPaths, checked_json};
use crate::array::Ranges;
use crate::error::{Error, Result};

/// One of the files made from the shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MergedFile {
    Reduced,
    Virtual,
    Monolithic,
}

impl MergedFile {
    pub(crate) fn path(self, paths: &OutputPaths) -> std::path::PathBuf {
        match self {
            Self::Reduced => paths.reduced(),
            Self::Virtual => paths.virtual_file(),
            Self::Monolithic => paths.monolithic.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Damage {
    /// By shard or file of sums, the units whose data failed its checksum.
    pub units: BTreeMap<String, BTreeSet<usize>>,
    pub files: BTreeSet<MergedFile>,
}

impl Damage {
    /// A note that cannot be read costs nothing: the damage is found again.
    pub(crate) fn load(paths: &OutputPaths) -> Self {
        let bytes = std::fs::read(paths.damage()).unwrap_or_default();
        checked_json::decode(&bytes).unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.units.is_empty() && self.files.is_empty()
    }

    /// Adds this to what is noted already.
    pub(crate) fn note(self, paths: &OutputPaths) -> Result<()> {
        Self::update(paths, |noted| noted.add(self))
    }

    pub(crate) fn add(&mut self, more: Self) {
        self.files.extend(more.files);
        for (shard, units) in more.units {
            self.units.entry(shard).or_default().extend(units);
        }
    }

    /// What an error in reading a file of sums says of its `units`. A file that is gone is no damage,
    /// since a run that is still going may have replaced it. A failure of the system says nothing.
    pub(crate) fn of_sums(
        paths: &OutputPaths,
        (name, units): (&str, &Ranges),
        error: &Error,
    ) -> Result<Self> {
        if !paths.folder.join(name).exists() {
            return Ok(Self::default());
        }
        if error.is_of_the_system() {
            return Err(paths.cannot_read(name, error));
        }
        Ok(Self { units: [(name.to_owned(), units.iter().collect())].into(), ..Self::default() })
    }

    pub(crate) fn update(paths: &OutputPaths, change: impl FnOnce(&mut Self)) -> Result<()> {
        let before = Self::load(paths);
        let mut after = before.clone();
        change(&mut after);
        match after {
            unchanged if unchanged == before => Ok(()),
            mended if mended.is_empty() => remove_if_present(&paths.damage()),
            noted => {
                Draft::with_bytes(&paths.damage(), &checked_json::encode(&noted, FIRST_FORMAT))?
                    .publish()
                    .map(drop)
            }
        }
    }
}
