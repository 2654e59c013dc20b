//! What a process's `setup` declared, without its types.

mod inputs;
mod memory;
mod results;
mod stages;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

pub(crate) use self::inputs::{Blank, InputRole, InputSpec};
pub(crate) use self::results::{
    LocationSpec, OutputForm, OutputSpec, RaggedSpec, RowSource, SummarySpec,
};
pub(crate) use self::stages::{NextStage, StepResults, StepTypes};
use super::{Blocks, Edge};
use crate::array::{DType, Region};
use crate::error::{Error, Result};
use crate::option::axis::GivenAxes;
use crate::option::names::BY;
use crate::reduce::{Operation, ReductionSpec};
use crate::source::{ArrayDescription, Groups, Reads, Selection};

/// Many times the input of a usual unit.
const DEFAULT_RAGGED_LIMIT: usize = 16 << 20;

/// What the units are made of.
#[derive(Clone, Debug, Serialize)]
pub(crate) enum Domain {
    Positions,
    Blocks(Blocks),
    Indices(Vec<usize>),
}

/// What the hook of a process on whole series applies itself, where the engine otherwise does.
#[derive(Clone, Default)]
pub(crate) struct WithinSeries {
    pub mask: Option<Selection>,
    pub groups: Option<Arc<Groups>>,
    /// By group, the positions that are not masked.
    pub counts: Vec<u64>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Declaration {
    pub domain: Domain,
    /// The job's own input first, where there is one.
    pub inputs: Vec<InputSpec>,
    /// Not 0 at the positions to compute, unless those are all.
    #[serde(skip)]
    pub mask: Option<Selection>,
    /// Those of `--by`. Reductions and summaries have one group's shape, and `results` describes
    /// them stacked.
    #[serde(skip)]
    pub groups: Option<Arc<Groups>>,
    /// The process has asked for the groups, so it has a use for them even without a reduction.
    #[serde(skip)]
    pub knows_groups: bool,
    /// One call of the hook can add to all the groups of a unit of positions.
    #[serde(skip)]
    pub serves_groups_at_once: bool,
    /// An interpreted process has a `finish` that the user has written.
    #[serde(skip)]
    pub has_own_finish: bool,
    /// Set if the units are whole series. The inputs are then crosswise, so that to the engine a
    /// series is a position.
    #[serde(skip)]
    pub series: Option<WithinSeries>,
    #[serde(skip)]
    pub reads: Reads,
    /// By step of a chain, its signal axes: as rising numbers, where this stage can tell those.
    #[serde(skip)]
    pub step_axes: BTreeMap<usize, GivenAxes>,
    pub outputs: Vec<OutputSpec>,
    pub ragged: Vec<RaggedSpec>,
    /// The most bytes of one unit's rows, of all ragged results together.
    pub ragged_limit: usize,
    pub reductions: Vec<ReductionSpec>,
    /// By reduction, for those whose result is a position.
    pub locations: BTreeMap<usize, LocationSpec>,
    /// By reduction, for those that the hook does not add to.
    pub row_sources: BTreeMap<usize, RowSource>,
    /// The names of the reductions that only `finish` sees.
    pub hidden: Vec<String>,
    pub summaries: Vec<SummarySpec>,
    /// The first summary that has the signal's axes last, which a later step of a chain can take.
    #[serde(skip)]
    pub series_summary: Option<usize>,
    /// By reduction, the minima and maxima that missing values are kept out of. Each has the
    /// reduction that is true where any other value has competed, unless its own values show that.
    pub extremes: BTreeMap<usize, Option<usize>>,
    /// By the result's name.
    #[serde(skip)]
    pub results: BTreeMap<String, ArrayDescription>,
    #[serde(skip)]
    pub status: ArrayDescription,
    pub unit_size: Option<usize>,
    /// See [`Plan::quick_hook`](super::Plan::quick_hook).
    #[serde(skip)]
    pub is_quick: bool,
    pub memory_multiplier: f64,
    pub state_bytes: usize,
    /// What `finish` takes besides, once on a rank.
    pub finish_bytes: usize,
    /// Which measurement is the reference, where the first could not be read.
    pub other_reference: Option<String>,
    /// See [`Plan::depends_on`](super::Plan::depends_on).
    pub methods: BTreeMap<String, String>,
    #[serde(skip)]
    pub step_types: Vec<StepTypes>,
    /// The hook runs in an interpreter: one call at a time, and on copies of the unit's arrays.
    #[serde(skip)]
    pub is_interpreted: bool,
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// The rank's memory budget when `setup` ran.
    #[serde(skip)]
    pub budget_bytes: Option<u64>,
    /// What a chain holds for each position between its steps.
    #[serde(skip_serializing_if = "num_traits::Zero::is_zero")]
    pub between_bytes: usize,
    /// The step of a chain whose sums would change in their last bits with other units.
    #[serde(skip)]
    pub units_like: Option<Box<Declaration>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_stage: Option<NextStage>,
    /// The number of the last step that can ask for further passes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_with_passes: Option<usize>,
    /// By step, in a chain.
    #[serde(skip)]
    pub steps: Vec<StepResults>,
}

impl Default for Declaration {
    fn default() -> Self {
        Self {
            domain: Domain::Positions,
            inputs: Vec::new(),
            mask: None,
            groups: None,
            knows_groups: false,
            serves_groups_at_once: false,
            has_own_finish: false,
            series: None,
            reads: Reads::default(),
            step_axes: BTreeMap::new(),
            outputs: Vec::new(),
            ragged: Vec::new(),
            ragged_limit: DEFAULT_RAGGED_LIMIT,
            reductions: Vec::new(),
            locations: BTreeMap::new(),
            row_sources: BTreeMap::new(),
            hidden: Vec::new(),
            summaries: Vec::new(),
            series_summary: None,
            extremes: BTreeMap::new(),
            results: BTreeMap::new(),
            status: ArrayDescription::default(),
            unit_size: None,
            is_quick: false,
            memory_multiplier: 1.0,
            state_bytes: 0,
            finish_bytes: 0,
            other_reference: None,
            methods: BTreeMap::new(),
            step_types: Vec::new(),
            is_interpreted: false,
            warnings: Vec::new(),
            budget_bytes: None,
            between_bytes: 0,
            units_like: None,
            next_stage: None,
            step_with_passes: None,
            steps: Vec::new(),
        }
    }
}

impl Declaration {
    pub(crate) fn result_names(&self) -> impl Iterator<Item = &String> {
        self.result_types().map(|(name, _)| name)
    }

