//! Making a stored job into the one that is asked for, with all of it that is still right.
//!
//! Publishing the new manifest is the one step that does so. From there on the run is a resume, and
//! the old merged files stand until it replaces them.

mod kept;
mod matching;

use self::kept::{Kept, Trust};
use super::plan::Preflight;
use super::ranks::Ranks;
use super::rereading::Rereading;
use super::samples::{self, Verdict};
use crate::array::Ranges;
use crate::error::Result;
use crate::identity::InputMap;
use crate::option::names::{DELETE_SHARDS, UNIT_SIZE, UPDATE};
use crate::output::claim::Claim;
use crate::output::format::NEWEST_FORMAT;
use crate::output::resume::check_monolithic_is_replaceable;
use crate::output::updates::Updates;
use crate::output::{Manifest, OutputPaths, Record, Sample, StoredJob, slabs};
use crate::source::Sight;

pub(super) enum Decision {
    /// There is nothing of ours to update, or a retry is asked for.
    AsUsual,
    /// It is the same job, and this is what its samples say of the hook.
    Resume(Verdict),
    Update(Box<Update>),
    Stopped,
}

pub(in crate::engine) struct Update {
    pub manifest: Manifest,
    /// What is redone, and why.
    pub remark: String,
    kept: Option<Kept>,
}

/// One look at a stored job, by a run or a plan.
pub(super) struct Updater<'u, 'scope, 'a> {
    pub ranks: &'u mut Ranks<'scope, 'a>,
    pub preflight: &'u Preflight<'u, 'a>,
    pub paths: &'u OutputPaths,
    /// This launch has read the input before, and it is a scan that only grows.
    pub trusts_inputs: bool,
    pub is_run: bool,
}

