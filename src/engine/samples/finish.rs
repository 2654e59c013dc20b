//! Knowing `finish` by what it gave, where another build finds the job finished.

use super::compare::{Rounding, excerpt, processor};
use super::is_built_in;
use crate::array::Buffer;
use crate::engine::{Finished, Prepared};
use crate::error::Result;
use crate::output::syncing::is_temporary;
use crate::output::{Excerpt, FinishSample, Sample, Survey};

/// Keeps what `finish` has made of the results in `survey`, and the files that it has opened.
pub(in crate::engine) fn note_finish(
    job: &Prepared<'_>,
    survey: &Survey<'_>,
    finished: &Finished,
) -> Result<()> {
    let (manifest, folder) = (survey.manifest, &survey.paths.folder);
    if !manifest.takes_samples() || is_built_in(job) || is_temporary(folder) {
        return Ok(());
    }
    let observers = job.stage.steps().iter().filter_map(|step| step.process.observer());
    let files = Vec::from_iter(observers.flat_map(|it| it.uses().files.clone()));
    let mut samples = Vec::from_iter(files.into_iter().map(Sample::File));
    if !finished.asks_for_another_pass() && !job.declared.summaries.is_empty() {
        let (content, summaries) = (survey.content_digest().to_owned(), finished.excerpts.clone());
        samples.push(Sample::Finish(FinishSample { content, processor: processor(), summaries }));
    }
    if !samples.is_empty() {
        let stored = manifest.samples_with_those_in(folder);
        samples.retain(|sample| !stored.contains(sample));
    }
    samples.into_iter().try_for_each(|sample| manifest.add_sample(folder, sample))
}

impl FinishSample {
    /// `None` if there is none of the results in `survey`.
    pub(in crate::engine) fn of(survey: &Survey<'_>) -> Option<Self> {
        survey.manifest.stored_samples(survey.paths).into_iter().find_map(|it| match it {
            Sample::Finish(sample) if sample.content == survey.content_digest() => Some(sample),
            _ => None,
        })
    }

    /// In which summary, and with both values.
    pub(in crate::engine) fn difference(
        &self,
        job: &Prepared<'_>,
        now: &Finished,
    ) -> Option<String> {
        if now.asks_for_another_pass() {
            return Some("`finish` now asks for another pass".to_owned());
        }
        let both = self.summaries.iter().zip(&now.excerpts);
        job.declared.summaries.iter().zip(both).find_map(|(spec, (was, is))| {
            let rounding = match self.processor == processor() {
                true => Rounding::of(spec.dtype),
                false => Rounding::on_another_processor(spec.dtype, 0.0),
            };
            Some(format!("'{}' {}", spec.name, rounding.difference(was, is)?))
        })
    }

    /// The same, had `finish` given this.
    pub(in crate::engine) fn with(&self, finished: &Finished) -> Self {
        Self { summaries: finished.excerpts.clone(), processor: processor(), ..self.clone() }
    }
}

/// The summaries are the last of the totals.
pub(in crate::engine) fn of_summaries(job: &Prepared<'_>, totals: &[Buffer]) -> Vec<Excerpt> {
    let specs = &job.declared.summaries;
    let values = &totals[totals.len().saturating_sub(specs.len())..];
    specs.iter().zip(values).map(|(spec, values)| excerpt(spec.dtype, values)).collect()
}