    /// For a location, the type is that of its candidates.
    pub(super) fn result_types(&self) -> impl Iterator<Item = (&String, DType)> {
        let outputs = self.outputs.iter().map(|it| (&it.name, it.dtype));
        let outputs = outputs.chain(self.ragged.iter().map(|it| (&it.name, it.dtype)));
        let reductions = self.reductions.iter().map(|it| (&it.name, it.dtype));
        outputs.chain(reductions).chain(self.summaries.iter().map(|it| (&it.name, it.dtype)))
    }

    /// The shape that a result was declared with; for one like the input, the signal shape.
    pub(super) fn item_shape(&self, name: &str) -> Option<Vec<usize>> {
        if let Some(output) = self.outputs.iter().find(|output| output.name == name) {
            return match &output.form {
                OutputForm::Item(item) | OutputForm::OfSeries { item, .. } => Some(item.clone()),
                OutputForm::LikeInput => self.main().map(Selection::signal_shape),
            };
        }
        if let Some(ragged) = self.ragged.iter().find(|ragged| ragged.name == name) {
            return Some(ragged.row_shape.clone());
        }
        let reductions = self.reductions.iter().map(|spec| (&spec.name, &spec.shape));
        let mut totals = reductions.chain(self.summaries.iter().map(|it| (&it.name, &it.shape)));
        totals.find(|(own, _)| *own == name).map(|(_, shape)| shape.clone())
    }

    /// The name of the result that a next stage takes, and which of its axes are not position axes.
    pub(crate) fn result_for_next_stage(&self) -> Option<(&str, Vec<bool>)> {
        if let Some(output) = self.first_output().map(|index| &self.outputs[index]) {
            return Some((&output.name, self.shape_of(output).1));
        }
        let SummarySpec { name, shape, .. } = &self.summaries[self.series_summary?];
        let count = usize::from(self.groups.is_some()) + shape.len();
        let leading = count - self.main()?.signal_axes.len();
        Some((name, (0..count).map(|axis| axis >= leading).collect()))
    }

