//! Rank 0's part: resume, slice, work with the others, and merge.

use std::time::{Duration, Instant};

use indicatif::HumanCount;

use super::earlier::EarlierUnits;
use super::messenger::{Assignment, Message};
use super::options::Options;
use super::preflight::{Preflight, occupied_bytes};
use super::progress::Meter;
use super::rank::{MAX_ROUNDS, Rank};
use super::run_plan::shapes_text;
use super::stint::Slice;
use super::{RankReport, Report, metadata};
use crate::array::Ranges;
use crate::cluster::{peak_resident_bytes, return_freed_memory, slurm};
use crate::error::{Error, Result};
use crate::output::claim::{Claim, remove_drafts};
use crate::output::delete::{delete_shards, retire_damaged};
use crate::output::merge::{Merged, join_accumulators, merge_complete, publish_reduced};
use crate::output::publish::{remove_if_present, sync_folder};
use crate::output::resume::{Found, find};
use crate::output::{
    Crew, JobState, Manifest, MergedFile, NextRun, OutputPaths, Record, ResultLayout, ShardName,
    Status, Survey, check_earlier_results,
};
use crate::schedule::{changed_input, slices};

const SUSPECTS_SHOWN: usize = 5;

pub(super) struct Leader<'r, 'scope, 'a, 'p> {
    rank: &'r mut Rank<'scope, 'a, 'p>,
    preflight: Preflight<'a, 'p>,
    paths: OutputPaths,
    reused: usize,
    ranks: Vec<RankReport>,
}

impl<'r, 'scope, 'a, 'p> Leader<'r, 'scope, 'a, 'p> {
    pub(super) fn run(
        rank: &'r mut Rank<'scope, 'a, 'p>,
        preflight: Preflight<'a, 'p>,
        started: Instant,
    ) -> Result<Report> {
        let output = rank
            .options
            .output
            .as_deref()
            .ok_or_else(|| Error::usage("the job needs an output"))?;
        let mut leader = Self {
            paths: OutputPaths::new(output)?,
            rank,
            preflight,
            reused: 0,
            ranks: Vec::new(),
        };
        let status = leader.lead()?;
        let Self { rank, preflight, reused, mut ranks, .. } = leader;
        ranks.iter_mut().zip(preflight.shares).for_each(|(report, share)| report.host = share.host);
        ranks.iter_mut().take(1).for_each(|own| own.peak_memory_bytes = peak_resident_bytes());
        Ok(Report {
            rank: 0,
            computed: ranks.iter().map(|rank| rank.computed).sum(),
            reused,
            chunks_decoded: ranks.iter().map(|rank| rank.chunks_decoded).sum(),
            seconds: started.elapsed().as_secs_f64(),
            stopped_by: rank
                .messenger
                .stop
                .reason()
                .filter(|_| status.state == JobState::Partial)
                .map(str::to_owned),
            status,
            ranks,
        })
    }

    fn lead(&mut self) -> Result<Status> {
        let paths = &self.paths.clone();
        if let Some(main) = self.preflight.job.declared.main() {
            log::info!("{}: {}", main.source.info().path, shapes_text(main));
        }
        let (found, _claim) = self.claim()?;
        let manifest = match found {
            Start::Work(manifest) => manifest,
            Start::Finished(record) => return self.conclude_finished(&record),
        };
        let mut survey = Survey::take(paths, &manifest, self.rank.options.retry_failed)?;
        let (counts, first_attempt) = (survey.counts(), survey.next_attempt());
        self.reused = counts.done + counts.failed;
        let fingerprint = self.preflight.wanted.fingerprint_beside(&manifest);
        for suspect in survey.suspects(Duration::ZERO).iter().take(SUSPECTS_SHOWN) {
            log::info!("in an earlier run, at {}: {}", suspect.place, suspect.reason);
        }
        let with_builds = self.record_builds(&survey)?;
        let manifest = with_builds.as_ref().unwrap_or(&manifest);
        survey = survey.with_manifest(manifest);

        for _ in 0..MAX_ROUNDS {
            survey.check_parameters(&fingerprint)?;
            if let Some(damage) = check_earlier_results(&survey, self.crew(&manifest.layout))?
                && !damage.is_empty()
            {
                damage.note(paths)?;
                survey = Survey::take(paths, manifest, false)?;
                continue;
            }
            let pending = survey.pending();
            let needs_monolithic = !pending.is_empty()
                || Record::if_current(&survey, MergedFile::Monolithic).is_none();
            self.preflight.check_space(
                paths,
                self.preflight.disk(&manifest.layout, &pending, needs_monolithic),
                0,
            )?;
            if !pending.is_empty() {
                self.compute(survey, &pending)?;
                survey = Survey::take(paths, manifest, false)?;
                // A stopped retry leaves old failures, which would pass for a finished job.
                if self.rank.messenger.stop.is_set() {
                    return Ok(Status { state: JobState::Partial, ..Status::of_survey(&survey) });
                }
            }
            self.rank.messenger.starting = None;
            match self.merge(&survey, first_attempt)? {
                Merged::Done => return self.conclude(&survey),
                Merged::Stopped => {
                    return Ok(Status { state: JobState::Partial, ..Status::of_survey(&survey) });
                }
                Merged::Damaged(damage) => {
                    for (shard, units) in &damage.units {
                        log::warn!(
                            "{} unit(s) of {shard} are damaged, and will be computed again",
                            units.len()
                        );
                    }
                    damage.note(paths)?;
                    survey = Survey::take(paths, manifest, false)?;
                }
            }
        }
        Err(Error::io(format!(
            "what is written to {} keeps reading back damaged or missing. Check that the disk is sound, that all ranks share it, and that no other run is writing there",
            paths.folder.display()
        )))
    }

