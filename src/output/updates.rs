//! What a job keeps so that it can be brought up to date when its inputs change.

use serde::{Deserialize, Serialize};

use super::last_round::LastRound;
use super::{Manifest, OutputPaths, Record, Survey, random_id};
use crate::error::{Error, Result};
use crate::identity::InputMap;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Updates {
    /// Random, and renewed when the inputs have changed, so that earlier merged files are not current.
    pub revision: String,
    /// Random, and kept through all updates that only its inputs have caused.
    #[serde(default)]
    pub origin: String,
    /// It is a follower's round, and more of the scan is to come.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_live: bool,
    /// It is a stage before a chain's last, which is complete in each round.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_handed_on: bool,
    /// Every stored unit is right for the inputs as these have them.
    pub inputs: Vec<InputMap>,
    /// By group, the digest of its label.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<u64>,
    /// What the user chose.
    pub unit_size: Option<usize>,
    /// Units were kept on trust while their files were written to, so `inputs` proves nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unchecked: bool,
    /// What the shards carry, if they have outlasted the manifest that they began under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard_digest: Option<String>,
    /// The generation of the monolithic file that stands until this job replaces it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
}

impl Updates {
    pub(crate) fn new(inputs: Vec<InputMap>, labels: Vec<u64>, unit_size: Option<usize>) -> Self {
        let (revision, is_unchecked, shard_digest, replaces) = (random_id(), false, None, None);
        let (origin, is_live, is_handed_on) = (random_id(), false, false);
        Self {
            revision,
            origin,
            is_live,
            is_handed_on,
            inputs,
            labels,
            unit_size,
            is_unchecked,
            shard_digest,
            replaces,
        }
    }
}

/// What a shard has of a unit's input. Where either is 0, it is unknown.
#[derive(Clone, Copy, Default, Serialize, Deserialize, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct InputNote {
    /// The checksum of all that the hook got of the inputs, but for its lowest bit.
    pub values: u64,
    /// Stands for its mask, its labels, and what else the hook has seen.
    pub context: u64,
}

impl InputNote {
    /// Whether some measurement had one value throughout, as one has that is not yet written.
    pub(crate) fn has_blanks(self) -> bool {
        self.values & 1 == 1
    }
}

impl Manifest {
    /// Whether its shards note each unit's input. A later pass depends on all positions anyway.
    pub(crate) fn notes_inputs(&self) -> bool {
        self.updates.is_some() && self.finished_passes() == 0
    }

    /// It changes whenever an update has put other results in place of the job's.
    pub(crate) fn revision(&self) -> Option<&str> {
        self.updates.as_ref().map(|it| &*it.revision)
    }

    /// Whether it is any stage of a follower's round, before the last.
    pub(super) fn follows_a_scan(&self) -> bool {
        self.updates.as_ref().is_some_and(|it| it.is_live)
    }

    /// Whether its results are those that such a round shows.
    pub(crate) fn is_live(&self) -> bool {
        self.updates.as_ref().is_some_and(|it| it.is_live && !it.is_handed_on)
    }

    pub(crate) fn origin(&self) -> Option<&str> {
        self.updates.as_ref().map(|it| &*it.origin)
    }

    /// Whether their scans are alike in going on, or in how they have ended.
    pub(crate) fn ends_like(&self, other: &Self) -> bool {
        let end = |it: &Self| (it.follows_a_scan(), it.provenance.stopped_early.is_empty());
        end(self) == end(other)
    }

    /// A scan can end, or go on, with no change to its files. Returns whether this has changed.
    pub(super) fn end_like(&mut self, wanted: &Self) -> bool {
        let is_alike = self.ends_like(wanted);
        let Some(updates) = self.updates.as_mut().filter(|_| !is_alike) else { return false };
        (updates.revision, updates.is_live) = (random_id(), wanted.follows_a_scan());
        self.provenance.stopped_early.clone_from(&wanted.provenance.stopped_early);
        true
    }

    /// Refuses a file whose last unit was added to the job after this manifest.
    pub(super) fn check_has_unit(&self, last: Option<usize>) -> Result<()> {
        match last.is_none_or(|unit| unit < self.layout.grid.unit_count()) {
            true => Ok(()),
            false => Err(Error::io("it belongs to a later update")),
        }
    }

    pub(super) fn is_update_of(&self, other: &Self) -> bool {
        self.updates.as_ref().is_some_and(|it| it.replaces.as_ref() == Some(&other.generation))
    }

    /// The earlier generation whose virtual file, or last round, is all the output that there is so far.
    pub(super) fn standing_generation(&self, paths: &OutputPaths) -> Option<String> {
        self.updates.as_ref()?;
        let is_all = !paths.monolithic.exists() && paths.virtual_file().exists();
        let record = match is_all {
            true => Record::read(&paths.virtual_file()).ok(),
            false => LastRound::record_for(paths, self),
        };
        record.map(|it| it.manifest.generation).filter(|it| *it != self.generation)
    }
}

impl Survey<'_> {
    /// By unit, unless the job keeps none. A damaged note matches nothing, so it needs no checksum.
    pub(crate) fn input_notes(&self) -> Result<Vec<InputNote>> {
        if !self.manifest.notes_inputs() {
            return Ok(Vec::new());
        }
        let mut all = vec![InputNote::default(); self.manifest.layout.grid.unit_count()];
        let (mut open, mut of_shard) = (None, Vec::new());
        for stored in self.by_shard() {
            if open.replace(stored.shard) != Some(stored.shard) {
                of_shard = self.open(stored.shard)?.input_notes()?;
            }
            all[stored.unit] = of_shard[stored.slot];
        }
        Ok(all)
    }
}
