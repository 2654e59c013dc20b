//! What makes a job this job: what it computes, and apart from that the version of all it reads.
//!
//! Ranks, threads, memory and the form of the merged files are left out. These types are stored
//! in the manifest, so their fields are part of the format.

mod aliases;
mod changes;
mod describe;
mod files;
mod input_map;
mod old_formats;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::changes::Changes;
pub(crate) use self::describe::changed_input;
pub(crate) use self::files::{Files, Origin, Stamp};
pub(crate) use self::input_map::{AxisMap, InputMap, Piece};
use self::old_formats::Phrases;
use crate::array::DType;
use crate::option::axis::GivenAxes;
use crate::process::{Link, StepTypes};
use crate::reduce::Operation;
use crate::source::{Applied, AxisSlice, LabelsRead, Take};

/// Everything that the results depend on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct Identity {
    /// Those of all stages.
    steps: Vec<Step>,
    /// The earlier stages of a chain, and last the job's own.
    stages: Vec<Stage>,
    /// What a job of format 1 or 2 has stored. Its shards carry a digest of that.
    phrases: Option<Phrases>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Typed { steps: Vec<Step>, stages: Vec<Stage> },
    Old(Phrases),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Step {
    /// How it is joined to the step before.
    link: Option<Link>,
    /// The numbers of the signal axes that `link` gives, once the result before it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signal_axes: Option<GivenAxes>,
    process: String,
    version: u32,
    parameters: BTreeMap<String, Value>,
    /// What stands for them in formats 1 and 2, which have other digests of a Python hook.
    #[serde(skip)]
    old_parameters: Option<BTreeMap<String, Value>>,
    /// The arrays that a later step's parameters name. They tell a complete chain from another
    /// where a stage cannot be set up without the deleted result of the one before.
    arrays: Vec<NamedArray>,
}

impl Step {
    fn given_axes(&self) -> Option<&GivenAxes> {
        if let Some(Link::Then(axes)) = &self.link { axes.as_ref() } else { None }
    }

