//! Rank 0's decisions in a run, from claiming the output to the last merged file.

mod builds;
mod claiming;
mod computing;
mod concluding;
mod merging;
mod totalling;

use std::time::Duration;

use self::claiming::Start;
use crate::array::{Ranges, peak_resident_bytes};
use crate::engine::plan::{Preflight, shapes_text};
use crate::engine::progress::PassNumber;
use crate::engine::ranks::Ranks;
use crate::engine::reslice::Reslicing;
use crate::engine::{RankReport, Report};
use crate::error::{Error, Result};
use crate::output::claim::Claim;
use crate::output::delete::remove_replaced_sums;
use crate::output::merge::{Merged, unfinished_bytes};
use crate::output::passes::Passes;
use crate::output::placed;
use crate::output::resume::Found;
use crate::output::sums::HeldSums;
use crate::output::tasks::Workers;
use crate::output::{
    MergedFile, OutputPaths, Record, Status, Survey, Surveying, check_earlier_results,
};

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
        (preflight, found): (Preflight<'r, 'a>, Result<Found>),
        number: PassNumber,
        claim: &mut Option<Claim>,
    ) -> Result<(Report, Option<Passes>)> {
        let paths = OutputPaths::new(preflight.options.output.as_deref().expect("a run has one"))?;
        ranks.allow(&preflight.shares);
        let (attempt, reused, reports, next_pass) = Default::default();
        let mut this =
            Self { ranks, preflight, paths, attempt, reused, reports, number, next_pass };
        let (status, stored) = (this.coordinate(found, claim), this.store_held_sums());
        let status = status.and_then(|status| stored.map(|()| status))?;
        let Self { ranks, preflight, reused, mut reports, next_pass, .. } = this;
        reports.iter_mut().zip(preflight.shares).for_each(|(it, share)| it.host = share.host);
        if let Some(own) = reports.first_mut() {
            own.peak_memory_bytes = peak_resident_bytes();
        }
        let report = Report {
            computed: reports.iter().map(|rank| rank.computed).sum(),
            reused,
            chunks_decoded: reports.iter().map(|rank| rank.chunks_decoded).sum(),
            ranks: reports,
            ..Report::of(status)
        };
        Ok((report.with_stop(ranks.own.mailbox.stop.reason()), next_pass))
    }

    fn coordinate(&mut self, found: Result<Found>, claim: &mut Option<Claim>) -> Result<Status> {
        let paths = &self.paths.clone();
        if let Some(pass @ 2..) = self.number.pass {
            log::info!("pass {pass}");
        } else if let Some(main) = self.preflight.job.declared.main() {
            log::info!(
                "{}: {}",
                main.source.info().path,
                shapes_text(&self.preflight.job.declared)
            );
        }
        self.preflight.remarks.iter().for_each(|(level, text)| log::log!(*level, "{text}"));
        let start;
        (start, *claim) = self.claim(found, claim.take())?;
        let manifest = match start {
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
        let first_attempt = survey.next_attempt();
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
            let kept = survey.counts_before(first_attempt);
            self.reused = kept.done + kept.failed;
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
}
