//! Results that another build of the program has stored.

use super::Coordinator;
use crate::engine::Finished;
use crate::engine::plan::Preflight;
use crate::engine::samples;
use crate::error::Result;
use crate::output::{FinishSample, Manifest, MergedFile, OutputPaths, Record, Survey};

impl Coordinator<'_, '_, '_> {
    /// Warns of results from other builds. Returns the manifest with this one, if that is new to
    /// it and has anything to add.
    pub(super) fn record_builds(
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
    pub(super) fn check_finish(&mut self, survey: &Survey<'_>) -> Result<bool> {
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
        let given = (!first.asks_for_another_pass()).then(|| stored.with(&first));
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
        let Ok(sums) = self.sums(survey, None)? else { return Ok(None) };
        let (job, plan) = (self.preflight.job, self.finishing_plan(survey, false)?);
        let mailbox = &mut self.ranks.own.mailbox;
        let _watchdog = mailbox.stop.watchdog();
        match mailbox.meanwhile(|| sums.finish(job, survey, plan, &|| false)) {
            Err(_) if sums.take_damage().is_some() => Ok(None),
            finished => finished,
        }
    }

    /// For code that has run, and that no sample vouches for.
    pub(super) fn warn_of_other_builds(&self, stored: &Manifest, is_finish_checked: bool) {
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
}