    /// They are rising numbers from 0, if they are known.
    fn resolved_axes(&self) -> Option<&GivenAxes> {
        self.signal_axes.as_ref().or(self.given_axes())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct NamedArray {
    /// Without its folder.
    name: String,
    files: Files,
    origin: Origin,
}

/// One pass over one input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Stage {
    computation: Computation,
    versions: Versions,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Computation {
    units: Units,
    results: Vec<ResultType>,
    /// By step of a chain. Formats 1 and 2 have none.
    step_types: Vec<StepTypes>,
    /// What a process says of the way in which it computes.
    methods: BTreeMap<String, String>,
    /// Which measurement is the reference, where the first could not be read.
    other_reference: Option<String>,
    /// The input, and then the aligned inputs.
    inputs: Vec<InputReading>,
    /// By side input.
    side_ties: Vec<Option<Ties>>,
    signal_axes: Vec<usize>,
    /// By stored axis of the input.
    selection: Vec<AxisSlice>,
    /// Which of the selected positions it takes, unless that is all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    take: Option<Take>,
    /// For each array that has other values than its stored ones.
    values: Vec<Applied>,
    mask: Option<Mask>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    labels: Option<LabelsRead>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Units {
    #[default]
    Positions,
    /// The stage's `signal_axes` are then those that a series runs along.
    Series,
    Indices(Vec<usize>),
    /// With no shape they are the stored chunks. The halo has its widths and the rule at the edges.
    Blocks {
        shape: Option<Vec<usize>>,
        halo: Option<(Vec<usize>, String)>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ResultType {
    name: String,
    dtype: DType,
    /// Of one item or row, or of the whole of a reduction or summary.
    shape: Vec<usize>,
    kind: ResultKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ResultKind {
    Item,
    LikeInput,
    OfSeries,
    Ragged,
    Reduction { operation: Operation, skips_missing: bool, is_hidden: bool },
    Location { operation: Operation, skips_missing: bool },
    Summary,
}

/// For each axis of an array, the input's stored axis that it runs along, if any.
type Ties = Vec<Option<usize>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct InputReading {
    dataset: String,
    slice: Option<String>,
    arrangement: Option<String>,
    dtype: DType,
    read_as: DType,
    ties: Option<Ties>,
}

/// One that masks nothing is no mask.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Mask {
    cause: MaskCause,
    masked: usize,
    digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MaskCause {
    Given,
    AbsentSkipped,
    Lacking,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Versions {
    /// The input, and then the aligned inputs.
    inputs: Vec<InputVersion>,
    sides: Vec<SideVersion>,
    /// The digest of each list of strings.
    string_lists: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct InputVersion {
    shape: Vec<usize>,
    /// Their digest, unless they could not be read.
    first_values: Option<u64>,
    /// An earlier stage's result has none that last.
    files: Files,
    origin: Option<Origin>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SideVersion {
    /// Only for a message, since the same values may come from any file.
    #[serde(skip)]
    name: String,
    shape: Vec<usize>,
    digest: String,
}

impl From<Stored> for Identity {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Typed { steps, stages } => Self { steps, stages, phrases: None },
            Stored::Old(phrases) => phrases.into_identity(),
        }
    }
}

impl From<Identity> for Stored {
    fn from(Identity { steps, stages, phrases }: Identity) -> Self {
        phrases.map_or(Self::Typed { steps, stages }, Self::Old)
    }
}

impl Identity {
    fn inputs_mut(&mut self) -> impl Iterator<Item = &mut InputVersion> {
        self.stages.iter_mut().flat_map(|stage| &mut stage.versions.inputs)
    }

    /// What is the same wherever the inputs lie.
    pub(crate) fn without_places(&self) -> Self {
        let mut identity = self.clone();
        identity.inputs_mut().for_each(|input| input.origin = None);
        identity.steps.iter_mut().for_each(|step| step.arrays.clear());
        identity
    }

    /// Formats 1 and 2 keep the input's place only with the provenance.
    pub(crate) fn with_input_at(mut self, place: Option<&str>) -> Self {
        if let Some(input) = self.inputs_mut().next().filter(|input| input.origin.is_none()) {
            input.origin = place.map(Origin::unsampled);
        }
        self
    }

    /// Those of the input of the first stage.
    pub(crate) fn input_files(&self) -> Option<&Files> {
        Some(&self.stages.first()?.versions.inputs.first()?.files)
    }

    /// Whether one of the files that it names has this stamp.
    pub(crate) fn has_read(&self, stamp: &Stamp) -> bool {
        let mut inputs = self.stages.iter().flat_map(|stage| &stage.versions.inputs);
        inputs.any(|input| input.files.holds(stamp))
    }

    /// The slices of the job's own input and its signal axes, unless it has no input.
    pub(crate) fn selection(&self) -> Option<(&[AxisSlice], &[usize])> {
        let own = &self.stages.last()?.computation;
        own.inputs.first().map(|_| (&own.selection[..], &own.signal_axes[..]))
    }

    /// What is taken of that selection.
    pub(crate) fn take(&self) -> Option<&Take> {
        self.stages.last()?.computation.take.as_ref()
    }

    pub(crate) fn earlier_stage_count(&self) -> usize {
        self.stages.len().saturating_sub(1)
    }

    pub(crate) fn follows_a_stage(&self) -> bool {
        self.earlier_stage_count() > 0
    }

    /// Stands for what may differ between the passes of a job.
    pub(crate) fn results_digest(&self) -> String {
        let own = self.stages.last().map(|own| &own.computation);
        digest_of(&own.map(|own| (&own.results, &own.step_types, &own.methods)))
    }

    /// How a later pass of a job reads otherwise than this, its first.
    pub(crate) fn changes_in_reading(&self, later: &Self) -> Changes {
        let mut later = later.clone();
        for (own, Stage { computation: first, .. }) in later.stages.iter_mut().zip(&self.stages) {
            own.computation.results.clone_from(&first.results);
            own.computation.step_types.clone_from(&first.step_types);
            own.computation.methods.clone_from(&first.methods);
        }
        self.changes(&later)
    }

    /// Makes it depend on what the stages before it read, and not on the files of their result,
    /// which are deleted in the end.
    pub(crate) fn after(mut self, earlier: &Self) -> Self {
        if let Some(input) = self.inputs_mut().next() {
            (input.files, input.origin) = (Files::default(), None);
        }
        for (own, earlier) in self.steps.iter_mut().zip(&earlier.steps) {
            if own.given_axes().is_some() && own.signal_axes.is_none() {
                own.signal_axes.clone_from(&earlier.signal_axes);
            }
        }
        self.stages.splice(..0, earlier.stages.iter().cloned());
        self
    }

    /// Whether this chain's first stages are those of `start`, as far as is known before they run.
    pub(crate) fn begins_with(&self, start: &Self) -> bool {
        let mut own = self.clone();
        own.steps.truncate(start.steps.len());
        own.stages.truncate(start.stages.len());
        start.changes_beforehand(&own, false).is_empty()
    }

    /// Puts `start` in place of this chain's first steps and stages.
    pub(crate) fn begin_with(&mut self, start: &Self) {
        self.steps.splice(..start.steps.len().min(self.steps.len()), start.steps.iter().cloned());
        self.stages.iter_mut().zip(&start.stages).for_each(|(own, other)| own.clone_from(other));
    }
}

/// 32 hexadecimal digits that stand for `value`.
pub(crate) fn digest_of(value: &impl Serialize) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(value).expect("plain data")))
}

fn input_name(index: usize) -> String {
    if index == 0 { "the input".into() } else { format!("aligned input {index}") }
}
