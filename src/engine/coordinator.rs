//! Rank 0's decisions in a run, from claiming the output to the last merged file.

use std::time::Duration;

use indicatif::HumanCount;

use super::compute::{Assignment, Slice};
use super::metadata::Outcome;
use super::plan::{Preflight, occupied_bytes, shapes_text};
use super::prepared::Finished;
use super::progress::{Meter, PassNumber};
use super::protocol::{Order, Reply};
use super::ranks::Ranks;
use super::reslice::Reslicing;
use super::{RankReport, Report, at_once, metadata, samples};
use crate::array::{Ranges, peak_resident_bytes, return_freed_memory};
use crate::error::{Error, ErrorKind, Result};
use crate::identity::changed_input;
use crate::option::names::OVERWRITE;
use crate::output::Compression;
use crate::output::claim::{Claim, remove_drafts};
use crate::output::delete::{delete_shards, remove_replaced_sums, retire_damaged};
use crate::output::merge::{
    MergeOptions, Merged, merge_complete, publish_reduced, ragged_arrays, unfinished_bytes,
};
use crate::output::passes::Passes;
use crate::output::placed;
use crate::output::publish::{folder_of, remove_if_present, sync_folder};
use crate::output::resume::{Found, find};
use crate::output::sums::HeldSums;
use crate::output::tasks::Workers;
use crate::output::{
    FinishSample, Form, JobState, LocatedUnits, Manifest, Merge, MergedFile, NextRun, OutputPaths,
    Record, ResultLayout, ShardName, Status, Survey, Surveying, check_earlier_results,
    check_stages_read, check_units, slabs,
};
use crate::reduce::Accumulator;
use crate::schedule::{MemoryNeeds, slices_around};
use crate::spec::JobOptions;

/// A first round of computing, and further ones for what a merge finds damaged.
const MAX_ROUNDS: usize = 4;
const SUSPECTS_SHOWN: usize = 5;

pub(super) struct Coordinator<'r, 'scope, 'a> {
    ranks: &'r mut Ranks<'scope, 'a>,
    preflight: Preflight<'r, 'a>,
    paths: OutputPaths,
    /// The last attempt that this run has started.
    attempt: usize,
    reused: usize,
    reports: Vec<RankReport>,
    number: PassNumber,
    /// Once `finish` has asked for it.
    next_pass: Option<Passes>,
}

impl<'r, 'scope, 'a> Coordinator<'r, 'scope, 'a> {
    /// Also returns the pass that is to follow, if any. The `claim` lasts from one to the next.
    pub(super) fn run(
        ranks: &'r mut Ranks<'scope, 'a>,
        preflight: Preflight<'r, 'a>,
        number: PassNumber,
        claim: &mut Option<Claim>,
    ) -> Result<(Report, Option<Passes>)> {
        let paths = OutputPaths::new(preflight.options.output.as_deref().expect("a run has one"))?;
        ranks.allow(&preflight.shares);
        let (attempt, reused, reports, next_pass) = Default::default();
        let mut this =
            Self { ranks, preflight, paths, attempt, reused, reports, number, next_pass };
        let (status, stored) = (this.coordinate(claim), this.store_held_sums());
        let status = status.and_then(|status| stored.map(|()| status))?;
        let Self { ranks, preflight, reused, mut reports, next_pass, .. } = this;
        reports.iter_mut().zip(preflight.shares).for_each(|(it, share)| it.host = share.host);
        if let Some(own) = reports.first_mut() {
            own.peak_memory_bytes = peak_resident_bytes();
        }
        let is_partial = status.state == JobState::Partial;
        let report = Report {
            computed: reports.iter().map(|rank| rank.computed).sum(),
            reused,
            chunks_decoded: reports.iter().map(|rank| rank.chunks_decoded).sum(),
            stopped_by: if is_partial {
                ranks.own.mailbox.stop.reason().map(str::to_owned)
            } else {
                None
            },
            ranks: reports,
            ..Report::of(status)
        };
        Ok((report, next_pass))
    }

