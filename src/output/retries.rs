//! Redoing failed positions with other parameters.
//!
//! The job's own parameters are set 0, and each such retry adds a set. A set's shards hold the
//! units that had failures before it: the outputs of all their positions, but only the redone
//! positions' part of the reductions. So a set counts only on top of the very failures that it
//! was started on.

use serde_json::{Value, json};

use super::earlier_stages::Mixture;
use super::manifest::Retry;
use super::wanted::{WAYS_OUT, Wanted, another_job};
use super::{Manifest, OtherInput, OutputPaths, Survey, random_id};
use crate::array::{DType, Region};
use crate::error::{Context, Error, Result};
use crate::h5::{self, Layout, NewFile, write_text_attribute};
use crate::identity::Identity;
use crate::option::names::{KEEP_GOING, OVERWRITE};

pub(super) const SETS_DATASET: &str = "shardwise/parameter_set";
const MAX_RETRIES: usize = u8::MAX as usize;

impl Manifest {
    fn parameters_of(&self, set: usize) -> &str {
        set.checked_sub(1).map_or(&self.provenance.parameters, |at| &self.retries[at].parameters)
    }

    /// Whether the job has ever had these parameters.
    pub(crate) fn knows(&self, wanted: &Identity) -> bool {
        (0..=self.retries.len()).any(|set| self.changes(set, wanted).is_empty())
    }

    /// A rerun accepts any of the job's sets of parameters, though none gave all its results.
    pub(crate) fn warn_of_mixed_results(&self) {
        let warn = |changes: &str, record: String| {
            log::warn!(
                "the results are mixed: positions that had failed were computed again after a \
                 change ({changes}). {record}, and {OVERWRITE} computes all alike"
            );
        };
        for (name, mixture) in self.earlier_mixtures() {
            warn(&mixture.changes, format!("The attribute {name} has the parameters"));
        }
        if let Some(changes) = self.changes_of_retries() {
            warn(&changes, format!("/{SETS_DATASET} marks them"));
        }
    }

    pub(super) fn changes_of_retries(&self) -> Option<String> {
        self.retries.last().map(|last| self.changes(0, &last.identity).to_string())
    }

    /// Those of a chain's earlier stages, each with the name of its attribute in the merged files.
    pub(super) fn earlier_mixtures(&self) -> impl Iterator<Item = (String, &Mixture)> {
        (1..).zip(&self.earlier_stages).filter_map(|(number, stage)| {
            Some((format!("parameter_sets_of_stage_{number}"), stage.mixture.as_ref()?))
        })
    }
}

impl Survey<'_> {
    /// Refuses to compute what is pending with other parameters than it is due.
    pub(crate) fn check_parameters(&self, wanted: &Identity) -> Result<()> {
        let (manifest, set) = (self.manifest, self.parameter_set);
        let changes = manifest.changes(set, wanted);
        if self.is_complete() || changes.is_empty() {
            return Ok(());
        }
        Err(Error::refused(format!(
            "{} has positions to compute with the parameters {} ({changes}). Run it with those \
             first, adding {KEEP_GOING} if the hook fails. {WAYS_OUT}",
            self.paths.monolithic.display(),
            manifest.parameters_of(set),
        )))
    }
}