    /// Warns of results from other builds. Returns the manifest with this one, if that is new to
    /// it and has anything to add.
    fn record_builds(&self, survey: &Survey<'_>) -> Result<Option<Manifest>> {
        let (stored, running) =
            (&survey.manifest.provenance, &self.preflight.wanted.manifest.provenance.builds);
        let has_results = survey.shards.iter().any(|shard| shard.has_results);
        if has_results {
            stored.warn_of_other_builds(running);
        }
        let is_finished =
            || survey.is_complete() && Record::if_current(survey, MergedFile::Reduced).is_some();
        let Some(builds) = stored.builds_with(running, has_results) else { return Ok(None) };
        if is_finished() {
            return Ok(None);
        }
        let mut manifest = survey.manifest.clone();
        manifest.provenance.builds = builds;
        survey.check_is_not_overwritten()?;
        manifest.draft(&self.paths)?.publish()?;
        Ok(Some(manifest))
    }

    /// Refuses whatever can be refused before the first write, and then takes the output over.
    fn claim(&mut self) -> Result<(Start, Option<Claim>)> {
        let (paths, preflight, wanted) = (&self.paths, &self.preflight, &self.preflight.wanted);
        paths.check_usable()?;
        preflight.check_inputs_are_safe(paths)?;
        match find(paths, wanted)? {
            Found::Monolithic(record) if !paths.folder.exists() => {
                return Ok((Start::Finished(record), None));
            }
            Found::Nothing => {
                let layout = &wanted.manifest.layout;
                preflight.memory(layout)?;
                let needs = preflight.disk(layout, &(0..layout.grid.unit_count()).collect(), true);
                preflight.check_space(paths, needs, occupied_bytes(paths)?)?;
            }
            _ => {}
        }
        let claim = Claim::take(paths)?;
        let manifest = loop {
            match find(paths, wanted)? {
                Found::Monolithic(record) => return Ok((Start::Finished(record), Some(claim))),
                Found::Job { manifest, stored: true } => break *manifest,
                Found::Job { manifest, stored: false } => {
                    break manifest.draft(paths)?.publish().map(|_| *manifest)?;
                }
                Found::Nothing => match claim.start(paths, wanted)? {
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
        claim.tidy(paths, &manifest)?;
        Ok((Start::Work(Box::new(manifest)), Some(claim)))
    }

    /// One round of work on all ranks.
    fn compute(&mut self, survey: Survey<'_>, pending: &Ranges) -> Result<()> {
        let (manifest, job, world) =
            (survey.manifest, self.preflight.job, self.rank.messenger.world);
        let (before, positions) = (survey.counts().all(), manifest.layout.positions());
        for (name, error) in &survey.unreadable {
            log::warn!("{name} cannot be read ({error}), so its units will be computed again");
        }
        if before > 0 && self.ranks.is_empty() {
            let (percent, [done, all]) = (
                before as u128 * 100 / positions as u128,
                [before, positions].map(|n| HumanCount(n as u64)),
            );
            log::info!("resuming: {done} of {all} positions ({percent}%) are done already");
        }
        let (_, memory) = self.preflight.memory(&manifest.layout)?;
        let attempt = survey.next_attempt().max(self.rank.messenger.attempt + 1);
        let builds = self.preflight.wanted.manifest.provenance.builds.iter();
        let builds: Vec<_> = builds.filter_map(|build| build.id.as_deref()).collect();
        let Options { unit_time_limit, keep_going, .. } = *self.rank.options;
        let precautions =
            survey.precautions(&NextRun { builds: &builds, unit_time_limit, keep_going });
        let work = slices(&manifest.layout.grid, pending, world.size())
            .into_iter()
            .zip(memory)
            .zip(&self.preflight.shares);
        let mut assignments = work.map(|((units, memory), share)| {
            let slice = Slice {
                covered: units.iter().filter(|&unit| survey.covered[unit]).collect(),
                earlier: EarlierUnits::of(&survey, &units),
                units,
            };
            Assignment {
                manifest: manifest.clone(),
                attempt,
                parameter_set: survey.parameter_set,
                precautions: precautions.clone(),
                memory,
                budget_bytes: share.budget_bytes,
                slice,
            }
        });
        let own = assignments.next().expect("there is a rank 0");
        (1..)
            .zip(assignments)
            .for_each(|(rank, assignment)| world.send(rank, &Message::Start(Box::new(assignment))));
        drop(survey);
        return_freed_memory();

        let messenger = &mut self.rank.messenger;
        if self.ranks.is_empty() {
            messenger.deadline = slurm::stop_time();
        }
        messenger.meter = self.rank.options.show_progress.then(|| Meter::new(before, positions));
        let own = self.rank.work(job, own);
        let others = self.rank.messenger.gather(|message| match message {
            Message::Finished(outcome) => Ok(*outcome),
            other => Err(other),
        });
        self.rank.messenger.meter = None;
        let errors: Vec<_>;
        (self.ranks, errors) = [own].into_iter().chain(others).unzip();
        let unchanged = self.check_input_is_unchanged(manifest, attempt);
        errors.into_iter().flatten().next().map_or(unchanged, Err)
    }

    /// The attempt's shards go if it has changed, since the input might be put back as it was.
    fn check_input_is_unchanged(&self, manifest: &Manifest, attempt: usize) -> Result<()> {
        let (job, began) = (self.preflight.job, &self.preflight.wanted.manifest.fingerprint);
        let Some(name) = changed_input(&job.declared, &job.inputs, began)? else { return Ok(()) };
        for shard in self.paths.shard_names()? {
            if ShardName::is_of_generation(&shard, &manifest.generation)
                && ShardName::parse(&shard).is_some_and(|parsed| parsed.attempt == attempt)
            {
                remove_if_present(&self.paths.folder.join(shard))?;
            }
        }
        sync_folder(&self.paths.folder)?;
        Err(Error::input(format!(
            "{name} changed while the job ran, so what this run computed is discarded. Put the \
             input back as it was, or run the job with --overwrite"
        )))
    }

    fn crew(&self, layout: &ResultLayout) -> Crew<'a> {
        let share = &self.preflight.shares[0];
        Crew::new(layout, share.threads, share.budget_bytes, Some(self.rank.messenger.stop.flag()))
    }

    fn merge(&mut self, survey: &Survey<'_>, first_attempt: usize) -> Result<Merged> {
        let (job, options, crew) =
            (self.preflight.job, self.rank.options, self.crew(&survey.manifest.layout));
        let stop = self.rank.messenger.stop;
        return_freed_memory();
        self.rank.messenger.meanwhile(|| {
            let has_totals = survey.is_complete()
                && Record::if_current(survey, MergedFile::Reduced)
                    .is_some_and(|record| record.metadata.is_some());
            if !has_totals && crew.is_stopped() {
                return Ok(Merged::Stopped);
            }
            if !survey.is_complete() {
                return Ok(Merged::Damaged(Default::default()));
            }
            if !has_totals {
                let finishing = stop.impatient();
                let totals = job.finish_from(join_accumulators(survey)?, survey.counts().done)?;
                let layout = &survey.manifest.layout;
                let metadata = metadata::gather(job.program.name(), &job.declared, layout);
                drop(finishing);
                publish_reduced(survey, &totals, Some(&metadata))?;
            }
            // `finish` may have taken long.
            if !has_totals && stop.is_set() {
                return Ok(Merged::Stopped);
            }
            merge_complete(survey, options.merge, options.compression, crew, |shard| {
                shard.attempt < first_attempt
            })
        })
    }

    fn conclude(&mut self, survey: &Survey<'_>) -> Result<Status> {
        retire_damaged(survey)?;
        remove_drafts(&self.paths)?;
        let mut status = Status::of_survey(survey);
        status.shards.retain(|shard| shard.error.is_none());
        match status.state {
            JobState::Complete if self.rank.options.delete_shards => {
                self.delete(status, &survey.manifest.layout)
            }
            JobState::CompleteWithFailures if self.rank.options.delete_shards => {
                log::warn!("the shards are kept, since positions failed");
                Ok(status)
            }
            _ => Ok(status),
        }
    }

    fn conclude_finished(&mut self, record: &Record) -> Result<Status> {
        self.rank.messenger.starting = None;
        self.reused = record.counts.done + record.counts.failed;
        let running = &self.preflight.wanted.manifest.provenance.builds;
        record.manifest.provenance.warn_of_other_builds(running);
        let status = Status::of_record(&self.paths, record);
        if self.paths.folder.exists() {
            self.delete(status, &record.manifest.layout)
        } else {
            Ok(status)
        }
    }

    fn delete(&mut self, status: Status, layout: &ResultLayout) -> Result<Status> {
        let (paths, crew) = (&self.paths, self.crew(layout));
        Ok(match self.rank.messenger.meanwhile(|| delete_shards(paths, crew))? {
            true => Status { shards: Vec::new(), virtual_file: None, ..status },
            false => Status { state: JobState::Partial, ..status },
        })
    }
}

enum Start {
    Work(Box<Manifest>),
    /// Only the monolithic file is left, or soon will be.
    Finished(Box<Record>),
}