    fn coordinate(&mut self, claim: &mut Option<Claim>) -> Result<Status> {
        let paths = &self.paths.clone();
        if let Some(pass @ 2..) = self.number.pass {
            log::info!("pass {pass}");
        } else if let Some(main) = self.preflight.job.declared.main() {
            log::info!("{}: {}", main.source.info().path, shapes_text(main));
        }
        self.preflight.remarks.iter().for_each(|(level, text)| log::log!(*level, "{text}"));
        let found;
        (found, *claim) = self.claim(claim.take())?;
        let manifest = match found {
            Start::Work(manifest) => manifest,
            Start::Computed(record) => return Ok(Status::of_record(paths, &record)),
            Start::Finished(record) => return self.conclude_finished(&record),
        };
        self.ranks.allow(&self.preflight.shares_for_tasks(&manifest.layout)?);
        let first = Surveying {
            retry_failed: self.preflight.options.retry_failed,
            sync: true,
            holds_sums: false,
        };
        let mut survey = Survey::by(self.ranks, paths, &manifest, first)?;
        if self.preflight.options.wants_shards(&manifest) && survey.placement().is_some() {
            self.ranks.own.starting = None;
            if !placed::give_shards_back(&survey, self.ranks)? {
                return Ok(Status::of_stopped(&survey));
            }
            drop(survey);
            survey = Survey::by(self.ranks, paths, &manifest, first)?;
            placed::discard_unused(&survey)?;
        }
        placed::remove_lost(&survey)?;
        let (counts, first_attempt) = (survey.counts(), survey.next_attempt());
        self.reused = counts.done + counts.failed;
        remove_replaced_sums(&survey)?;
        let identity = self.preflight.wanted.identity_beside(&manifest);
        for suspect in survey.suspects(Duration::ZERO).iter().take(SUSPECTS_SHOWN) {
            log::info!("in an earlier run, at {}: {}", suspect.place, suspect.reason);
        }
        let is_finish_checked = self.check_finish(&survey)?;
        let with_builds = self.record_builds(&survey, is_finish_checked)?;
        let manifest = with_builds.as_ref().unwrap_or(&manifest);
        survey = survey.with_manifest(manifest);
        let survey_again = |ranks: &mut Ranks<'_, '_>| {
            let holds_sums = ranks.own.mailbox.totals.held_sums().is_some();
            Survey::by(ranks, paths, manifest, Surveying { holds_sums, ..Surveying::default() })
        };

        for _ in 0..MAX_ROUNDS {
            survey.check_parameters(&identity)?;
            let mut damage = check_earlier_results(&survey, self.ranks)?.unwrap_or_default();
            if damage.is_empty() {
                let pending = survey.pending();
                let placement = self.preflight.placement_for(manifest)?;
                self.preflight.placement = placement.filter(|it| survey.allows(&it.placement));
                let reslicing = self.preflight.reslicing(manifest, &pending, Some(paths))?;
                self.check_space_and_time(&survey, &pending, reslicing.as_ref())?;
                if !pending.is_empty() {
                    self.compute(survey, &pending, reslicing)?;
                    survey = survey_again(self.ranks)?;
                    // A stopped retry leaves old failures, which would pass for a finished job.
                    if self.ranks.is_stopped() {
                        return Ok(Status::of_stopped(&survey));
                    }
                }
                match self.merge(&survey, first_attempt)? {
                    Merged::Done => return self.conclude(&survey),
                    Merged::Stopped => return Ok(Status::of_stopped(&survey)),
                    Merged::Damaged(found) => damage = found,
                }
            }
            for (shard, units) in &damage.units {
                let count = units.len();
                log::warn!("{count} unit(s) of {shard} are damaged, and will be computed again");
            }
            self.store_held_sums()?;
            damage.note(paths)?;
            drop(survey);
            survey = survey_again(self.ranks)?;
        }
        Err(Error::io(format!(
            "what is written to {} keeps reading back damaged or missing. Check that the disk is sound, that all ranks share it, and that no other run is writing there",
            paths.folder.display()
        )))
    }

