//! What a stage of a chain knows of the stages before it.
//!
//! Failed positions are missing values to the next stage. A retry that mends some changes what that
//! stage reads, and so may computing a lost stage again. So its manifest says which values it was
//! computed from.

use serde::{Deserialize, Serialize};

use super::retries::parameter_sets;
use super::{Failure, Manifest, MergedFile, OutputPaths, Record, Status, StoredJob, Survey};
use crate::array::bytes_of;
use crate::error::{Error, Result};
use crate::identity::Identity;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EarlierStage {
    /// The number of failed positions.
    pub failed: usize,
    pub failures: Vec<Failure>,
    /// Stands for its results. Shardwise 0.2.0 noted none.
    values: Option<String>,
    /// The stage's own files go in the end, so its retries with other parameters are noted here.
    #[serde(default)]
    pub(super) mixture: Option<Mixture>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Mixture {
    /// From the first set of parameters to the last.
    pub changes: String,
    /// As the attribute `parameter_sets` has them.
    pub sets: String,
    /// The stage's identity with each set.
    identities: Vec<Identity>,
}

impl EarlierStage {
    /// For the finished stage of this number, from 1.
    pub(super) fn of(number: usize, paths: &OutputPaths, manifest: &Manifest) -> Result<Self> {
        let survey = Survey::take(paths, manifest, false)?;
        let Status { failed, failed_earlier, mut failures, .. } =
            Status::of_survey(&survey).of_stage(number);
        let failed = failed + failed_earlier - manifest.failed_earlier();
        failures.retain(|failure| failure.stage == Some(number));
        let mixture = manifest.changes_of_retries().zip(parameter_sets(&survey));
        let identities =
            (0..=manifest.retries.len()).map(|set| manifest.identity_of(set)).collect();
        let mixture = mixture.map(|(changes, sets)| Mixture { changes, sets, identities });
        Ok(Self { failed, failures, values: Some(values_digest(&survey)), mixture })
    }

    fn differs_from(&self, other: Option<&Self>) -> bool {
        match (&self.values, other) {
            (Some(own), Some(Self { values: Some(other), .. })) => own != other,
            _ => self.failed != other.map_or(0, |it| it.failed),
        }
    }

    /// Whether a retry has begun in it since this was noted.
    fn is_being_retried(&self, paths: &OutputPaths) -> bool {
        let (Some(values), 1..) = (&self.values, self.failed) else { return false };
        let Ok(Some(manifest)) = Manifest::load(paths) else { return false };
        Survey::take(paths, &manifest, false).is_ok_and(|survey| {
            values_digest(&survey) != *values
                || Record::if_current(&survey, MergedFile::Reduced).is_none()
                || !survey.suspects(std::time::Duration::ZERO).is_empty()
        })
    }
}

/// It stays the same through a retry that mends nothing, so that the later stages keep their work.
fn values_digest(survey: &Survey<'_>) -> String {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for stored in survey.results.iter() {
        hasher.update(bytes_of(stored.entry.checksums));
        hasher.update(&stored.entry.ragged_checksum.to_le_bytes());
    }
    if let handed_on @ [_, ..] = survey.manifest.pass_inputs() {
        hasher.update(super::digest_of(&handed_on).as_bytes());
    }
    let last_retry = survey.manifest.retries.last().map(|retry| &retry.id);
    super::digest_of(&(hasher.digest128(), last_retry))
}

impl Manifest {
    pub(super) fn failed_earlier(&self) -> usize {
        self.earlier_stages.iter().map(|stage| stage.failed).sum()
    }

    /// Of the stages before this one.
    pub(crate) fn reads_other_values_than(&self, other: &Self) -> bool {
        let mut stages = self.earlier_stages.iter().enumerate();
        stages.any(|(at, own)| own.differs_from(other.earlier_stages.get(at)))
    }

    /// Whether the job at `paths` was computed from results that have changed since.
    pub(crate) fn outdates(&self, paths: &OutputPaths) -> bool {
        StoredJob::open(paths).is_ok_and(|stored| self.reads_other_values_than(stored.manifest()))
    }

    /// The call of any set of an earlier stage's parameters stands for that of its last set.
    pub(super) fn with_last_sets_of_stages(&self, mut wanted: Identity) -> Identity {
        for (_, Mixture { identities, .. }) in self.earlier_mixtures() {
            if let Some(last) = identities.last()
                && identities.iter().any(|set| wanted.begins_with(set))
            {
                wanted.begin_with(last);
            }
        }
        wanted
    }
}

impl OutputPaths {
    /// The stage that a chain has got to, or gone back to, unless that is its last.
    pub(crate) fn stage_at_work(&self) -> Option<(usize, Self)> {
        let mut stages = Vec::from_iter(self.begun_stages());
        if stages.is_empty() {
            return None;
        }
        // A stage that was lost may be behind those that follow it.
        if !self.reduced().exists()
            && !self.monolithic.exists()
            && let Some(at) = stages.iter().position(|(_, stage)| !stage.virtual_file().exists())
        {
            return Some(stages.swap_remove(at));
        }
        if self.manifest().exists() || self.monolithic.exists() {
            let last = StoredJob::open(self).ok()?;
            let mut noted = last.manifest().earlier_stages.iter().zip(&stages);
            if !noted.any(|(noted, (_, paths))| noted.is_being_retried(paths)) {
                return None;
            }
        }
        let mut pairs = stages.windows(2);
        let at = pairs.position(|pair| pair[0].1.is_ahead_of(pair[0].0, &pair[1].1));
        Some(stages.swap_remove(at.unwrap_or(stages.len() - 1)))
    }

    /// Refuses the last stage's results while what they were computed from is changing.
    pub(super) fn check_results_are_current(&self) -> Result<()> {
        let has_results = self.manifest().exists() || self.monolithic.exists();
        match self.stage_at_work() {
            Some((number, _)) if has_results => Err(Error::input(format!(
                "the results in {} are outdated, since stage {number} of its chain is being \
                 computed again. Run the job again to finish it",
                self.monolithic.display()
            ))),
            _ => Ok(()),
        }
    }

    /// Whether a retry has got to this stage, which has this number, and not yet to the next.
    fn is_ahead_of(&self, number: usize, next: &Self) -> bool {
        let (Ok(Some(own)), Ok(Some(next))) = (Manifest::load(self), Manifest::load(next)) else {
            return false;
        };
        own.reads_other_values_than(&next)
            || next.earlier_stages.get(number - 1).is_some_and(|it| it.is_being_retried(self))
    }
}