/// The manifest with the retries that hold once `wanted` has begun, if those are others.
pub(super) fn revise(
    paths: &OutputPaths,
    manifest: &Manifest,
    wanted: &Wanted<'_>,
    identity: &Identity,
) -> Result<Option<Manifest>> {
    let survey = Survey::take(paths, manifest, false)?;
    let set = survey.parameter_set;
    let with_retries =
        |count: usize| Manifest { retries: manifest.retries[..count].to_vec(), ..manifest.clone() };
    let has_later_sets = set < manifest.retries.len();
    if survey.is_complete() && has_later_sets {
        log::warn!(
            "the failures that a retry with other parameters began with are lost, so it is dropped"
        );
        drop(survey);
        let shorter = with_retries(set);
        return Ok(Some(revise(paths, &shorter, wanted, identity)?.unwrap_or(shorter)));
    }
    if manifest.changes(set, identity).is_empty() {
        return Ok(None);
    }
    if !survey.is_complete() {
        if set == 0 || has_later_sets || !wanted.retry_failed {
            return survey.check_parameters(identity).map(|()| None);
        }
        log::warn!("the unfinished retry with {} is dropped", manifest.parameters_of(set));
        drop(survey);
        let shorter = with_retries(set - 1);
        return Ok(Some(revise(paths, &shorter, wanted, identity)?.unwrap_or(shorter)));
    }
    if !wanted.retry_failed || survey.counts().failed == 0 {
        return match manifest.knows(identity) {
            true => Ok(None),
            false => Err(another_job(paths, &manifest.changes(0, identity), "")),
        };
    }
    if manifest.retries.len() == MAX_RETRIES {
        return Err(Error::refused(format!(
            "a job can be retried with at most {MAX_RETRIES} other sets of parameters. {WAYS_OUT}"
        )));
    }
    let (mut revised, provenance) = (manifest.clone(), &wanted.manifest.provenance);
    let known = |input: &&OtherInput| {
        manifest.provenance.other_inputs.iter().any(|it| it.path == input.path)
    };
    let further = provenance.other_inputs.iter().filter(|input| !known(input));
    revised.provenance.other_inputs.extend(further.cloned());
    revised.retries.push(Retry {
        id: random_id(),
        identity: manifest.storable(identity),
        parameters: provenance.parameters.clone(),
        process_version: provenance.process_version,
        time: provenance.time.clone(),
        builds_on: survey.failures_digest(),
    });
    Ok(Some(revised))
}

/// The list of the sets of parameters, as JSON, if there are several.
pub(super) fn parameter_sets(survey: &Survey<'_>) -> Option<String> {
    let (manifest, provenance) = (survey.manifest, &survey.manifest.provenance);
    if survey.parameter_set == 0 {
        return None;
    }
    let describe = |parameters: &str, process_version: u32, time: &str| {
        let parameters: Value = serde_json::from_str(parameters).unwrap_or_default();
        json!({"parameters": parameters, "process_version": process_version, "time": time})
    };
    let first = describe(&provenance.parameters, provenance.process_version, &provenance.time);
    let retries = manifest.retries[..survey.parameter_set].iter();
    let later = retries.map(|it| describe(&it.parameters, it.process_version, &it.time));
    Some(Value::from_iter([first].into_iter().chain(later)).to_string())
}

/// Says in a merged file which parameters gave which positions, if there are several sets.
pub(super) fn write_parameter_sets(survey: &Survey<'_>, file: &mut NewFile) -> Result<()> {
    for (name, mixture) in survey.manifest.earlier_mixtures() {
        write_text_attribute(file.root(), &name, &mixture.sets)?;
    }
    let Some(sets) = parameter_sets(survey) else { return Ok(()) };
    write_text_attribute(file.root(), "parameter_sets", &sets)?;

    // What is never written of a new file reads as zeros, which is the first set.
    let layout = &survey.manifest.layout;
    let shape = layout.status().shape(&layout.grid);
    let dataset = file.dataset(SETS_DATASET, DType::U8, &shape, Layout::Preallocated)?;
    let mut reader = survey.reader();
    for stored in survey.by_shard() {
        let shard = &survey.shards[stored.shard];
        if shard.parameter_set > 0 {
            let reasons = reader.reasons(stored).with_context(|| &shard.name)?;
            let region: Region = layout.positions_of(stored.unit);
            let mut numbers = vec![0; region.len()];
            for (place, &set) in reasons.details.unwrap_or_default().parameter_sets.iter() {
                numbers[place] = set;
            }
            h5::write_region(&dataset, DType::U8, &region, &numbers)?;
        }
    }
    Ok(())
}