    /// For a run that has not got as far as `reduced.h5`.
    fn store_held_sums(&self) -> Result<()> {
        self.ranks.own.mailbox.totals.held_sums().take().map_or(Ok(()), HeldSums::store)
    }

    /// Only large sums are worth it, and they must fit beside all that follows the computing.
    fn may_hold_sums(&self, layout: &ResultLayout, needs: &MemoryNeeds) -> bool {
        let Preflight { job, options, shares, earlier_stages, .. } = &self.preflight;
        let room = needs.least_bytes(layout.grid.unit_count()) + needs.accumulator_bytes;
        matches!(&shares[..], [own] if own.budget_bytes >= room)
            && layout.has_large_totals()
            && options.compression == Compression::None
            && earlier_stages.is_empty()
            && job.declared.step_with_passes.is_none()
            // Checking a rebuilt program's `finish` takes the stored sums.
            && (job.declared.summaries.is_empty() || job.declared.is_interpreted || samples::is_built_in(job))
    }

    /// Refuses work that would not fit on the disk, and makes any work stop before Slurm ends it.
    fn check_space_and_time(
        &self,
        survey: &Survey<'_>,
        pending: &Ranges,
        reslicing: Option<&Reslicing>,
    ) -> Result<()> {
        let needs_monolithic =
            !pending.is_empty() || Record::if_current(survey, MergedFile::Monolithic).is_none();
        if needs_monolithic {
            self.ranks.heed_slurm();
        }
        let mut needs =
            self.preflight.disk(&survey.manifest.layout, pending, needs_monolithic, reslicing);
        needs.monolithic = needs.monolithic.saturating_sub(unfinished_bytes(&self.paths));
        self.preflight.check_space(&self.paths, needs, reslicing, 0)
    }

    /// Warns of results from other builds. Returns the manifest with this one, if that is new to
    /// it and has anything to add.
    fn record_builds(
        &self,
        survey: &Survey<'_>,
        is_finish_checked: bool,
    ) -> Result<Option<Manifest>> {
        let (stored, running) =
            (&survey.manifest.provenance, &self.preflight.wanted.manifest.provenance.builds);
        let has_own_results = survey.shards.iter().any(|shard| shard.has_results);
        let has_results = has_own_results || survey.manifest.finished_passes() > 0;
        let builds = stored.builds_with(running, has_results);
        if has_own_results || has_results && builds.is_some() {
            self.warn_of_other_builds(survey.manifest, is_finish_checked);
        }
        let is_finished =
            || survey.is_complete() && Record::if_current(survey, MergedFile::Reduced).is_some();
        let Some(builds) = builds else { return Ok(None) };
        if is_finished() {
            return Ok(None);
        }
        let mut manifest = survey.manifest.clone();
        manifest.provenance.builds = builds;
        survey.check_is_not_overwritten()?;
        manifest.draft(&self.paths)?.publish()?;
        Ok(Some(manifest))
    }

    /// Refuses another build whose `finish` no longer gives what is stored. Returns whether it could
    /// tell, which takes the stored accumulators.
    fn check_finish(&mut self, survey: &Survey<'_>) -> Result<bool> {
        let is_published = || {
            let mut files = [MergedFile::Reduced, MergedFile::Monolithic].into_iter();
            files.any(|file| Record::if_current(survey, file).is_some())
        };
        if samples::is_of_this_build(survey.manifest) || !survey.is_complete() || !is_published() {
            return Ok(false);
        }
        let Some(stored) = FinishSample::of(survey) else { return Ok(false) };
        let job = self.preflight.job;
        let Some(first) = self.finish_again(survey)? else { return Ok(false) };
        let Some(how) = stored.difference(job, &first) else { return Ok(true) };
        let given = first.next_passes.is_empty().then(|| stored.with(job, &first));
        drop(first);
        if let Some(given) = given
            && self.finish_again(survey)?.is_some_and(|it| given.difference(job, &it).is_some())
        {
            samples::warn_of_chance("`finish`");
            return Ok(true);
        }
        let output = OutputPaths::new(
            self.ranks.own.own_job().options.output.as_deref().expect("a run has one"),
        )?;
        Err(output.holds_another_hook(&format!("{how}, so `finish` has changed")))
    }

