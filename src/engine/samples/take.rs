//! Choosing the positions to sample, among those that a rank has just computed.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use super::compare::{excerpts, processor};
use super::{BUDGET, hook_digest, is_built_in};
use crate::array::Region;
use crate::engine::Prepared;
use crate::engine::compute::Computed;
use crate::error::Result;
use crate::output::syncing::is_temporary;
use crate::output::{CallSample, Manifest, Sample, position_status};
use crate::process::Declaration;
use crate::process::observed::Observer;
use crate::source::{Seen, Sight};

/// How far through the job the samples lie. They avoid the edges of a scan, which are often blank,
/// and simple fractions, which fall on those. The last slot goes to the first unit that is done.
const SHARES: [f64; 3] = [0.281, 0.523, 0.769];
/// A sample of such contributions costs as much as several frames, so a built-in takes only one.
const LARGE_BYTES: usize = 1 << 20;

/// One rank's part in taking a job's samples.
pub(in crate::engine) struct SampleTaker<'a> {
    declared: &'a Declaration,
    manifest: &'a Manifest,
    /// Without one the samples are `kept` here.
    folder: Option<&'a Path>,
    kept: Mutex<Vec<Sample>>,
    hook: String,
    /// Those that were there before.
    stored: Vec<Sample>,
    /// Each with the number of its files that have been seen to.
    observers: Vec<(&'a Observer, Mutex<usize>)>,
    /// With the most that has been kept of it.
    seen: (&'a Seen, Mutex<Sight>),
    /// The slots that are taken, and the time that calls for them have cost.
    state: Mutex<(Vec<usize>, Duration)>,
}

impl<'a> SampleTaker<'a> {
    pub(in crate::engine) fn new(
        job: &'a Prepared<'_>,
        manifest: &'a Manifest,
        folder: Option<&'a Path>,
    ) -> Result<Self> {
        let hook = hook_digest(job)?;
        let stored = folder.map_or(Vec::new(), |folder| manifest.samples_with_those_in(folder));
        let mut taken = Vec::from_iter(stored.iter().filter_map(|sample| match sample {
            Sample::Call(it) if it.hook == hook => Some(it.slot),
            _ => None,
        }));
        if is_built_in(job) && job.declared.contribution_bytes() >= LARGE_BYTES {
            taken.extend(0..SHARES.len());
        }
        let mut steps = job.stage.steps();
        // A job with no output is never run again.
        if folder.is_some_and(is_temporary) {
            (taken, steps) = (Vec::from_iter(0..=SHARES.len()), &[]);
        }
        let observers = steps.iter().filter_map(|step| step.process.observer());
        Ok(Self {
            declared: &job.declared,
            manifest,
            folder,
            kept: Mutex::default(),
            hook,
            stored,
            observers: observers.map(|it| (it, Mutex::new(0))).collect(),
            seen: (&job.inputs.seen, Mutex::default()),
            state: Mutex::new((taken, Duration::ZERO)),
        })
    }

    /// The slots that are to be filled from this unit by further calls, each with its position.
    /// A unit of one position or block needs none, and is noted at once.
    pub(in crate::engine) fn choose(
        &self,
        unit: usize,
        computed: &Computed<'_>,
    ) -> Result<Vec<(usize, Region)>> {
        let (layout, status) = (&self.manifest.layout, computed.status());
        let mut chosen: Vec<(usize, usize)> = Vec::new();
        let mut state = self.state.lock().expect("never poisoned");
        for slot in 0..=SHARES.len() {
            let at = SHARES.get(slot).map(|share| share * layout.grid.unit_count() as f64);
            if !self.manifest.takes_samples()
                || state.0.contains(&slot)
                || at.is_some_and(|at| at as usize != unit)
                || computed.attempted == 0
            {
                continue;
            }
            let done = (0..status.len()).filter(|&place| status[place] == position_status::DONE);
            let nth = at.map_or(0.9, f64::fract) * done.clone().count() as f64;
            if let Some(place) = done.clone().nth(nth as usize) {
                state.0.push(slot);
                if chosen.iter().all(|it| it.1 != place) {
                    chosen.push((slot, place));
                }
            }
        }
        drop(state);
        if let (&[(slot, _)], 1) = (&chosen[..], status.len()) {
            return self.note(slot, layout.grid.region(unit), computed).map(|()| Vec::new());
        }
        let position = |place| layout.index_of(unit, place).into_iter().map(|at| at..at + 1);
        Ok(chosen.into_iter().map(|(slot, place)| (slot, position(place).collect())).collect())
    }

    /// `computed` is what the hook gave for `region` alone.
    pub(in crate::engine) fn note(
        &self,
        slot: usize,
        region: Region,
        computed: &Computed<'_>,
    ) -> Result<()> {
        if computed.status() != [position_status::DONE] {
            return Ok(());
        }
        let results = excerpts(self.declared, &self.manifest.layout, computed);
        let sample =
            CallSample { hook: self.hook.clone(), slot, region, processor: processor(), results };
        self.add(Sample::Call(sample))
    }

    /// Keeps the files that the hook has opened since the last call of this.
    pub(in crate::engine) fn note_opened_files(&self) -> Result<()> {
        for (observer, seen) in &self.observers {
            let mut seen = seen.lock().expect("never poisoned");
            let new = observer.uses().files[*seen..].to_vec();
            *seen += new.len();
            for sample in new.into_iter().map(Sample::File) {
                if self.manifest.takes_samples() && !self.stored.contains(&sample) {
                    self.add(sample)?;
                }
            }
        }
        Ok(())
    }

    /// Keeps what the hook has looked at, for a later update of a job that began without that.
    pub(in crate::engine) fn note_sight(&self) -> Result<()> {
        let (sight, kept) = (self.seen.0.sight(), &self.seen.1);
        if sight == Sight::Values || self.manifest.notes_inputs() || !self.manifest.takes_samples()
        {
            return Ok(());
        }
        let mut kept = kept.lock().expect("never poisoned");
        if sight > *kept {
            *kept = sight;
            self.add(Sample::Sight(sight))?;
        }
        Ok(())
    }

    fn add(&self, sample: Sample) -> Result<()> {
        match self.folder {
            Some(folder) => self.manifest.add_sample(folder, sample)?,
            None => self.kept.lock().expect("never poisoned").push(sample),
        }
        Ok(())
    }

    pub(in crate::engine) fn into_kept(self) -> Vec<Sample> {
        self.kept.into_inner().expect("never poisoned")
    }

    pub(in crate::engine) fn spend(&self, time: Duration) {
        self.state.lock().expect("never poisoned").1 += time;
    }

    pub(in crate::engine) fn has_time(&self) -> bool {
        self.state.lock().expect("never poisoned").1 < BUDGET
    }
}
