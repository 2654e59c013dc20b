//! The stages of a job, each with its memory and disk, worked out before any of them is written.

use std::collections::VecDeque;
use std::path::PathBuf;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::preflight::{Preflight, occupied_bytes};
use super::run_plan::shapes_text;
use crate::array::{Ranges, shape_text};
use crate::engine::metadata::KeptStage;
use crate::engine::preparing::Ready;
use crate::engine::{Prepared, Stage};
use crate::error::{Error, Result};
use crate::identity::Identity;
use crate::output::stages::ChainBytes;
use crate::output::{Compression, Merge, OutputPaths, Total, check_fits_zarr, result_path};
use crate::process::{NextStage, Step};
use crate::source::{ArrayPath, Inputs, IntermediateResult};
use crate::spec::JobOptions;

/// A stage, in terms from which every rank can work out its steps, its input and its output.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::engine) struct StageSpec {
    /// What each stage before it has handed to the next.
    pub earlier: Vec<NextStage>,
    /// The step with which the next stage begins. With none, it is taken for the last.
    pub end: Option<usize>,
}

impl StageSpec {
    /// From 1.
    pub(in crate::engine) fn number(&self) -> usize {
        self.earlier.len() + 1
    }

    pub(in crate::engine) fn of<'a>(&self, steps: &'a [Step<'a>]) -> Stage<'a> {
        Stage::new(steps, self.earlier.last().map_or(0, |it| it.step), self.end)
    }

    pub(in crate::engine) fn options(&self, of_job: &JobOptions) -> Result<JobOptions> {
        let mut options = of_job.clone();
        if let Some((next, stored)) = self.earlier.last().zip(self.earlier_stages(of_job)?.pop()) {
            let result = result_path(next.result.as_deref().expect("its stage is complete"));
            let input = ArrayPath::new(OutputPaths::new(&stored.output)?.virtual_file(), &result);
            options.input = of_job.input.for_result(input, &next.signal_axes);
            options.overwrite = false;
        }
        Ok(match self.end {
            Some(_) => for_stored_stage(options, stage_output(of_job, self.number())?),
            None => options,
        })
    }

    pub(in crate::engine) fn earlier_stages(&self, of_job: &JobOptions) -> Result<Vec<KeptStage>> {
        let stage = |(number, next): (usize, &NextStage)| {
            let output = stage_output(of_job, number)?.expect("a stage is stored");
            Ok(KeptStage { output, steps: next.kept.clone() })
        };
        (1..).zip(&self.earlier).map(stage).collect()
    }
}

fn stage_output(of_job: &JobOptions, number: usize) -> Result<Option<PathBuf>> {
    Ok(of_job.output.as_deref().map(OutputPaths::new).transpose()?.map(|it| it.stage(number)))
}

/// Only the next stage reads its results.
fn for_stored_stage(options: JobOptions, output: Option<PathBuf>) -> JobOptions {
    JobOptions {
        output,
        merge: Merge::Virtual,
        compression: Compression::None,
        chunks: None,
        delete_shards: false,
        overwrite: false,
        ..options
    }
}

pub(in crate::engine) struct PlannedStage {
    /// As in its [`StageSpec`].
    pub end: Option<usize>,
    /// Unless its `setup` needs the stage before. It has all steps in it.
    identity: Option<Identity>,
    /// What it would add to the disk if all were to do.
    disk_bytes: u64,
    summary: String,
}

/// The stages that are left, in their order.
#[derive(Default)]
pub(in crate::engine) struct JobPlan(VecDeque<PlannedStage>);

impl JobPlan {
    /// From the stage that is `ready` on. It refuses a later step that does not fit the one before,
    /// or the memory. `of_job` are the whole job's options.
    pub(in crate::engine) fn of<'p>(
        steps: &'p [Step<'p>],
        ready: &Ready<'p>,
        of_job: &JobOptions,
    ) -> Result<Self> {
        let paths = of_job.output.as_deref().map(OutputPaths::new).transpose()?;
        let unstored = for_stored_stage(of_job.clone(), None);
        let (mut kept_bytes, mut idle_labels) = (0, None);
        // The stages before this one have been judged.
        let mut may_group = ready.job.stage.first > 0;
        let mut check = |job: &Prepared<'_>| {
            may_group |= job.declared.uses_groups();
            idle_labels = job.declared.nothing_to_group();
            let options = if job.declared.next_stage.is_none() { of_job } else { &unstored };
            let preflight = Preflight::new(job, options, &[], &ready.probes, ready.builds.clone())?;
            paths.iter().try_for_each(|paths| preflight.check_inputs_are_safe(paths))?;
            let (stage, kept) = PlannedStage::of(steps, &preflight)?;
            if stage.end.is_some() {
                if paths.as_ref().is_some_and(OutputPaths::is_for_zarr) {
                    kept.iter().try_for_each(check_fits_zarr)?;
                }
                kept_bytes += kept.iter().map(Total::bytes).sum::<usize>() as u64;
            }
            let next = job.declared.next_stage.clone().map(|next| (next, handed_on(&preflight)));
            Ok::<_, Error>((stage, next, preflight.shares[0].clone()))
        };
        let (first, mut next, share) = check(&ready.job)?;
        let mut stages = VecDeque::from([first]);
        while let Some((NextStage { step, signal_axes, .. }, between)) = next.take() {
            let stage = Stage::new(steps, step, None);
            let prepared = between.map(Into::into).and_then(|between| {
                let inputs = Inputs::after(&ready.job.inputs, &between, &signal_axes);
                let prepared = inputs.and_then(|inputs| Prepared::within(stage, inputs, &share));
                (prepared.is_ok() || !between.was_read()).then_some(prepared)
            });
            let planned = match prepared.transpose()? {
                Some(prepared) => check(&prepared).map(|(stage, later, _)| {
                    next = later;
                    stage
                })?,
                None => PlannedStage::unknown(stage),
            };
            stages.push_back(planned);
        }
        if !may_group && stages.iter().all(|stage| stage.identity.is_some()) {
            idle_labels.map_or(Ok(()), Err)?;
        }
        // They are copied beside the last stage's shards, and from there to the monolithic file.
        let copies = if of_job.merge == Merge::Both { 2 } else { 1 };
        stages.back_mut().expect("there is a stage").disk_bytes += copies * kept_bytes;
        Ok(Self(stages))
    }

    /// Takes the next stage off the plan, and says where it ends.
    pub(in crate::engine) fn next_end(&mut self) -> Option<usize> {
        self.0.pop_front()?.end
    }

    pub(in crate::engine) fn len(&self) -> usize {
        self.0.len()
    }

    pub(in crate::engine) fn identities(&self) -> Vec<Identity> {
        self.0.iter().filter_map(|stage| stage.identity.clone()).collect()
    }

    pub(in crate::engine) fn summaries(&self) -> Vec<String> {
        self.0.iter().map(|stage| stage.summary.clone()).collect()
    }

    pub(in crate::engine) fn disk_bytes(&self) -> u64 {
        self.0.iter().map(|stage| stage.disk_bytes).sum()
    }

    /// Each stage checks its own needs too, which must do for a resume and for compressed results.
    pub(in crate::engine) fn bytes(
        &self,
        paths: &OutputPaths,
        options: &JobOptions,
    ) -> Result<ChainBytes> {
        let stages = self.0.iter().filter(|it| it.end.is_some()).map(|it| it.disk_bytes).sum();
        let is_compressed = options.compression != Compression::None;
        let output = if is_compressed { 0 } else { self.disk_bytes() - stages };
        Ok(ChainBytes { stages, output, occupied: occupied_bytes(paths)? })
    }
}