    /// `None` if the job is stopped, or its accumulators are damaged.
    fn finish_again(&mut self, survey: &Survey<'_>) -> Result<Option<Finished>> {
        let Ok(sums) = self.ranks.fold(survey)? else { return Ok(None) };
        let threads = self.preflight.memory(&survey.manifest.layout)?.1[0].threads;
        let (job, mailbox) = (self.preflight.job, &mut self.ranks.own.mailbox);
        let _impatience = mailbox.stop.impatient();
        mailbox.meanwhile(|| job.finish((&sums, false), survey.counts().done, threads)).map(Some)
    }

    /// For code that has run, and that no sample vouches for.
    fn warn_of_other_builds(&self, stored: &Manifest, is_finish_checked: bool) {
        let Preflight { job, wanted, is_hook_unchanged, .. } = &self.preflight;
        let running = &wanted.manifest.provenance.builds;
        let has_summaries = || {
            !job.declared.summaries.is_empty()
                && (self.paths.reduced().exists() || self.paths.monolithic.exists())
        };
        if !is_hook_unchanged {
            stored.provenance.warn_of_other_builds(running, "its code");
        } else if stored.finished_passes() > 0 || !is_finish_checked && has_summaries() {
            stored.provenance.warn_of_other_builds(running, "its `finish`");
        }
    }

    /// Refuses whatever can be refused before the first write, and then takes the output over.
    fn claim(&mut self, held: Option<Claim>) -> Result<(Start, Option<Claim>)> {
        let (paths, preflight, wanted) = (&self.paths, &self.preflight, &self.preflight.wanted);
        paths.check_usable()?;
        preflight.check_inputs_are_safe(paths)?;
        match find(paths, wanted)? {
            Found::Monolithic(record) if !paths.folder.exists() => {
                // A job that had no shards may have been killed before this, its last step.
                if record.shards.is_empty() {
                    sync_folder(folder_of(&paths.monolithic))?;
                }
                return Ok((Start::Finished(record), None));
            }
            Found::Nothing | Found::Vacant(_) => {
                let layout = &wanted.manifest.layout;
                preflight.memory(layout)?;
                let all = Ranges::from(0..layout.grid.unit_count());
                let reslicing = preflight.reslicing(&wanted.manifest, &all, None)?;
                let needs = preflight.disk(layout, &all, true, reslicing.as_ref());
                preflight.check_space(paths, needs, reslicing.as_ref(), occupied_bytes(paths)?)?;
                let stop = &self.ranks.own.mailbox.stop;
                if let Some((record, report)) = at_once::run(preflight, paths, stop)? {
                    self.reports = vec![report];
                    return Ok((Start::Computed(Box::new(record)), None));
                }
            }
            _ => {}
        }
        let claim = held.map_or_else(|| Claim::take(paths), Ok)?;
        let mut manifest = loop {
            match find(paths, wanted)? {
                Found::Monolithic(record) => return Ok((Start::Finished(record), Some(claim))),
                Found::Job { manifest, stored: true } => break *manifest,
                Found::Job { manifest, stored: false } => {
                    break manifest.draft(paths)?.publish().map(|_| *manifest)?;
                }
                Found::Vacant(why) => {
                    log::info!("{} starts afresh, since {why}", paths.monolithic.display());
                    break claim.start(paths, wanted, true)?.expect("it replaces the manifest");
                }
                Found::OtherPass(stored) => {
                    let manifest = wanted.manifest.in_place_of(*stored, paths);
                    break manifest.draft(paths)?.publish().map(|_| manifest)?;
                }
                Found::Nothing => match claim.start(paths, wanted, false)? {
                    Some(manifest) => break manifest,
                    None if Manifest::load(paths)?.is_some() => {}
                    None => {
                        return Err(Error::io(format!(
                            "{} is in the way",
                            paths.manifest().display()
                        )));
                    }
                },
            }
        };
        claim.tidy(paths, &mut manifest)?;
        Ok((Start::Work(Box::new(manifest)), Some(claim)))
    }

