//! A job that ends long before a commit is due has nothing to lose. If it wants no shards either,
//! it is computed in memory, and its monolithic file is the only one that it writes.
//!
//! Whatever is out of the ordinary is left to an ordinary run, which loses a moment's work by that.

use std::time::{Duration, Instant};

use super::compute::{Batch, UnitRunner};
use super::metadata::{self, Outcome};
use super::plan::Preflight;
use super::samples::SampleTaker;
use super::stop::Stop;
use super::{Finished, RankReport};
use crate::array::{Buffer, Ranges, Region, copy_region};
use crate::error::Result;
use crate::identity::changed_input;
use crate::output::merge::{ResultsInMemory, publish_from_memory};
use crate::output::{Counts, Form, Manifest, Merge, OutputPaths, Record};
use crate::reduce::SumsByGroup;
use crate::schedule::{Backlog, MemoryPlan, input_region};

/// The most that such a job reads and writes. More is worth further threads.
const MOST_BYTES: usize = 8 << 20;
const LONGEST: Duration = Duration::from_secs(1);

/// For an output that has nothing to keep. `None` if an ordinary run must do the job.
pub(super) fn run(
    preflight: &Preflight<'_, '_>,
    paths: &OutputPaths,
    stop: &Stop,
) -> Result<Option<(Record, RankReport)>> {
    let Preflight { job, wanted, began, shares, .. } = preflight;
    let Some(memory) = memory_if_suited(preflight, paths)? else { return Ok(None) };
    let mut report = RankReport { threads: 1, ..RankReport::default() };
    let decoded_before = job.chunks_decoded();
    // The ordinary run will meet an error again, and knows how to report it.
    let Ok(Some(results)) = compute(preflight, &memory, stop, &mut report) else { return Ok(None) };
    if changed_input(&job.declared, &job.inputs, began)?.is_some() {
        return Ok(None);
    }
    report.chunks_decoded = job.chunks_decoded() - decoded_before;
    (report.computed, report.memory_budget_bytes) = (results.counts.done, shares[0].budget_bytes);
    Ok(publish_from_memory(paths, results, wanted.overwrite)?.map(|record| (record, report)))
}

/// Only a shard can tell where a hook has crashed, so the hooks must be our own.
fn memory_if_suited(
    preflight: &Preflight<'_, '_>,
    paths: &OutputPaths,
) -> Result<Option<MemoryPlan>> {
    let Preflight { job, options, shares, earlier_stages, wanted, .. } = preflight;
    let (declared, layout) = (&job.declared, &wanted.manifest.layout);
    let wants_one_file = options.delete_shards
        && options.merge == Merge::Both
        && options.form_for(&wanted.manifest) == Form::default()
        && options.checkpoint_interval.is_none()
        && options.unit_time_limit.is_none()
        && !paths.folder.exists();
    let is_plain = declared.is_quick
        && job.stage.steps().iter().all(|step| step.process.is_built_in())
        && shares.len() == 1
        && !job.boxes.is_needed()
        && earlier_stages.is_empty()
        && declared.next_stage.is_none()
        && declared.step_with_passes.is_none()
        && layout.ragged.is_empty()
        && layout.positions() > 0;
    if !(wants_one_file && is_plain) {
        return Ok(None);
    }
    let whole = Region::whole(&layout.grid.shape());
    let read = declared.read_inputs().map(|input| {
        let len = input_region(declared, &input.selection, &whole).len();
        len.saturating_mul(input.selection.dtype().size())
    });
    let written = layout.arrays().map(|array| array.bytes());
    let (bytes, units) =
        (read.chain(written).fold(0, usize::saturating_add), layout.grid.unit_count());
    // A USID group is made from the shards.
    let has_usid = || declared.main().is_some_and(|it| it.description().labels().usid.is_some());
    if bytes > MOST_BYTES || has_usid() {
        return Ok(None);
    }
    let (needs, mut held) = (preflight.memory(layout)?.0, 2 * layout.column_bytes());
    // The plan counts only stored values in a batch, but here those are unpacked and flagged at once.
    if declared.read_inputs().any(|input| !input.is_ready_as_stored()) {
        held += 2 * bytes as u64;
    }
    if layout.groups.is_some() {
        held += 3 * bytes as u64;
    }
    let plan = needs.plan(shares[0].budget_bytes.saturating_sub(held), 1, units).ok();
    Ok(plan.filter(|plan| plan.group_slots >= layout.groups.unwrap_or(0)))
}

/// `None` if a position has failed, or if it is stopped or out of time.
fn compute(
    preflight: &Preflight<'_, '_>,
    memory: &MemoryPlan,
    stop: &Stop,
    report: &mut RankReport,
) -> Result<Option<ResultsInMemory>> {
    let (job, manifest, started) = (preflight.job, &preflight.wanted.manifest, Instant::now());
    let (layout, grid) = (&manifest.layout, &manifest.layout.grid);
    let mut columns =
        Vec::from_iter(layout.columns.iter().map(|it| Buffer::zeroed(it.bytes(grid))));
    let (mut checksums, mut counts) = (Vec::new(), Counts::default());
    let (mut sums, samples) = (SumsByGroup::default(), SampleTaker::new(job, manifest, None)?);
    let (mut batch, mut runner) = (Batch::default(), UnitRunner::new(job, layout, false));
    let mut backlog = Backlog::new(grid, &Ranges::from(0..grid.unit_count()), memory.batch_indices);
    job.set_caches(Some(memory));
    while let Some((units, region)) = backlog.pop() {
        let began = Instant::now();
        batch.read(job, &region, 1)?;
        report.add_batch(layout.status().elements(units.len(), region.len()), began.elapsed());
        for unit in units {
            let began = Instant::now();
            let mut computed = runner.compute(&batch, unit)?;
            if !computed.failures.is_empty() || stop.is_set() || started.elapsed() > LONGEST {
                return Ok(None);
            }
            let (computing, chosen) = (began.elapsed(), samples.choose(unit, &computed)?);
            for ((column, values), all) in
                layout.columns.iter().zip(&computed.columns).zip(&mut columns)
            {
                let (part, whole) = (column.region(grid, &grid.cell_of(unit)), column.shape(grid));
                copy_region(
                    &part,
                    (values, &part),
                    (all, &Region::whole(&whole)),
                    column.dtype.size(),
                );
                checksums.push(crc32fast::hash(values));
            }
            sums.add(&layout.reductions, &mut computed.contributions);
            counts += Counts { done: computed.attempted, failed: 0, masked: computed.masked };
            report.add_unit(computing, began.elapsed() - computing);
            for (slot, region) in chosen {
                if let Ok(computed) = runner.repeat(&batch, &region) {
                    samples.note(slot, region, &computed)?;
                }
            }
        }
    }
    drop((runner, batch));
    job.set_caches(None);
    let Finished { totals, values, done, .. } = job.finish_in_memory(layout, &sums)?;
    let lacks_positions = counts.done < layout.positions();
    let outcome = Outcome { lacks_positions, values, done, ragged: Vec::new(), kept: &[] };
    let gathered = metadata::gather(&job.stage.name(), &job.declared, layout, outcome)?;
    let manifest = Manifest { samples: samples.into_kept(), ..manifest.clone() };
    columns.extend(totals);
    Ok(Some(ResultsInMemory { manifest, arrays: columns, checksums, counts, gathered }))
}
