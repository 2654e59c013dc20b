//! From complete shards to the merged files.

use super::Coordinator;
use super::totalling::Sums;
use crate::array::return_freed_memory;
use crate::engine::Finished;
use crate::engine::metadata::Outcome;
use crate::engine::{metadata, samples};
use crate::error::{ErrorKind, Result};
use crate::output::merge::{
    MergeOptions, Merged, TotalValues, merge_complete, publish_reduced, ragged_arrays,
};
use crate::output::passes::Passes;
use crate::output::tasks::Workers;
use crate::output::{
    Form, Image, Merge, MergedFile, Record, Survey, check_stages_read, check_sums, check_units,
    slabs,
};
use crate::source::StepPasses;
use crate::spec::JobOptions;

impl Coordinator<'_, '_, '_> {
    pub(super) fn merge(&mut self, survey: &Survey<'_>, first_attempt: usize) -> Result<Merged> {
        self.ranks.own.starting = None;
        return_freed_memory();
        let reduced = survey.is_complete().then(|| Record::if_current(survey, MergedFile::Reduced));
        if reduced.flatten().is_none_or(|record| record.metadata.is_none()) {
            if self.ranks.is_stopped() {
                return Ok(Merged::Stopped);
            }
            if !survey.is_complete() {
                return Ok(Merged::Damaged(Default::default()));
            }
            slabs::discard(&self.paths, None)?;
            let stages = self.preflight.earlier_stages;
            let copied = stages.iter().filter(|it| self.number.later == 0 && it.has_results());
            let input = stages.last().map(|it| &*it.output);
            check_stages_read(self.ranks, survey, input, copied.map(|it| &*it.output))?;
            if self.ranks.is_stopped() {
                return Ok(Merged::Stopped);
            }
            let totals = self.ranks.own.mailbox.totals.clone();
            let mut held = totals.held_sums();
            let finished = match self.sums(survey, held.as_ref())? {
                Ok(sums) => self.finish(survey, &sums)?,
                Err(hindrance) => hindrance,
            };
            if !matches!(finished, Merged::Done) {
                return Ok(finished);
            }
            *held = None;
            if self.ranks.is_stopped() {
                return Ok(Merged::Stopped);
            }
        }
        if survey.manifest.is_live() {
            return Ok(Merged::Done);
        }
        let JobOptions { merge, single_writer, .. } = *self.preflight.options;
        let form = self.preflight.options.form_for(survey.manifest);
        form.check_chunks_apply(&survey.manifest.layout).unwrap_or_else(|it| log::warn!("{it}"));
        if form.image.is_none() && Image::is_asked_for(&survey.paths.monolithic) {
            log::warn!(
                "the output is no OME-Zarr: no result fits that, or the job began otherwise"
            );
        }
        let options = &MergeOptions { merge, form, single_writer };
        merge_complete(survey, options, self.ranks, |shard| shard.attempt < first_attempt)
    }

    /// Runs the `finish` hook, and publishes the totals and the rows of the ragged results. If the
    /// hook asks for another pass, this one stops here.
    fn finish(&mut self, survey: &Survey<'_>, sums: &Sums<'_>) -> Result<Merged> {
        let layout = &survey.manifest.layout;
        let plan = self.finishing_plan(survey, matches!(sums, Sums::Held(_)))?;
        let (job, mailbox) = (self.preflight.job, &mut self.ranks.own.mailbox);
        let kept = self.preflight.earlier_stages;
        let options = self.preflight.options;
        let wants_plain_file =
            options.merge == Merge::Both && options.form_for(survey.manifest) == Form::default();
        let next_pass = &mut self.next_pass;
        let (stop, finishing) = (mailbox.stop.clone(), mailbox.stop.watchdog());
        let publish = || {
            let is_stopped = &|| stop.is_set();
            let lacks_positions = survey.counts().done < layout.positions();
            let Some(finished) = sums.finish(job, survey, plan, is_stopped)? else {
                return Ok(false);
            };
            samples::note_finish(job, survey, &finished)?;
            let asks_for_another_pass = finished.asks_for_another_pass();
            let Finished { totals, stacked, values, done, next_passes, group_passes, .. } =
                finished;
            if asks_for_another_pass {
                let mut passes = Passes::after(survey);
                if let Some((groups, records)) = group_passes {
                    survey.paths.publish_handed_on(&groups.records, records)?;
                    passes.steps = StepPasses::of_groups(passes.finished, groups);
                }
                for asked in next_passes {
                    asked.add_to(&mut passes.steps, |array, values| {
                        survey.paths.store_handed_on(array, &values)
                    })?;
                }
                *next_pass = Some(passes);
                return Ok(false);
            }
            let Some(ragged) = ragged_arrays(survey, is_stopped)? else { return Ok(false) };
            let outcome = Outcome { lacks_positions, values, done, ragged, kept };
            let metadata = metadata::gather(&job.stage.name(), &job.declared, layout, outcome)?;
            drop(finishing);
            let totals = stacked.map_or(TotalValues::InMemory(&totals), TotalValues::Stacked);
            publish_reduced(survey, totals, Some(&metadata), wants_plain_file, is_stopped)
        };
        let published = if samples::is_built_in(job) {
            mailbox.attending(publish)
        } else {
            mailbox.meanwhile(publish)
        };
        if let Some(mut damage) = sums.take_damage() {
            // One round then mends all files, and not only the first that was met.
            damage.add(check_sums(survey, self.ranks)?);
            return Ok(Merged::Damaged(damage));
        }
        match published {
            Ok(true) => Ok(Merged::Done),
            Ok(false) => Ok(Merged::Stopped),
            // Gathering the rows reads the shards, so the cause may be damage.
            Err(error) if !layout.ragged.is_empty() && error.kind() == ErrorKind::Io => {
                match check_units(survey, self.ranks, |_| true)? {
                    Some(damage) if !damage.is_empty() => Ok(Merged::Damaged(damage)),
                    _ => Err(error),
                }
            }
            Err(error) => Err(error),
        }
    }
}