    /// One round of work on all ranks.
    fn compute(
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
        let may_hold_sums = survey.sums.is_empty() && self.may_hold_sums(&manifest.layout, &needs);
        if let Some(reslicing) = reslicing {
            slabs = Some(reslicing.run(self.ranks, &self.paths, &manifest.layout.grid, &memory)?);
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
        let work = slices_around(&manifest.layout.grid, &bundles, pending, self.ranks.count())
            .into_iter()
            .zip(memory)
            .zip(&self.preflight.shares);
        let mut sums = survey.sums_to_take_up();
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
                bundles: bundles.clone(),
                slice,
            }
        });
        for (rank, assignment) in assignments.enumerate() {
            self.ranks.order(rank, Order::Compute(Box::new(assignment)));
        }
        drop(survey);
        return_freed_memory();

        let controls = self.ranks.own.own_job().controls;
        let meter =
            || Meter::new("positions", self.number, (before, positions), controls.watcher.clone());
        self.ranks.own.mailbox.meter = controls.show_progress.then(meter);
        let replies = self.ranks.replies();
        self.ranks.own.mailbox.meter = None;
        let unchanged = self.check_input_is_unchanged(manifest, attempt);
        let report = |(_, reply)| match reply {
            Reply::Computed(report) => *report,
            _ => unreachable!("the order was to compute"),
        };
        self.reports = replies?.into_iter().map(report).collect();
        unchanged
    }

    /// The attempt's shards go if it has changed, since the input might be put back as it was.
    fn check_input_is_unchanged(&self, manifest: &Manifest, attempt: usize) -> Result<()> {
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
             input back as it was, or run the job with {OVERWRITE}"
        )))
    }

    fn merge(&mut self, survey: &Survey<'_>, first_attempt: usize) -> Result<Merged> {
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
            let finished = match &*held {
                Some(held) => self.finish(survey, (&held.sums, true))?,
                None => match self.ranks.fold(survey)? {
                    Ok(sums) => self.finish(survey, (&sums, false))?,
                    Err(hindrance) => hindrance,
                },
            };
            if !matches!(finished, Merged::Done) {
                return Ok(finished);
            }
            *held = None;
            if self.ranks.is_stopped() {
                return Ok(Merged::Stopped);
            }
        }
        let JobOptions { merge, single_writer, .. } = *self.preflight.options;
        let form = self.preflight.options.form_for(survey.manifest);
        form.check_chunks_apply(&survey.manifest.layout).unwrap_or_else(|it| log::warn!("{it}"));
        let options = &MergeOptions { merge, form, single_writer };
        merge_complete(survey, options, self.ranks, |shard| shard.attempt < first_attempt)
    }

    /// Runs the `finish` hook, and publishes the totals and the rows of the ragged results. If the
    /// hook asks for another pass, this one stops here.
    fn finish(&mut self, survey: &Survey<'_>, sums: (&Accumulator, bool)) -> Result<Merged> {
        let layout = &survey.manifest.layout;
        let threads = self.preflight.memory(layout)?.1[0].threads;
        let (job, mailbox) = (self.preflight.job, &mut self.ranks.own.mailbox);
        let kept = self.preflight.earlier_stages;
        let options = self.preflight.options;
        let wants_plain_file =
            options.merge == Merge::Both && options.form_for(survey.manifest) == Form::default();
        let next_pass = &mut self.next_pass;
        let (stop, finishing) = (mailbox.stop.clone(), mailbox.stop.impatient());
        let published = mailbox.meanwhile(|| {
            let is_stopped = &|| stop.is_set();
            let done = survey.counts().done;
            let finished = job.finish(sums, done, threads)?;
            samples::note_finish(job, survey, &finished)?;
            let Finished { totals, values, next_passes } = finished;
            if !next_passes.is_empty() {
                let mut passes = Passes::after(survey);
                for asked in next_passes {
                    asked.add_to(&mut passes.steps, |array, values| {
                        survey.paths.store_handed_on(array, &values)
                    })?;
                }
                *next_pass = Some(passes);
                return Ok(false);
            }
            let Some(ragged) = ragged_arrays(survey, is_stopped)? else { return Ok(false) };
            let outcome =
                Outcome { lacks_positions: done < layout.positions(), values, ragged, kept };
            let metadata = metadata::gather(&job.stage.name(), &job.declared, layout, outcome)?;
            drop(finishing);
            publish_reduced(survey, &totals, Some(&metadata), wants_plain_file, is_stopped)
        });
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

    fn conclude(&mut self, survey: &Survey<'_>) -> Result<Status> {
        if let Some(kept) = Record::if_current(survey, MergedFile::Monolithic) {
            self.warn_of_kept_form(&kept, "merge");
        }
        // The last stage speaks for all, since only its files are the user's.
        if self.number.later == 0 {
            survey.manifest.warn_of_mixed_results();
        }
        remove_replaced_sums(survey)?;
        retire_damaged(survey)?;
        remove_drafts(&self.paths)?;
        placed::discard_unused(survey)?;
        let mut status = Status::of_survey(survey);
        status.shards.retain(|shard| shard.error.is_none());
        match status.state {
            JobState::Complete if self.preflight.options.delete_shards => {
                self.delete(status, survey.read_back.get().map_or(&[], Vec::as_slice))
            }
            JobState::CompleteWithFailures if self.preflight.options.delete_shards => {
                log::warn!("the shards are kept, since positions failed");
                Ok(status)
            }
            _ => Ok(status),
        }
    }

    /// `command` is the one that can give a file another form.
    fn warn_of_kept_form(&self, kept: &Record, command: &str) {
        let JobOptions { compression, chunks, .. } = self.preflight.options;
        if ![Compression::None, kept.compression].contains(compression) {
            let kept = kept.compression;
            log::warn!(
                "the finished file keeps its compression, {kept}; `{command} --compression` changes that"
            );
        }
        if chunks.is_some() && *chunks != kept.chunks {
            log::warn!("the finished file keeps its chunks; `{command} --chunks` changes them");
        }
    }

    fn conclude_finished(&mut self, record: &Record) -> Result<Status> {
        self.ranks.own.starting = None;
        self.reused = record.counts.done + record.counts.failed;
        self.warn_of_other_builds(&record.manifest, false);
        record.manifest.warn_of_mixed_results();
        self.warn_of_kept_form(record, "run copy");
        let status = Status::of_record(&self.paths, record);
        if self.paths.folder.exists() { self.delete(status, &[]) } else { Ok(status) }
    }

    fn delete(&mut self, status: Status, read_back: &[usize]) -> Result<Status> {
        Ok(match delete_shards(&self.paths, read_back, self.ranks)? {
            true => Status { shards: Vec::new(), virtual_file: None, ..status },
            false => Status { state: JobState::Partial, ..status },
        })
    }
}

enum Start {
    Work(Box<Manifest>),
    /// Only the monolithic file is left, or soon will be.
    Finished(Box<Record>),
    /// That file has just been made, with no shards.
    Computed(Box<Record>),
}
