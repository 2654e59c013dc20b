//! Handing out one round of work.

use indicatif::HumanCount;

use super::Coordinator;
use crate::array::{Ranges, return_freed_memory};
use crate::engine::compute::{Assignment, Slice};
use crate::engine::plan::Preflight;
use crate::engine::protocol::{Order, Reply};
use crate::engine::reslice::Reslicing;
use crate::engine::samples;
use crate::error::{Error, Result};
use crate::identity::changed_input;
use crate::option::names::{OVERWRITE, UPDATE};
use crate::output::Compression;
use crate::output::placed;
use crate::output::publish::{remove_if_present, sync_folder};
use crate::output::{LocatedUnits, Manifest, NextRun, ResultLayout, ShardName, Survey, slabs};
use crate::schedule::{
    MemoryNeeds, SumsRuns, in_group_order, slices_around, slices_in_order, wants_group_order,
};
use crate::spec::JobOptions;

impl Coordinator<'_, '_, '_> {
    /// One round of work on all ranks.
    pub(super) fn compute(
        &mut self,
        survey: Survey<'_>,
        pending: &Ranges,
        reslicing: Option<Reslicing>,
    ) -> Result<()> {
        let manifest = survey.manifest;
        let (before, positions) = (survey.counts().all(), manifest.layout.positions());
        for (name, error) in &survey.unreadable {
            log::warn!("{name} cannot be read ({error}), so its units will be computed again");
        }
        if before > 0 && self.attempt == 0 {
            let (percent, [done, all]) = (
                before as u128 * 100 / positions as u128,
                [before, positions].map(|n| HumanCount(n as u64)),
            );
            log::info!("resuming: {done} of {all} positions ({percent}%) are done already");
        }
        let ((needs, mut memory), mut slabs) = (self.preflight.memory(&manifest.layout)?, None);
        let may_hold_sums = survey.sums.is_empty()
            && !manifest.notes_inputs()
            && self.may_hold_sums(&manifest.layout, &needs);
        // All ranks may rely on what only this one has read in `setup`.
        self.preflight.job.boxes.store(&self.paths.folder, &manifest.generation)?;
        if let Some(reslicing) = reslicing {
            slabs = Some(reslicing.run(self.ranks, &self.paths, &manifest.layout.grid)?);
            memory = reslicing.memory;
        }
        let attempt = survey.next_attempt().max(self.attempt + 1);
        self.attempt = attempt;
        let builds = self.preflight.wanted.manifest.provenance.builds.iter();
        let builds: Vec<_> = builds.filter_map(|build| build.id.as_deref()).collect();
        let JobOptions { unit_time_limit, keep_going, .. } = *self.preflight.options;
        let follows_an_exit = self.ranks.own.own_job().controls.follows_an_exit;
        let precautions = survey.precautions(&NextRun {
            builds: &builds,
            unit_time_limit,
            keep_going,
            follows_an_exit,
        });
        let placing = match &self.preflight.placement {
            Some(plan) => placed::begin(&survey, plan, self.ranks)?,
            None => None,
        };
        let bundles = placing.iter().flat_map(|it| it.draft.placement.bundles(&manifest.layout));
        let bundles: Vec<_> = bundles.collect();
        let (grid, ranks) = (&manifest.layout.grid, self.ranks.count());
        let slots = memory.iter().map(|plan| plan.group_slots).min().unwrap_or(0);
        // Bundles and slabs are runs of units, which are cheap only in that order.
        let is_in_group_order = wants_group_order(&manifest.layout, slots, ranks)
            && bundles.is_empty()
            && slabs.is_none();
        let slices = if is_in_group_order {
            let order = in_group_order(&self.preflight.job.declared, grid, pending);
            slices_in_order(grid, &order, ranks).map(Ranges::of_any).collect()
        } else {
            slices_around(grid, &bundles, pending, ranks)
        };
        let work = slices.into_iter().zip(memory).zip(&self.preflight.shares);
        let runs = self.sums_runs(manifest);
        let mut sums = survey.sums_to_take_up(runs.as_ref().map(|it| it.least_units));
        let sums_ends = runs.unwrap_or_default().ends;
        let sums_each = sums.len().div_ceil(self.ranks.count().min(pending.len()));
        let assignments = work.map(|((units, memory), share)| {
            let kept =
                if units.is_empty() { sums.len() } else { sums.len().saturating_sub(sums_each) };
            let slice = Slice {
                sums: sums.split_off(kept),
                covered: units.iter().filter(|&unit| survey.covered[unit]).collect(),
                earlier: LocatedUnits::new(
                    &survey,
                    units.iter().filter_map(|it| survey.earlier.get(it)),
                ),
                units,
            };
            Assignment {
                manifest: manifest.clone(),
                attempt,
                parameter_set: survey.parameter_set,
                precautions: precautions.clone(),
                memory,
                budget_bytes: share.budget_bytes,
                slabs: slabs.clone(),
                may_hold_sums,
                placing: placing.clone(),
                is_in_group_order,
                bundles: bundles.clone(),
                sums_ends: sums_ends.clone(),
                slice,
            }
        });
        for (rank, assignment) in assignments.enumerate() {
            self.ranks.order(rank, Order::Compute(Box::new(assignment)));
        }
        drop(survey);
        return_freed_memory();

        let replies = self.ranks.replies_with_progress(self.number, (before, positions));
        let unchanged = self.check_input_is_unchanged(manifest, attempt);
        let report = |(_, reply)| match reply {
            Reply::Computed(report) => *report,
            _ => unreachable!("the order was to compute"),
        };
        self.reports = replies?.into_iter().map(report).collect();
        unchanged
    }

    /// For a job that is kept up to date.
    fn sums_runs(&self, manifest: &Manifest) -> Option<SumsRuns> {
        let Preflight { job, shares, .. } = &self.preflight;
        let main = manifest.updates.as_ref().filter(|_| manifest.notes_inputs())?.inputs.first()?;
        Some(SumsRuns::new(&job.declared, &manifest.layout, main, shares[0].threads))
    }

    /// Only large sums are worth it, and they must fit beside all that follows the computing.
    fn may_hold_sums(&self, layout: &ResultLayout, needs: &MemoryNeeds) -> bool {
        let Preflight { job, options, shares, earlier_stages, .. } = &self.preflight;
        let room = needs.least_bytes(layout.grid.unit_count()) + needs.all_sums_bytes();
        matches!(&shares[..], [own] if own.budget_bytes >= room)
            && layout.has_large_totals()
            && options.compression == Compression::None
            && earlier_stages.is_empty()
            && job.declared.step_with_passes.is_none()
            // Checking a rebuilt program's `finish` takes the stored sums.
            && (job.declared.summaries.is_empty() || job.declared.is_interpreted || samples::is_built_in(job))
    }

    /// The attempt's shards go if it has changed, since the input might be put back as it was.
    fn check_input_is_unchanged(&self, manifest: &Manifest, attempt: usize) -> Result<()> {
        // A scan that is followed changes all the time, and the follower watches how.
        if self.preflight.options.follow {
            return Ok(());
        }
        let (job, began) = (self.preflight.job, &self.preflight.began);
        let Some(name) = changed_input(&job.declared, &job.inputs, began)? else { return Ok(()) };
        for shard in self.paths.result_file_names()? {
            if ShardName::is_of_generation(&shard, &manifest.generation)
                && ShardName::attempt_of(&shard) == attempt
            {
                remove_if_present(&self.paths.folder.join(shard))?;
            }
        }
        slabs::discard(&self.paths, None)?;
        sync_folder(&self.paths.folder)?;
        Err(Error::input(format!(
            "{name} changed while the job ran, so what this run computed is discarded. Put the \
             input back as it was, or run the job with {OVERWRITE} or {UPDATE}"
        )))
    }
}