    /// That of a result as the next step takes it, with the names that its axes would have in a file.
    pub(crate) fn handed_on(&self, name: &str, is_signal: &[bool]) -> ArrayDescription {
        let (name, is_signal) = (name.to_owned(), is_signal.to_vec());
        self.results[&name].with_labels(move |labels| {
            let mut labels = labels.clone();
            for axis in (0..is_signal.len()).filter(|&axis| is_signal[axis]) {
                labels.names.entry(axis).or_insert_with(|| format!("{name}_dim_{axis}"));
            }
            labels
        })
    }

    /// What an output has for one position.
    pub(crate) fn item_bytes(&self, output: usize) -> usize {
        let OutputSpec { name, dtype, form } = &self.outputs[output];
        let shape = match form {
            OutputForm::OfSeries { .. } => form.leading_shape(),
            _ => self.item_shape(name).unwrap_or_default(),
        };
        shape.iter().product::<usize>() * dtype.size()
    }

    /// The number of the output that the next step of a chain takes.
    pub(crate) fn first_output(&self) -> Option<usize> {
        (0..self.outputs.len()).find(|&index| self.ragged.iter().all(|it| it.counts != index))
    }

    /// An output's whole shape, and which of its axes are not position axes. An item for each
    /// block is counted as if a block were one element.
    pub(crate) fn shape_of(&self, output: &OutputSpec) -> (Vec<usize>, Vec<bool>) {
        let leading = match (&self.domain, self.main()) {
            (Domain::Indices(shape), _) => shape.clone(),
            (Domain::Blocks(_), Some(main)) => main.shape.clone(),
            (_, main) => main.map(Selection::position_shape).unwrap_or_default(),
        };
        match (&output.form, self.main()) {
            (OutputForm::Item(item), _) => {
                let is_signal = (0..leading.len() + item.len()).map(|axis| axis >= leading.len());
                ([&leading[..], item].concat(), is_signal.collect())
            }
            (form @ OutputForm::OfSeries { .. }, _) => {
                let own = form.leading_shape();
                let is_signal = (0..own.len() + leading.len()).map(|axis| axis >= own.len());
                ([&own[..], &leading].concat(), is_signal.collect())
            }
            (OutputForm::LikeInput, main) => {
                let main = main.expect("an output like the input needs one");
                (
                    main.shape.clone(),
                    main.stored_axes.iter().map(|&it| main.is_signal[it]).collect(),
                )
            }
        }
    }

    /// Whether it has a sum of floats, to which each unit adds its own rounded sum.
    pub(crate) fn depends_on_units(&self) -> bool {
        self.reductions
            .iter()
            .any(|it| it.operation == Operation::Sum && it.dtype.part().is_float())
    }

    /// Whether `--by` has an effect on it, or may have in a later pass.
    pub(crate) fn uses_groups(&self) -> bool {
        if let Some(series) = &self.series {
            return series.groups.is_some();
        }
        let has_totals = !self.reductions.is_empty() || !self.summaries.is_empty();
        self.groups.is_some()
            && (has_totals || self.knows_groups || self.step_with_passes.is_some())
    }

    /// Why a job is refused that has `--by`, and no stage that uses it. `None` without `--by`.
    pub(crate) fn nothing_to_group(&self) -> Option<Error> {
        let notes = &self.reads.notes;
        let why = notes.labels.as_ref().map(|_| notes.why_not_grouped.clone())?;
        let usual = || {
            Error::usage(
                "there is nothing to group: the job has no sum, mean or other result over all \
                 positions, and results for each position are the same with any labels",
            )
        };
        Some(why.unwrap_or_else(usual).within(BY))
    }

    pub(crate) fn main(&self) -> Option<&Selection> {
        self.inputs.first().map(|input| &input.selection)
    }

    /// The job's own input, with the signal axes that the user has given it.
    pub(crate) fn main_as_given(&self) -> Option<Selection> {
        self.main().map(|main| if self.series.is_some() { main.crosswise() } else { main.clone() })
    }

