//! Rank 0's part: resume, slice, work with the others, and merge.

use std::time::Instant;

use indicatif::HumanCount;

use super::messenger::{Assignment, Message};
use super::preflight::{Preflight, occupied_bytes};
use super::progress::Meter;
use super::rank::{MAX_ROUNDS, Rank};
use super::stint::Slice;
use super::{RankReport, Report, metadata};
use crate::array::Ranges;
use crate::cluster::{peak_resident_bytes, slurm};
use crate::error::{Error, Result};
use crate::output::claim::{Claim, Found, find, remove_drafts};
use crate::output::delete::{delete_shards, retire_damaged};
use crate::output::merge::{Merged, join_accumulators, merge_complete, publish_reduced};
use crate::output::{
    Crew, JobState, Manifest, MergedFile, OutputPaths, Record, ResultLayout, ShardName, Status,
    Survey,
};
use crate::schedule::{input_files, mask_entry, slices};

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
        let (found, _claim) = self.claim()?;
        let manifest = match found {
            Start::Work(manifest) => manifest,
            Start::Finished(record) => return self.conclude_finished(&record),
        };
        let mut survey = Survey::take(paths, &manifest, self.rank.options.retry_failed)?;
        let (counts, first_attempt) = (survey.counts(), survey.next_attempt());
        self.reused = counts.done + counts.failed;
        let is_earlier =
            |shard: &str| ShardName::parse(shard).is_some_and(|name| name.attempt < first_attempt);

        for _ in 0..MAX_ROUNDS {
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
                survey = Survey::take(paths, &manifest, false)?;
                // A stopped retry leaves old failures, which would pass for a finished job.
                if self.rank.messenger.stop.is_set() {
                    return Ok(Status { state: JobState::Partial, ..Status::of_survey(&survey) });
                }
            }
            match self.merge(&survey, is_earlier)? {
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
                    survey = Survey::take(paths, &manifest, false)?;
                }
            }
        }
        Err(Error::io(format!(
            "what is written to {} keeps reading back damaged or missing. Check that the disk is sound, that all ranks share it, and that no other run is writing there",
            paths.folder.display()
        )))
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
        let work = slices(&manifest.layout.grid, pending, world.size())
            .into_iter()
            .zip(memory)
            .zip(&self.preflight.shares);
        let mut assignments = work.map(|((units, memory), share)| {
            let slice = Slice {
                covered: units.iter().filter(|&unit| survey.covered[unit]).collect(),
                units,
            };
            Assignment {
                manifest: manifest.clone(),
                attempt,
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

        let messenger = &mut self.rank.messenger;
        if self.ranks.is_empty() {
            messenger.deadlines.extend(slurm::stop_time().map(|time| (time, "Slurm's time limit")));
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
        errors.into_iter().flatten().next().map_or(Ok(()), Err)?;
        self.check_input_is_unchanged(manifest)
    }

    fn check_input_is_unchanged(&self, manifest: &Manifest) -> Result<()> {
        let job = self.preflight.job;
        let mut now = input_files(&job.declared)?;
        now.0.extend(mask_entry(&job.inputs)?.0);
        match now.0.iter().find(|&(name, stamp)| manifest.fingerprint.0.get(name) != Some(stamp)) {
            None => Ok(()),
            Some((name, _)) => Err(Error::input(format!(
                "{name} changed while the job ran, so the results may mix old and new values. Run it again with --overwrite"
            ))),
        }
    }

    fn crew(&self, layout: &ResultLayout) -> Crew<'a> {
        let share = &self.preflight.shares[0];
        Crew::new(layout, share.threads, share.budget_bytes, Some(self.rank.messenger.stop.flag()))
    }

    fn merge(
        &mut self,
        survey: &Survey<'_>,
        is_suspect: impl Fn(&str) -> bool + Send,
    ) -> Result<Merged> {
        let (job, options, crew) =
            (self.preflight.job, self.rank.options, self.crew(&survey.manifest.layout));
        let stop = self.rank.messenger.stop;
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
                publish_reduced(
                    survey,
                    &job.finish(join_accumulators(survey)?, survey.counts().done)?,
                    Some(&metadata::gather(
                        job.program.name(),
                        &job.declared,
                        &survey.manifest.layout,
                    )),
                )?;
            }
            // `finish` may have taken long.
            if !has_totals && stop.is_set() {
                return Ok(Merged::Stopped);
            }
            merge_complete(survey, options.merge, options.compression, crew, is_suspect)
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
        self.reused = record.counts.done + record.counts.failed;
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
