//! Calling the hook again where it was sampled, before what it has stored is used.

use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Instant, SystemTime};

use super::compare::{Rounding, excerpts, magnitude, processor, results};
use super::{BUDGET, hook_digest, is_built_in};
use crate::engine::each::OVERRUN;
use crate::engine::mailbox::Mailbox;
use crate::engine::{Batch, Prepared, UnitRunner};
use crate::error::Result;
use crate::option::names::OVERWRITE;
use crate::output::{
    Build, CallSample, Excerpt, InputPositions, Manifest, OutputPaths, ResultLayout, Sample,
    Status, position_status,
};
use crate::process::observed::{MOST_OPENED_FILES, OpenedFile};
use crate::schedule::result_layout;
use crate::spec::JobOptions;

/// How often a hook that differs is called again, to see whether it is random.
const MOST_REPEATS: usize = 32;

pub(in crate::engine) enum Verdict {
    /// There are no samples, or they tell nothing.
    Unknown,
    Same,
    /// In which file; or in which result, where, and with both values.
    Differs(String),
}

/// `stored` is the manifest at `paths`, and of the same job as far as its identity tells.
pub(in crate::engine) fn check(
    mailbox: &mut Mailbox<'_>,
    (job, options): (&Prepared<'_>, &JobOptions),
    (paths, stored): (&OutputPaths, &Manifest),
) -> Result<Verdict> {
    // To read one position can mean to decode much of the input, so it is not done for nothing.
    if is_built_in(job) && is_of_this_build(stored) {
        return Ok(Verdict::Same);
    }
    let (hook, mut samples, mut files) = (hook_digest(job)?, Vec::new(), Vec::new());
    for sample in stored.stored_samples(paths) {
        match sample {
            Sample::Call(call) if call.hook == hook => samples.push(call),
            Sample::File(file) => files.push(file),
            Sample::Call(_) | Sample::Finish(_) | Sample::Sight(_) => {}
        }
    }
    // A file may have been mended for a retry, as the hook itself may.
    let has_failures = |it: Status| it.failed + it.failed_earlier > 0;
    let is_retry =
        || options.retry_failed && Status::without_input(&paths.monolithic).is_ok_and(has_failures);
    if let Some(path) = changed_file(&files)
        && !is_retry()
    {
        return Ok(Verdict::Differs(format!("{path}, which the hook opens, has changed")));
    }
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
    let _watchdog = stop.watchdog();
    if let Some(limit) = options.unit_time_limit {
        std::thread::spawn(move || {
            let mut beats = std::iter::repeat_with(|| calls.recv_timeout(limit));
            if beats.find_map(Result::err) == Some(RecvTimeoutError::Timeout) {
                stop.set(OVERRUN);
            }
        });
    }
    let began = SystemTime::now();
    let verdict = mailbox.meanwhile(move || Replay { job, layout, alive }.judge(&samples));
    if options.keep_going {
        _ = std::fs::remove_file(&note);
    }
    if !matches!(verdict, Ok(Verdict::Same)) {
        return verdict;
    }
    let observers = || job.stage.steps().iter().filter_map(|step| step.process.observer());
    let since = humantime::parse_rfc3339(&stored.provenance.time).unwrap_or(began);
    if let Some(path) = observers().find_map(|it| new_file(&it.uses().files, &files, since..began))
        && !is_retry()
    {
        return Ok(Verdict::Differs(format!("the hook now opens {path}, which is new")));
    }
    if observers().any(|it| it.uses().has_drawn) {
        log::warn!(
            "this job keeps the random numbers of the seed that it began with. For those of the \
             present seed, choose another output or pass {OVERWRITE}"
        );
    }
    verdict
}

pub(in crate::engine) fn is_of_this_build(stored: &Manifest) -> bool {
    stored.provenance.all_builds().iter().all(|it| it.id.as_deref() == Some(Build::this_id()))
}

pub(in crate::engine) fn warn_of_chance(code: &str) {
    log::warn!(
        "{code} gives other values at each call, so the stored ones are kept unchecked. To compute \
         them again, pass {OVERWRITE}"
    );
}

/// A retry may have read another version, and either will do. A file that is gone tells nothing.
fn changed_file(files: &[OpenedFile]) -> Option<&str> {
    files.iter().map(|file| &*file.path).find(|&path| {
        let Ok(now) = std::fs::metadata(path) else { return false };
        let mut versions = files.iter().filter(|it| it.path == path).map(|it| &it.version);
        !versions.any(|it| it.as_ref().is_none_or(|it| it.is_that_of(path, &now)))
    })
}

/// A file that the hook reads now and has not before, as when a glob finds a later one. It must
/// date from `meanwhile`: a cache may have hidden an older one, and a newer one is the hook's own.
fn new_file(
    opened: &[OpenedFile],
    stored: &[OpenedFile],
    meanwhile: Range<SystemTime>,
) -> Option<String> {
    let is_new = |path: &str| {
        let Ok(now) = std::fs::metadata(path) else { return false };
        let is_known = |file: &OpenedFile| {
            file.path == path || file.version.as_ref().is_some_and(|it| it.is_that_of(path, &now))
        };
        let is_written = opened.iter().any(|it| it.path == path && it.version.is_none());
        now.modified().is_ok_and(|time| meanwhile.contains(&time))
            && !is_written
            && !stored.iter().any(is_known)
    };
    if stored.len() >= MOST_OPENED_FILES {
        return None;
    }
    opened.iter().find(|file| is_new(&file.path)).map(|file| file.path.clone())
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
    fn judge(&self, samples: &[CallSample]) -> Result<Verdict> {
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
        if self.job.stage.steps().iter().any(|step| step.process.keeps_state()) {
            log::warn!(
                "{}. That may come from the state that the hook keeps between calls, so the stored \
                 values stay. If anything else has changed, pass {OVERWRITE}",
                differing[0].2
            );
            return Ok(Verdict::Unknown);
        }
        // What is random may have been drawn in `setup`.
        self.job.drop_idle_states();
        let began = Instant::now();
        for (sample, given, _) in differing.iter().cycle().take(MOST_REPEATS) {
            let again = self.call(&mut batch, sample)?;
            if again.is_some_and(|again| self.difference(sample, given, &again, None).is_some()) {
                warn_of_chance("the hook");
                return Ok(Verdict::Unknown);
            }
            if began.elapsed() > BUDGET {
                break;
            }
        }
        let how = differing.swap_remove(0).2;
        Ok(Verdict::Differs(format!("{how}, so the hook or something that it uses has changed")))
    }

    /// `None` if the input cannot be read there now, which says nothing of the hook.
    fn call(&self, batch: &mut Batch, sample: &CallSample) -> Result<Option<Given>> {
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
        sample: &CallSample,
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