    /// Makes one mask of all that leaves positions out.
    pub(super) fn combine_masks(&mut self) -> Result<()> {
        let mask = self.main_as_given().map_or(Ok(None), |main| self.reads.mask.combined(&main))?;
        *self.series.as_mut().map_or(&mut self.mask, |series| &mut series.mask) = mask;
        Ok(())
    }

    pub(super) fn leave_groups_to_series(&mut self) -> Result<()> {
        let Some(series) = &mut self.series else { return Ok(()) };
        series.groups = self.groups.take();
        if series.groups.is_some() && self.reductions.len() + self.summaries.len() > 0 {
            return Err(Error::usage("reductions over whole series cannot be kept for each label"));
        }
        Ok(())
    }

    /// How many groups the engine keeps apart, if there is anything to keep for them.
    pub(crate) fn group_count(&self) -> Option<usize> {
        let has_totals = !self.reductions.is_empty() || !self.summaries.is_empty();
        let groups = self.groups.as_ref()?;
        (has_totals || self.step_with_passes.is_some()).then(|| groups.count())
    }

    /// The positions in a box of the grid. The grid of a job on blocks has the signal axes too.
    pub(crate) fn positions_of(&self, region: &Region) -> Region {
        match self.main() {
            Some(main) if self.has_blocks() => {
                main.position_axes.iter().map(|&axis| region.range(axis)).collect()
            }
            _ => region.clone(),
        }
    }

    /// Those that come from files.
    pub(crate) fn read_inputs(&self) -> impl Iterator<Item = &InputSpec> {
        self.inputs.iter().filter(|input| input.flags_of().is_none())
    }

    /// The input that tells which elements of this one are missing.
    pub(crate) fn flags_of(&self, index: usize) -> Option<usize> {
        self.inputs.iter().position(|input| input.flags_of() == Some(index))
    }

    /// The same, which is declared if there is none yet.
    pub(super) fn add_flags_of(&mut self, index: usize) -> usize {
        self.flags_of(index).unwrap_or_else(|| {
            let (selection, role) =
                (self.inputs[index].selection.clone(), InputRole::MissingOf(index));
            self.inputs.push(InputSpec { selection, dtype: DType::Bool, role });
            self.inputs.len() - 1
        })
    }

    pub(crate) fn user_flags(&self) -> Option<usize> {
        self.inputs.iter().position(|input| input.role == InputRole::UserFlags)
    }

    /// Equal for equal declarations, on any thread or rank.
    pub(crate) fn digest(&self) -> u128 {
        xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(self).expect("plain data"))
    }

    /// Equal for declarations whose hooks get and fill the same buffers.
    pub(crate) fn digest_of_buffers(&self) -> u128 {
        let Self { domain, inputs, outputs, ragged, reductions, summaries, .. } = self;
        let Self { locations, row_sources, hidden, extremes, .. } = self;
        let arrays = (domain, inputs, outputs, ragged, reductions, summaries);
        let all = (arrays, locations, row_sources, hidden, extremes);
        xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(&all).expect("plain data"))
    }

    /// Whether the hook gets an input's positions as they were read, unless there is a mask.
    pub(crate) fn is_read_in_place(&self, input: &InputSpec) -> bool {
        let InputSpec { selection, dtype, .. } = input;
        !self.has_blocks()
            && std::ptr::eq(input, &self.inputs[0])
            && selection.dtype() == *dtype
            && selection.is_in_hook_order()
    }

    pub(crate) fn has_blocks(&self) -> bool {
        matches!(self.domain, Domain::Blocks(_))
    }

    pub(crate) fn edge(&self) -> Option<Edge> {
        match self.domain {
            Domain::Blocks(Blocks { halo: Some((_, edge)), .. }) => Some(edge),
            _ => None,
        }
    }

    /// The halo's width on each axis of the input.
    pub(crate) fn halo(&self) -> Vec<usize> {
        match &self.domain {
            Domain::Blocks(Blocks { halo: Some((widths, _)), .. }) => widths.clone(),
            _ => vec![0; self.main().map_or(0, |main| main.shape.len())],
        }
    }
}