impl Updater<'_, '_, '_> {
    /// It changes none of the stored results.
    pub(super) fn decide(&mut self, rereading: &mut Rereading) -> Result<Decision> {
        let (Preflight { job, options, wanted, .. }, paths) = (self.preflight, self.paths);
        let Ok(stored) = StoredJob::open(paths) else { return Ok(Decision::AsUsual) };
        let old = stored.manifest();
        check_monolithic_is_replaceable(paths, old)?;
        if self.ranks.own.own_job().controls.only_checks {
            return Ok(self.afresh(old, "it has not been looked at".to_owned()));
        }
        let identity = wanted.identity_beside(old);
        let changes = old.changes(0, &identity);
        let is_outdated = wanted.manifest.reads_other_values_than(old);
        let mut is_same = old.knows(&identity) && !is_outdated;
        if !is_same && !is_outdated && options.retry_failed && changes.allow_a_retry() {
            return Ok(Decision::AsUsual);
        }
        if self.has_other_unit_size(old) {
            return Ok(self.afresh(old, format!("the unit size ({UNIT_SIZE}) has changed")));
        }
        let mut why = match changes.is_empty() {
            false => changes.to_string(),
            true if is_outdated => "the result of the stage before has changed".to_owned(),
            true => "the input's files may have changed".to_owned(),
        };
        // No file's stamp tells of what lies behind a lazy array.
        let mut is_lazy = job.boxes.is_needed();
        if is_same && let Some(change) = rereading.first_change(self.ranks, (paths, old))? {
            (why, is_same, is_lazy) = (change, false, true);
        }
        let refinishes = self.has_new_finish(old);
        let was = self.obstacle(&stored).map_or_else(|| self.earlier_inputs(old), Err);
        let needs_look = refinishes || !is_lazy && self.has_other_files(old);
        if is_same && (!needs_look || was.is_err()) {
            let mailbox = &mut self.ranks.own.mailbox;
            return Ok(match samples::check(mailbox, (job, options), (paths, old))? {
                Verdict::Differs(how) => self.afresh(old, how),
                verdict => Decision::Resume(verdict),
            });
        }
        if is_same && refinishes {
            why = "the program is another build".to_owned();
        } else if !changes.are_of_inputs() {
            return Ok(self.afresh(old, why));
        }
        let was = match was {
            Ok(was) => was,
            Err(obstacle) => return Ok(self.afresh(old, format!("{why}, and {obstacle}"))),
        };
        let trust = match old.updates.as_ref().is_some_and(|it| it.is_unchecked) {
            _ if is_lazy => Trust::Nothing,
            _ if self.trusts_inputs => Trust::GrowingFiles,
            true => Trust::NoStamp,
            false => Trust::Stamps,
        };
        let Some((mut manifest, kept)) = self.keep(old, &was, trust)? else {
            return Ok(Decision::Stopped);
        };
        if let Some(how) = self.change_of_hook(old, &manifest)? {
            return Ok(self.afresh(old, how));
        }
        let updates = manifest.updates.as_mut().expect("it is wanted with them");
        if let Some(stored) = old.updates.as_ref().filter(|_| kept.is_in_place && is_same)
            && !refinishes
            && old.ends_like(&self.preflight.wanted.manifest)
        {
            updates.revision.clone_from(&stored.revision);
            manifest.provenance = old.provenance.clone();
        } else {
            let (mut builds, running) = (old.provenance.all_builds(), &manifest.provenance.builds);
            builds.retain(|build| !running.contains(build));
            manifest.provenance.builds.splice(..0, builds);
        }
        let remark = format!("updating, since {why}. {}", kept.summary);
        Ok(Decision::Update(Box::new(Update { manifest, remark, kept: Some(kept) })))
    }

    fn wanted(&self) -> &Updates {
        self.preflight.wanted.manifest.updates.as_ref().expect("it is wanted with them")
    }

    /// The wanted job, with leave to replace the monolithic file of `old`.
    fn after(&self, old: &Manifest) -> Manifest {
        let file = self.paths.monolithic.exists().then(|| Record::read(&self.paths.monolithic));
        let replaces = file.and_then(Result::ok).map(|record| record.manifest.generation);
        let wanted = self.preflight.wanted.manifest.clone();
        let origin = old.origin().filter(|_| old.changes(0, &wanted.identity).are_of_inputs());
        let origin = origin.unwrap_or(&self.wanted().origin).to_owned();
        let updates = Some(Updates { replaces, origin, ..self.wanted().clone() });
        Manifest { updates, replaces: old.replaces, digest: Default::default(), ..wanted }
    }

    fn afresh(&self, old: &Manifest, why: String) -> Decision {
        let remark = format!("all is computed again, since {why}");
        Decision::Update(Box::new(Update { manifest: self.after(old), remark, kept: None }))
    }

    /// A job keeps its units unless the user asks for others.
    fn has_other_unit_size(&self, old: &Manifest) -> bool {
        let (Some(size), wanted) = (self.wanted().unit_size, &self.preflight.wanted.manifest)
        else {
            return false;
        };
        match (&old.updates, &old.passes) {
            (Some(updates), _) if updates.unit_size.is_some() => updates.unit_size != Some(size),
            (_, Some(passes)) if passes.finished > 0 => passes.unit_size != Some(size),
            _ => old.layout.grid.unit_shape() != wanted.layout.grid.unit_shape(),
        }
    }

    /// To finish once more costs less than to find out whether another build would give the same.
    fn has_new_finish(&self, old: &Manifest) -> bool {
        let Preflight { job, wanted, .. } = self.preflight;
        let ids = |it: &Manifest| it.provenance.builds.last().map(|build| build.id.clone());
        !job.declared.summaries.is_empty()
            && !samples::is_built_in(job)
            && ids(old) != ids(&wanted.manifest)
    }

    /// A file may have been rewritten with its old size and time, which an identity does not show.
    fn has_other_files(&self, old: &Manifest) -> bool {
        let waits = self.trusts_inputs && self.preflight.options.is_interim;
        let is_unsure = |it: &Updates| it.is_unchecked && !waits;
        old.updates.as_ref().is_some_and(|it| it.inputs != self.wanted().inputs || is_unsure(it))
    }

    /// Why no unit of it can be kept, whichever inputs have changed.
    fn obstacle(&self, stored: &StoredJob) -> Option<String> {
        let (old, wanted) = (stored.manifest(), &self.preflight.wanted.manifest.layout);
        let has_same_results = (&old.layout.columns, &old.layout.reductions, &old.layout.ragged)
            == (&wanted.columns, &wanted.reductions, &wanted.ragged)
            && old.layout.groups.is_some() == wanted.groups.is_some();
        Some(match stored {
            StoredJob::Monolithic(_) => format!("its shards are gone ({DELETE_SHARDS})"),
            _ if old.format < NEWEST_FORMAT => "it began in an earlier release".to_owned(),
            _ if old.finished_passes() > 0 => "each later pass depends on all positions".to_owned(),
            _ if !old.retries.is_empty() => "it has results of other parameters".to_owned(),
            _ if !has_same_results => "the results have another form".to_owned(),
            _ => return None,
        })
    }

    fn earlier_inputs(&self, old: &Manifest) -> Result<Vec<InputMap>, String> {
        let (Preflight { job, wanted, .. }, now) = (self.preflight, &self.wanted().inputs);
        let was = match &old.updates {
            Some(updates) => updates.inputs.clone(),
            None => {
                InputMap::before(now, &job.declared, [&old.identity, &wanted.manifest.identity])
                    .ok_or(format!(
                        "only a job that began with {UPDATE} knows which units that touches"
                    ))?
            }
        };
        let forms =
            |all: &[InputMap]| Vec::from_iter(all.iter().map(|it| (it.measurement, it.axes.len())));
        match forms(&was) == forms(now) && !now.is_empty() {
            true => Ok(was),
            false => Err("that touches every position".to_owned()),
        }
    }

    /// Tries the hook on the samples that `new` has kept.
    fn change_of_hook(&mut self, old: &Manifest, new: &Manifest) -> Result<Option<String>> {
        let Preflight { job, options, .. } = self.preflight;
        if self.trusts_inputs {
            return Ok(None);
        }
        let sampled = &Manifest { provenance: old.provenance.clone(), ..new.clone() };
        let mailbox = &mut self.ranks.own.mailbox;
        // Those have their versions or their code in the identity.
        let is_known = samples::is_built_in(job) || job.declared.is_interpreted;
        Ok(match samples::check(mailbox, (job, options), (self.paths, sampled))? {
            Verdict::Differs(how) => Some(how),
            Verdict::Unknown if !is_known && !samples::is_of_this_build(old) => {
                Some("the program is another build, and no sample vouches for its hook".to_owned())
            }
            _ if old.updates.is_none() && self.sees_the_growth(old, new) => {
                Some("the process looks at the extent of the scan".to_owned())
            }
            Verdict::Same | Verdict::Unknown => None,
        })
    }

    /// For a job that has no notes of its units, and whose positions have kept their coordinates.
    fn sees_the_growth(&self, old: &Manifest, new: &Manifest) -> bool {
        let stored = old.stored_samples(self.paths).into_iter();
        let stored =
            stored.filter_map(|it| if let Sample::Sight(it) = it { Some(it) } else { None });
        let [was, now] = [old, new].map(|it| it.layout.grid.shape());
        match stored.fold(self.preflight.job.inputs.seen.sight(), Sight::max) {
            Sight::Values => false,
            // A position's number depends on the lengths of all axes but the first.
            Sight::Place => was.get(1..) != now.get(1..),
            Sight::Extent => true,
        }
    }

    /// Returns `false` if it was stopped, with the stored job as it was.
    pub(super) fn apply(&mut self, update: &Update, claim: &mut Option<Claim>) -> Result<bool> {
        let (preflight, paths, manifest) = (self.preflight, self.paths, &update.manifest);
        let (layout, carried) =
            (&manifest.layout, update.kept.as_ref().filter(|it| !it.is_in_place));
        preflight.memory(layout)?;
        let all = Ranges::from(0..layout.grid.unit_count());
        let written = if carried.is_some() { all } else { update.pending() };
        preflight.check_space(paths, preflight.disk(layout, &written, true, None), None, 0)?;
        if claim.is_none() {
            *claim = Some(Claim::take(paths)?);
        }
        if let Some(kept) = carried {
            preflight.job.boxes.store(&paths.folder, &manifest.generation)?;
            if !self.carry(kept, manifest)? {
                return Ok(false);
            }
        }
        slabs::discard(paths, None)?;
        manifest.draft(paths)?.publish().map(|_| true)
    }
}

impl Update {
    pub(super) fn is_afresh(&self) -> bool {
        self.kept.is_none()
    }

    pub(super) fn pending(&self) -> Ranges {
        let kept = self.kept.iter().flat_map(|it| &it.units).map(|unit| unit.new);
        let kept = Ranges::from_iter(kept);
        (0..self.manifest.layout.grid.unit_count()).filter(|&unit| !kept.contains(unit)).collect()
    }
}
