//! Calling the hook again where it was sampled, before what it has stored is used.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Instant;

use super::compare::{Rounding, excerpts, magnitude, processor, results};
use super::{BUDGET, hook_digest};
use crate::engine::each::OVERRUN;
use crate::engine::mailbox::Mailbox;
use crate::engine::{Batch, Prepared, UnitRunner};
use crate::error::Result;
use crate::output::{
    Build, Excerpt, InputPositions, Manifest, OutputPaths, ResultLayout, Sample, position_status,
};
use crate::schedule::result_layout;
use crate::spec::JobOptions;

/// How often a hook that differs is called again, to see whether it is random.
const MOST_REPEATS: usize = 32;

pub(in crate::engine) enum Verdict {
    /// There are no samples, or they tell nothing.
    Unknown,
    Same,
    /// In which result, where, and with both values.
    Differs(String),
}

/// `stored` is the manifest at `paths`, and of the same job as far as its identity tells.
pub(in crate::engine) fn check(
    mailbox: &mut Mailbox<'_>,
    (job, options): (&Prepared<'_>, &JobOptions),
    (paths, stored): (&OutputPaths, &Manifest),
) -> Result<Verdict> {
    // To read one position can mean to decode much of the input, so it is not done for nothing.
    let is_this = |build: &Build| build.id.as_deref() == Some(Build::this_id());
    if job.stage.steps().iter().all(|step| step.process.is_built_in())
        && stored.provenance.all_builds().iter().all(is_this)
    {
        return Ok(Verdict::Same);
    }
    let (hook, mut samples) = (hook_digest(job)?, stored.stored_samples(paths));
    samples.retain(|sample| sample.hook == hook);
    samples.sort_by_key(|sample| sample.slot);
    if samples.is_empty() {
        return Ok(Verdict::Unknown);
    }
    // Such a job gets past any position that crashes or hangs, and so it must get past these.
    let note = paths.note_of_check();
    if options.keep_going && std::fs::remove_file(&note).is_ok() {
        log::warn!(
            "the last run ended in checking that the hook is unchanged, so that is left out"
        );
        return Ok(Verdict::Unknown);
    } else if options.keep_going {
        _ = std::fs::File::create(&note);
    }
    let layout = &result_layout(&job.declared, options.unit_size)?;
    let ((alive, calls), stop) = (mpsc::channel(), mailbox.launch_stop.clone());
    let _impatience = stop.impatient();
    if let Some(limit) = options.unit_time_limit {
        std::thread::spawn(move || {
            let mut beats = std::iter::repeat_with(|| calls.recv_timeout(limit));
            if beats.find_map(Result::err) == Some(RecvTimeoutError::Timeout) {
                stop.set(OVERRUN);
            }
        });
    }
    let verdict = mailbox.meanwhile(move || Replay { job, layout, alive }.judge(&samples));
    if options.keep_going {
        _ = std::fs::remove_file(&note);
    }
    verdict
}

/// What a call gave, or why it failed.
type Given = Result<Vec<Excerpt>, String>;

struct Replay<'a, 'p> {
    job: &'a Prepared<'p>,
    layout: &'a ResultLayout,
    /// Tells the watch on the time limit of each call.
    alive: Sender<()>,
}

impl Replay<'_, '_> {
    fn judge(&self, samples: &[Sample]) -> Result<Verdict> {
        let (began, mut batch, here) = (Instant::now(), Batch::default(), processor());
        let (mut agreeing, mut differing, mut is_certain) = (0, Vec::new(), false);
        for sample in samples {
            // One difference from another processor's sample proves nothing by itself.
            if (differing.is_empty() || is_certain) && began.elapsed() > BUDGET {
                break;
            }
            let Some(given) = self.call(&mut batch, sample)? else { continue };
            let input = (sample.processor != here).then(|| {
                let main = self.job.declared.inputs.first();
                main.map_or(0.0, |it| magnitude(it.held_type(), batch.main_input()))
            });
            match self.difference(sample, &Ok(sample.results.clone()), &given, input) {
                None => agreeing += 1,
                Some(difference) => differing.push((sample, given, difference)),
            }
            is_certain = differing.iter().any(|it| it.0.processor == here);
        }
        // Rounding can flip an argmax or a threshold, but hardly at most of the positions.
        is_certain |= differing.len() > agreeing.max(1);
        if !is_certain {
            return Ok(if differing.is_empty() && agreeing > 0 {
                Verdict::Same
            } else {
                Verdict::Unknown
            });
        }
        // What is random may have been drawn in `setup`.
        self.job.drop_idle_states();
        let began = Instant::now();
        for (sample, given, _) in differing.iter().cycle().take(MOST_REPEATS) {
            let again = self.call(&mut batch, sample)?;
            if again.is_some_and(|again| self.difference(sample, given, &again, None).is_some()) {
                return Ok(Verdict::Unknown);
            }
            if began.elapsed() > BUDGET {
                break;
            }
        }
        Ok(Verdict::Differs(differing.swap_remove(0).2))
    }

    /// `None` if the input cannot be read there now, which says nothing of the hook.
    fn call(&self, batch: &mut Batch, sample: &Sample) -> Result<Option<Given>> {
        if batch.read(self.job, &sample.region, 1).is_err() || !batch.is_read() {
            return Ok(None);
        }
        let mut runner = UnitRunner::new(self.job, self.layout, true);
        runner.set_up()?;
        _ = self.alive.send(());
        let computed = runner.repeat(batch, &sample.region)?;
        Ok(match computed.failures.first() {
            Some(failure) => Some(Err(failure.reason.clone())),
            None if computed.status() != [position_status::DONE] => None,
            None => Some(Ok(excerpts(&self.job.declared, self.layout, &computed))),
        })
    }

    /// `input` is its largest magnitude, where another kind of processor gave what `was`.
    fn difference(
        &self,
        sample: &Sample,
        was: &Given,
        is: &Given,
        input: Option<f64>,
    ) -> Option<String> {
        let (unit, place) = self.layout.place_of(&sample.region);
        let positions = InputPositions::of_input(self.job.declared.main(), self.layout);
        let place = positions.name(unit, Some(place));
        let (was, is) = match (was, is) {
            (Ok(was), Ok(is)) => (was, is),
            (Ok(_), Err(reason)) => {
                return Some(format!("{place} had results and now fails ({reason})"));
            }
            (Err(_), Ok(_)) => return Some(format!("{place} had failed")),
            (Err(_), Err(_)) => return None,
        };
        let mut all = results(&self.job.declared, self.layout).into_iter().zip(was.iter().zip(is));
        all.find_map(|((name, dtype), (was, is))| {
            let rounding = match input {
                Some(input) => Rounding::on_another_processor(dtype, input),
                None => Rounding::of(dtype),
            };
            Some(format!("at {place}, {name} {}", rounding.difference(was, is)?))
        })
    }
}
