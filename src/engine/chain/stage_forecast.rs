//! What rank 0 finds out about a chain of several stages before one of them begins.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::stage::Stage;
use crate::array::{Ranges, shape_text};
use crate::engine::Prepared;
use crate::engine::launch::Ready;
use crate::engine::options::Options;
use crate::engine::preflight::Preflight;
use crate::engine::run_plan::shapes_text;
use crate::error::Result;
use crate::identity::Identity;
use crate::output::{Merge, OutputPaths, Total, check_fits_zarr, result_path};
use crate::process::NextStage;
use crate::source::{Inputs, IntermediateResult, Source};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StageForecast {
    pub next: NextStage,
    /// A line on each later stage.
    pub later: Vec<String>,
    /// What the stage at hand, and what the later ones, would add to the disk if all were to do.
    pub own_bytes: u64,
    pub later_bytes: u64,
}

impl StageForecast {
    /// Refuses a later step that does not fit the one before or the memory. `ready` has the stage at
    /// hand. Also returns the identities of the stages that could be set up.
    pub(super) fn of(chain: &Stage<'_>, ready: &Ready<'_, '_>) -> Result<(Self, Vec<Identity>)> {
        let (job, options) = (ready.job, ready.options);
        let next = job.declared.next_stage.clone().expect("there is a later stage");
        let mut forecast =
            Self { next: next.clone(), later: Vec::new(), own_bytes: 0, later_bytes: 0 };
        let paths = options.output.as_deref().map(OutputPaths::new).transpose()?;
        let unstored =
            options.for_stage().with(|it| (it.job.output, it.earlier_stage) = (None, None));
        let check = |job: &Prepared<'_>, is_last: bool| {
            let last = Options { earlier_stage: None, ..options.clone() };
            let options = if is_last { &last } else { &unstored };
            let preflight = Preflight::new(job, options, &ready.probes, ready.builds.clone())?;
            paths.iter().try_for_each(|paths| preflight.check_inputs_are_safe(paths))?;
            Checked::of(&preflight)
        };
        let mut checked = check(job, false)?;
        let mut identities = vec![checked.identity.clone()];
        forecast.own_bytes = checked.disk_bytes;
        while let Some((next, between)) = checked.handed_on.take() {
            if paths.as_ref().is_some_and(OutputPaths::is_for_zarr) {
                checked.kept.iter().try_for_each(check_fits_zarr)?;
            }
            // They are copied beside the last stage's shards, and from there to the monolithic file.
            let copies = if options.merge == Merge::Both { 2 } else { 1 };
            forecast.later_bytes +=
                copies * checked.kept.iter().map(Total::bytes).sum::<usize>() as u64;
            let (stage, between) = (chain.starting_at(next.step), between.into());
            let inputs = Inputs::after(&job.inputs, &between, &next.signal_axes)?;
            let later = match Prepared::within(&stage, inputs, &checked.share) {
                Err(_) if between.was_read() => {
                    let name = stage.own_name();
                    forecast.later.push(format!("{name}, whose setup needs the stage before"));
                    break;
                }
                prepared => prepared?,
            };
            let end = later.declared.next_stage.as_ref().map(|next| next.step);
            checked = check(&later, end.is_none())?;
            identities.push(checked.identity.clone());
            forecast.later_bytes += checked.disk_bytes;
            forecast.later.push(format!(
                "{} on {}, {}; it needs {} of memory and {} of disk, for {}",
                end.map_or(stage.clone(), |end| stage.ending_before(end)).own_name(),
                between.info().path,
                later.declared.main().map(shapes_text).unwrap_or_default(),
                ByteSize(checked.least_memory),
                ByteSize(checked.disk_bytes),
                checked.results.join(", "),
            ));
        }
        Ok((forecast, identities))
    }
}

/// What is kept of one stage's preflight.
struct Checked {
    identity: Identity,
    share: crate::cluster::Share,
    least_memory: u64,
    disk_bytes: u64,
    results: Vec<String>,
    /// The results that the next stage does not take. Ragged ones have no rows yet.
    kept: Vec<Total>,
    handed_on: Option<(NextStage, IntermediateResult)>,
}

impl Checked {
    fn of(preflight: &Preflight<'_, '_>) -> Result<Self> {
        let (manifest, declared) = (&preflight.wanted.manifest, &preflight.job.declared);
        let (layout, units) = (&manifest.layout, manifest.layout.grid.unit_count());
        let is_merged = preflight.options.merge == Merge::Both;
        let disk = preflight.disk(layout, &Ranges::from(0..units), is_merged, None);
        let handed_on = declared.next_stage.clone().map(|next| {
            let mut columns = layout.columns.iter();
            let column =
                columns.find(|it| it.path == result_path(&next.result)).expect("it is stored");
            let (name, shape) =
                (format!("the result '{}'", next.result), column.shape(&layout.grid));
            let is_signal = vec![false; shape.len()];
            let output = declared.outputs.iter().find(|it| it.name == next.result);
            let description = declared.handed_on(output.expect("it is stored"));
            let between =
                IntermediateResult::new(name, (column.dtype, shape, is_signal), description);
            (next, between)
        });
        let taken = declared.next_stage.as_ref().map(|next| result_path(&next.result));
        let kept = layout.arrays().chain(layout.ragged.iter().map(|it| it.array_of(0)));
        let kept =
            kept.filter(|it| it.path != layout.status().path && Some(&it.path) != taken.as_ref());
        let columns = layout.columns[..declared.outputs.len()].iter();
        let columns = columns.map(|it| (&it.path, it.dtype, it.shape(&layout.grid)));
        let results =
            columns.chain(layout.totals.iter().map(|it| (&it.path, it.dtype, it.shape.clone())));
        Ok(Self {
            identity: manifest.identity.clone(),
            share: preflight.shares[0].clone(),
            least_memory: preflight.memory(layout)?.0.least_bytes(units),
            disk_bytes: disk.shards + disk.monolithic,
            results: results
                .map(|(path, dtype, shape)| format!("/{path} {dtype} {}", shape_text(&shape)))
                .collect(),
            kept: kept.collect(),
            handed_on,
        })
    }
}