impl PlannedStage {
    /// Also returns the results that no next stage takes. Ragged ones have no rows yet.
    fn of<'p>(steps: &'p [Step<'p>], preflight: &Preflight<'_, '_>) -> Result<(Self, Vec<Total>)> {
        let (manifest, job) = (&preflight.wanted.manifest, preflight.job);
        let (layout, units) = (&manifest.layout, manifest.layout.grid.unit_count());
        let is_merged = preflight.options.merge == Merge::Both;
        let disk = preflight.disk(layout, &Ranges::from(0..units), is_merged, None);
        let next = job.declared.next_stage.as_ref();
        let taken = next.and_then(|next| next.result.as_deref()).map(result_path);
        let kept = layout.arrays().chain(layout.ragged.iter().map(|it| it.array_of(0)));
        let kept =
            kept.filter(|it| it.path != layout.status().path && Some(&it.path) != taken.as_ref());
        let columns = layout.columns[..job.declared.outputs.len()].iter();
        let columns = columns.map(|it| (&it.path, it.dtype, it.shape(&layout.grid)));
        let totals = layout.totals.iter().map(|it| (&it.path, it.dtype, it.shape.clone()));
        let results = columns.chain(totals);
        let results =
            results.map(|(path, dtype, shape)| format!("/{path} {dtype} {}", shape_text(&shape)));
        let (end, disk_bytes) = (next.map(|next| next.step), disk.at_most());
        let input = job
            .declared
            .main()
            .map(|it| format!("{}, {}", it.source.info().path, shapes_text(&job.declared)));
        let summary = format!(
            "{} on {}; it needs {} of memory and {} of disk, for {}",
            Stage::new(steps, job.stage.first, end).own_name(),
            input.unwrap_or_else(|| "no input".into()),
            ByteSize(preflight.memory(layout)?.0.least_bytes(units)),
            ByteSize(disk_bytes),
            Vec::from_iter(results).join(", "),
        );
        let identity = Some(manifest.identity.clone());
        Ok((Self { end, identity, disk_bytes, summary }, kept.collect()))
    }

    fn unknown(stage: Stage<'_>) -> Self {
        let summary = format!("{}, whose setup needs the stage before", stage.own_name());
        Self { end: None, identity: None, disk_bytes: 0, summary }
    }
}

/// The result that the next stage will take, unless only the last of several passes can tell.
fn handed_on(preflight: &Preflight<'_, '_>) -> Option<IntermediateResult> {
    let (layout, declared) = (&preflight.wanted.manifest.layout, &preflight.job.declared);
    let next = declared.next_stage.as_ref()?;
    if declared.step_with_passes == Some(next.step - 1) {
        return None;
    }
    let name = next.result.as_ref()?;
    let array = layout.arrays().find(|it| it.path == result_path(name))?;
    // A summary has the signal's own axes, which need no other names.
    let output = declared.outputs.iter().find(|it| it.name == *name);
    let is_signal = output.map(|it| declared.shape_of(it).1).unwrap_or_default();
    let flags = vec![false; array.shape.len()];
    let (array, description) =
        ((array.dtype, array.shape, flags), declared.handed_on(name, &is_signal));
    Some(IntermediateResult::new(format!("the result '{name}'"), array, description))
}
